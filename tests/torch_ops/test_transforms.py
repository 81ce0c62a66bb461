"""opcheck, torch.compile, export, autocast and torch.func."""

from functools import partial

import pytest
import torch
from torch.func import grad, jacrev, vmap
from torch.nn import functional

import primlet as pl
import primlet.torch as pt
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import (
    Calls,
    assert_matches,
    assert_near,
    assert_opcheck_passes,
    noise,
)
from tests.torch_ops.cases import CASES, ROW_FUNCTIONS, loss_options

pytestmark = pytest.mark.engines("cpu", "cuda")


@pytest.fixture
def compiled():
    """torch.compile, with nothing left from another test or run."""
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("name", [*ROW_FUNCTIONS, "cross_entropy", "eltwise"])
def test_opcheck_passes_the_operators_of_both_directions(device, name):
    arguments = CASES[name].arguments(device)
    arguments["x"] = arguments["x"].transpose(0, 1).contiguous().transpose(0, 1)  # so the results' strides count
    if name == "logsumexp":
        arguments.pop("bias")  # whose gradient takes no kernel
    assert_opcheck_passes(CASES[name].function, arguments)


@pytest.mark.parametrize("name", CASES)
def test_each_function_compiles_whole(device, compiled, name):
    function, expression, arguments = CASES[name]
    assert_matches(compiled(function), expression, **arguments(device))


def test_new_shapes_need_no_new_graph(device, compiled):
    def step(x, labels, bias):
        weights = pt.softmax(x, dim=-1, bias=bias, temperature=2.0, causal=True)
        return pt.cross_entropy(3 * weights, labels, dim=-1, inplace_backward=True) + pt.logsumexp(x, dim=2).sum()

    dynamic = compiled(step, dynamic=True)
    for stance, (batch, queries, keys) in [("default", (2, 3, 5)), ("fail_on_recompile", (4, 2, 5))]:
        labels = torch.arange(batch * queries, device=device).view(batch, queries) % keys
        x, bias = noise(batch, queries, keys, device=device), noise(keys, device=device)
        with torch.compiler.set_stance(stance):
            assert_matches(dynamic, step, x=x, labels=labels, bias=bias)


class Head(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.softmax = pt.Softmax(1, scale=0.5)
        self.loss = pt.CrossEntropyLoss(noise(5, device=device).abs())

    def forward(self, x, labels):
        return self.loss(self.softmax(x.transpose(1, 2)), labels)


def test_inductor_and_export_take_the_modules(device, compiled):
    head, x, labels = Head(device), noise(2, 3, 5, device=device), loss_options(device)["labels"]

    def expression(x, labels):
        return functional.cross_entropy((x / 2).softmax(2).transpose(1, 2), labels, head.loss.weight)

    assert_matches(compiled(head, backend="inductor"), expression, x=x, labels=labels)
    program = torch.export.export(head, (x, labels))
    assert torch.ops.primlet.cross_entropy.default in [node.target for node in program.graph.nodes]
    assert program.module()(x, labels) == head(x, labels)


@pytest.mark.parametrize("name", [*ROW_FUNCTIONS, "cross_entropy"])
def test_autocast_gives_the_type_that_torch_gives_without_converting_the_input(device, compiled, name):
    x = noise(4, 300, dtype=torch.bfloat16, device=device).requires_grad_()
    second = torch.tensor([0, 299, 7, 7], device=device) if name == "cross_entropy" else -1
    theirs, ours = getattr(functional if name == "cross_entropy" else torch, name), getattr(pt, name)
    with torch.autocast(device.type, torch.bfloat16):
        expected, traced = theirs(x, second), compiled(ours)(x, second)
        with Calls() as calls:
            result = ours(x, second)
    assert result.dtype == traced.dtype == expected.dtype
    assert calls.ours[0][1][0].data_ptr() == x.data_ptr()
    assert_near({"result": result}, {"result": theirs(x.double(), second)})
    assert torch.autograd.grad(result.sum(), x)[0].dtype == torch.bfloat16


def batch_of(arguments, names):
    """Three variants of each named tensor along a new last axis, and the other arguments."""
    batched = {name: torch.stack([arguments[name].roll(turn, 0) for turn in range(3)], -1) for name in names}
    return batched, {name: value for name, value in arguments.items() if name not in names}


def assert_vmap_matches_a_loop(function, expression, arguments, names, transform=lambda function: function):
    batched, fixed = batch_of(arguments, names)

    def call(function, given):
        given = given | fixed
        return transform(function)(given.pop("x"), **given)

    actual = vmap(partial(call, function), in_dims=-1)(batched)
    samples = [{name: value[..., place] for name, value in batched.items()} for place in range(3)]
    assert_near({"result": actual}, {"result": torch.stack([call(expression, each) for each in samples])})


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("name", CASES)
def test_vmap_over_any_tensor_and_over_all(device, name):
    function, expression, arguments = CASES[name]
    given = arguments(device)
    tensors = [key for key, value in given.items() if torch.is_tensor(value)]
    for names in [*([each] for each in tensors), tensors]:
        assert_vmap_matches_a_loop(function, expression, given, names)


@pytest.mark.parametrize("name", CASES)
def test_gradients_for_each_sample(device, name):
    function, expression, arguments = CASES[name]

    def gradient(function):
        return grad(lambda x, **options: function(x, **options).clamp(min=-1e3).square().sum())

    assert_vmap_matches_a_loop(function, expression, arguments(device), ["x"], gradient)


def test_vmap_is_one_call_that_autograd_and_the_compiler_see_through(device, compiled):
    x = noise(2, 3, 5, device=device)
    with Calls() as calls:
        vmap(vmap(pt.softmax))(x)
    assert len(calls.ours) == 1
    for function in (vmap(partial(pt.softmax, dim=0), 1, 1), compiled(vmap(partial(pt.softmax, dim=0), 1, 1))):
        assert_matches(function, partial(oracle.softmax, dim=0), x=x)


def test_vmap_does_not_lend_its_axis_to_a_sample(device):
    x = noise(3, 5, device=device)
    assert vmap(pt.softmax)(x[0]).tolist() == [1.0] * 5
    with pytest.raises(pl.InvalidArgumentError, match="causal needs queries and keys"):
        vmap(partial(pt.softmax, causal=True))(x)
    with pytest.raises(pl.InvalidArgumentError, match="bias has rank 2"):
        vmap(partial(pt.softmax, bias=x))(x)


def test_a_hessian(device):
    x = noise(5, device=device)
    y = x.softmax(0)
    assert_near({"hessian": jacrev(jacrev(pt.logsumexp))(x)}, {"hessian": y.diag() - y.outer(y)})


def test_meta_tensors_and_the_profiler_see_the_operator(device):
    assert pt.logsumexp(torch.empty(2, 3, 5, device="meta"), 1).shape == (2, 5)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        pt.softmax(noise(2, 3, 5, device=device))
    assert "primlet::softmax" in {event.name for event in profile.events()}
