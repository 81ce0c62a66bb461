"""oneDNN's reductions. The result has extent 1 on the axes, or in a function may lack them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, inf, log2, prod

from primlet.core.arguments import real_number
from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import shown
from primlet.core.format_tags import MAX_RANK, Format
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import cached_property
from primlet.core.post_ops import chain_tensors, with_tensors
from primlet.kernels.formulas import integer_reduction as exact
from primlet.kernels.formulas import reduction
from primlet.kernels.formulas.integers import S64, U64, limits_of
from primlet.kernels.formulas.rows import RowFormula, Sum
from primlet.kernels.formulas.steps import Recipe, Take
from primlet.pd import checks, integers
from primlet.pd.checks import require
from primlet.pd.digits import DigitView
from primlet.pd.passes import Pass
from primlet.pd.problem import Extents, Operand, Tensors
from primlet.pd.rows import RowProblem, with_unit_axes
from primlet.pd.validation import Checks, Kernels, Validation, expect
from primlet.verbose.formats import Info, format_dims
from primlet.verbose.reasons import Reason

NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
ALGORITHMS = ("max", "min", "sum", "mul", "mean", *NORMS)

_WIDE_TYPES = DataType.F64, DataType.F32, DataType.BF16, S64, U64
"""The sums or squares of their values can leave the range of the arithmetic."""
_SMALL_POWERS = range(1, 5)
"""They are compiled in, as products."""
_LARGEST_P = 2.0**64
"""No result changes beyond, and its inverse is still an f32."""


class Reduction(Validation):
    problem: ReductionProblem
    kernels = Kernels.REDUCTION

    def checks(self) -> Checks:
        yield self.expect_attributes(AttrMask.POST_OPS)
        count = len(self.problem.view.places)
        detail = f"it has {count} dimensions and blocks with an extent over 1, and the limit is {MAX_RANK}"
        yield expect(count <= MAX_RANK, Reason.TAG.format("src"), detail)
        yield self.expect_device_types()


@dataclass(frozen=True)
class ReductionProblem(RowProblem):
    """With `axes` None it is oneDNN's problem: the axes are where the extents differ, and oneDNN's limits hold."""

    kind, has_directions, validations = "reduction", False, (Reduction,)
    forward_operands = (Operand("src"), Operand("dst", Extents.PER_ROW, is_output=True))

    alg: str
    p: float | None = None
    eps: float = 0.0

    def check(self) -> None:
        kind, (src, dst) = self.kind, self.given
        checks.check_concrete(kind, *src)
        vars(self)["alg"] = checked_algorithm(self.alg)
        self._check_parameters()
        if self.axes is None:
            detail = f"a norm takes floats, and src is {src[1].dtype}; cast it first, or use primlet.reduce"
            require(kind, self.alg not in NORMS or src[1].dtype.is_float, "invalid datatype for src", detail)
            checks.check_extents(kind, src, dst, broadcasts=True)
            vars(self)["axes"] = tuple(dim for dim, extent in enumerate(self.dims) if extent != dst[1].dims[dim])
            detail = f"both have shape {self.dims}, so there is nothing to reduce"
            require(kind, self.axes, Reason.EXTENTS.format("src", -1, "dst", -1), detail)
        super().check()
        if self.alg in ("max", "min") and not self._length:
            dim = next(dim for dim in self.axes if not self.dims[dim])
            detail = f"src has shape {self.dims}, and there is no {self.alg} of no elements"
            raise checks.refusal(kind, Reason.DIMENSION.format("src", dim), detail)

    def _check_parameters(self) -> None:
        """As in oneDNN, only the norms look at them."""
        p, eps = None if self.p is None else real_number("p", self.p), real_number("eps", self.eps)
        vars(self).update(p=p, eps=eps)
        if self.alg in NORMS:
            detail = f"it is {p} but {self.alg} needs a finite p of 1 or more, such as p=2"
            require(self.kind, p is not None and 1 <= p < inf, "bad param: p", detail)
            require(self.kind, 0 <= eps < inf, "bad param: eps", f"it is {eps} but must be finite, and not negative")

    @property
    def options(self) -> dict[str, object]:
        return {"alg": f"reduction_{self.alg}", "p": self.p or 0.0, "eps": self.eps}

    @property
    def notable_options(self) -> dict[str, object]:
        parameters = {name: value for name in ("p", "eps") if self.alg in NORMS and (value := getattr(self, name))}
        return {"alg": self.alg, **super().options, **parameters}

    @cached_property
    def real(self) -> DataType:
        """s64 stands for exact integers. Where a step needs a float, it is one that holds an integer result."""
        if self._is_whole:
            return S64 if self._in_integers else DataType.F32
        src, dst = (desc.dtype for _, desc in self.given)
        shows_s32 = dst is DataType.S32 and src.is_integer and src.size >= 4
        return DataType.F64 if self.needs_f64 or shows_s32 else DataType.F32

    @property
    def needs_f64(self) -> bool:
        src, dst = (desc.dtype for _, desc in self.given)
        return not self._is_whole and (src is DataType.F64 or dst in (DataType.F64, S64, U64, DataType.U32))

    @cached_property
    def view(self) -> DigitView:
        return DigitView(self.given[0][1], self.axes)

    @cached_property
    def workspace(self) -> Tensors:
        """With blocks anywhere, the rows' totals wait here for a map, which takes any layouts."""
        if not (any(desc.blocks for desc in self.tensors.values()) and all(self.dims)):
            return {}
        return {"total": MemoryDesc(with_unit_axes(self.dims, self.axes), self.real, self.view.row_tag)}

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        if (kept := self._with_kept_axes) is not self:
            return kept.info(device, impl_name, resolved=resolved)
        dims = ":".join(format_dims(desc.dims) for _, desc in self.given)
        return super().info(device, impl_name, resolved=resolved)._replace(problem_desc=dims)

    def _layout_for(self, name: str, desc: MemoryDesc, earlier: Tensors) -> MemoryDesc:
        return desc.packed(like=earlier["src"])

    def _passes(self) -> Iterator[Pass]:
        if (kept := self._with_kept_axes) is not self:
            yield from kept._passes()
            return
        if self._is_whole and self._in_integers:
            formula, numbers, after = self._integer_formula, Recipe(), self._in_integers
        else:
            formula, numbers, after = self._float_formula, Recipe(numbers=self._numbers), self._epilogue
        if not self.workspace:
            yield self._rows(formula, self._named("src"), self._named("dst"), after=numbers + after)
            return
        view, neutral = self.view, formula.padding or 0
        src, total = ({name: view.of(desc)} for name, desc in self._named("src", "total").items())
        work = self._rows(formula, src, total, axes=view.axes, before=view.filling(neutral), after=numbers)
        yield replace(work, is_invariant=self.attr.batch_invariant)
        yield self._map(self.workspace, self._named("dst"), after, is_minor=True)

    @property
    def _with_kept_axes(self) -> ReductionProblem:
        """The same problem as oneDNN would have it: the result and the post-ops' operands have src's rank."""
        (src, (_, dst)), chain = self.given, self.attr.post_ops
        if dst.rank == len(self.dims):
            return self
        operands = {name: self._at_full_rank(desc) for name, desc in chain_tensors(chain).items()}
        attr = replace(self.attr, post_ops=with_tensors(chain, operands))
        return replace(self, given=(src, ("dst", self._at_full_rank(dst))), attr=attr)

    def _at_full_rank(self, desc: MemoryDesc) -> MemoryDesc:
        if desc.blocks:
            kept = self._batch_axes or (0,)
            order = *(dim for dim in self.axes if dim not in kept), *(kept[dim] for dim in desc.order)
            tag = Format(order, tuple(block._replace(dim=kept[block.dim]) for block in desc.blocks))
            extents = dict(zip(kept, desc.dims))
            return MemoryDesc(
                (extents.get(dim, 1) for dim in sorted(order)), desc.dtype, str(tag), offset0=desc.offset0
            )
        own, dims, strides = list(zip(desc.dims, desc.strides)), [1], [1]
        for dim in reversed(range(len(self.dims))):
            extent, stride = (1, abs(dims[0] * strides[0])) if dim in self.axes else own.pop()
            dims, strides = [extent, *dims], [stride, *strides]
        return MemoryDesc(dims[:-1], desc.dtype, strides=strides[:-1], offset0=desc.offset0)

    @property
    def _length(self) -> int:
        return prod(self.dims[dim] for dim in self.axes)

    @property
    def _source_type(self) -> DataType:
        return self.given[0][1].dtype

    # In floats.

    @property
    def _float_formula(self) -> RowFormula:
        is_wide = self._source_type in _WIDE_TYPES
        if self.alg in ("max", "min"):
            return reduction.Extreme(is_max=self.alg == "max", may_be_nan=self._source_type.is_float)
        if self.alg == "mean":
            return reduction.WideMean() if is_wide else reduction.Mean()
        if self.alg not in NORMS or self.p is None:
            return Sum() if self.alg == "sum" else reduction.Product()
        small_p, eps_use = int(self.p) if self.p in _SMALL_POWERS else None, self.alg[-3:] if self.eps else None
        if "power_p" in self.alg or self.p == 1:
            return reduction.PowerSum(small_p, eps_use)
        if self.p == 2:
            return (reduction.EuclideanNorm if is_wide else reduction.PowerSum)(2, eps_use, takes_square_root=True)
        return reduction.LpNorm(small_p, eps_use, slack=2.0 ** -ceil(log2(min(self.p, _LARGEST_P))))

    @property
    def _numbers(self) -> dict[str, float]:
        if self.alg not in NORMS or self.p is None:
            return {"count": float(self._length)} if self.alg == "mean" else {}
        p = min(self.p, _LARGEST_P)
        return {"p": p, "inverse_p": 1 / p, "eps": self.eps, "root_of_eps": self.eps ** (1 / p)}

    # In integers.

    @cached_property
    def _is_whole(self) -> bool:
        """A mean counts if it is the last step, so that it is rounded anyway, and if its sum cannot saturate."""
        if self._source_type.is_float or self.alg in NORMS:
            return False
        if self.alg == "mean" and (self.attr.post_ops or self._largest_total >= 2**63):
            return False
        return integers.is_whole(Recipe((Take("src"),)) + self._epilogue, self._types, "dst")

    @cached_property
    def _in_integers(self) -> Recipe | None:
        """The epilogue of a problem that `_is_whole`. None if f32 is exact too."""
        steps = Recipe((exact.DivideByCount(),), numbers={"count": self._length}) if self.alg == "mean" else None
        start = integers.Start(self._largest_total, is_unsigned=self._total_type is U64)
        return integers.in_integers(steps or self._epilogue, self._types, "dst", start)

    @property
    def _integer_formula(self) -> RowFormula:
        is_u64 = self._source_type is U64
        statistic: exact.IntegerStatistic
        if self.alg in ("max", "min"):
            statistic = exact.Extreme(is_u64, is_max=self.alg == "max")
        elif self.alg == "mul":
            statistic = exact.SaturatedProduct(is_u64)
        else:
            statistic = exact.ShortSum(is_u64) if self._largest_total < 2**63 else exact.LongSum(is_u64)
        return exact.IntegerReduction(statistic, self._total_type)

    @property
    def _types(self) -> dict[str, DataType]:
        return {name: desc.dtype for name, desc in self.tensors.items()}

    @property
    def _largest_total(self) -> int:
        """In magnitude, of any part of a row. For a product, anything from 2^64 on stands for more."""
        largest: int = max(map(abs, limits_of(self._source_type)))
        if self.alg in ("max", "min"):
            return largest
        return int(largest ** min(self._length, 64)) if self.alg == "mul" else largest * self._length

    @property
    def _total_type(self) -> DataType:
        """In which a row's total reaches the epilogue. It is NumPy's, unless only dst's holds all that dst can."""
        is_last = not self.attr.post_ops and self.alg != "mean"
        return U64 if not self._source_type.is_signed_integer or (is_last and self._types["dst"] is U64) else S64


def checked_algorithm(alg: object) -> str:
    """Its name without oneDNN's prefix."""
    name = alg.removeprefix("reduction_") if isinstance(alg, str) else ""
    require("reduction", name in ALGORITHMS, Reason.ALGORITHM, f"{shown(alg)} is not one of {', '.join(ALGORITHMS)}")
    return name
