"""Putting our norms, gated activations, loss and sampler into a model that was written without them."""
