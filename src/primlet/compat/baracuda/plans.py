"""The plans. Their checks come in upstream's order."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from primlet.compat._front import FLOAT_TYPES, I32_LIMIT, Front, Operand
from primlet.compat.baracuda.errors import BufferTooSmall, InvalidProblem, Unsupported, as_variant
from primlet.compat.baracuda.records import KernelSku, PrecisionGuarantee, UnaryKind, UnaryParamDescriptor
from primlet.compat.baracuda.views import TensorView, integers, is_contiguous
from primlet.core.arguments import listed, real_number
from primlet.core.data_types import DataType
from primlet.core.errors import Error, InvalidArgumentError, a_type, shown
from primlet.core.post_ops import EltwiseOp
from primlet.engines.engine import Engine
from primlet.pd.kinds.eltwise import EltwiseProblem
from primlet.pd.problem import Problem

_MOST_STRIDED_RANK = 8
_UPSTREAM_ORDER = "dy", "x", "y", "dx"


@dataclass(frozen=True, eq=False)
class _Selection:
    """A descriptor that has passed its checks. Each run hashes it, so it compares by identity."""

    kind: UnaryKind
    shape: tuple[int, ...]
    element: DataType
    function: EltwiseOp


_shared_selection = functools.lru_cache(1024)(_Selection)
"""Equal descriptors get one selection, so a plan that is selected again needs no new dispatch."""


def _selected(desc: UnaryParamDescriptor, own_element: Any) -> _Selection:
    if not isinstance(desc, UnaryParamDescriptor):
        raise InvalidProblem(f"desc is {a_type(desc)} but must be a UnaryParamDescriptor")
    element = _type_of(desc.element)
    if own_element is not None and element != _type_of(own_element):
        raise Unsupported(f"the descriptor's element is {desc.element!r} but must be the plan's, {own_element!r}")
    shape = integers("shape", desc.shape)
    if not all(0 <= extent < I32_LIMIT for extent in shape):
        raise InvalidProblem(f"shape is {shape} but each extent must be from 0 to 2^31 - 1")
    if not isinstance(desc.kind, int | np.integer) or desc.kind not in tuple(UnaryKind):
        raise Unsupported(f"kind is {desc.kind!r} but must be UnaryKind.THRESHOLD or UnaryKind.POWI")
    if element is None or element not in FLOAT_TYPES:
        raise Unsupported(f"element is {desc.element!r} but must be one of {', '.join(FLOAT_TYPES)}")
    kind = UnaryKind(desc.kind)
    return _shared_selection(kind, shape, element, _function(kind, desc.params))


def _type_of(element: Any) -> DataType | None:
    try:
        return DataType.of(element)
    except InvalidArgumentError:
        return None


def _function(kind: UnaryKind, params: Any) -> EltwiseOp:
    pair = listed(params)
    if pair is None or len(pair) != 2:
        raise InvalidProblem(f"params is {shown(params)} but must be two numbers: (t, v), or (n, 0)")
    with np.errstate(over="ignore"):
        first, second = (float(np.float32(real_number(f"params[{place}]", each))) for place, each in enumerate(pair))
    if kind is UnaryKind.THRESHOLD:
        return EltwiseOp("threshold_strict", first, second)
    if not -I32_LIMIT <= first < I32_LIMIT:
        raise InvalidProblem(f"the exponent is {first} as an f32, but must be finite and fit in an i32")
    return EltwiseOp("powi", int(first))


def _check(operands: Sequence[Operand], selection: _Selection) -> None:
    operands = sorted(operands, key=lambda operand: _UPSTREAM_ORDER.index(operand.name))
    for name, _, desc in operands:
        if desc.dtype is not selection.element:
            raise Unsupported(f"{name} is {desc.dtype} but must have the plan's element, {selection.element}")
    for name, shape, _ in operands:
        if shape != selection.shape:
            raise InvalidProblem(f"{name} has shape {shape} but must have the descriptor's, {selection.shape}")
    for name, _, desc in operands:
        if selection.kind is UnaryKind.THRESHOLD and not is_contiguous(desc):
            raise Unsupported(f"{name} has strides {desc.strides}, but threshold needs row-major ones; copy it first")


def _translate(
    operands: Sequence[Operand], selection: _Selection, layouts: Sequence[tuple[int, ...] | None]
) -> Problem:
    """`layouts` tell apart operands that look alike to a repeated call; see `_Plan._run`. Rank 0 has the empty one."""
    operands = [each._replace(shape=()) if layout == () else each for each, layout in zip(operands, layouts)]
    _check(operands, selection)
    descs, shape = [operand.desc for operand in operands], selection.shape
    if len(shape) > _MOST_STRIDED_RANK and 0 not in shape and not all(map(is_contiguous, descs)):
        raise InvalidProblem(f"the rank is {len(shape)}, but above {_MOST_STRIDED_RANK} operands must be contiguous")
    if len(descs) == 2:
        return EltwiseProblem.forward({"src": descs[0], "dst": descs[1]}, None, function=selection.function)
    x, dy, dx = descs
    return EltwiseProblem.backward({"src": x, "diff_dst": dy, "diff_src": dx}, None, function=selection.function)


class _Plan:
    _front: ClassVar[Front]

    def __init__(self, selection: _Selection, engine: Any) -> None:
        self._selection, self._engine = selection, engine
        self._has_small_extent = min(selection.shape, default=0) <= 1

    @classmethod
    def select(
        cls,
        desc: UnaryParamDescriptor,
        preference: Any = None,
        *,
        element: Any = None,
        engine: Any = None,
        stream: Any = None,
    ) -> Self:
        """Check a descriptor, and keep a copy. The kernel is compiled by the first `run`.

        `element` is the plan's type parameter upstream, which the descriptor must match. `engine` is the default for
        `run`. As upstream, `preference` and `stream` are unused.
        """
        try:
            return cls(_selected(desc, element), engine)
        except Error as error:
            raise as_variant(error) from None

    def __getstate__(self) -> dict[str, Any]:
        """A dpctl queue cannot be copied or pickled, and its engine can."""
        return vars(self) | {"_engine": self._engine if isinstance(self._engine, str | None) else Engine(self._engine)}

    def workspace_size(self) -> int:
        """In bytes. These plans need none."""
        return 0

    def precision_guarantee(self) -> PrecisionGuarantee:
        """The same for every plan."""
        return PrecisionGuarantee()

    def sku(self) -> KernelSku:
        """The same in both directions."""
        return KernelSku(op=self._selection.kind, element=self._selection.element)

    def _can_implement(self, tensors: Sequence[Any]) -> None:
        try:
            operands = [
                Operand(name, each._shape, each._desc) if isinstance(each, TensorView) else Operand.of(name, each)
                for name, each in zip(self._front.tensors, tensors)
            ]
        except Error as error:
            raise as_variant(error) from None
        _check(operands, self._selection)
        if short := [each for each in tensors if isinstance(each, TensorView) and each._memory is None]:
            shortest = min(short, key=lambda view: view._length)
            raise BufferTooSmall(len(shortest._desc.span), shortest._length)

    def _run(self, tensors: Sequence[Any], engine: Any, stream: Any) -> None:
        arrays: list[Any] = []
        layouts: list[Any] = []
        for each in tensors:
            if isinstance(each, TensorView):
                if each._memory is None:
                    self._can_implement(tensors)  # which raises for the short buffer, or for an earlier fault
                arrays.append(each._memory)
                layouts.append(each._shape)  # the Memory of a view of rank 0 has rank 1
            else:
                arrays.append(each)
                # NumPy's buffers show the stride of an extent of 1, or of an empty array, as row-major whatever it is.
                layouts.append(each.strides if self._has_small_extent and isinstance(each, np.ndarray) else None)
        arrays += self._selection, layouts, self._engine if engine is None else engine, stream
        try:
            self._front.run(*arrays)
        except Error as error:
            raise as_variant(error) from None


class UnaryParamPlan(_Plan):
    """y = f(x), made by `select`. Each operand is an array or a `TensorView`, and shapes never broadcast."""

    _front = Front({"x": "src", "y": "dst"}, ("selection", "layouts"), _translate)

    def can_implement(self, x: Any, y: Any) -> None:
        """Raise unless the operands suit the plan. It has no side effects."""
        self._can_implement((x, y))

    def run(self, x: Any, y: Any, *, workspace: Any = None, engine: Any = None, stream: Any = None) -> None:
        """Check as `can_implement` does, and compute. `y` may be `x`. As upstream, `workspace` is ignored."""
        self._run((x, y), engine, stream)


class UnaryParamBackwardPlan(_Plan):
    """dx = dy * f'(x), from the forward input x. Descriptors and operands are as for `UnaryParamPlan`."""

    _front = Front({"x": "src", "dy": "diff_dst", "dx": "diff_src"}, ("selection", "layouts"), _translate)

    def can_implement(self, dy: Any, x: Any, dx: Any) -> None:
        """Raise unless the operands suit the plan. It has no side effects."""
        self._can_implement((x, dy, dx))

    def run(self, dy: Any, x: Any, dx: Any, *, workspace: Any = None, engine: Any = None, stream: Any = None) -> None:
        """Check as `can_implement` does, and compute. `dx` may be an input. As upstream, `workspace` is ignored."""
        self._run((x, dy, dx), engine, stream)
