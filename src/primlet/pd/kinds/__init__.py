"""One file for each kind of primitive: its validation classes, its operands, its problem checks and its passes."""
