"""Turning formulas and kernels into LLVM IR. Only a cache miss imports this package."""
