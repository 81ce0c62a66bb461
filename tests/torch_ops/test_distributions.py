"""log_probs, entropy, kl_divergence and soft targets under autograd and torch's transforms, whole and sharded."""

from functools import partial

import pytest
import torch
from torch.nn import functional

import primlet as pl
import primlet.torch as pt
from tests.support.torch_oracle import assert_matches, assert_near, assert_opcheck_passes, leaves, noise, with_gradients
from tests.torch_ops.distribution_cases import CASES, SHAPE, with_infinities

pytestmark = pytest.mark.engines("cpu", "cuda")
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def positional(case, arguments):
    """For gradcheck: a function of the tensors that need a gradient, and those."""
    tracked = {name: value for name, value in arguments.items() if getattr(value, "requires_grad", False)}
    return lambda *values: case.function(**arguments | dict(zip(tracked, values))), tuple(tracked.values())


@each_case
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("change", [dict, with_infinities])
def test_values_and_gradients_with_every_option(device, case, change, create_graph):
    found = assert_matches(case.function, case.oracle, create_graph, **change(case.arguments(device)))
    assert not any(each.isnan().any() for each in found.values())


@each_case
def test_gradcheck_to_the_second_order(device, case):
    function, inputs = positional(case, leaves(case.arguments(device)))
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@each_case
def test_opcheck(device, case):
    assert_opcheck_passes(case.function, case.arguments(device))


@pytest.mark.full
@each_case
def test_opcheck_with_a_group(device, alone, case):
    arguments = case.arguments(device)
    assert_opcheck_passes(
        partial(case.function, group=alone, **{"shard_start": 0} if "labels" in arguments else {}), arguments
    )


@each_case
def test_compiled_with_dynamic_shapes(device, compiled, case):
    assert_matches(compiled(case.function, dynamic=True), case.oracle, **case.arguments(device))


@pytest.mark.full
@each_case
def test_compiled_by_inductor(device, compiled, case):
    assert_matches(compiled(case.function, backend="inductor"), case.oracle, **case.arguments(device))


@each_case
def test_vmap_of_the_gradient(device, case):
    arguments = case.arguments(device)
    batched = {name: each for name, each in arguments.items() if torch.is_tensor(each) and each.ndim == len(SHAPE)}

    def gradients(function):
        total = lambda x, others: function(**arguments | others | {"x": x}).square().sum()  # noqa: E731
        return {"x": torch.vmap(torch.func.grad(total))(arguments["x"], batched)}

    assert_near(gradients(case.function), gradients(case.oracle))


@pytest.mark.parametrize("autocast", [False, True])
def test_results_of_16_bit_logits_are_f32_and_only_the_logits_are_saved_at_their_size(device, autocast):
    x, other = (noise(4, 64, seed=seed, dtype=torch.bfloat16, device=device) for seed in (0, 1))
    labels, targets, saved = torch.tensor([1, -100, 63, 7], device=device), other.softmax(-1), []
    x.requires_grad_()
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each)
    with torch.autocast(device.type, torch.bfloat16, autocast), hooks:
        results = [*pt.log_probs(x, labels, return_entropy=True), pt.kl_divergence(other, x)]
        loss = pt.cross_entropy(x, targets)
        assert loss.dtype == functional.cross_entropy(x.detach(), targets).dtype
    assert {each.data_ptr() for each in saved if each.numel() > 4} == {each.data_ptr() for each in (x, other, targets)}
    assert [each.dtype for each in results] == [torch.float32] * 3

    wide = x.detach().double().requires_grad_()
    log_q, log_p = wide.log_softmax(-1), other.double().log_softmax(-1)
    exact = [-functional.nll_loss(log_q, labels, reduction="none"), -(log_q.exp() * log_q).sum(-1)]
    exact += [(log_p.exp() * (log_p - log_q)).sum(-1), functional.cross_entropy(wide, targets.double())]
    for ours, theirs in zip([*results, loss], exact):
        pairs = (ours, x), (theirs, wide)
        assert_near(*({"y": y, "dx": torch.autograd.grad(y.sum(), x, retain_graph=True)[0]} for y, x in pairs))


@pytest.mark.engines("cuda")
@pytest.mark.parametrize("name", ["log_probs", "kl_divergence", "soft_targets"])
def test_the_gradient_is_the_only_new_tensor_of_the_logits_size(device, name):
    x, other = (noise(64, 50257, seed=seed, dtype=torch.bfloat16, device=device) for seed in (0, 1))
    second = other.argmax(-1, keepdim=True) if name == "log_probs" else other
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    CASES[name].function(x.requires_grad_(), second).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 1.1 * x.nbytes


@pytest.mark.parametrize("tracked", ["x", "q"])
def test_kl_divergence_by_one_side_alone(device, tracked):
    case, arguments = CASES["kl_divergence"], CASES["kl_divergence"].arguments(device)
    arguments[tracked].requires_grad_()
    assert_near(with_gradients(case.function, arguments), with_gradients(case.oracle, arguments))


@pytest.mark.full
def test_kl_divergence_of_logits_with_different_types_and_layouts(device):
    arguments = {"x": noise(5, 3, device=device).T, "q": noise(3, 5, seed=1, dtype=torch.bfloat16, device=device)}
    assert_matches(CASES["kl_divergence"].function, CASES["kl_divergence"].oracle, **arguments)
    assert_opcheck_passes(CASES["kl_divergence"].function, arguments)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_soft_targets_on_axis_1_as_in_torch(device, reduction):
    x, labels = noise(2, 5, 3, device=device), noise(2, 5, 3, seed=1, device=device).softmax(1)
    options = {"weight": noise(5, seed=2, device=device).abs(), "label_smoothing": 0.1, "reduction": reduction}
    theirs = lambda x, labels, **options: functional.cross_entropy(x, labels, **options)  # noqa: E731
    assert_matches(partial(pt.cross_entropy, dim=1), theirs, x=x, labels=labels, **options)


def test_the_gradient_for_soft_targets_may_overwrite_the_logits(device):
    x, targets, seen = noise(3, 5, device=device).requires_grad_(), noise(3, 5, device=device).softmax(-1).roll(1), []
    logits = x.clone()
    logits.register_hook(lambda gradient: seen.append(gradient.data_ptr()))
    pt.cross_entropy(logits, targets, inplace_backward=True).backward()
    assert seen == [logits.data_ptr()]
    torch.testing.assert_close(x.grad, (x.detach().softmax(-1) * targets.sum(-1, keepdim=True) - targets) / 3)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0)], ids=str)
def test_empty_logits(device, shape):
    x = noise(*shape, device=device).requires_grad_()
    results = [pt.entropy(x), pt.kl_divergence(x, x), pt.cross_entropy(x, x.detach(), reduction="none")]
    results += pt.log_probs(x, x.new_zeros(0, dtype=torch.long), return_entropy=True) if shape[1] else []
    assert [each.tolist() for each in results] == [[0.0] * shape[0]] * len(results)
    assert torch.autograd.grad(sum(results).sum(), x)[0].shape == shape


BAD_CALLS = {
    "must be integers": lambda x, labels: pt.log_probs(x, x),
    r"must have \(2, 3\), one for each row": lambda x, labels: pt.log_probs(x, labels[0]),
    "a label is 5 but must be from 0 to 4": lambda x, labels: pt.log_probs(x, labels + 5),
    "must be floating-point": lambda x, labels: pt.entropy(labels),
    "must have an axis": lambda x, labels: pt.entropy(x.sum()),
    "q_logits has shape": lambda x, labels: pt.kl_divergence(x, x[:1]),
    "temperature.* must be positive": lambda x, labels: pt.kl_divergence(x, x, temperature=0),
    "pass dim=1 or dim=-1": lambda x, labels: pt.cross_entropy(x, x),
    "probabilities name no class": lambda x, labels: pt.cross_entropy(x, x, dim=1, ignore_index=2),
    "go together": lambda x, labels: pt.log_probs(x, labels, shard_start=0),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_names_its_cause(message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        BAD_CALLS[message](noise(*SHAPE), torch.zeros(SHAPE[:-1], dtype=torch.long))


def test_explain_takes_each_function():
    x, labels = noise(3, 5), torch.zeros(3, dtype=torch.long)
    calls = {"log_probs": (pt.log_probs, x, labels), "entropy": (pt.entropy, x)}
    calls |= {"kl_divergence": (pt.kl_divergence, x, x), "soft_cross_entropy": (pt.cross_entropy, x, x)}
    for kind, call in calls.items():
        report = pl.explain(*call)
        assert (report.problem.split()[0], report.impl_name) == (kind, "jit:reduce")
