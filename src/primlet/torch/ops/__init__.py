"""The operators in `torch.ops.primlet`. Their axes count from the end, so that vmap's own axis shifts none."""
