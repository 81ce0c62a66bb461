"""`gated`, torch's names for the eltwise functions, and the second derivatives of both."""

from functools import partial
from unittest import mock

import pytest
import torch
from torch.autograd import gradgradcheck
from torch.nn import functional

import primlet as pl
import primlet.torch as pt
from primlet import extend
from primlet.core.post_ops import TORCH_NAMES
from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.primitives.binding import Binding
from primlet.torch.ops.operator import Operator
from tests.support.chains import eltwise
from tests.support.torch_oracle import Calls, assert_matches, assert_near, leaves, noise, with_gradients

pytestmark = pytest.mark.engines("cpu", "cuda")

DIFFERENTIABLE = [name for name, function in ELTWISE.items() if function.backward]


def swiglu(x, up):
    return functional.silu(x) * up


def second_derivative(function, x):
    (slope,) = torch.autograd.grad(function(x := x.detach().requires_grad_()).sum(), x, create_graph=True)
    return torch.autograd.grad(slope.sum(), x)[0]


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_every_function_has_second_derivatives(device, name):
    op, x = eltwise(name), noise(2, 3, 5, device=device)
    x = x.abs() + 0.1 if name.startswith(("log", "sqrt", "pow")) and not name.startswith(("logistic", "powi")) else x
    assert gradgradcheck(partial(pt.eltwise, alg=name, alpha=op.alpha, beta=op.beta), x.requires_grad_())


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("name", TORCH_NAMES)
def test_torchs_names_give_torchs_functions(device, name):
    x, function = noise(2, 3, 5, device=device), partial(pt.eltwise, alg=name)
    assert_matches(function, getattr(functional, name), x=x)
    assert_near({"x": second_derivative(function, x)}, {"x": second_derivative(getattr(functional, name), x)})


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_tanh", "mish", "tanh", "sigmoid", "softplus"])
def test_a_second_derivative_vanishes_far_out(device, name):
    x = noise(2, 3, 5, device=device).sign() * torch.tensor(
        [1e4, 1e30, 1e300, 1e308, torch.inf], dtype=torch.float64
    ).to(device)
    assert not second_derivative(partial(pt.eltwise, alg=name), x).any()


def test_an_added_activation_says_that_it_has_no_second_derivative():
    with mock.patch.dict(ELTWISE):
        extend.add_activation("cube", lambda math, s: s * s * s, lambda math, g, s: 3.0 * s * s * g)
        with pytest.raises(pl.UnimplementedError, match="cube has no second derivative"):
            second_derivative(partial(pt.eltwise, alg="cube"), noise(5))


def test_leaky_relu_gives_floats_for_integers():
    assert pt.eltwise(torch.tensor([-50, 3], dtype=torch.int8), "leaky_relu").tolist() == [-0.5, 3.0]


@pytest.mark.parametrize("create_graph", [False, True])
def test_gated_takes_the_halves_of_one_tensor(device, create_graph):
    both = noise(4, 608, dtype=torch.bfloat16, device=device)
    assert_matches(lambda x: pt.gated(*x.chunk(2, -1)), lambda x: swiglu(*x.chunk(2, -1)), create_graph, x=both)


def test_gated_takes_parameters_and_mixed_types(device):
    x, up = (
        noise(4, 304, dtype=torch.bfloat16, device=device),
        noise(4, 304, seed=1, dtype=torch.float32, device=device),
    )
    function = partial(pt.gated, alg="elu", alpha=0.5)
    found = assert_matches(function, lambda x, up: functional.elu(x, 0.5) * up, x=x, up=up)
    assert [each.dtype for each in found.values()] == [torch.float32, torch.bfloat16, torch.float32]


def test_gated_takes_scalars_empty_tensors_and_views(device):
    x = noise(2, 3, 5, device=device)
    for gate, up in (x[0, 0, 0], x[0, 0, 1]), (x[:0], x[:0]), (x.mT, x[0].mT.expand(2, 5, 3)):
        assert_matches(pt.gated, swiglu, x=gate, up=up)


def test_gated_saves_only_its_inputs_and_is_one_call_each_way(device):
    given, saved = leaves({"x": noise(2, 3, 5, device=device), "up": noise(2, 3, 5, seed=1, device=device)}), []
    with (
        torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each.data_ptr()) or each, lambda each: each),
        Calls() as calls,
    ):
        with_gradients(pt.gated, given)
    assert saved == [each.data_ptr() for each in given.values()]
    assert [operator.name() for operator, _ in calls.ours] == ["primlet::gated", "primlet::gated_backward"]


def test_a_repeat_of_gated_without_a_gradient_reaches_no_operator(device):
    x, up = noise(2, 3, 5, device=device), noise(2, 3, 5, seed=1, device=device)
    pt.gated(up, up=x)
    with mock.patch.object(Operator, "__call__", side_effect=AssertionError), mock.patch.object(Binding, "run"):
        assert_near({"y": pt.gated(x, up=up)}, {"y": swiglu(x, up)})
    assert pt.gated(x, up=up.requires_grad_()).requires_grad


@pytest.mark.parametrize(
    ("up", "alg", "message"),
    [
        (noise(5), "silu", r"up has shape \(5,\) but must have the gate's \(3, 5\)"),
        (noise(3, 5).long(), "silu", "up is torch.int64"),
        (2.0, "silu", "up is a float"),
        (noise(3, 5), functional.silu, "must be a function's name"),
        (noise(3, 5), "swiglu", "'swiglu' is not one of"),
    ],
)
def test_gated_refuses_bad_input(up, alg, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        pt.gated(noise(3, 5), up, alg)
