"""What every primitive's problem has, and the checks on its attributes."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import Any, ClassVar

from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import Error, InvalidArgumentError, UnimplementedError
from primlet.core.format_tags import LETTERS
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import BinaryOp, EltwiseOp, SumOp, chain_tensors, with_tensors
from primlet.kernels.formulas.binary import BINARY
from primlet.verbose import events
from primlet.verbose.formats import Info, format_attr, format_dims, format_md
from primlet.verbose.reasons import Reason


def require(kind: str, holds: object, reason: str, detail: str, error: type[Error] = InvalidArgumentError) -> None:
    """One check that runs before any implementation is tried."""
    if not holds:
        events.creation_refused(kind, reason, events.source_of(sys._getframe(1)))
        raise error(f"{reason}: {detail}")


@dataclass(frozen=True)
class Problem(ABC):
    """A checked request. Equal problems share a primitive."""

    kind: ClassVar[str]

    prop_kind: str
    given: tuple[tuple[str, MemoryDesc], ...]
    """The tensors as the caller described them, in the order of execution: the inputs, then the output."""
    attr: Attr

    @abstractmethod
    def _main_tensors(self) -> dict[str, MemoryDesc]:
        """`given`, with a layout chosen for each `any`."""

    @property
    @abstractmethod
    def auxiliary(self) -> str:
        """The verbose line's field for what else defines the problem."""

    @property
    def verbose_names(self) -> Mapping[str, str]:
        """The tensors that a verbose line shows, in its order, under its names for them."""
        return {name: name for name, _ in self.given}

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.given[:-1])

    @property
    def output(self) -> str:
        return self.given[-1][0]

    @property
    def in_place_input(self) -> str:
        """The one input that the output may be."""
        return self.inputs[-1]

    @property
    def dims(self) -> tuple[int, ...]:
        return self.given[-1][1].dims

    @cached_property
    def tensors(self) -> dict[str, MemoryDesc]:
        """Every operand with its final layout: the inputs, what the post-ops read, and the output."""
        tensors = self._main_tensors()
        output = tensors.pop(self.output)
        for name, desc in chain_tensors(self.attr.post_ops).items():
            tensors[name] = _post_op_layout(name, desc, output) if desc.format_kind == "any" else desc
        return tensors | {self.output: output}

    @property
    def resolved_attr(self) -> Attr:
        post_ops = with_tensors(self.attr.post_ops, self.tensors)
        return Attr(scales=self.attr.scales, post_ops=post_ops, accumulation_mode=self.attr.accumulation_mode)

    @property
    def scalars(self) -> tuple[str, ...]:
        """The numbers that come with each call."""
        return tuple(f"{name}_scale" for name in self.attr.scales)

    @property
    def real(self) -> DataType:
        """The type of the arithmetic."""
        return DataType.F64 if any(desc.dtype is DataType.F64 for _, desc in self.given) else DataType.F32

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        given = dict(self.given)
        chosen = self.tensors if resolved else given
        mds = " ".join(format_md(shown, given[name], chosen[name]) for name, shown in self.verbose_names.items())
        attributes, dims = format_attr(self.attr), format_dims(self.dims)
        return Info(device.label, self.kind, impl_name, self.prop_kind, mds, attributes, self.auxiliary, dims)


def _post_op_layout(name: str, desc: MemoryDesc, output: MemoryDesc) -> MemoryDesc:
    letters = LETTERS[: desc.rank]
    if name.endswith("slopes"):
        return MemoryDesc(desc.dims, desc.dtype, letters[0] + letters[2:] + letters[1:2])  # channels last
    if sum(extent != 1 for extent in desc.dims) <= 1:
        return MemoryDesc(desc.dims, desc.dtype)
    return desc.packed(like=output)


def check_descriptors(kind: str, tensors: Mapping[str, Any]) -> None:
    for name, desc in tensors.items():
        is_present = isinstance(desc, MemoryDesc) and desc.format_kind != "undef"
        shown = repr(desc) if desc is None or isinstance(desc, MemoryDesc) else f"a {type(desc).__name__}"
        require(
            kind, is_present, Reason.MISSING_ARGUMENT, f"{name} is {shown} but must be a MemoryDesc of rank 1 or more"
        )


def check_extents(
    kind: str, first: tuple[str, MemoryDesc], second: tuple[str, MemoryDesc], broadcasts: bool = False
) -> None:
    """`second` has the extents of `first`, or if it `broadcasts`, 1 in place of any."""
    (name, desc), (other_name, other) = first, second
    detail = f"{other_name} has shape {other.dims} but must have {name}'s {desc.dims}"
    detail += ", or 1 in place of any extent" if broadcasts else ""
    require(kind, desc.rank == other.rank, Reason.RANKS.format(name, other_name, desc.rank, other.rank), detail)
    for dim, (extent, other_extent) in enumerate(zip(desc.dims, other.dims, strict=True)):
        fits = extent == other_extent or (broadcasts and other_extent == 1)
        require(kind, fits, Reason.EXTENTS.format(name, dim, other_name, dim), detail)


def check_output(problem: Problem) -> None:
    name, desc = problem.output, problem.tensors[problem.output]
    detail = f"{name} has shape {desc.dims} and strides {desc.strides}, so it may overlap itself; an output must not"
    require(problem.kind, not desc.may_overlap_itself, Reason.LAYOUT.format(name), detail)


def check_attr(kind: str, attr: Attr, output: MemoryDesc) -> None:
    require(
        kind, isinstance(attr, Attr), Reason.MISSING_ARGUMENT, f"attr is a {type(attr).__name__} but must be an Attr"
    )
    detail = f"there are scales on {attr.scales} but only 'src' and 'dst' take them"
    require(kind, set(attr.scales) <= {"src", "dst"}, Reason.SCALES, detail, UnimplementedError)
    for op in attr.post_ops:
        if isinstance(op, EltwiseOp):
            _check_eltwise(op)
        elif isinstance(op, BinaryOp):
            require("primitive", op.alg in BINARY, Reason.ALGORITHM, f"{op.alg!r} is not one of {', '.join(BINARY)}")
        elif isinstance(op, SumOp):
            _check_sum(kind, op, output.dtype)
    for desc in chain_tensors(attr.post_ops).values():
        check_descriptors("primitive", {"a post-op's operand": desc})
        check_extents("primitive", ("dst", output), ("bin_po src1", desc), broadcasts=True)


def _check_eltwise(op: EltwiseOp) -> None:
    from primlet.kernels.formulas.eltwise import ELTWISE  # a tenth of the time that importing primlet would take

    known = ", ".join(name for name in ELTWISE if not name.endswith("_use_dst_for_bwd"))
    require("primitive", op.alg in ELTWISE, Reason.ALPHA_BETA, f"the function {op.alg!r} is not one of {known}")
    function, alpha, beta = ELTWISE[op.alg], op.alpha or 0.0, op.beta or 0.0
    for name in function.required:
        require("primitive", getattr(op, name) is not None, Reason.ALPHA_BETA, f"{op.alg} uses {name}, so pass {name}=")
    detail = f"{op.alg} needs {function.rule or 'numbers'}, and got alpha={alpha}, beta={beta}"
    require(
        "primitive",
        function.obeys_rule(alpha, beta) and not isnan(alpha) and not isnan(beta),
        Reason.ALPHA_BETA,
        detail,
    )


def _check_sum(kind: str, op: SumOp, output_type: DataType) -> None:
    old_type, bytes_types = op.dtype or output_type, (DataType.S8, DataType.U8)
    detail = f"a sum reads the {output_type} output as {old_type}, which has another width"
    require(kind, old_type.size == output_type.size, Reason.POST_OPS, detail, UnimplementedError)
    detail = f"a sum has zero_point={op.zero_point}, which needs s8 or u8, and the output is {old_type}"
    is_quantised = old_type in bytes_types and output_type in bytes_types
    require(kind, not op.zero_point or is_quantised, Reason.POST_OPS, detail, UnimplementedError)
