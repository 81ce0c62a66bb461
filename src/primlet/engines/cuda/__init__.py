"""The `cuda` engine: the tracer and LLVM make PTX, and the driver, reached through cuda-bindings, compiles it."""
