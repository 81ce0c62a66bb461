"""The `dpex` compiler: numba-dpex compiles the kernel's Python, and llvm-spirv translates the result."""
