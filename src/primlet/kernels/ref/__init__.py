"""Reference kernels in NumPy, for any layout."""
