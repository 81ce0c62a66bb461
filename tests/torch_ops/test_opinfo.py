"""torch's own samples of the operations that primlet.torch has, against torch in float64."""

from functools import partial

import pytest
import torch

import primlet.torch as pt
from primlet.torch import functional
from tests.support.optional import import_peer
from tests.support.torch_oracle import assert_near, leaves, noise, with_gradients

pytestmark = [
    pytest.mark.full,
    pytest.mark.engines("cpu", "cuda"),
    pytest.mark.filterwarnings("ignore:.*options.. ignored"),
]


def eltwise(alg, alpha=None, beta=None):
    return partial(pt.eltwise, alg=alg, alpha=alpha, beta=beta)


def softmax_like(function):
    """These samples are for torch.softmax, whose third parameter is the type."""
    return lambda x, dim, dtype=None: function(x, dim, dtype=dtype)


OURS = {
    **{f"nn.functional.{name}": getattr(functional, name) for name in functional.__all__},
    "logsumexp": lambda x, dim, keepdim=False: pt.logsumexp(x, dim, keepdim=keepdim),
    "square": partial(pt.powi, n=2),
    "reciprocal": partial(pt.powi, n=-1),
    "rsqrt": eltwise("pow", 1, -0.5),
    **{name: eltwise(name) for name in ("exp", "log", "sqrt", "abs")},
}
OURS |= {name: softmax_like(OURS.pop(f"nn.functional.{name}")) for name in ("softmax", "log_softmax")}
OURS |= {name: OURS.pop(f"nn.functional.{name}") for name in ("sigmoid", "tanh")}
if not hasattr(torch.nn.functional, "linear_cross_entropy"):  # before torch 2.13
    del OURS["nn.functional.linear_cross_entropy"]
EXACT = {"nn.functional.hardsigmoid": lambda x: torch.nn.functional.relu6(x + 3) / 6}
"""Where torch's own float64 is not: its hardsigmoid's slope is an f32."""


@pytest.fixture(scope="module")
def operations():
    import_peer("expecttest")
    return import_peer("torch.testing._internal.common_methods_invocations").op_db


def in_float64(value):
    if isinstance(value, torch.dtype):
        return torch.float64
    return value.double() if torch.is_tensor(value) and value.is_floating_point() else value


def norm_terms(centres, dy, y, x, shape, weight=None, bias=None, eps=0.0):
    axes = list(range(-len(shape), 0))
    spread = (x - centres * x.mean(axes, keepdim=True)).square().mean(axes, keepdim=True)
    return dy * (1 if weight is None else weight) * (spread + eps).rsqrt()


TERMS = {
    "nn.functional.layer_norm": partial(norm_terms, True, eps=1e-5),
    "nn.functional.rms_norm": partial(norm_terms, False),
    "nn.functional.softmin": lambda dy, y, *_, **__: dy * y,
}
"""In these samples' short rows a gradient's terms cancel, in the reference too, so its bound follows their size."""


def loss_of_rounded_logits(dtype, x, linear_weight, target, linear_bias=None, ignore_index=None, options=None, **loss):
    """torch's `linear` rounds the logits to its inputs' type, and so does ours.

    That alone moves a gradient by several units in the last place, in torch too, and would hide a fault of the loss.
    """
    logits = torch.tensordot(x, linear_weight, ([-1], [-1])) + (0 if linear_bias is None else linear_bias)
    logits = logits + (logits.to(dtype) - logits).detach()
    return torch.nn.functional.cross_entropy(
        logits, target, ignore_index=-100 if ignore_index is None else ignore_index, **loss
    )


def assert_sample_matches(name, theirs, sample):
    arguments = [in_float64(each) for each in sample.args]
    options = {key: in_float64(each) for key, each in sample.kwargs.items()}
    actual = with_gradients(lambda x: OURS[name](x, *sample.args, **sample.kwargs), leaves({"x": sample.input}))
    exact = with_gradients(lambda x: theirs(x, *arguments, **options), leaves({"x": sample.input}, torch.float64))
    assert actual["result"].dtype == sample.kwargs.get("dtype", sample.input.dtype)
    if name in TERMS:
        dy = noise(*sample.input.shape, seed=99, dtype=torch.bfloat16, device=sample.input.device)
        terms = TERMS[name](dy, exact["result"], sample.input.double(), *arguments, **options).to(actual["x"])
        actual["x"], exact["x"] = torch.stack([actual["x"], terms]), torch.stack([exact["x"], terms])
    assert_near(actual, {key: each.to(actual[key].dtype) for key, each in exact.items()})  # some underflow in f16


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", OURS)
def test_values_and_gradients(operations, device, name, dtype):
    samples = [
        (each, sample) for each in operations if each.name == name for sample in each.sample_inputs(device, dtype)
    ]
    assert samples
    for theirs, sample in samples:
        if name.endswith("linear_cross_entropy") and dtype.itemsize == 2:
            theirs = partial(loss_of_rounded_logits, dtype)
        for given in (sample, sample.noncontiguous()):
            assert_sample_matches(name, EXACT.get(name, theirs), given)
