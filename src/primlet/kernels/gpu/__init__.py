"""Kernels in the work-group model, for every GPU compiler."""
