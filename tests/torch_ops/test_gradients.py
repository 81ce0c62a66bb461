"""Values and gradients against torch's own operations in float64, and against finite differences."""

import weakref
from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import primlet.torch as pt
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import assert_matches, assert_near, leaves, noise, with_gradients
from tests.torch_ops.cases import CASES, ROW_FUNCTIONS, loss_options, pre_ops

pytestmark = pytest.mark.engines("cpu", "cuda")


def of_tracked(name, device):
    """The function of its differentiable arguments alone, with -inf made finite; and those arguments."""
    arguments = leaves(CASES[name].arguments(device))
    tracked = {key: value for key, value in arguments.items() if getattr(value, "requires_grad", False)}
    fixed = {key: value for key, value in arguments.items() if key not in tracked}

    def function(x, *others):
        return CASES[name].function(x, **dict(zip(list(tracked)[1:], others)), **fixed).clamp(min=-1e3)

    return function, tuple(tracked.values())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_torch(device, name, dtype):
    function, expression, arguments = CASES[name]
    actual = assert_matches(function, expression, **arguments(device, dtype))
    assert {(each.dtype, each.device) for each in actual.values()} == {(dtype, device)}


@pytest.mark.parametrize("name", CASES)
def test_gradcheck(device, name):
    assert gradcheck(*of_tracked(name, device), check_batched_grad=True)


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives(device, name):
    function, expression, arguments = CASES[name]
    assert_matches(function, expression, create_graph=True, **arguments(device))
    assert gradgradcheck(*of_tracked(name, device), fast_mode=True)


def test_an_activation_can_work_from_its_result(device):
    assert_matches(partial(pt.eltwise, alg="tanh_use_dst_for_bwd"), torch.tanh, x=noise(2, 3, 5, device=device))


@pytest.mark.parametrize("name", [*ROW_FUNCTIONS, "cross_entropy"])
def test_16_bit_inputs_get_16_bit_gradients(device, name):
    arguments = {"x": noise(4, 300, dtype=torch.bfloat16, device=device) + 40}
    if name == "cross_entropy":
        arguments["labels"] = torch.tensor([0, 299, 7, 7], device=device)
    function = partial(CASES[name].function, dtype=torch.float32 if name == "log_softmax" else None)
    assert assert_matches(function, CASES[name].oracle, **arguments)["x"].dtype == torch.bfloat16


@pytest.mark.parametrize("shape", [(), (5,), (2, 1, 1), (2, 3, 5)], ids=str)
def test_a_bias_of_any_shape_and_a_shared_temperature_get_their_gradients(device, shape):
    x, bias = noise(2, 3, 5, device=device), noise(*shape, seed=1, device=device)
    arguments = {"x": x, "bias": bias, "temperature": torch.tensor(1.5, dtype=x.dtype, device=device)}
    assert_matches(pt.logsumexp, oracle.logsumexp, **arguments)
    if shape[-1:] == (5,):  # one that is constant along a row does not move a softmax
        assert_matches(pt.softmax, oracle.softmax, **arguments)


def test_a_bias_gets_its_gradient_when_the_scores_are_integers(device):
    x, bias = torch.arange(10, device=device).view(2, 5), noise(5, device=device)
    assert_matches(pt.softmax, oracle.softmax, x=x, bias=bias)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_what_lies_under_a_mask_reaches_no_gradient(device, name, create_graph):
    clean = pre_ops(device)
    litter = torch.tensor([torch.nan, torch.inf, -torch.inf], device=device)[:, None]
    dirty = clean | {"x": clean["x"].where(clean["mask"], litter)}
    actual = with_gradients(CASES[name].function, leaves(dirty), create_graph=create_graph)
    assert_near(actual, with_gradients(CASES[name].oracle, leaves(clean)))
    assert not actual["x"].masked_select(~clean["mask"]).any()


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_ignored_row_may_hold_anything(device, create_graph):
    clean, dirty = loss_options(device), loss_options(device)
    dirty["x"][0, 1] = torch.nan
    actual = with_gradients(pt.cross_entropy, leaves(dirty), create_graph=create_graph)
    assert_near(actual, with_gradients(oracle.cross_entropy, leaves(clean)))


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_row_that_is_all_masked_gives_zeros_and_no_gradient(device, create_graph):
    arguments = pre_ops(device) | {"inf_as_zero": True}
    arguments["mask"][1] = False
    actual = with_gradients(pt.softmax, leaves(arguments), create_graph=create_graph)
    assert not any(actual[name][1].any() for name in ("result", "x", "temperature"))
    assert actual["bias"].isfinite().all()


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_other_axes_views_scalars_and_empty_tensors(device, name):
    function, expression, _ = CASES[name]
    x = noise(2, 3, 5, device=device)
    assert_matches(function, expression, x=x.permute(2, 0, 1), dim=0)
    assert_matches(function, expression, x=x[0, 0, 0])
    assert_matches(function, expression, x=x[:0])


def test_several_axes(device):
    x = noise(2, 3, 5, device=device)
    assert_matches(pt.logsumexp, oracle.logsumexp, x=x, dim=[1, 2], keepdim=True)
    assert_matches(pt.softmax, lambda x, dim: (x - x.logsumexp(dim, keepdim=True)).exp(), x=x, dim=(1, -1))


def test_softmax_lets_go_of_the_scores_and_the_bias(device):
    x, bias = (noise(2, 3, 5, device=device).requires_grad_() * 2 for _ in range(2))
    y, storages = pt.softmax(x, bias=bias), [weakref.ref(each.untyped_storage()) for each in (x, bias)]
    del x, bias
    assert [storage() for storage in storages] == [None, None]
    y.sum().backward()
