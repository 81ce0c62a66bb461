"""Inputs on which a careless gradient goes wrong, and their float64 answers."""

from functools import partial

import torch

from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import noise

ROWS, CLASSES = 6, 40


def large_offsets(name):
    """The temperatures are powers of 2, so the logits are exact, and any error is the gradient's own."""
    offsets = torch.tensor([3e7, -1e9, 1e4, -1e6, 300, 0])[:, None]
    return {"x": noise(ROWS, CLASSES, dtype=torch.float32) + offsets, "temperature": torch.tensor([[0.5], [2]] * 3)}


def hidden_entries(name):
    """Row 0 is all -inf and row 1 all masked, where the function allows it."""
    x, mask = noise(ROWS, CLASSES, dtype=torch.float32) + 1000, noise(ROWS, CLASSES, seed=1) > -1
    x[:, 1::4], mask[:, 0] = -torch.inf, True
    arguments = {"x": x, "temperature": torch.full((ROWS, 1), 0.5)}
    if name in ("softmax", "logsumexp"):
        x[0], mask[1] = -torch.inf, False
    if name == "softmax":
        arguments["inf_as_zero"] = True
    return arguments if name == "cross_entropy" else arguments | {"mask": mask}


def narrow(dtype, name):
    """As in mixed precision, where the parameters are f32 and their gradients are sums over many logits."""
    arguments = {"x": (noise(ROWS, CLASSES) - 40).to(dtype), "temperature": torch.full((ROWS, 1), 2.0)}
    return arguments if name == "cross_entropy" else arguments | {"bias": noise(CLASSES, seed=2, dtype=torch.float32)}


INPUTS = {
    "large offsets": large_offsets,
    "hidden entries": hidden_entries,
    "f16": partial(narrow, torch.float16),
    "bf16": partial(narrow, torch.bfloat16),
}


def hard_arguments(name, kind, device="cpu"):
    arguments = INPUTS[kind](name)
    if name == "cross_entropy":
        arguments["labels"] = torch.tensor([0, 38, 8, 20, -100, 3])
    return {key: each.to(device) if torch.is_tensor(each) else each for key, each in arguments.items()}


def exactly(name, x, mask=None, inf_as_zero=False, **options):
    """torch itself gives NaN for the temperature's gradient beside -inf, and for a row without a finite entry."""
    is_seen = x.isfinite() if mask is None else x.isfinite() & mask
    is_empty = ~is_seen.any(-1, keepdim=True)
    result = getattr(oracle, name)(x.where(is_seen, 0), mask=is_seen | is_empty, **options)
    if name == "log_softmax":  # the gradient of an entry that is -inf but not masked is its dy
        return result + (x / options["temperature"].detach()).where(x.isneginf() & (mask is None or mask), 0)
    if name == "cross_entropy":
        return result
    return result.masked_fill(is_empty, 0) if name == "softmax" else result.masked_fill(is_empty[:, 0], -torch.inf)
