"""Tensors that a kernel cannot read as they are. Each call is right or refused."""

from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.distributed.tensor import DeviceMesh, DTensor, Shard
from torch.utils._pytree import tree_map_only

import primlet as pl
import primlet.torch as pt
from tests.support.torch_oracle import assert_matches, leaves, noise
from tests.torch_ops.cases import CASES, ROW_FUNCTIONS

pytestmark = pytest.mark.engines("cpu", "cuda")

SHARDABLE = *ROW_FUNCTIONS, "cross_entropy"
each_function = pytest.mark.parametrize(
    ("name", "is_sharded"), [*((name, False) for name in CASES), *((name, True) for name in SHARDABLE)]
)


def call(function, arguments):
    return function(arguments["x"], **{key: each for key, each in arguments.items() if key != "x"})


def calls_with_one_changed(request, name, is_sharded, change):
    """For each tensor, with and without gradients. An ordinary call comes first, so that these are repeats."""
    function, arguments = CASES[name].function, CASES[name].arguments(request.getfixturevalue("device"))
    if is_sharded:
        arguments.pop("causal", None)
        function = partial(function, group=request.getfixturevalue("alone"))
        function = partial(function, shard_start=0) if name == "cross_entropy" else function
    for given in (arguments, leaves(arguments), {key: arguments[key] for key in arguments.keys() & {"x", "labels"}}):
        call(function, given)
        for key in [key for key, each in given.items() if torch.is_tensor(each)]:
            yield key, partial(call, function, given | {key: change(given[key])})


def freed(tensor):
    """As FSDP leaves a parameter."""
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(0)
    return tensor


@each_function
def test_freed_storage_is_refused(request, device, name, is_sharded):
    for _, attempt in calls_with_one_changed(request, name, is_sharded, freed):
        with pytest.raises(pl.InvalidArgumentError, match=r"memory|storage"):
            attempt()


@pytest.mark.parametrize("byte_count", [0, 8])
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_storage_that_is_freed_before_the_backward_pass_is_refused(device, name, create_graph, byte_count):
    arguments = leaves(CASES[name].arguments(device))
    loss = call(CASES[name].function, arguments).sum()
    arguments["x"].untyped_storage().resize_(byte_count)
    with pytest.raises(pl.InvalidArgumentError, match=r"memory|storage"):
        torch.autograd.grad(loss, arguments["x"], create_graph=create_graph)


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("name", SHARDABLE)
def test_an_operand_on_another_device_is_refused(request, device, name, is_sharded):
    for place in {"meta", "cpu"} - {device.type}:
        for _, attempt in calls_with_one_changed(request, name, is_sharded, partial(torch.Tensor.to, device=place)):
            if attempt.args[1].keys() != {"x"}:
                with pytest.raises(pl.InvalidArgumentError, match=f" on {place}"):
                    attempt()


@each_function
def test_a_dtensor_is_refused_with_a_group_or_after_a_plain_tensor(request, device, alone, name, is_sharded):
    mesh = DeviceMesh.from_group(alone, device.type)
    spread = partial(DTensor.from_local, device_mesh=mesh, placements=[Shard(0)])
    for key, attempt in calls_with_one_changed(request, name, is_sharded, spread):
        if is_sharded or key != "x":
            with pytest.raises(pl.InvalidArgumentError, match="leave group= out" if key == "x" else "is a DTensor"):
                attempt()


class Wrapper(torch.Tensor):
    """It has no memory of its own, and passes each operator on to the tensor inside."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype, device=inner.device)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), keywords=None):
        arguments, keywords = tree_map_only(cls, lambda each: each.inner, (arguments, keywords or {}))
        return tree_map_only(torch.Tensor, cls, operator(*arguments, **keywords))


@each_function
def test_a_wrapper_that_passes_operators_on_gets_the_right_result(request, device, name, is_sharded):
    wrapped = calls_with_one_changed(request, name, is_sharded, lambda tensor: Wrapper(tensor.detach()))
    for (_, attempt), (_, plain) in zip(wrapped, calls_with_one_changed(request, name, is_sharded, torch.clone)):
        assert torch.equal(attempt().detach().inner, plain())


def test_a_nested_tensor_is_refused(device):
    x = torch.nested.nested_tensor([noise(2, 5), noise(3, 5)], layout=torch.jagged, device=device)
    with pytest.raises(pl.InvalidArgumentError, match="x is a NestedTensor"):
        pt.softmax(x)


@pytest.mark.parametrize("name", CASES)
def test_fake_tensors_give_fake_results(device, name):
    arguments = CASES[name].arguments(device)
    fakes = tree_map_only(torch.Tensor, FakeTensorMode().from_tensor, arguments)
    fake, real = call(CASES[name].function, fakes), call(CASES[name].function, arguments)
    assert (type(fake), fake.shape, fake.dtype, fake.device) == (type(fakes["x"]), real.shape, real.dtype, real.device)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", CASES)
def test_jit_trace_records_the_operator(device, name):
    function, expression, arguments = CASES[name]
    fixed = {key: each for key, each in arguments(device).items() if key != "x"}
    traced = torch.jit.trace(lambda x: function(x, **fixed), noise(2, 3, 5, seed=5, device=device))
    assert_matches(traced, partial(expression, **fixed), x=noise(2, 3, 5, device=device))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_jit_trace_refuses_a_scale_that_follows_the_shape(device):
    with pytest.raises(pl.InvalidArgumentError, match=r"under torch.jit.trace.*float\(scale\)"):
        torch.jit.trace(lambda x: pt.softmax(x, scale=x.shape[-1] ** -0.5), noise(2, 4, device=device))


def test_functionalising_gives_the_plain_result(device):
    x = noise(2, 5, device=device)
    assert torch.equal(torch.func.functionalize(pt.softmax)(x), pt.softmax(x))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_layout_that_no_kernel_reads_is_named():
    x = torch.zeros(2, 5)
    for odd in torch.nested.nested_tensor([x]), torch.quantize_per_tensor(x, 0.1, 0, torch.qint8):
        with pytest.raises(pl.InvalidArgumentError, match="x is nested, quantised"):
            pt.softmax(odd)


def tangent_of_dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x))).tangent


@pytest.mark.parametrize("tangent_of", [tangent_of_dual, lambda function, x: torch.func.jvp(function, (x,), (x,))])
@pytest.mark.parametrize("form", ["eager", "exported", "compiled"])
def test_a_forward_mode_tangent_is_refused_and_not_dropped(device, compiled, tangent_of, form):
    x = noise(2, 3, 5, device=device)
    function = torch.export.export(pt.Softmax(), (x,)).module() if form == "exported" else pt.softmax
    attempt = compiled(tangent_of, fullgraph=False) if form == "compiled" else tangent_of
    with pytest.raises(pl.UnimplementedError, match="no forward-mode derivative"):
        attempt(function, x)


def test_integers_give_floats_only_where_a_parameter_has_a_fraction(device, compiled):
    x = torch.tensor([1, 3], dtype=torch.int8, device=device)
    for function in (pt.eltwise, compiled(pt.eltwise)):
        halves, doubles = (function(x, "linear", alpha=alpha, beta=0) for alpha in (0.5, 2.0))
        assert (halves.dtype, halves.tolist()) == (torch.float32, [0.5, 1.5])
        assert (doubles.dtype, doubles.tolist()) == (torch.int8, [2, 6])
