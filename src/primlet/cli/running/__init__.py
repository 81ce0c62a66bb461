"""From a case to a primitive, its operands and its time."""
