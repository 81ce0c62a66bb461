"""opcheck, torch.compile, export, autocast and torch.func."""

from functools import partial

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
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


@pytest.mark.parametrize("name", [*ROW_FUNCTIONS, "cross_entropy", "eltwise", "gated"])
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


def with_numbers_of_the_shape(x, labels):
    length = x.shape[-1]
    scaling = {"scale": length**-0.5, "temperature": length / 4, "softcap": length}
    loss = {"ignore_index": length - 1, "label_smoothing": 1 / length, "z_loss": 0.1 / length}
    y = pt.softmax(x, **scaling) + pt.log_softmax(x, **scaling) + pt.logsumexp(x, keepdim=True, **scaling)
    y = y + pt.threshold(x, 1 / length, -length) + pt.eltwise(x, "linear", alpha=length**0.5, beta=length)
    return y + pt.powi(x, length // 4) + pt.cross_entropy(x, labels, **scaling, **loss)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_numbers_that_follow_the_shape_need_no_new_graph(device, compiled, backend):
    dynamic, labels = compiled(with_numbers_of_the_shape, dynamic=True, backend=backend), torch.tensor([4, 0, 3])
    for stance, length in [("default", 5), ("fail_on_recompile", 6), ("fail_on_recompile", 8)]:
        with torch.compiler.set_stance(stance):
            x = noise(3, length, device=device)
            assert_matches(dynamic, with_numbers_of_the_shape, x=x, labels=labels.to(device))


def test_an_exported_program_keeps_numbers_that_follow_the_shape(device, tmp_path):
    class Step(torch.nn.Module):
        forward = staticmethod(with_numbers_of_the_shape)

    labels, length = torch.tensor([4, 0, 3], device=device), {1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Step(), (noise(3, 5, device=device), labels), dynamic_shapes=(length, None))
    torch.export.save(program, tmp_path / "step.pt2")
    loaded = torch.export.load(tmp_path / "step.pt2").module()
    x = noise(3, 8, device=device)
    assert_matches(lambda x, labels: loaded(x, labels), with_numbers_of_the_shape, x=x, labels=labels)


def test_a_number_that_changes_between_compiled_calls_is_followed(device, compiled):
    function, x = compiled(pt.softmax), noise(2, 3, 5, device=device)
    for scale in (0.5, 2.0, 3.0, 1 / np.sqrt(7), 1 / np.sqrt(5)):
        assert_matches(function, oracle.softmax, x=x, scale=scale)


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


SAME_AS_TORCHS = [
    *((getattr(pt, name), partial(getattr(torch, name), dim=-1)) for name in ROW_FUNCTIONS),
    *(
        (partial(pt.eltwise, alg=name), getattr(torch, name))
        for name in ("exp", "log", "square", "sqrt", "tanh", "abs")
    ),
    (partial(pt.eltwise, alg="exp_use_dst_for_bwd"), torch.exp),
    (partial(pt.eltwise, alg="soft_relu", alpha=1), functional.softplus),
    (partial(pt.eltwise, alg="softplus"), functional.softplus),
    (lambda x: pt.gated(x, x), lambda x: functional.silu(x) * x),
    (lambda x: pt.gated(x, x, "softplus"), lambda x: functional.softplus(x) * x),
    (partial(pt.eltwise, alg="pow", alpha=1, beta=1.5), partial(torch.pow, exponent=1.5)),
    (partial(pt.eltwise, alg="gelu_erf"), functional.gelu),
    (partial(pt.eltwise, alg="mish"), functional.mish),
    (partial(pt.powi, n=3), partial(torch.pow, exponent=3)),
    (partial(pt.threshold, t=0, v=1), partial(functional.threshold, threshold=0, value=1)),
    [lambda x, f=each: f(x, x.new_empty(2, dtype=torch.long)) for each in (pt.cross_entropy, functional.cross_entropy)],
]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("place", ["cpu", "cuda", "xpu"])
def test_autocast_gives_torchs_types_on_every_kind_of_device(place, dtype):
    """With fake tensors, which need no device. `torch.autocast` would switch itself off without one."""
    if torch.accelerator.is_available() and place not in ("cpu", torch.accelerator.current_accelerator().type):
        pytest.skip("beside a real GPU, torch starts the device of a fake tensor")
    torch.set_autocast_enabled(place, True)
    try:
        with FakeTensorMode():
            x = torch.empty(2, 3, dtype=dtype, device=place)
            ours, theirs = ([function(x).dtype for function in side] for side in zip(*SAME_AS_TORCHS))
    finally:
        torch.set_autocast_enabled(place, False)
    assert ours == theirs


@pytest.mark.engines("cuda")
@pytest.mark.parametrize("alg", ["exp", "exp_use_dst_for_bwd"])
def test_autocast_keeps_an_exponential_from_overflowing(device, compiled, alg):
    x = torch.tensor([1, 12], dtype=torch.float16, device=device)
    for function in (pt.eltwise, compiled(pt.eltwise)):
        with torch.autocast("cuda"):
            found = assert_matches(lambda x, f=function: f(x, alg).log(), torch.clone, x=x)
        assert (found["result"].dtype, found["x"].dtype) == (torch.float32, torch.float16)


@pytest.mark.parametrize("alg", ["exp", "exp_use_dst_for_bwd"])
def test_the_eltwise_operator_widens_its_result_as_autocast_asks(device, alg):
    def widened(x):
        return torch.ops.primlet.eltwise(x, alg, None, None, torch.float32)

    found = assert_matches(widened, torch.exp, x=noise(2, 3, 5, dtype=torch.float16, device=device))
    assert (found["result"].dtype, found["x"].dtype) == (torch.float32, torch.float16)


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
