"""One module for each primitive, with all that the command knows of it. `registry.py` lists them."""
