"""torch's own samples of the operations that primlet.torch has, against torch in float64."""

from functools import partial

import pytest
import torch

import primlet.torch as pt
from tests.support.optional import import_peer
from tests.support.torch_oracle import assert_near, leaves, with_gradients

pytestmark = [pytest.mark.full, pytest.mark.engines("cpu", "cuda")]


def softmax_like(function):
    return lambda x, dim, dtype=None: function(x, dim, dtype=dtype)


def eltwise(alg, alpha=None, beta=None):
    return lambda x, inplace=False: pt.eltwise(x, alg, alpha=alpha, beta=beta)


def cross_entropy(x, labels, **options):
    return pt.cross_entropy(x, labels, dim=min(1, x.ndim - 1), **options)


def gelu(x, approximate="none"):
    return pt.eltwise(x, "gelu_erf" if approximate == "none" else "gelu_tanh")


OURS = {
    "softmax": softmax_like(pt.softmax),
    "log_softmax": softmax_like(pt.log_softmax),
    "logsumexp": lambda x, dim, keepdim=False: pt.logsumexp(x, dim, keepdim=keepdim),
    "nn.functional.cross_entropy": cross_entropy,
    "nn.functional.threshold": lambda x, threshold, value: pt.threshold(x, threshold, value),
    "nn.functional.gelu": gelu,
    "nn.functional.leaky_relu": lambda x, negative_slope=0.01: pt.eltwise(x, "relu", alpha=negative_slope),
    "nn.functional.elu": lambda x, alpha=1.0: pt.eltwise(x, "elu", alpha=alpha),
    "nn.functional.softplus": lambda x, beta=1.0, threshold=None: pt.eltwise(x, "soft_relu", alpha=beta),
    "nn.functional.hardtanh": lambda x, min_val=-1, max_val=1: pt.eltwise(x, "clip_v2", alpha=min_val, beta=max_val),
    "nn.functional.relu6": eltwise("clip_v2", 0, 6),
    "nn.functional.logsigmoid": eltwise("soft_relu", -1),
    "nn.functional.silu": eltwise("swish", 1),
    "nn.functional.hardsigmoid": eltwise("hardsigmoid", 1 / 6, 0.5),
    "nn.functional.hardswish": eltwise("hardswish", 1 / 6, 0.5),
    "sigmoid": eltwise("logistic"),
    "square": partial(pt.powi, n=2),
    "reciprocal": partial(pt.powi, n=-1),
    "rsqrt": eltwise("pow", 1, -0.5),
    **{f"nn.functional.{name}": eltwise(name) for name in ("relu", "mish")},
    **{name: eltwise(name) for name in ("tanh", "exp", "log", "sqrt", "abs")},
}
EXACT = {
    "nn.functional.softplus": lambda x, beta=1.0, threshold=None: torch.logaddexp(beta * x, x.new_zeros(())) / beta,
    "nn.functional.hardsigmoid": lambda x: torch.nn.functional.relu6(x + 3) / 6,
}
"""Where torch's own float64 is not: its softplus is x beyond a threshold, and its hardsigmoid's slope is an f32."""


@pytest.fixture(scope="module")
def operations():
    import_peer("expecttest")
    return import_peer("torch.testing._internal.common_methods_invocations").op_db


def in_float64(value):
    if isinstance(value, torch.dtype):
        return torch.float64
    return value.double() if torch.is_tensor(value) and value.is_floating_point() else value


def assert_sample_matches(ours, theirs, sample):
    arguments, options = map(in_float64, sample.args), {key: in_float64(each) for key, each in sample.kwargs.items()}
    actual = with_gradients(lambda x: ours(x, *sample.args, **sample.kwargs), leaves({"x": sample.input}))
    exact = with_gradients(lambda x: theirs(x, *arguments, **options), leaves({"x": sample.input}, torch.float64))
    assert actual["result"].dtype == sample.kwargs.get("dtype", sample.input.dtype)
    assert_near(actual, {key: each.to(actual[key].dtype) for key, each in exact.items()})  # some underflow in f16


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", OURS)
def test_values_and_gradients(operations, device, name, dtype):
    samples = [
        (each, sample) for each in operations if each.name == name for sample in each.sample_inputs(device, dtype)
    ]
    assert samples
    for theirs, sample in samples:
        for given in (sample, sample.noncontiguous()):
            assert_sample_matches(OURS[name], EXACT.get(name, theirs), given)
