"""From a case to a primitive, its operands, its verdict and its time."""
