"""The `sycl` engine: one of two compilers makes SPIR-V, and dpctl launches it."""
