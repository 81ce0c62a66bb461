"""Softmax problems, and the checks that they pass before any implementation sees them, in oneDNN's order."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from primlet.core.algorithms import PropKind, SoftmaxAlg
from primlet.core.attr import Attr
from primlet.core.errors import is_one_of
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.problem import Problem, check_attr, check_descriptors, check_extents, check_output, require
from primlet.verbose.reasons import Reason

Axis: TypeAlias = int | tuple[int, ...]

_KIND = "softmax"


@dataclass(frozen=True)
class SoftmaxProblem(Problem):
    kind = _KIND

    alg: SoftmaxAlg
    axes: tuple[int, ...]
    """Ascending, and none negative."""

    @property
    def is_forward(self) -> bool:
        return self.prop_kind != PropKind.BACKWARD_DATA

    @property
    def auxiliary(self) -> str:
        if len(self.axes) == 1:
            return f"alg:{self.alg} axis:{self.axes[0]}"
        return f"alg:{self.alg} axes:{'+'.join(map(str, self.axes))}"

    @property
    def verbose_names(self) -> Mapping[str, str]:
        return super().verbose_names if self.is_forward else {"diff_src": "src", "dst": "dst", "diff_dst": "diff_dst"}

    def _main_tensors(self) -> dict[str, MemoryDesc]:
        """Each `any` follows the tensor before it. Backward it keeps the strides, if an output can have them."""
        tensors = dict(self.given)
        for previous, name in zip(tensors, list(tensors)[1:]):
            desc, model = tensors[name], tensors[previous]
            if desc.format_kind == "any":
                repacks = self.is_forward or (name == self.output and model.may_overlap_itself)
                tensors[name] = desc.packed(like=model) if repacks else model.with_dtype(desc.dtype)
        return tensors


def forward_problem(
    src: MemoryDesc, dst: MemoryDesc, axis: Axis, alg: str, prop_kind: str, attr: Attr
) -> SoftmaxProblem:
    kinds = PropKind.FORWARD_TRAINING, PropKind.FORWARD_INFERENCE
    detail = f"it is {prop_kind!r} but must be {' or '.join(kinds)}"
    require(_KIND, is_one_of(prop_kind, kinds), Reason.PROP_KIND, detail)
    return _checked(PropKind(prop_kind), {"src": src, "dst": dst}, axis, alg, attr)


def backward_problem(
    diff_src: MemoryDesc, diff_dst: MemoryDesc, dst: MemoryDesc, axis: Axis, alg: str, attr: Attr
) -> SoftmaxProblem:
    return _checked(PropKind.BACKWARD_DATA, {"dst": dst, "diff_dst": diff_dst, "diff_src": diff_src}, axis, alg, attr)


def _checked(prop_kind: PropKind, tensors: dict[str, MemoryDesc], axis: Axis, alg: str, attr: Attr) -> SoftmaxProblem:
    check_descriptors(_KIND, tensors)
    require(
        _KIND, is_one_of(alg, tuple(SoftmaxAlg)), Reason.ALGORITHM, f"{alg!r} is not one of {', '.join(SoftmaxAlg)}"
    )
    axes = _checked_axes(axis, tensors["dst"].rank)
    first, *others = tensors.items()
    require(_KIND, first[1].format_kind != "any", Reason.TAG.format(first[0]), f"{first[0]} needs a layout, not 'any'")
    for other in others:
        check_extents(_KIND, first, other)
    check_attr(_KIND, attr, others[-1][1])
    problem = SoftmaxProblem(prop_kind, tuple(tensors.items()), attr, SoftmaxAlg(alg), axes)
    check_output(problem)
    return problem


def _checked_axes(axis: Any, rank: int) -> tuple[int, ...]:
    given = axis if isinstance(axis, tuple) else (axis,)
    in_range = all(isinstance(each, numbers.Integral) and -rank <= int(each) < rank for each in given)
    detail = f"it is {axis!r} but must be an integer from {-rank} to {rank - 1}, or a tuple of them"
    require(_KIND, in_range, Reason.AXIS, detail)
    axes = sorted({int(each) % rank for each in given})
    require(_KIND, len(axes) == len(given), Reason.AXIS, f"{axis!r} names a dimension twice")
    return tuple(axes)
