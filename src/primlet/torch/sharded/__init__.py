"""Operators whose axis is split over a process group. Each holds its own collective, so a compiler adds none."""
