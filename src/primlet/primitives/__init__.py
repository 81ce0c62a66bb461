"""Running: the primitive classes, their cache, the checks on each call, and the one-line functions."""
