"""A repeated call skips the Python that checks it, so it must give what the operator gives, and yield to observers."""

import weakref
from functools import partial
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import primlet as pl
import primlet.torch as pt
from primlet.primitives.binding import Binding
from primlet.torch.ops import direct
from primlet.torch.ops.operator import Operator
from tests.support.torch_oracle import noise

pytestmark = pytest.mark.engines("cpu", "cuda")


def labels_of(x):
    return torch.arange(len(x), device=x.device)


CALLS = {
    "softmax": lambda x, n: pt.softmax(x),
    "masked": lambda x, n: pt.log_softmax(x, dim=[0], mask=x.detach() > -n, temperature=n, scale=1 / n),
    "temperatures": lambda x, n: pt.softmax(x, scale=n, temperature=x.detach()[:, :1].abs() + n),
    "loss": lambda x, n: pt.cross_entropy(x, labels_of(x), softcap=n, scale=n + 1, reduction="none"),
    "weighted": lambda x, n: pt.cross_entropy(x, weight=x.detach()[0].abs() + n, labels=labels_of(x)),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def with_gradient(call, x):
    result = call(x := x.detach().requires_grad_())
    return result, *torch.autograd.grad(result, x, noise(*result.shape, seed=3).to(result))


@each_call
def test_a_repeat_reaches_no_operator_and_gives_the_same_bits(device, call):
    x = noise(5, 7, device=device).t().contiguous().t()
    with mock.patch.object(direct, "_is_observed", return_value=True):
        expected = with_gradient(partial(call, n=3.0), x)
    with_gradient(partial(call, n=2.0), -x)
    with mock.patch.object(Operator, "__call__", side_effect=AssertionError), mock.patch.object(Binding, "run"):
        found = *with_gradient(partial(call, n=3.0), x), call(x, 3.0)
    torch.testing.assert_close(found, (*expected, expected[0]), rtol=0, atol=0, check_stride=True)


class Dispatches(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.heard.append(str(function))
        return function(*arguments, **keywords or {})


class Functions(TorchFunctionMode):
    __torch_function__ = Dispatches.__torch_dispatch__


@each_call
@pytest.mark.parametrize("mode", [Dispatches, Functions])
@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_mode_hears_of_a_repeat(device, call, mode, is_tracked):
    x, listener = noise(5, 7, device=device).requires_grad_(is_tracked), mode()
    call(x, 2.0)
    listener.heard = []
    with listener:
        call(x, 2.0)
    assert sum(name.startswith("primlet.") for name in listener.heard) == 1


@pytest.mark.parametrize("observer", ["mode", "profiler"])
def test_an_observer_of_the_backward_pass_alone_hears_of_it(device, observer):
    x = noise(5, 7, device=device).requires_grad_()
    with_gradient(pt.softmax, x)
    total, listener = pt.softmax(x).sum(), Dispatches() if observer == "mode" else torch.profiler.profile()
    pt.softmax(x).sum().backward()
    listener.heard = []
    with listener:
        total.backward()
    assert "softmax_backward" in str(
        listener.heard if observer == "mode" else [each.name for each in listener.events()]
    )


def test_an_option_that_needs_a_gradient_gets_it_after_a_call_in_which_it_did_not(device):
    x, temperature = noise(5, 7, device=device).requires_grad_(), torch.ones(5, 1, device=device)
    pt.softmax(x, temperature=temperature)
    pt.softmax(x, temperature=temperature.requires_grad_())[:, 0].sum().backward()
    assert temperature.grad.abs().sum() > 0


def test_autocast_is_part_of_the_key(device):
    x = noise(5, 7, dtype=torch.bfloat16, device=device)
    for is_on in (False, True, False, True):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=is_on):
            assert pt.cross_entropy(x, labels_of(x)).dtype == (torch.float32 if is_on else torch.bfloat16)


def test_saved_tensors_are_checked_and_let_go(device):
    x, axes = noise(5, 7, device=device).requires_grad_(), [0]
    loss = pt.cross_entropy(x, labels := labels_of(x))
    labels.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    result = pt.softmax(scores := x + 1, axes)
    scores, axes[0] = weakref.ref(scores), 1
    assert scores() is None
    torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], torch.zeros_like(x))


@pytest.mark.parametrize(("arguments", "keywords"), [((0,), {"axis": 0}), ((), {"axes": 0}), ((0, 0), {})])
def test_python_still_refuses_a_wrong_spelling(arguments, keywords):
    with pytest.raises(TypeError, match=r"softmax\(\)"):
        pt.softmax(noise(5, 7), *arguments, **keywords)


def test_explain_refuses_a_group(alone):
    with pytest.raises(pl.InvalidArgumentError, match="group="):
        pl.explain(pt.softmax, noise(5, 7), group=alone)


@pytest.mark.parametrize("observed", ["forward", "backward"])
@pytest.mark.parametrize("function", [pt.softmax, pt.cross_entropy])
def test_a_checkpoint_may_compute_again_by_the_other_way(device, function, observed):
    x = noise(5, 7, device=device).requires_grad_()
    options = {"temperature": x.detach()[:, :1].abs() + 1}
    options |= {"mask": x > -1} if function is pt.softmax else {"weight": x.detach()[0].abs(), "labels": labels_of(x)}
    call = partial(function, **options)
    with mock.patch.object(direct, "_is_observed", return_value=observed == "forward"):
        total = checkpoint(call, x, use_reentrant=False).square().sum()
    with mock.patch.object(direct, "_is_observed", return_value=observed == "backward"):
        found = torch.autograd.grad(total, x)
    torch.testing.assert_close(found, torch.autograd.grad(call(x).square().sum(), x))


def test_a_subclass_is_heard_after_a_call_in_which_it_was_not(device):
    class Marked(torch.Tensor):
        pass

    x = noise(5, 7, device=device)
    mask = (x > -1).as_subclass(Marked)
    with torch._C.DisableTorchFunctionSubclass():  # as within its own `__torch_function__`
        pt.softmax(x, mask=mask)
    assert type(pt.softmax(x, mask=mask)) is Marked
