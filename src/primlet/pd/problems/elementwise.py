"""Eltwise, binary and reorder problems. Each is one map, made of the steps that post-ops use."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from primlet.core.algorithms import PropKind
from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.post_ops import EltwiseOp, short_name
from primlet.kernels.formulas.binary import BINARY
from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.kernels.formulas.epilogue import Combine, activation
from primlet.kernels.formulas.steps import Recipe, Scale, Take
from primlet.kernels.program import Action, Program
from primlet.pd.passes import Pass
from primlet.pd.problems import checks, integers
from primlet.pd.problems.checks import require
from primlet.pd.problems.problem import NOTHING, Problem
from primlet.verbose.formats import Info, format_dims
from primlet.verbose.reasons import Reason

_NO_DIRECTION = "undef"
_NEED_F64 = (DataType.F64, DataType.S64, DataType.U64, DataType.U32)
_INTEGER_FUNCTIONS = ("relu", "linear", "clip")


@dataclass(frozen=True)
class ElementwiseProblem(Problem):
    @property
    def in_place_inputs(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.given[:-1])

    @property
    def dims(self) -> tuple[int, ...]:
        return self.given[-1][1].dims

    @property
    def real(self) -> DataType:
        """s64 stands for exact integers. Where a step needs a float, it is one that holds the integers given."""
        if self._is_whole:
            return DataType.S64 if self._in_integers else DataType.F32
        *inputs, output = (desc.dtype for _, desc in self.given)
        # Two sources may cancel or be compared, so that an s32's last digits show in any result.
        shows_s32 = DataType.S32 in inputs[:2] and (output is DataType.S32 or len(inputs) > 1)
        return DataType.F64 if self.needs_f64 or shows_s32 else DataType.F32

    @property
    def needs_f64(self) -> bool:
        return not self._is_whole and any(desc.dtype in _NEED_F64 for _, desc in self.given)

    @property
    @abstractmethod
    def _formula(self) -> Recipe: ...

    def _passes(self) -> Iterator[Pass]:
        inputs, output = self._named(*self.in_place_inputs), self._named(self.output)
        yield self._pass(Program(Action.MAP), inputs, output, after=self._in_integers or self._formula + self._epilogue)

    @property
    def _whole_map(self) -> tuple[Recipe, dict[str, DataType]]:
        """Its steps from the first input on, and its operands' types."""
        recipe = Recipe((Take(self.given[0][0]),)) + self._formula + self._epilogue
        return recipe, {name: desc.dtype for name, desc in self.tensors.items()}

    @cached_property
    def _is_whole(self) -> bool:
        return not self.given[0][1].dtype.is_float and integers.is_whole(*self._whole_map, self.output)

    @cached_property
    def _in_integers(self) -> Recipe | None:
        return integers.in_integers(*self._whole_map, self.output) if self._is_whole else None


@dataclass(frozen=True)
class EltwiseProblem(ElementwiseProblem):
    kind = "eltwise"

    function: EltwiseOp

    @property
    def auxiliary(self) -> str:
        return f"alg:eltwise_{self.function.alg} alpha:{self.function.alpha or 0:g} beta:{self.function.beta or 0:g}"

    @property
    def verbose_names(self) -> Mapping[str, str]:
        return {self.given[0][0]: "data"} | ({} if self.is_forward else {"diff_src": "diff"})

    @property
    def _formula(self) -> Recipe:
        return activation(self.function, gradient=None if self.is_forward else "diff_dst")

    def _layout_for(self, name: str, desc: MemoryDesc, earlier: Mapping[str, MemoryDesc]) -> MemoryDesc:
        data = self.given[0][1]
        return desc.packed(like=data) if data.may_overlap_itself else data.with_dtype(desc.dtype)


def eltwise_forward_problem(
    src: MemoryDesc, dst: MemoryDesc, function: EltwiseOp, prop_kind: str, attr: Attr
) -> EltwiseProblem:
    return _eltwise(checks.checked_forward_kind("eltwise", prop_kind), {"src": src, "dst": dst}, function, attr)


def eltwise_backward_problem(
    diff_src: MemoryDesc, diff_dst: MemoryDesc, data: MemoryDesc, function: EltwiseOp, attr: Attr
) -> EltwiseProblem:
    entry = ELTWISE.get(function.alg)
    require("eltwise", entry is None or entry.backward, Reason.PROP_KIND, f"{function.alg} has no gradient")
    tensors = {"dst" if entry and entry.uses_dst else "src": data, "diff_dst": diff_dst, "diff_src": diff_src}
    return _eltwise(PropKind.BACKWARD_DATA, tensors, function, attr)


def _eltwise(prop_kind: PropKind, tensors: dict[str, MemoryDesc], function: EltwiseOp, attr: Attr) -> EltwiseProblem:
    kind, alg, (data, *_, output) = "eltwise", function.alg, tensors.values()
    checks.check_descriptors(kind, tensors)
    checks.check_eltwise(kind, function)
    detail = f"round takes f32 and f64, and the data is {data.dtype}; cast it first"
    require(kind, alg != "round" or data.dtype in (DataType.F32, DataType.F64), Reason.DATA_TYPE, detail)
    detail = f"the data is {data.dtype}, which only {', '.join(_INTEGER_FUNCTIONS)} take; cast it to a float first"
    require(kind, data.dtype.is_float or alg in _INTEGER_FUNCTIONS or ELTWISE[alg].uses_dst, Reason.DATA_TYPE, detail)
    checks.check_alike(kind, tensors)
    checks.check_attr(kind, attr, output)
    return EltwiseProblem(prop_kind, tuple(tensors.items()), attr, function)


@dataclass(frozen=True)
class BinaryProblem(ElementwiseProblem):
    kind = "binary"

    alg: str

    @property
    def auxiliary(self) -> str:
        return f"alg:binary_{self.alg}"

    @property
    def verbose_names(self) -> Mapping[str, str]:
        return {name: name[:3] for name, _ in self.given}

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        shapes = ":".join(format_dims(desc.dims) for _, desc in self.given[:-1])
        return super().info(device, impl_name, resolved=resolved)._replace(problem_desc=shapes)

    @property
    def _formula(self) -> Recipe:
        combine = Combine(self.alg, self.in_place_inputs[1:], "src1_scale" if "src1" in self.attr.scales else None)
        return Recipe((Scale("src0_scale"),) * ("src0" in self.attr.scales) + (combine,))


def binary_problem(
    src0: MemoryDesc, src1: MemoryDesc, dst: MemoryDesc, alg: str, src2: MemoryDesc | None, attr: Attr
) -> BinaryProblem:
    kind, alg = "binary", short_name(alg, "binary_")
    require(kind, alg in BINARY, Reason.ALGORITHM, f"{alg!r} is not one of {', '.join(BINARY)}")
    detail = f"the algorithm is {alg!r}; 'select' needs a condition, and no other takes one"
    require(kind, (alg == "select") == (src2 is not None), Reason.MISSING_ARGUMENT, detail)
    sources = {"src0": src0, "src1": src1} | ({} if src2 is None else {"src2": src2})
    checks.check_descriptors(kind, sources | {"dst": dst})
    checks.check_concrete(kind, "src0", src0)
    for name, desc in sources.items():
        detail = f"{name} has shape {desc.dims} but must have dst's {dst.dims}, or 1 in place of any extent"
        require(kind, desc.rank == dst.rank, Reason.RANKS.format(name, "dst", desc.rank, dst.rank), detail)
        for dim, extent in enumerate(desc.dims):
            require(kind, extent in (1, dst.dims[dim]), Reason.DIMENSION.format(name, dim), detail)
    for dim, extent in enumerate(dst.dims):
        detail = f"dst has shape {dst.dims}, which neither {src0.dims} nor {src1.dims} fills"
        require(
            kind, extent in (src0.dims[dim], src1.dims[dim]), Reason.EXTENTS.format("src1", dim, "dst", dim), detail
        )
    checks.check_attr(kind, attr, dst, scaled=("src0", "src1"))
    return BinaryProblem(_NO_DIRECTION, (*sources.items(), ("dst", dst)), attr, alg)


@dataclass(frozen=True)
class ReorderProblem(ElementwiseProblem):
    kind = "reorder"

    crossing: str | None
    """The verbose line's engine field if the data changes engines, such as "cpu2gpu"."""

    @property
    def auxiliary(self) -> str:
        return ""

    @property
    def is_copy(self) -> bool:
        return self.tensors["src"].dtype is self.tensors["dst"].dtype and not self._epilogue.steps

    @property
    def real(self) -> DataType:
        return DataType.F32 if self.is_copy else super().real

    @property
    def needs_f64(self) -> bool:
        return not self.is_copy and super().needs_f64

    @property
    def _formula(self) -> Recipe:
        return NOTHING

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        return super().info(device, impl_name, resolved=resolved)._replace(engine=self.crossing or device.label)

    def _passes(self) -> Iterator[Pass]:
        if not self.is_copy:
            yield from super()._passes()
            return
        src, dst = ({name: desc.with_dtype(desc.dtype.unsigned)} for name, desc in self.tensors.items())
        yield self._pass(Program(Action.COPY), src, dst)


def crossing_of(source: DeviceInfo, target: DeviceInfo) -> str | None:
    return None if source == target else f"{source.kind}2{target.kind}"


def reorder_problem(src: MemoryDesc, dst: MemoryDesc, attr: Attr, crossing: str | None = None) -> ReorderProblem:
    kind, tensors = "reorder", {"src": src, "dst": dst}
    checks.check_descriptors(kind, tensors)
    checks.check_alike(kind, tensors)
    checks.check_concrete(kind, "dst", dst)
    checks.check_attr(kind, attr, dst)
    return ReorderProblem(_NO_DIRECTION, tuple(tensors.items()), attr, crossing)
