"""The arguments, the modules, where tensors go, and the gradient that overwrites the logits."""

import copy
import re
from functools import partial

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import primlet as pl
import primlet.torch as pt
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import Calls, assert_matches, assert_near, leaves, noise, with_gradients
from tests.torch_ops.cases import CASES, ROW_FUNCTIONS, loss_options, pre_ops

pytestmark = pytest.mark.engines("cpu", "cuda")

INF, NAN = torch.inf, torch.nan


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_dim_and_axis_are_one_option(device, name):
    x, function = noise(2, 3, 5, device=device), getattr(pt, name)
    exact = {"result": getattr(torch, name)(x, 1)}
    for result in (function(x, 1), function(x, dim=1), function(x, axis=-2)):
        assert_near({"result": result}, exact)


def test_the_shape_of_the_labels_says_where_the_classes_lie(device):
    x, labels = noise(2, 3, 5, device=device), loss_options(device)["labels"]
    exact = {"loss": functional.cross_entropy(x.mT, labels)}
    for loss in (pt.cross_entropy(x, labels), pt.cross_entropy(x.mT, labels), pt.cross_entropy(x.mT, labels, dim=1)):
        assert_near({"loss": loss}, exact)
    with pytest.raises(pl.InvalidArgumentError, match="pass dim=1 or dim=-1"):
        pt.cross_entropy(x[..., :3], labels)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_the_reductions_and_another_ignore_index(device, reduction):
    arguments = loss_options(device) | {"reduction": reduction, "ignore_index": 2}
    arguments["labels"] = arguments["labels"].clamp(min=0)
    assert_matches(pt.cross_entropy, oracle.cross_entropy, **arguments)


REFUSALS = {
    "x is a list": lambda x, labels: pt.softmax([1.0]),
    "x is a ndarray": lambda x, labels: pt.powi(x.cpu().numpy(), 2),
    "pass only one": lambda x, labels: pt.softmax(x, 1, dim=1),
    "from -3 to 2": lambda x, labels: pt.log_softmax(x, 3),
    "several different ones": lambda x, labels: pt.logsumexp(x, (1, -2)),
    "the axis is 1.0": lambda x, labels: pt.softmax(x, 1.0),
    "bias is boolean, but a bias is added to the logits; pass it as mask": lambda x, labels: pt.logsumexp(
        x, bias=x > 0
    ),
    "scale is a tensor": lambda x, labels: pt.softmax(x, scale=torch.ones((), device="meta")),
    "softcap is a tensor": lambda x, labels: pt.cross_entropy(x, labels, softcap=x[0, 0, 0].requires_grad_()),
    "t is None": lambda x, labels: pt.threshold(x, None, 1),
    "v is 'low'": lambda x, labels: pt.threshold(x, 0, "low"),
    "n is 2.5 but must be an integer": lambda x, labels: pt.powi(x, 2.5),
    "alg is None": lambda x, labels: pt.eltwise(x, None),
    "'sillu'": lambda x, labels: pt.eltwise(x, "sillu"),
    "ignore_index is 1.5": lambda x, labels: pt.cross_entropy(x, labels, ignore_index=1.5),
    "class weights do not get": lambda x, labels: torch.func.grad(
        lambda weights: torch.vmap(lambda weight: pt.cross_entropy(x, labels, weight=weight))(weights).sum()
    )(x[0]),
    "bias is a float": lambda x, labels: pt.softmax(x, bias=1.0),
    "mask is a list": lambda x, labels: pt.softmax(x, mask=[True]),
    "temperature is 'hot'": lambda x, labels: pt.softmax(x, temperature="hot"),
    "must be positive": lambda x, labels: pt.softmax(x, temperature=0.0),
    "dtype is torch.int32": lambda x, labels: pt.softmax(x, dtype=torch.int32),
    "for class probabilities": lambda x, labels: pt.cross_entropy(x, labels.float()),
    "the labels have shape (3,)": lambda x, labels: pt.cross_entropy(x, labels[0]),
    "along one axis": lambda x, labels: pt.cross_entropy(x, labels, (1, 2)),
    "reduction is 'max'": lambda x, labels: pt.cross_entropy(x, labels, reduction="max"),
    "weight.detach()": lambda x, labels: pt.cross_entropy(x, labels, weight=x[0, 0].clone().requires_grad_()),
    "are a leaf": lambda x, labels: pt.cross_entropy(x.requires_grad_()[:], labels, inplace_backward=True),
    "primlet.torch": lambda x, labels: pl.softmax(x.requires_grad_()),
}


@pytest.mark.parametrize("text", REFUSALS)
def test_bad_arguments_are_named(device, text):
    with pytest.raises(pl.InvalidArgumentError, match=re.escape(text)):
        REFUSALS[text](noise(2, 3, 5, device=device), loss_options(device)["labels"])


@pytest.mark.parametrize("name", CASES)
def test_tensors_go_to_a_tuned_kernel_of_their_own_engine_without_a_copy(engine, device, name, capfd):
    """A gradient by x needs nothing of torch but memory for the results."""
    function, _, arguments = CASES[name]
    given = arguments(device)
    given["x"] = given["x"].transpose(0, 1).contiguous().transpose(0, 1).requires_grad_()
    d_result = torch.ones_like(function(given["x"], **{key: given[key] for key in given.keys() - {"x"}}))
    with pl.tracing("profile_exec"), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as run:
        with_gradients(function, given, d_result)
    assert not {event.name for event in run.events()} & {"aten::copy_", "aten::clone", "aten::_to_copy"}
    family = {"cpu": "jit", "cuda": "cuda"}[engine.device.engine]
    impls = re.findall(r",primitive,exec,[^,]+,\w+,([\w:]+),", capfd.readouterr().out)
    assert len(impls) == 2
    assert all(impl.startswith(f"{family}:") and ":ref" not in impl for impl in impls)


@pytest.mark.parametrize("name", CASES)
def test_a_call_without_gradients_gives_the_same_bits_and_builds_no_graph(device, name):
    function, _, arguments = CASES[name]
    for given in (
        arguments(device),
        {key: arguments(device)[key] for key in arguments(device).keys() & {"x", "labels"}},
    ):
        tracked = leaves(given)
        x = tracked.pop("x")
        expected = function(x, **tracked)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                result = function(x, **tracked)
            assert not result.requires_grad
            assert torch.equal(result, expected)


@pytest.mark.parametrize("value", [100, INF, NAN])
def test_the_value_under_a_mask_never_counts(device, value):
    x, dy = torch.tensor([[1.0, 1, value], [1, 0, 0]], device=device)
    actual = with_gradients(pt.softmax, leaves({"x": x, "mask": x == 1}), dy)
    assert {key: each.tolist() for key, each in actual.items()} == {"result": [0.5, 0.5, 0], "x": [0.25, -0.25, 0]}


def test_log_softmax_keeps_its_gradient_where_the_probability_underflows(device):
    x, dy = torch.tensor([[0.0, 800], [1, 0]], device=device)
    actual = with_gradients(pt.log_softmax, leaves({"x": x}), dy)
    assert {key: each.tolist() for key, each in actual.items()} == {"result": [-800, 0], "x": [1, -1]}


def test_a_broadcast_gradient(device):
    x, dy = torch.tensor([[1.0, 2, 3]] * 2, device=device), torch.tensor([1.0, 0, 0], device=device).expand(2, 3)
    expected = torch.tensor([[0.0819251, -0.0220330, -0.0598920]] * 2, device=device)
    torch.testing.assert_close(with_gradients(pt.softmax, leaves({"x": x}), dy)["x"], expected, rtol=3e-6, atol=0)


def test_threshold_passes_nan_through_as_torch_does(device):
    x = torch.tensor([NAN, 0, 1], device=device)
    actual = assert_matches(partial(pt.threshold, t=0, v=9), partial(functional.threshold, threshold=0, value=9), x=x)
    assert actual["result"][0].isnan()
    assert actual["result"][1:].tolist() == [9, 1]


@pytest.mark.engines("cuda")
def test_both_directions_follow_a_side_stream(device):
    x, dy, stream = noise(2, 3, 5, device=device), noise(2, 3, 5, seed=1, device=device), torch.cuda.Stream()
    expected, late = with_gradients(pt.softmax, leaves({"x": x}), dy), torch.zeros(2, 2, 3, 5, device=device).double()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        late[0], late[1] = x, dy
        actual = with_gradients(pt.softmax, {"x": late[0].detach().requires_grad_()}, late[1])
    stream.synchronize()
    assert all(torch.equal(actual[key], expected[key]) for key in expected)


def test_the_gradient_can_overwrite_the_logits(device):
    arguments = loss_options(device)
    x = arguments.pop("x").requires_grad_()
    logits = x.clone()
    (dx,) = torch.autograd.grad(pt.cross_entropy(logits, **arguments, inplace_backward=True), logits)
    assert dx.data_ptr() == logits.data_ptr()
    assert_near({"x": dx}, {"x": torch.autograd.grad(oracle.cross_entropy(x, **arguments), x)[0]})


def test_autograd_tells_another_reader_that_the_logits_were_overwritten(device):
    x, labels = noise(2, 3, 5, device=device).requires_grad_(), loss_options(device)["labels"]
    loss = pt.cross_entropy(x.tanh(), labels, inplace_backward=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def under_hooks(function, x):
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, lambda tensor: tensor):
        return function(x)


def saved_on_cpu(function, x):
    with torch.autograd.graph.save_on_cpu():
        return function(x)


HOOKS = {
    "hooks": under_hooks,
    "save_on_cpu": saved_on_cpu,
    "checkpoint": partial(checkpoint, use_reentrant=False),
    "closure": lambda function, x: checkpoint(lambda: function(x), use_reentrant=False),
}


@pytest.mark.parametrize("hooked", HOOKS.values(), ids=HOOKS)
@pytest.mark.parametrize("reader", ["maker", "maker of a part", "earlier", "earlier, of the base", "later"])
def test_a_reader_that_autograd_would_not_tell_gets_the_logits_intact(device, hooked, reader):
    def step(function, x, labels):
        base = hooked(torch.tanh, x) if reader == "maker" else x * 2
        if reader == "maker of a part":
            (under_hooks if hooked is not saved_on_cpu else hooked)(torch.Tensor.tanh_, base[:1])
        other = hooked(torch.sin, base).sum() if reader == "earlier, of the base" else 0
        logits = base.view(6, 5)
        other = hooked(torch.sin, logits).sum() if reader == "earlier" else other
        loss = function(logits, labels.flatten())
        return loss + (hooked(torch.sin, logits).sum() if reader == "later" else other)

    arguments = {key: loss_options(device)[key] for key in ("x", "labels")}
    ours = partial(step, partial(pt.cross_entropy, inplace_backward=True))
    assert_matches(ours, partial(step, oracle.cross_entropy), **arguments)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_logits_of_a_usual_head_are_overwritten(device, compiled, is_compiled):
    head, labels = torch.nn.Linear(5, 5, device=device).double(), loss_options(device)["labels"]
    logits = (compiled(head) if is_compiled else head)(noise(2, 3, 5, device=device)).flatten(0, 1)
    (dx,) = torch.autograd.grad(pt.cross_entropy(logits, labels.flatten(), inplace_backward=True), logits)
    assert dx.data_ptr() == logits.data_ptr()


@pytest.mark.parametrize("reason", ["checkpoint", "broadcast", "temperature", "second order"])
def test_the_logits_are_spared_where_overwriting_them_would_be_wrong(device, reason):
    def step(function, x, labels, **options):
        logits = {"checkpoint": x.tanh, "broadcast": lambda: (x[:1] * 2).expand_as(x)}.get(reason, x.clone)()
        return function(logits, labels, **options)

    ours = partial(step, partial(pt.cross_entropy, inplace_backward=True))
    ours = partial(checkpoint, ours, use_reentrant=False) if reason == "checkpoint" else ours
    arguments = loss_options(device) | ({} if reason == "temperature" else {"temperature": 2.0})
    assert_matches(ours, partial(step, oracle.cross_entropy), create_graph=reason == "second order", **arguments)


@pytest.mark.parametrize(("module", "name"), [(pt.Softmax, "softmax"), (pt.LogSoftmax, "log_softmax")])
def test_a_softmax_module_learns_its_temperature(device, module, name):
    arguments = pre_ops(device)
    exact = with_gradients(CASES[name].oracle, leaves(arguments))
    batch = leaves({key: arguments.pop(key) for key in ("x", "bias", "mask")})
    layer = module(dim=-1, **arguments | {"temperature": torch.nn.Parameter(arguments["temperature"])})
    (temperature,) = layer.parameters()
    actual = with_gradients(lambda x, temperature, **others: layer(x, **others), batch | {"temperature": temperature})
    assert_near(actual, exact)
    assert repr(layer) == f"{module.__name__}(dim=-1, scale=0.7, softcap=3.0, causal=True)"


def test_the_loss_module_takes_the_place_and_the_state_of_torchs(device):
    x, labels, weight = (loss_options(device)[key] for key in ("x", "labels", "weight"))
    theirs = torch.nn.CrossEntropyLoss(weight, label_smoothing=0.1)
    ours = copy.deepcopy(pt.CrossEntropyLoss(torch.ones(5), label_smoothing=0.1)).to(device, torch.float64)
    ours.load_state_dict(theirs.state_dict())
    assert_matches(ours, lambda x, labels: theirs(x, labels), x=x.mT, labels=labels)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (pt.CrossEntropyLoss, "weight"),
        *((each, "temperature") for each in (pt.CrossEntropyLoss, pt.Softmax, pt.LogSoftmax)),
    ],
)
def test_a_tensor_that_is_set_later_moves_and_is_saved_with_the_module(module, name):
    layer = module()
    for value in (torch.ones(1), None, 2.0, torch.ones(1), torch.nn.Parameter(torch.ones(1)), None):
        setattr(layer, name, value)
        assert getattr(layer, name) is value
        saved = {key: each.dtype for key, each in layer.double().state_dict().items()}
        assert saved == ({name: torch.float64} if torch.is_tensor(value) else {})
        assert len(list(layer.parameters())) == isinstance(value, torch.nn.Parameter)
    registered = module()
    registered.register_buffer(name, torch.ones(1))
    assert list(registered.state_dict()) == [name]


def test_a_dispatch_mode_sees_a_call_that_needs_no_gradient(device):
    x = noise(2, 3, 5, device=device)
    with Calls() as calls:
        pt.softmax(x)
    assert [operator for operator, _ in calls.ours] == [torch.ops.primlet.softmax.default]


def test_a_modules_axis_can_be_set_by_either_name():
    module = pt.Softmax()
    module.axis = 0
    assert (module.dim, module(torch.zeros(2, 4)).unique().tolist()) == (0, [0.5])
