"""The implementations of the `cpu` engine."""
