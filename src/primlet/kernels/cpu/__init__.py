"""Kernels for the `cpu` engine, in explicit vectors of any width. See `primlet.core.vector_ops`."""
