"""The `cuda` engine: numba-cuda compiles to PTX, and cuda-bindings reaches the driver."""
