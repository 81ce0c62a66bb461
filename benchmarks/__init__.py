"""primlet's speed beside its peers. Run `python -m benchmarks --help`."""
