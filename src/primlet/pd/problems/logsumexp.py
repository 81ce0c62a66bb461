"""Logsumexp problems. The result has extent 1 on the axes, or lacks them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from primlet.core.algorithms import PropKind, SoftmaxAlg
from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.formulas.epilogue import Activate
from primlet.kernels.formulas.logsumexp import Conclude, Normalise, ShareOut, Weigh
from primlet.kernels.formulas.steps import Recipe
from primlet.kernels.program import Action, Program
from primlet.pd.geometry import fold
from primlet.pd.passes import Pass
from primlet.pd.problems import checks
from primlet.pd.problems.checks import Axis
from primlet.pd.problems.rows import RowProblem, check_per_row

_KIND = "logsumexp"
_REDUCE = Program(Action.LOGSUMEXP, keeps_infinity=True)
_SOFTMAX = Program(Action.SOFTMAX, alg=SoftmaxAlg.INF_AS_ZERO, keeps_infinity=True)


@dataclass(frozen=True)
class LogsumexpProblem(RowProblem):
    kind = _KIND

    is_shard: bool = False
    """Backward: whether the rows go on elsewhere, so that `dst` holds their peaks and `diff_dst` their slopes."""

    @property
    def in_place_inputs(self) -> tuple[str, ...]:
        return () if self.is_forward else ("src",)

    @property
    def is_softmax(self) -> bool:
        """Whether the gradient is one softmax pass, which needs whole rows along axes that merge."""
        if self.is_forward or self.is_shard or not all(self.dims):
            return False
        return (
            len(fold(self.dims, self.axes, {**self.tensors, **self._weighing.tensors, **self._logits.tensors}).axis)
            == 1
        )

    @property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        has_two_passes = not (self.is_forward or self.is_shard or self.is_softmax)
        return dict.fromkeys(("row peak", "slope") * has_two_passes, self._number_per_row)

    def _passes(self) -> Iterator[Pass]:
        src = self._named("src")
        if self.is_forward:
            conclude = Recipe((Conclude() if all(self.dims) else Activate("log", ()),))
            if "peak_dst" in self.tensors:
                conclude = Recipe((Conclude(saves_peak_as="peak_dst"),), self._per_row("peak_dst"))
            yield self._pass(_REDUCE, src, self._per_row("dst"), self.axes, before=self._logits, after=conclude)
        elif self.is_shard:
            yield self._sharing(self._per_row("dst") | self._per_row("diff_dst"))
        elif self.is_softmax:  # the totals are found again, since beside a large peak `dst` has rounded them away
            after = self._weighing + self._gradient
            yield self._pass(_SOFTMAX, src, self._named("diff_src"), self.axes, before=self._logits, after=after)
        elif all(self.dims):
            normalise = Recipe((Normalise(),), self._named("row peak") | self._per_row("diff_dst"))
            yield self._pass(_REDUCE, src, self._named("slope"), self.axes, before=self._logits, after=normalise)
            yield self._sharing(self._named("row peak", "slope"))

    @property
    def _weighing(self) -> Recipe:
        return Recipe((Weigh(),), self._per_row("dst") | self._per_row("diff_dst"))

    def _sharing(self, peak_and_slope: dict[str, MemoryDesc]) -> Pass:
        steps = self._logits + Recipe((ShareOut(*peak_and_slope),), peak_and_slope) + self._gradient
        return self._pass(Program(Action.MAP), self._named("src"), self._named("diff_src"), after=steps)


def forward_problem(
    src: MemoryDesc, dst: MemoryDesc, axis: Axis, prop_kind: str, attr: Attr, peak: MemoryDesc | None = None
) -> LogsumexpProblem:
    """With `peak`, for rows that are not empty, the result is left in two parts: that one and the rest in `dst`."""
    tensors = {"src": src} | ({} if peak is None else {"peak_dst": peak}) | {"dst": dst}
    return _checked(checks.checked_forward_kind(_KIND, prop_kind), tensors, axis, attr)


def backward_problem(
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    src: MemoryDesc,
    dst: MemoryDesc,
    axis: Axis,
    attr: Attr,
    *,
    is_shard: bool = False,
) -> LogsumexpProblem:
    tensors = {"src": src, "dst": dst, "diff_dst": diff_dst, "diff_src": diff_src}
    return replace(_checked(PropKind.BACKWARD_DATA, tensors, axis, attr), is_shard=is_shard)


def _checked(prop_kind: PropKind, tensors: dict[str, MemoryDesc], axis: Axis, attr: Attr) -> LogsumexpProblem:
    checks.check_descriptors(_KIND, tensors)
    src, *_, output = tensors.values()
    axes = checks.checked_axes(_KIND, axis, src.rank)
    checks.check_alike(_KIND, {name: desc for name, desc in tensors.items() if name.endswith("src")})
    for name, desc in tensors.items():
        if name.endswith("dst"):
            check_per_row(_KIND, name, desc, src, axes)
    checks.check_attr(_KIND, attr, output)
    checks.check_pre_ops(_KIND, attr.pre_ops, src, axes)
    return LogsumexpProblem(prop_kind, tuple(tensors.items()), attr, axes)
