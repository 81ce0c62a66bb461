"""The `sycl` engine: numba-dpex compiles to SPIR-V, and dpctl launches."""
