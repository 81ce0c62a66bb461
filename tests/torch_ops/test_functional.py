"""primlet.torch.functional beside torch.nn.functional. test_opinfo.py runs torch's own samples through it."""

import inspect
from functools import partial

import pytest
import torch
from torch.nn import functional as torchs

import primlet as pl
from primlet.torch import functional as ours
from tests.support.torch_oracle import Calls, assert_matches, noise

pytestmark = pytest.mark.engines("cpu", "cuda")

BUILT_IN = {"gelu": "gelu", "softplus": "softplus", "logsigmoid": "log_sigmoid"}
"""These have no signature in Python, so their operators' schemas stand in."""
IN_PLACE = [name for name in ours.__all__ if "inplace" in inspect.signature(getattr(ours, name)).parameters]


def torchs_parameters(name):
    if name not in BUILT_IN:
        return list(inspect.signature(getattr(torchs, name)).parameters.values())
    return [
        inspect.Parameter(
            each.name.replace("self", "input"),
            inspect.Parameter.KEYWORD_ONLY if each.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=each.default_value if each.has_default_value() else inspect.Parameter.empty,
        )
        for each in getattr(torch.ops.aten, BUILT_IN[name]).default._schema.arguments
    ]


@pytest.mark.parametrize("name", ours.__all__)
def test_the_signatures_and_defaults_are_torchs(name):
    if name == "linear_cross_entropy" and torch.__version__ < "2.13":
        pytest.skip("torch has it from 2.13 on")

    def bare(parameters):
        return [(each.name, each.kind, each.default) for each in parameters]

    assert bare(inspect.signature(getattr(ours, name)).parameters.values()) == bare(torchs_parameters(name))


def whole_linear_loss(x, linear_weight, target, **options):
    return torchs.cross_entropy(torchs.linear(x, linear_weight), target, **options)


def call_of(module, name, device):
    """A function of x, whose shape is (4, 6), with options that are not the defaults."""
    labels = torch.tensor([5, 1, 0, 2], device=device)
    arguments = {
        **dict.fromkeys(["softmax", "softmin", "log_softmax", "glu"], (0,)),
        **dict.fromkeys(["layer_norm", "rms_norm"], ([6], noise(6, seed=1, device=device))),
        **dict.fromkeys(["hardtanh", "threshold"], (-0.5, 2.0)),
        **dict.fromkeys(["elu", "leaky_relu"], (0.3,)),
        "softplus": (2.0, 1.0),
        "cross_entropy": (labels, noise(6, seed=1, device=device).abs(), None, 1, None, "sum", 0.1),
        "linear_cross_entropy": (noise(6, 6, seed=1, device=device), labels),
    }.get(name, ())
    function = whole_linear_loss if (module, name) == (torchs, "linear_cross_entropy") else getattr(module, name)
    if module is torchs and name in ("hardsigmoid", "hardswish"):  # torch's own slope can be an f32
        return lambda x: (x if name == "hardswish" else 1) * torchs.relu6(x + 3) / 6
    return lambda x, **options: function(x, *arguments, **options)


@pytest.mark.parametrize("name", ours.__all__)
def test_our_operators_give_torchs_values_and_gradients(device, name):
    with Calls() as calls:
        assert_matches(call_of(ours, name, device), call_of(torchs, name, device), x=noise(4, 6, device=device))
    assert calls.ours


@pytest.mark.parametrize("tracer", ["fx", pytest.param("compile", marks=pytest.mark.full)])
def test_every_function_is_traced_whole(device, compiled, tracer):
    calls = [call_of(ours, name, device) for name in ours.__all__]

    def every(x):
        return [call(x) for call in calls], ours.softsign(x)

    x = noise(4, 6, device=device)
    traced = compiled(every, backend="eager") if tracer == "compile" else torch.fx.symbolic_trace(every)
    torch.testing.assert_close(traced(x), every(x), rtol=0, atol=0)


@pytest.mark.parametrize("name", IN_PLACE)
def test_inplace_overwrites_the_input(device, name):
    x = noise(4, 6, device=device)
    expected = call_of(ours, name, device)(x)
    assert call_of(ours, name, device)(x, inplace=True) is x
    torch.testing.assert_close(x, expected)


def test_any_other_name_is_torchs():
    assert ours.linear is torchs.linear
    with pytest.raises(AttributeError, match="no_such_function"):
        ours.no_such_function  # noqa: B018


@pytest.mark.parametrize("shape", [(6,), (4, 6), (4, 1, 6), (1, 4, 1, 6)], ids=str)
def test_without_dim_the_axis_is_torchs_and_so_is_the_warning(device, shape):
    x = noise(*shape, device=device)
    with pytest.warns(UserWarning, match="Implicit dimension choice for softmax") as warned:
        torch.testing.assert_close(ours.softmax(x), torchs.softmax(x))
    assert [each.filename for each in warned] == [__file__] * 2


@pytest.mark.parametrize("legacy", [{"size_average": False}, {"reduce": False}, {"size_average": True}], ids=str)
def test_the_deprecated_names_of_a_reduction(device, legacy):
    x, labels = noise(4, 6, device=device), torch.tensor([5, 1, 0, 2], device=device)
    with pytest.warns(UserWarning, match="size_average and reduce"):
        torch.testing.assert_close(ours.cross_entropy(x, labels, **legacy), torchs.cross_entropy(x, labels, **legacy))


def test_the_classes_lie_on_axis_1_even_where_the_last_would_fit(device):
    x, labels = noise(2, 3, 3, device=device), torch.tensor([[0, 1, 2], [2, 2, 0]], device=device)
    torch.testing.assert_close(ours.cross_entropy(x, labels), torchs.cross_entropy(x, labels))


@pytest.mark.parametrize("name", ["softmax", "softmin", "log_softmax"])
def test_the_softmax_of_a_transposed_tensor_can_be_viewed_as_torchs_can(device, name):
    x = noise(4, 6, device=device).T
    torch.testing.assert_close(getattr(ours, name)(x, 0).view(-1), getattr(torchs, name)(x, 0).view(-1))


def test_the_loss_of_one_row_has_no_axis_even_if_its_label_has_one(device):
    x, label = noise(6, device=device), torch.tensor([2], device=device)
    torch.testing.assert_close(*(module.cross_entropy(x, label, reduction="none") for module in (ours, torchs)))


@pytest.mark.parametrize("name", ["relu", "hardtanh", "threshold", "sigmoid", "tanh"])
def test_integers_give_torchs_values_and_types(device, name):
    x = torch.arange(-3, 4, device=device)
    torch.testing.assert_close(call_of(ours, name, device)(x), call_of(torchs, name, device)(x))


def test_bad_input_is_refused(device):
    x, integers = noise(4, 5, device=device), torch.arange(4, device=device)
    refusals = [
        ("must be floating-point", partial(ours.glu, integers)),
        ("must be a tensor", partial(ours.relu, 1.0)),
        ("must be 'none' or 'tanh'", partial(ours.gelu, x, approximate="erf")),
        ("an even extent", partial(ours.glu, x)),
        ("alpha <= beta", partial(ours.hardtanh, x, 1.0, -1.0)),
        ("must be a tensor", partial(ours.softmax, [1.0])),
        ("leave it out", partial(ours.linear_cross_entropy, x, x, x[:, :4], ignore_index=0)),
    ]
    for text, call in refusals:
        with pytest.raises(pl.InvalidArgumentError, match=text):
            call()
