"""The peers that have no Python function to call."""
