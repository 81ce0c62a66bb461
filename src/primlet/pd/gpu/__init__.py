"""The implementations of the GPU engines."""
