"""A linear layer and its cross-entropy, without all the logits."""
