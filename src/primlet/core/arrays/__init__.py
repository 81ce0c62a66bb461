"""Other libraries' arrays, read without a copy."""
