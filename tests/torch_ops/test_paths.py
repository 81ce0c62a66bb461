"""Every path to a gradient against float64, on hard inputs. The sharded one is in test_sharding.py."""

from functools import partial

import pytest
import torch

import primlet.torch as pt
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import assert_near, leaves, noise, with_gradients
from tests.torch_ops.cases import ROW_FUNCTIONS
from tests.torch_ops.hard_inputs import INPUTS, exactly, hard_arguments

pytestmark = pytest.mark.engines("cpu", "cuda")

FUNCTIONS = *ROW_FUNCTIONS, "cross_entropy"
INF, NAN = torch.inf, torch.nan


def through_torch_func(function, arguments):
    tracked = {key: each.detach() for key, each in arguments.items() if getattr(each, "requires_grad", False)}

    def call(tracked):
        given = arguments | tracked
        return function(given.pop("x"), **given)

    result, pull_back = torch.func.vjp(call, tracked)
    (gradients,) = pull_back(noise(*result.shape, seed=99, dtype=torch.bfloat16).to(result))
    return {"result": result, **gradients}


@pytest.fixture(
    params=["plain", "create_graph", "torch.func", "compiled", pytest.param("inductor", marks=pytest.mark.full)]
)
def path(request, compiled):
    """It takes a function and its arguments, and gives what `with_gradients` gives."""
    return {
        "plain": with_gradients,
        "create_graph": partial(with_gradients, create_graph=True),
        "torch.func": through_torch_func,
        "compiled": lambda function, arguments: with_gradients(compiled(function), arguments),
        "inductor": lambda function, arguments: with_gradients(compiled(function, backend="inductor"), arguments),
    }[request.param]


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_hard_inputs(device, path, name, kind):
    arguments = hard_arguments(name, kind, device)
    exact = with_gradients(partial(exactly, name), leaves(arguments, torch.float64))
    assert_near(path(getattr(pt, name), leaves(arguments)), exact)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: pt.cross_entropy(x, x.new_zeros(1, dtype=torch.long)), [[3e7, 3e7]], [[-0.5, 0.5]]),
        (pt.logsumexp, [[-1e9] * 2, [-INF] * 2, [1, INF], [1, NAN]], [[0.5] * 2, [0] * 2, [0, NAN], [NAN] * 2]),
    ],
    ids=["cross_entropy", "logsumexp"],
)
def test_probabilities_do_not_come_from_a_rounded_logsumexp(device, path, function, x, expected):
    found = path(function, leaves({"x": torch.tensor(x, device=device)}))
    d_result = noise(*found["result"].shape, seed=99, dtype=torch.bfloat16, device=device)
    assert_near({"x": found["x"]}, {"x": torch.tensor(expected, device=device) * d_result[..., None]}, units=2)


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_a_wider_bias_gets_the_precision_of_its_own_type(device, name):
    arguments = hard_arguments(name, "bf16", device) | {"temperature": 2.0}
    exact = with_gradients(getattr(oracle, name), leaves(arguments, torch.float64))
    assert_near(with_gradients(getattr(pt, name), leaves(arguments)), exact)


def test_one_temperature_for_a_vocabulary_whose_gradients_underflow_in_f16(device):
    x, labels = (noise(256, 4000, device=device) - 80).half(), torch.arange(256, device=device)
    arguments = {"x": x, "labels": labels, "temperature": torch.tensor(1.3, device=device)}
    actual = with_gradients(pt.cross_entropy, leaves(arguments))
    exact = with_gradients(oracle.cross_entropy, leaves(arguments, torch.float64))
    assert_near({"temperature": actual["temperature"]}, {"temperature": exact["temperature"]})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_derivatives_at_large_offsets(device, name):
    def second(function, arguments):
        first = with_gradients(function, arguments, create_graph=True)["x"]
        return {"x": torch.autograd.grad(first, arguments["x"], noise(*first.shape, seed=7).to(first))[0]}

    arguments = hard_arguments(name, "large offsets", device)
    exact = second(getattr(oracle, name), leaves(arguments, torch.float64))
    assert_near(second(getattr(pt, name), leaves(arguments)), exact)
