"""The three places where a model's cross-entropy is found: its output layer, transformers' hook, and a loss module."""

from __future__ import annotations

import inspect
import logging
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from primlet.torch.functions import cross_entropy
from primlet.torch.patching import probes
from primlet.torch.patching.logits import DeferredLogits, Formula, is_usual_loss, saved_tensor_hooks
from primlet.torch.patching.overrides import Override, autocast_type, is_plain, is_watched
from primlet.torch.patching.probes import FLOAT_TYPES, Declined, noise
from primlet.torch.patching.settings import Settings

_LABELS = "labels", "targets", "target"
_LINEAR_OPERATIONS = {"t", "transpose", "permute", "mm", "addmm", "bmm"}
_LOSS_OPERATIONS = {"_log_softmax", "nll_loss_forward", "nll_loss2d_forward", "eq", "ne", "bitwise_not"}
_LOSS_OPERATIONS |= {"masked_fill", "masked_select", "gather", "where", "clamp"}  # torch's own smoothing
_LOSS_OPTIONS = "weight", "ignore_index", "reduction", "label_smoothing"

_may_skip: ContextVar[tuple[nn.Module, Any] | None] = ContextVar("may_skip", default=None)
"""During a training call with labels: the output layer, and the saved-tensor hooks that held when the call began."""


def _labels_parameter(module: nn.Module) -> tuple[str, int] | None:
    """Its name and its place among the arguments of `forward`."""
    names = list(inspect.signature(type(module).forward).parameters)[1:]
    return next(((name, names.index(name)) for name in _LABELS if name in names), None)


def head_of(module: nn.Module) -> str | None:
    """The path to the output layer of a model that takes labels. A wrong guess would only cost a little time."""
    if not module._modules or _labels_parameter(module) is None:
        return None
    if hasattr(type(module), "get_output_embeddings"):
        try:
            head = module.get_output_embeddings()  # type: ignore[operator]
        except (AttributeError, NotImplementedError):
            return None
    elif any(hasattr(type(each), "get_output_embeddings") for each in module.modules()):
        return None  # a wrapper, such as peft's
    else:
        sizes = {each.num_embeddings for each in module.modules() if isinstance(each, nn.Embedding)}
        head = [None, *(each for each in module.modules() if getattr(each, "out_features", None) in sizes)][-1]
    return next((name for name, each in module.named_modules() if each is head and name), None)


class Labelled(Override):
    """The model's `forward`, which tells the output layer when it may skip. peft calls it without running hooks."""

    def __init__(self, module: nn.Module, head: str) -> None:
        super().__init__(module)
        self._path, self._labels = head.split("."), _labels_parameter(module)

    def run(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        assert self._labels
        name, place = self._labels
        labels = arguments[place] if place < len(arguments) else keywords.get(name)
        head = self._unwatched_head(module) if module.training and labels is not None else None
        token = _may_skip.set(None if head is None else (head, saved_tensor_hooks()))
        try:
            return self.own(module, *arguments, **keywords)
        finally:
            _may_skip.reset(token)

    def _unwatched_head(self, module: Any) -> nn.Module | None:
        """A hook on the way may want the logits, or free the weight before the loss is taken, as FSDP's does."""
        for name in self._path:
            module = module._modules.get(name)
            if module is None or is_watched(module):
                return None
        return module  # type: ignore[no-any-return]


class Head(Override):
    description = "linear_cross_entropy, in training with labels"

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        parameters = dict(module.named_parameters())
        if module._modules or parameters.keys() - {"bias"} != {"weight"} or parameters["weight"].ndim != 2:
            raise Declined("it is more than a weight and a bias, as a layer with an adapter is")
        if not parameters["weight"].is_floating_point():
            raise Declined("its weight is quantised")
        for leading, training in zip(probes.LEADING_SHAPES, (False, True, True)):
            shapes = {"weight": (7, 5), "bias": (7,)}
            members = {name: noise(*shapes[name], seed=len(name)).requires_grad_() for name in parameters}
            x = (8 * noise(*leading, 5, seed=0)).requires_grad_()
            y = probes.call(probes.stand_in(module, members, training=training), _LINEAR_OPERATIONS, x)
            exact = x.double() @ members["weight"].double().T + members.get("bias", 0.0)
            if y.dtype != x.dtype or not probes.agrees(y, exact):
                raise Declined("its values are not those of a linear layer")
            probes.check_gradients(y, exact, [x, *members.values()])
        self._settings = Settings(module)

    def run(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # A checkpoint around this layer alone would run it again when it may no longer skip.
        may_skip = _may_skip.get() == (module, saved_tensor_hooks()) and torch.is_grad_enabled()
        if may_skip and len(arguments) == 1 and not keywords:
            formula = Formula(arguments[0], module.weight, getattr(module, "bias", None))
            if (dtype := self._logit_type(module, formula)) is not None:
                return DeferredLogits.of(formula, dtype)
        return self.own(module, *arguments, **keywords)

    def _logit_type(self, module: nn.Module, formula: Formula) -> torch.dtype | None:
        """None unless both torch's `linear` and the layer's own code take these tensors, and give one type."""
        x, weight = formula.rows, formula.weight
        tensors = [each for each in formula[:3] if each is not None]
        if weight is None or not all(is_plain(each) and each.dtype in FLOAT_TYPES for each in tensors):
            return None
        if not (x.numel() and weight.numel()) or x.shape[-1:] != weight.shape[1:]:
            return None
        cast = autocast_type(x.device)
        kinds = {(each.dtype if each.itemsize == 8 else cast or each.dtype, each.device) for each in tensors}
        if len(kinds) > 1:
            return None
        dtype = kinds.pop()[0]
        if type(module).forward is nn.Linear.forward:
            return dtype
        if not self._settings.hold_for(module):
            return None
        with probes.isolated(grad=False):  # it may convert its result, or cut off the padding of the vocabulary
            y = self.own(module, x.new_empty(0, x.shape[-1]))
        return dtype if (y.dtype, y.shape) == (dtype, (0, len(weight))) else None


class LossFunction(Override):
    """transformers' `loss_function`, for logits that exist. Its own code shifts the labels and divides the sum."""

    name = "_loss_function"
    description = "cross_entropy, whenever the logits are computed"

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._was_set = self.name in vars(module)
        logger = logging.getLogger(type(module).loss_function.fget.__module__)
        was_disabled, logger.disabled = logger.disabled, True  # it warns that GPT-2 has the default loss
        try:
            self._function = module.loss_function
        finally:
            logger.disabled = was_disabled
        if isinstance(self._function, nn.Module):
            raise Declined("it is a module of its own")

    def run(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        if arguments:
            arguments = _deferring(arguments[0]), *arguments[1:]
        elif "logits" in keywords:
            keywords["logits"] = _deferring(keywords["logits"])
        return self.own(module, *arguments, **keywords)

    def own(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*arguments, **keywords)

    def remove(self) -> None:
        super().remove()
        if self._was_set:
            vars(self.__self__).setdefault(self.name, self._function)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._function)


def has_loss_function(module: nn.Module) -> bool:
    """Whether transformers' hook is there, and this model's own `forward` calls it."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    is_hook = isinstance(getattr(type(module), "loss_function", None), property)
    return is_hook and code is not None and "loss_function" in code.co_names


def _deferring(logits: Any) -> Any:
    if is_plain(logits) and logits.dtype in FLOAT_TYPES and logits.ndim and logits.is_contiguous():
        return DeferredLogits.of(Formula(logits), logits.dtype)
    return logits


def is_loss_module(module: nn.Module) -> bool:
    return not module._modules and all(hasattr(module, name) for name in _LOSS_OPTIONS)


class LossModule(Override):
    description = "cross_entropy"

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        classes = 7 if module.weight is None else len(module.weight)
        members = {"weight": None if module.weight is None else noise(classes, seed=1).abs()}
        for shape, training in ((6, classes), False), ((2, classes, 3), True):
            x = (4 * noise(*shape, seed=0)).requires_grad_()
            labels = (torch.arange(6) % classes).index_fill(0, torch.tensor(1), module.ignore_index)
            labels = labels.view(shape[:1] + shape[2:])
            stand_in = probes.stand_in(module, members, training=training)
            loss = probes.call(stand_in, _LOSS_OPERATIONS, x, labels)
            exact = functional.cross_entropy(x, labels, **_options_of(stand_in))
            if loss.dtype != exact.dtype or not probes.agrees(loss[None], exact[None]):
                raise Declined("its values are not those of torch's cross_entropy with its options")
            probes.check_gradients(loss, exact, [x])
        if type(module).forward is not nn.CrossEntropyLoss.forward:
            raise Declined("its own forward may mask a label or clamp a logit that no probe holds")

    def run(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 2 and not keywords:
            logits, labels = arguments
            if is_plain(logits) and logits.dtype in FLOAT_TYPES and is_usual_loss(logits, labels, module.weight):
                return cross_entropy(logits, labels, dim=1, **_options_of(module))
        return self.own(module, *arguments, **keywords)


def _options_of(module: nn.Module) -> dict[str, Any]:
    return {name: getattr(module, name) for name in _LOSS_OPTIONS}
