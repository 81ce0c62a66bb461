"""The `spirv` compiler: the tracer runs the kernel's Python, and its instructions are written out one for one."""
