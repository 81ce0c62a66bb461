"""The operations that can be timed, each a subclass of `Benchmark` in a module of its own."""
