"""Devices: each engine compiles plans, moves bytes and launches. None of them knows what a kernel computes."""
