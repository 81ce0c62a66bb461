"""The walk over a model's modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import nn

from primlet.core.errors import InvalidArgumentError, a_type
from primlet.torch.patching import gated, losses, norms, probes, sampling
from primlet.torch.patching.overrides import Override, Reinstall, has_foreign, remove_overrides, why_not_served
from primlet.torch.patching.probes import Declined
from primlet.torch.patching.report import PatchEntry, PatchReport


class _Candidate(NamedTuple):
    path: str
    """From the module where it was found."""
    module: nn.Module
    probe: Callable[[], list[Override]]
    """The first describes the piece. It raises Declined with the reason why there are none."""


def patch(model: nn.Module) -> PatchReport:
    """Makes this one model use our norms, gated activations, loss and sampler, and says what it did.

    A piece is replaced only if a numerical probe shows that it computes our function. The modules, their classes and
    their parameters stay as they are. Patching again is harmless, and finds the modules that were added since.
    """
    unpatch(model)
    replaced, left, overrides = [], [], []
    with probes.isolated(grad=True), torch.autocast("cpu", enabled=False):
        for name, module in model.named_modules():
            for path, piece, probe in _candidates(module):
                entry = partial(PatchEntry, ".".join(filter(None, (name, path))), type(piece).__name__)
                try:
                    _check_device(piece)
                    found = probe()
                except Declined as reason:
                    left.append(entry(str(reason)))
                else:
                    replaced.append(entry(found[0].description))
                    overrides += found
    overrides += [Reinstall(module) for module in model.modules() if hasattr(type(module), Reinstall.name)]
    for override in overrides:
        override.install()
    return PatchReport(tuple(dict.fromkeys(replaced)), tuple(dict.fromkeys(left)))


def unpatch(model: nn.Module) -> None:
    """Undoes `patch`. It does nothing to a model that is not patched."""
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError(f"model is {a_type(model)} but must be a torch.nn.Module")
    for module in model.modules():
        remove_overrides(module)


def _candidates(module: nn.Module) -> Iterator[_Candidate]:
    if isinstance(module, torch.jit.ScriptModule):
        if not any(module.children()):
            yield _Candidate("", module, partial(_decline, "it is compiled by TorchScript"))
        return
    if losses.is_loss_module(module):
        yield _Candidate("", module, lambda: [losses.LossModule(_checked(module))])
    elif norms.is_candidate(module):
        yield _Candidate("", module, lambda: [norms.Norm(_checked(module))])
    elif type(module).__name__.endswith("Attention"):
        if not any(type(each).__name__.endswith("Attention") for each in module.children()):
            yield _Candidate("", module, partial(_decline, "torch's fused attention is quicker than a stored softmax"))
    elif gated.is_candidate(module):
        yield _Candidate("", module, lambda: [gated.Gated(_checked(module))])
    elif type(module).__name__.endswith("Experts") and module._parameters:
        yield _Candidate("", module, partial(_decline, "it applies its experts' stacked weights itself"))

    if path := losses.head_of(module):
        head = module.get_submodule(path)
        yield _Candidate(path, head, lambda: [losses.Head(_checked(head)), losses.Labelled(_checked(module), path)])
        if losses.has_loss_function(module):
            yield _Candidate("loss_function", module, lambda: [losses.LossFunction(module)])
    if sampling.can_generate(module):
        yield _Candidate("generate", module, lambda: [sampling.Sampling(module), sampling.LoopCheck(module)])


def _decline(reason: str) -> list[Override]:
    raise Declined(reason)


def _checked(module: nn.Module) -> nn.Module:
    if has_foreign(module):
        raise Declined(f"another library has replaced the forward method of this {type(module).__name__}")
    if any(map(nn.parameter.is_lazy, module.parameters(recurse=False))):
        raise Declined("its parameters have no shape until it has run once")
    return module


def _check_device(module: nn.Module) -> None:
    """A model on the meta device is yet to be placed."""
    for device in {each.device for each in module.parameters() if not each.is_meta}:
        if reason := why_not_served(device):
            raise Declined(reason)
