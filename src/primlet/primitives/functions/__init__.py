"""The one-line functions. Each describes its arrays, finds a cached primitive and runs it."""
