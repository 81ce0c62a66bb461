"""The functions on DTensors. This package is imported when the first one arrives, since torch's own is slow to load."""
