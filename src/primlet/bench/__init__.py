"""primlet timed beside a copy and its peers, for `primlet bench` and the repository's benchmarks."""
