"""The operations that can be timed, each a subclass of `Case` in a module of its own."""
