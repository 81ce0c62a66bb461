"""`DNNL_VERBOSE`-style logging: what is switched on, how lines are spelled, and where they go."""
