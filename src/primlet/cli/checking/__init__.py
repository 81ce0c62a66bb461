"""benchdnn's data, reference and comparison. None of it shares a formula with the kernels."""
