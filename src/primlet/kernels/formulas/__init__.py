"""Branch-free formulas, each written once and run by every engine. See `primlet.core.ops`."""
