"""What benchdnn's drivers share: data, reference and comparison. None of it takes a formula from the kernels."""
