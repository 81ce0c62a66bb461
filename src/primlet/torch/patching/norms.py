"""RMS norms and layer norms, whatever they are called."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from primlet.core.errors import InvalidArgumentError
from primlet.primitives.functions import norms as plain
from primlet.torch import functions
from primlet.torch.patching import probes
from primlet.torch.patching.overrides import (
    PLAIN_TYPES,
    Override,
    autocast_type,
    is_bare_inference,
    is_transformed,
    why_not_served,
)
from primlet.torch.patching.probes import Declined, noise
from primlet.torch.patching.settings import Settings

_OPERATIONS = {"var", "var_mean", "std", "linalg_vector_norm", "native_layer_norm", "_fused_rms_norm"}
_ROW_SCALES = 2.0**-12, 2.0**-8, 2.0**-4, 1.0, 2.0**4, 2.0**10
"""The small rows show where the epsilon enters."""
_TINY = 2.0**-30
_ANY_WIDTHS = 24, 320
"""For a norm without a weight, which does not say how long its rows are."""
_CPU = torch.device("cpu")


class Formula(NamedTuple):
    """`weight` and `bias` are the names of parameters. An empty `shape` stands for a last axis of any length."""

    is_centred: bool
    shape: tuple[int, ...]
    weight: str | None
    bias: str | None
    weight_offset: float
    eps: float

    def exactly(self, x: Tensor, parameters: dict[str, Tensor]) -> Tensor:
        x, axes = x.cpu().double(), tuple(range(-len(self.shape or [1]), 0))
        x = x - x.mean(axes, keepdim=True) if self.is_centred else x
        y = x / (x.square().mean(axes, keepdim=True) + self.eps).sqrt()
        y = y * (parameters[self.weight].cpu().double() + self.weight_offset) if self.weight else y
        return y + parameters[self.bias].cpu() if self.bias else y

    def __str__(self) -> str:
        name = "layer_norm" if self.is_centred else "rms_norm"
        return f"{name}, eps {self.eps:g}" + ", weight + 1" * bool(self.weight_offset)


class Types(NamedTuple):
    """What a result's type can depend on."""

    x: torch.dtype = torch.float32
    weight: torch.dtype | None = torch.float32
    bias: torch.dtype | None = torch.float32
    device: torch.device = _CPU
    autocast: torch.dtype | None = None


def is_candidate(module: nn.Module) -> bool:
    """A name can only put a module forward. The probe decides."""
    if any(module.children()) or type(module).forward is nn.Module.forward:
        return False
    shapes = {each.shape for each in module.parameters() if not nn.parameter.is_lazy(each)}
    has_epsilon = any(type(each) is float and 0 < each < 0.01 for each in vars(module).values())
    return "norm" in type(module).__name__.lower() or (len(shapes) == 1 and len(min(shapes)) == 1) or has_epsilon


class Norm(Override):
    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self._formula, self._settings = _formula_of(module), Settings(module)
        self.description = str(self._formula)
        self._keeps_layout = _keeps_layout(module, self._formula)
        self._result_types: dict[tuple[Any, ...], torch.dtype | None] = {}
        self._simple_types: set[tuple[Any, ...]] = set()
        """The mixes for which the plain function, with its defaults, is this norm."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """A short way for decoding, where the weights have just emptied the caches and each Python call is dear."""
        if len(arguments) == 1 and not keywords and is_bare_inference() and self._is_active:
            module, x, (is_centred, _, weight_name, bias_name, offset, eps) = self.__self__, arguments[0], self._formula
            weight, bias = module._parameters.get(weight_name or ""), module._parameters.get(bias_name or "")
            if type(x) is Tensor and type(weight) is nn.Parameter and (bias is None) == (bias_name is None):
                key = x.dtype, weight.dtype, None if bias is None else bias.dtype, x.device, None, x.ndim
                if key in self._simple_types and x.is_contiguous() and self._settings.hold_for(module):
                    try:
                        if is_centred:
                            return plain.layer_norm(x, weight=weight, bias=bias, eps=eps)
                        return plain.rms_norm(x, weight=weight, weight_offset=offset, eps=eps)
                    except InvalidArgumentError:
                        pass
        return super().__call__(*arguments, **keywords)

    def run(self, module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 1 and not keywords and not is_transformed() and self._settings.hold_for(module):
            try:
                if (y := self._ours(module, arguments[0])) is not None:
                    return y
            except InvalidArgumentError:  # such as a shape that only broadcasts; catching is quicker than checking
                pass
        return self.own(module, *arguments, **keywords)

    def _ours(self, module: nn.Module, x: Tensor) -> Any:
        """None for a call that the probes have not covered."""
        is_centred, shape, weight_name, bias_name, offset, eps = self._formula
        weight = bias = weight_type = bias_type = order = None
        if weight_name:
            if type(weight := _parameter(module, weight_name)) not in PLAIN_TYPES:
                return None
            weight_type = weight.dtype
        if bias_name:
            if type(bias := _parameter(module, bias_name)) not in PLAIN_TYPES:
                return None
            bias_type = bias.dtype
        if type(x) not in PLAIN_TYPES or x.is_nested:
            return None
        key = x.dtype, weight_type, bias_type, (device := x.device), autocast_type(device), x.ndim
        shape = shape or tuple(x.shape[-1:])
        if (dtype := self._result_types.get((key, shape), ...)) is ...:
            formula = self._formula._replace(shape=shape)
            dtype = self._result_types[key, shape] = _result_type(module, formula, Types(*key[:-1]), x.ndim)
            if dtype == x.dtype and len(shape) == 1 and not (is_centred and offset):
                self._simple_types.add(key)
        if dtype is None:
            return None

        if self._keeps_layout and not x.is_contiguous():  # the model may count on the strides, as a view does
            if x.stride(-1) != 1:
                return None
            order = sorted(range(x.ndim), key=lambda axis: -x.stride()[axis] if axis < x.ndim - len(shape) else 0)
            x = x.permute(order)
        if is_centred:
            y = functions.layer_norm(x, shape, weight, bias, eps, weight_offset=offset, dtype=dtype)
        else:
            y = functions.rms_norm(x, shape, weight, eps, weight_offset=offset, dtype=dtype)
        return y if order is None else y.permute([order.index(axis) for axis in range(x.ndim)])


def _parameter(module: nn.Module, name: str) -> Any:
    """Several times as quick as `getattr`, which finds it also where FSDP or a parametrisation has put it."""
    return module._parameters[name] if name in module._parameters else getattr(module, name)


def _formula_of(module: nn.Module) -> Formula:
    parameters = dict(module.named_parameters())
    shapes = {tuple(each.shape) for each in parameters.values()}
    if not probes.takes_one_input(module):
        raise Declined("it takes several inputs, as a gated or conditioned norm does")
    if any(True for _ in module.buffers()):
        raise Declined("it has buffers, such as running statistics")
    if len(parameters) > 2 or len(shapes) > 1 or shapes == {()}:
        raise Declined("its parameters are not a weight and a bias of one shape")
    stated = getattr(module, "normalized_shape", ())
    shape = min(shapes, default=tuple(stated) if isinstance(stated, tuple | list) else ())
    if math.prod(shape or [3]) < 3:
        raise Declined("its rows are too short to tell one formula from another")

    eps = _epsilon(module, shape)
    for names in itertools.permutations(parameters):
        weight, bias = (*names, None, None)[:2]
        plainest = Formula(False, shape, weight, bias, 0.0, eps)
        x, members = _inputs(plainest, probes.LEADING_SHAPES[1], Types())
        y = probes.call(probes.stand_in(module, members, training=False), _OPERATIONS, x)
        for is_centred, offset in itertools.product((True,) if bias else (False, True), (0.0, 1.0)):
            formula = plainest._replace(is_centred=is_centred, weight_offset=offset)
            if probes.agrees(y, formula.exactly(x, members)):
                for leading, training in zip(probes.LEADING_SHAPES, (False, True, True)):
                    _check(module, formula, leading, Types(), training=training)
                return formula
    raise Declined("its values are not those of an RMS norm or a layer norm over the last axes")


def _epsilon(module: nn.Module, shape: tuple[int, ...]) -> float:
    """Measured, by how far a tiny row's result falls short of a huge row's. Each parameter is tried as the weight."""
    shape = shape or _ANY_WIDTHS[:1]
    x = torch.zeros(2, math.prod(shape), dtype=torch.float32)
    x[:, :2] = torch.tensor([[2.0**20], [_TINY]]) * torch.tensor([1, -1])
    names = [name for name, _ in module.named_parameters()]
    for weight in names or [""]:
        members = {name: torch.full(shape, float(name == weight), dtype=torch.float32) for name in names}
        y = probes.call(probes.stand_in(module, members, training=False), _OPERATIONS, x.view(2, *shape))
        if y.shape == (2, *shape) and (y.flatten(1)[:, :2].prod(1) < 0).all():  # a bias of 1 would hide the tiny row
            huge, small = y.flatten(1)[:, 0].tolist()
            measured = max(2 / x.shape[1] * _TINY**2 * ((huge / small) ** 2 - 1), 0.0)
            stated = [each for each in (*vars(module).values(), torch.finfo(x.dtype).eps) if type(each) is float]
            close = [each for each in stated if math.isclose(each, measured, rel_tol=1e-5)]
            return close[0] if close else float(f"{measured:.5g}")
    return math.nan  # no formula will match


def _inputs(formula: Formula, leading: tuple[int, ...], types: Types) -> tuple[Tensor, dict[str, Tensor]]:
    """Rows of very different sizes whose mean is not 0, and random parameters."""
    shape = formula.shape or (_ANY_WIDTHS[len(leading) % 2],)
    scales = torch.tensor(_ROW_SCALES)
    if types.x != torch.float16:  # a tiny epsilon shows only in a row as small as its root
        scales[0] = min(_ROW_SCALES[0], max(_TINY, math.sqrt(formula.eps)))
    rows = (noise(len(scales), math.prod(shape), seed=0) + 0.5) * scales[:, None]
    parameters = (formula.weight, types.weight, 1), (formula.bias, types.bias, 2)
    members = {name: noise(*shape, seed=seed).to(types.device, dtype) for name, dtype, seed in parameters if name}
    return rows.view(*leading, *shape).to(types.device, types.x), members


def _check(module: nn.Module, formula: Formula, leading: tuple[int, ...], types: Types, *, training: bool) -> Tensor:
    x, members = _inputs(formula, leading, types)
    leaves = [each.requires_grad_(torch.is_grad_enabled()) for each in (x, *members.values())]
    y = probes.call(probes.stand_in(module, members, training=training), _OPERATIONS, x)
    exact = formula.exactly(x, members)
    if not probes.agrees(y, exact, types.x, types.weight, types.bias):
        raise Declined(f"it is no {formula} at rank {x.ndim}" + " in training" * training)
    if torch.is_grad_enabled():
        probes.check_gradients(y, exact, leaves)
    return y


def _keeps_layout(module: nn.Module, formula: Formula) -> bool:
    """Elementwise operations give their result the input's order of axes, and torch's own norms do not."""
    x, members = _inputs(formula, probes.LEADING_SHAPES[1], Types())
    try:
        y = probes.call(probes.stand_in(module, members, training=False), _OPERATIONS, x.transpose(0, 1))
    except Declined:  # it needs a contiguous input
        return False
    return not y.is_contiguous()


def _result_type(module: nn.Module, formula: Formula, types: Types, rank: int) -> torch.dtype | None:
    """A model can be converted or moved after `patch`, so each new mix of types, rank and width has its own probe."""
    if why_not_served(types.device) or not {types.x, types.weight, types.bias} <= {*probes.FLOAT_TYPES, None}:
        return None
    if 0 in formula.shape:
        return None
    leading = 2, *[1] * (rank - len(formula.shape) - 2), 3
    try:
        with probes.isolated(grad=False):
            first, second = (_check(module, formula, leading, types, training=mode).dtype for mode in (False, True))
    except Declined:
        return None
    return first if first == second else None
