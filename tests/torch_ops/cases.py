"""One call of each function with every option, shared so that the tests share their kernels."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import primlet.torch as pt
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import noise

SHAPE = 2, 3, 5
ROW_FUNCTIONS = "softmax", "log_softmax", "logsumexp"


def scaling(device, dtype=torch.float64):
    temperature = noise(2, 3, 1, seed=1, dtype=dtype, device=device).abs() + 0.5
    return {"x": noise(*SHAPE, dtype=dtype, device=device), "scale": 0.7, "temperature": temperature, "softcap": 3.0}


def pre_ops(device, dtype=torch.float64):
    mask = torch.tensor([[[1, 1, 0, 1, 1]], [[1, 0, 1, 1, 0]]], dtype=torch.bool, device=device)
    bias = noise(3, 5, seed=2, dtype=dtype, device=device)
    return scaling(device, dtype) | {"bias": bias, "mask": mask, "causal": True}


def loss_options(device, dtype=torch.float64):
    labels = torch.tensor([[4, -100, 0], [2, 2, 1]], device=device)
    weight = noise(5, seed=3, dtype=dtype, device=device).abs()
    return scaling(device, dtype) | {"labels": labels, "weight": weight, "label_smoothing": 0.1, "z_loss": 0.01}


def linear_loss_options(device, dtype=torch.float64):
    shapes = {"x": (2, 3, 4), "linear_weight": (5, 4), "linear_bias": (5,)}
    layer = {name: noise(*shape, seed=len(shape), dtype=dtype, device=device) for name, shape in shapes.items()}
    return loss_options(device, dtype) | layer


def whole_linear_loss(x, linear_weight, labels, linear_bias=None, **options):
    return oracle.cross_entropy(functional.linear(x, linear_weight, linear_bias), labels, **options)


def only_x(device, dtype=torch.float64):
    return {"x": noise(*SHAPE, dtype=dtype, device=device)}


def gate_and_up(device, dtype=torch.float64):
    return only_x(device, dtype) | {"up": noise(*SHAPE, seed=1, dtype=dtype, device=device)}


def norm_options(device, dtype=torch.float64):
    """test_norms.py has the weight, which `leaves` takes for a loss's, and the residual."""
    return only_x(device, dtype) | {"bias": noise(5, seed=1, dtype=dtype, device=device)}


class Case(NamedTuple):
    function: Any
    oracle: Any
    arguments: Any


CASES = {name: Case(getattr(pt, name), getattr(oracle, name), pre_ops) for name in ROW_FUNCTIONS} | {
    "cross_entropy": Case(pt.cross_entropy, oracle.cross_entropy, loss_options),
    "eltwise": Case(partial(pt.eltwise, alg="gelu_tanh"), partial(functional.gelu, approximate="tanh"), only_x),
    "threshold": Case(
        partial(pt.threshold, t=0.5, v=-2), partial(functional.threshold, threshold=0.5, value=-2), only_x
    ),
    "powi": Case(partial(pt.powi, n=3), partial(torch.pow, exponent=3), only_x),
    "gated": Case(
        lambda x, up=None: pt.gated(x, x if up is None else up), lambda x, up: functional.silu(x) * up, gate_and_up
    ),
    "layer_norm": Case(*(partial(each.layer_norm, normalized_shape=[5]) for each in (pt, functional)), norm_options),
}
