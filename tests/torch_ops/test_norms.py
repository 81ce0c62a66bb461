"""The norms against torch's own in float64: values, gradients, transforms, modules and refusals."""

import inspect
import io
from functools import partial
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, vmap
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import primlet as pl
import primlet.torch as pt
from primlet.primitives.binding import Binding
from primlet.torch.ops.operator import Operator
from tests.support.torch_oracle import Calls, assert_near, noise

pytestmark = pytest.mark.engines("cpu", "cuda")

SHAPE = 2, 3, 5
each_norm = pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
with_and_without_residual = pytest.mark.parametrize("has_residual", [False, True], ids=["alone", "residual"])


def ours(name, axes=1, **options):
    """As a function of a dictionary of tensors, which returns a tuple."""

    def call(given):
        others = {key: each for key, each in given.items() if key != "x"}
        found = getattr(pt, name)(given["x"], given["x"].shape[-axes:], eps=1e-3, **others, **options)
        return found if "residual" in given else (found,)

    return call


def theirs(name, axes=1, weight_offset=0.0):
    def call(given):
        total = given["x"] + given["residual"] if "residual" in given else given["x"]
        y = getattr(functional, name)(total, total.shape[-axes:], eps=1e-3)
        y = y * (given.get("weight", 1) + weight_offset) + given.get("bias", 0)
        return (y, total) if "residual" in given else (y,)

    return call


def tensors(name, device, has_residual=False, shape=SHAPE, axes=1, dtype=torch.float64, parameters=None):
    types = {"x": dtype, "weight": parameters or dtype}
    types |= {"bias": types["weight"]} if name == "layer_norm" else {}
    types |= {"residual": dtype} if has_residual else {}
    return {
        key: noise(*(shape if key in ("x", "residual") else shape[-axes:]), seed=seed, dtype=each, device=device)
        for seed, (key, each) in enumerate(types.items())
    }


def with_gradients(call, given, tracked=None, used=slice(None), dtype=None, create_graph=False):
    """`tracked` names the tensors that need a gradient, and `used` picks the outputs that pass one back."""
    tracked = list(tracked or given)
    given = {key: each.detach().to(dtype or each.dtype).requires_grad_(key in tracked) for key, each in given.items()}
    outputs = call(given)
    seeds = [noise(*each.shape, seed=9 + place, dtype=torch.bfloat16).to(each) for place, each in enumerate(outputs)]
    inputs = [given[key] for key in tracked]
    gradients = torch.autograd.grad(
        outputs[used], inputs, seeds[used], create_graph=create_graph, materialize_grads=True
    )
    return dict(zip(("y", "sum"), outputs)) | dict(zip(tracked, gradients))


def assert_matches(call, expression, given, **options):
    actual = with_gradients(call, given, **options)
    assert_near(actual, with_gradients(expression, given, dtype=torch.float64, **options))
    return actual


@pytest.mark.parametrize("create_graph", [False, True])
@with_and_without_residual
@each_norm
def test_values_and_gradients_match_torch(device, name, has_residual, create_graph):
    given = tensors(name, device, has_residual, axes=2)
    calls = ours(name, 2, weight_offset=1.0), theirs(name, 2, weight_offset=1.0)
    assert_matches(*calls, given, create_graph=create_graph)


@with_and_without_residual
@each_norm
def test_gradcheck_and_gradgradcheck(device, name, has_residual):
    given = tensors(name, device, has_residual)
    arguments = (
        (lambda *values: ours(name)(dict(zip(given, values)))),
        [each.requires_grad_() for each in given.values()],
    )
    assert gradcheck(*arguments, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(*arguments, fast_mode=True)


@pytest.mark.parametrize("create_graph", [False, True])
@each_norm
def test_a_wide_weight_gets_a_wide_gradient_from_16_bit_rows(device, name, create_graph):
    given = tensors(name, device, shape=(4, 300), dtype=torch.bfloat16, parameters=torch.float32)
    found = assert_matches(ours(name), theirs(name), given, create_graph=create_graph)
    assert [found[key].dtype for key in ("y", "x", "weight")] == [torch.bfloat16, torch.bfloat16, torch.float32]


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_mean_far_from_zero_harms_no_gradient(device, create_graph):
    given = tensors("layer_norm", device, shape=(4, 300), dtype=torch.float32)
    given["x"] += 2e4
    assert_matches(ours("layer_norm"), theirs("layer_norm"), given, create_graph=create_graph)


@pytest.mark.parametrize("types", [(torch.bfloat16, torch.float32), (torch.float16, torch.bfloat16)], ids=str)
def test_the_sum_has_the_type_and_the_bits_of_torchs(device, types):
    given = {key: noise(4, 300, dtype=dtype, device=device) for key, dtype in zip(("x", "residual"), types)}
    found = assert_matches(ours("rms_norm"), theirs("rms_norm"), given)
    for total in found["sum"], ours("rms_norm")(given)[1]:
        torch.testing.assert_close(total, given["x"] + given["residual"], rtol=0, atol=0)


@pytest.mark.parametrize("tracked", ["x", "weight", "bias", "residual"])
def test_the_backward_pass_is_one_call_for_the_gradients_that_are_needed(device, tracked):
    given = tensors("layer_norm", device, has_residual=True)
    with Calls() as calls:
        assert_matches(ours("layer_norm"), theirs("layer_norm"), given, tracked=[tracked], used=slice(1))
    _, (_, (_, _, d_sum, *_, weight_type, bias_type)) = calls.ours
    assert (d_sum, weight_type is not None, bias_type is not None) == (None, tracked == "weight", tracked == "bias")


def test_the_sum_alone_may_be_used(device):
    assert_matches(ours("rms_norm"), theirs("rms_norm"), tensors("rms_norm", device, True), used=slice(1, 2))


@with_and_without_residual
def test_only_the_normalised_tensor_and_the_weight_are_saved_and_no_gradient_is_overwritten(device, has_residual):
    given, saved = tensors("layer_norm", device, has_residual), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda each: saved.append(each.data_ptr()) or each, lambda each: each
    ):
        outputs = ours("layer_norm")({key: each.requires_grad_() for key, each in given.items()})
    assert saved == [(outputs[1] if has_residual else given["x"]).data_ptr(), given["weight"].data_ptr()]
    shared = noise(*SHAPE, seed=7, device=device)
    torch.autograd.backward(outputs, [shared] * len(outputs))
    assert torch.equal(shared, noise(*SHAPE, seed=7, device=device))


@each_norm
def test_views_give_contiguous_results(device, name):
    given = tensors(name, device, has_residual=True)
    given["x"] = given["x"].mT.contiguous().mT
    given |= {"residual": given["residual"][:1].expand(SHAPE), "weight": given["weight"].repeat(2)[::2]}
    found = assert_matches(ours(name), theirs(name), given)
    assert all(each.is_contiguous() for each in (found["y"], found["sum"], *ours(name)(given)))

    def summed(call):  # whose gradient is expanded
        return lambda given: [each.sum(0) for each in call(given)]

    assert_matches(summed(ours(name)), summed(theirs(name)), given)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (5,)], ids=str)
@each_norm
def test_empty_tensors_and_a_single_row(device, name, shape):
    assert_matches(ours(name), theirs(name), tensors(name, device, True, shape))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@each_norm
def test_the_defaults_are_torchs(device, name, dtype):
    x = noise(4, 300, dtype=dtype, device=device) * (1e-8 if (name, dtype) == ("rms_norm", torch.float64) else 1e-4)
    assert_near({"y": getattr(pt, name)(x, [300])}, {"y": getattr(functional, name)(x, [300])})


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "LayerNorm", "RMSNorm"])
def test_the_signatures_start_with_torchs(name):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.default) for each in parameters if each.kind is not each.KEYWORD_ONLY]

    assert positional(getattr(pt, name)) == positional(getattr(functional if name.islower() else torch.nn, name))


@with_and_without_residual
@each_norm
def test_opcheck_passes_the_operators_of_both_directions(device, name, has_residual):
    given = tensors(name, device, has_residual)
    given["x"] = given["x"].transpose(0, 1).contiguous().transpose(0, 1)  # so the results' strides count
    with Calls() as calls:
        with_gradients(ours(name), given)
    for is_forward, (operator, arguments) in zip((True, False), calls.ours, strict=True):
        tracked = [each.detach().requires_grad_(is_forward) if torch.is_tensor(each) else each for each in arguments]
        assert set(torch.library.opcheck(operator, tuple(tracked)).values()) == {"SUCCESS"}


class Block(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.first = pt.LayerNorm(5, device=device, dtype=torch.float64)
        self.second = pt.RMSNorm(5, device=device, dtype=torch.float64, weight_offset=1)

    def forward(self, x):
        y, total = self.second(pt.gated(self.first(x), x), residual=x)
        return y, pt.rms_norm(pt.layer_norm(total, total.shape[-1]), total.shape[-2:])


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_new_shapes_need_no_new_graph(device, compiled, backend):
    block = Block(device)
    dynamic = compiled(block, dynamic=True, backend=backend)
    for stance, shape in [("default", SHAPE), ("fail_on_recompile", (4, 2, 5))]:
        with torch.compiler.set_stance(stance):
            found, expected = (
                (*(outputs := each(x)), *torch.autograd.grad(outputs, [x, *block.parameters()], [x, x]))
                for each in (dynamic, block)
                for x in [noise(*shape, device=device).requires_grad_()]
            )
        assert_near(dict(enumerate(found)), dict(enumerate(expected)))


def test_an_exported_program_takes_other_batches_and_trains(device):
    block, file = Block(device), io.BytesIO()
    batch = {0: torch.export.Dim.DYNAMIC}
    torch.export.save(torch.export.export(block, (noise(*SHAPE, device=device),), dynamic_shapes=(batch,)), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_matches(
        lambda given: loaded(given["x"]), lambda given: block(given["x"]), {"x": noise(4, 3, 5, device=device)}
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("place", ["cpu", "cuda", "xpu"])
@each_norm
def test_autocast_gives_torchs_types_on_every_kind_of_device(name, place, dtype):
    """With fake tensors, which need no device. `torch.autocast` would switch itself off without one."""
    if torch.accelerator.is_available() and place not in ("cpu", torch.accelerator.current_accelerator().type):
        pytest.skip("beside a real GPU, torch starts the device of a fake tensor")
    torch.set_autocast_enabled(place, True)
    try:
        with FakeTensorMode():
            x = torch.empty(2, 3, dtype=dtype, device=place)
            assert getattr(pt, name)(x, [3]).dtype == getattr(functional, name)(x, [3]).dtype
    finally:
        torch.set_autocast_enabled(place, False)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@each_norm
def test_autocast_converts_no_input(device, compiled, name):
    given = tensors(name, device, shape=(4, 300), dtype=torch.bfloat16, parameters=torch.float32)
    with torch.autocast(device.type, torch.bfloat16):
        with Calls() as calls:
            ours(name)(given)
        found = [assert_matches(call, theirs(name), given)["y"].dtype for call in (ours(name), compiled(ours(name)))]
        assert found == [getattr(functional, name)(given["x"], [300], given["weight"]).dtype] * 2
        assert ours(name, dtype=torch.bfloat16)(given)[0].dtype == torch.bfloat16
    assert calls.ours[0][1][0].data_ptr() == given["x"].data_ptr()


def gradients_of(call):
    return lambda given: grad(lambda given: sum(each.sin().sum() for each in call(given)))(given).values()


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("transform", [lambda call: call, gradients_of], ids=["values", "gradients"])
@with_and_without_residual
@each_norm
def test_vmap_over_any_tensor_and_over_all(device, name, has_residual, transform):
    given = tensors(name, device, has_residual)
    call, expression = (transform(each(name, weight_offset=1.0)) for each in (ours, theirs))
    for keys in [*([each] for each in given), list(given)]:
        samples = [{key: given[key].roll(turn, -1) for key in keys} for turn in range(4)]
        batch = {key: torch.stack([each[key] for each in samples], 1) for key in keys}
        actual = vmap(lambda sample: tuple(call(given | sample)), in_dims=1)(batch)
        expected = map(torch.stack, zip(*(expression(given | each) for each in samples)))
        assert_near(dict(enumerate(actual)), dict(enumerate(expected)))


def test_a_checkpoint_computes_the_sum_again(device):
    call, given = ours("rms_norm"), tensors("rms_norm", device, has_residual=True)
    assert_matches(partial(checkpoint, call, use_reentrant=False), theirs("rms_norm"), given)


@with_and_without_residual
@each_norm
def test_a_repeat_without_a_gradient_reaches_no_operator(device, name, has_residual):
    given = tensors(name, device, has_residual)
    given["weight"] = torch.nn.Parameter(given["weight"])
    with torch.no_grad():
        ours(name)(given | {"x": -given["x"]})
        with mock.patch.object(Operator, "__call__", side_effect=AssertionError), mock.patch.object(Binding, "run"):
            found = ours(name)(given)
    assert_near(dict(enumerate(found)), dict(enumerate(theirs(name)(given))))
    assert ours(name)(given)[0].requires_grad


@pytest.mark.parametrize(
    ("name", "options"),
    [("LayerNorm", {}), ("LayerNorm", {"bias": False}), ("RMSNorm", {}), ("RMSNorm", {"elementwise_affine": False})],
    ids=str,
)
def test_a_module_stands_in_for_torchs(device, name, options):
    module, model = (
        getattr(each, name)((3, 5), device=device, dtype=torch.float64, **options) for each in (pt, torch.nn)
    )
    torch.testing.assert_close(module.state_dict(), model.state_dict())
    assert repr(module) == repr(model)
    model.load_state_dict({key: noise(3, 5, seed=len(key)) for key in model.state_dict()})
    module.load_state_dict(model.state_dict())
    x = noise(*SHAPE, device=device)
    assert_near(dict(enumerate((module(x), *module(x, residual=x)))), {0: model(x), 1: model(2 * x), 2: 2 * x})


def test_gemmas_weight_starts_at_0_and_is_never_rounded_with_its_offset(device):
    module = pt.RMSNorm(300, 0.0, device=device, dtype=torch.bfloat16, weight_offset=1)
    assert not module.weight.any()
    assert "weight_offset=1.0" in repr(module)
    torch.nn.init.constant_(module.weight, 2**-10)
    assert module(torch.ones(4, 300, device=device)).unique().item() == pytest.approx(1 + 2**-10, rel=1e-6)
    module.reset_parameters()
    assert not module.weight.any()


def test_explain_takes_the_norms():
    x = noise(*SHAPE)
    assert pl.explain(pt.rms_norm, x, 5, residual=x).problem.startswith("rms_norm 2x3x5")


X = noise(*SHAPE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pt.layer_norm(X, [3]), r"normalized_shape is \[3\].*\(2, 3, 5\)"),
        (lambda: pt.layer_norm(X, []), "normalized_shape"),
        (lambda: pt.layer_norm(X, (1, 2, 3, 5)), "normalized_shape"),
        (lambda: pt.rms_norm(X, X[0, 0]), "the weight comes next"),
        (lambda: pt.rms_norm(X, 5, X[0]), r"weight has shape \(3, 5\)"),
        (lambda: pt.layer_norm(X, 5, None, X[0, 0].long()), "bias is torch.int64"),
        (lambda: pt.rms_norm(X.long(), 5), "input is torch.int64"),
        (lambda: pt.rms_norm(X.numpy(), 5), "must be a tensor"),
        (lambda: pt.rms_norm(X, 5, residual=X[0]), r"residual has shape \(3, 5\)"),
        (lambda: pt.rms_norm(X, 5, residual=1.0), "residual is a float"),
        (lambda: pt.rms_norm(X, 5, residual=X.to("meta")), "on meta"),
        (lambda: pt.rms_norm(X.to_sparse(), 5, residual=X), "sparse"),
        (lambda: pt.rms_norm(X, 5, eps=-1.0), "not negative"),
        (lambda: pt.rms_norm(X, 5, dtype=torch.int8), "must be a floating-point type"),
        (lambda: pt.rms_norm(X, 5, weight_offset=1), "no weight"),
        (lambda: pt.RMSNorm(5, elementwise_affine=False, weight_offset=1), "elementwise_affine=True"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        call()


@each_norm
@pytest.mark.parametrize(("size", "eps"), [(1e20, 1e-5), (5e37, 1e-5), (1e-25, 0.0), (1e-25, 1e-5)])
def test_a_differentiable_gradient_has_the_kernels_range(device, name, size, eps):
    given = tensors(name, device, dtype=torch.float32)
    given["x"] *= size
    given["x"][0, 0] = size * (1 + torch.arange(SHAPE[-1]) * (eps == 0))  # constant, where eps allows it

    def call(given):
        return (getattr(pt, name)(given["x"], SHAPE[-1:], given["weight"], eps=eps),)

    found = with_gradients(call, given, ["x", "weight"], create_graph=True)
    exact = with_gradients(call, given, ["x", "weight"], dtype=torch.float64)
    for key in "x", "weight":
        assert ((found[key] - exact[key]).abs() <= 1e-5 * exact[key].abs().amax(-1, keepdim=True)).all()


def test_torchs_encoder_layer_does_not_skip_the_weight_offset():
    layer = torch.nn.TransformerEncoderLayer(24, 2, 32, batch_first=True, dropout=0.0).eval()
    x = noise(3, 5, 24, dtype=torch.float32)
    expected = layer(x)
    layer.norm2 = pt.LayerNorm(24, weight_offset=1.0)
    with torch.no_grad():
        torch.testing.assert_close(layer(x), expected)


def test_symbolic_tracing_records_the_functions():
    model = torch.nn.Sequential(pt.LayerNorm(5), pt.RMSNorm(5, weight_offset=1.0), pt.Softmax(dim=1))
    x = noise(*SHAPE, dtype=torch.float32)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))
