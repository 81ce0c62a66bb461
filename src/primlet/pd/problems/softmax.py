"""Softmax problems. Their checks come in oneDNN's order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from primlet.core.algorithms import PropKind, SoftmaxAlg
from primlet.core.arguments import is_one_of
from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.formulas.epilogue import Combine
from primlet.kernels.formulas.pre_ops import hiding
from primlet.kernels.formulas.softmax import LogitGradient
from primlet.kernels.formulas.steps import Recipe, Save
from primlet.kernels.program import Action, Program
from primlet.pd.passes import Pass
from primlet.pd.problems import checks
from primlet.pd.problems.checks import Axis, require
from primlet.pd.problems.problem import NOTHING
from primlet.pd.problems.rows import RowProblem
from primlet.verbose.reasons import Reason

_KIND = "softmax"


@dataclass(frozen=True)
class SoftmaxProblem(RowProblem):
    kind = _KIND

    alg: SoftmaxAlg

    @property
    def auxiliary(self) -> str:
        return f"alg:{self.alg} {super().auxiliary}"

    @property
    def verbose_names(self) -> Mapping[str, str]:
        return super().verbose_names if self.is_forward else {"diff_src": "src", "dst": "dst", "diff_dst": "diff_dst"}

    @property
    def in_place_inputs(self) -> tuple[str, ...]:
        return ("src" if self.is_forward else "diff_dst",)

    @property
    def workspace(self) -> Mapping[str, MemoryDesc]:
        return {"total": self._number_per_row} if self._bias_axes else {}

    def _passes(self) -> Iterator[Pass]:
        if not self.is_forward:
            yield from self._backward_passes()
            return
        program, (src, dst) = Program(Action.SOFTMAX, alg=self.alg), map(self._named, ("src", "dst"))
        work = self._pass(program, src, dst, self.axes, before=self._logits, after=self._epilogue)
        yield replace(work, may_flush=False) if self.alg is SoftmaxAlg.FAST else work

    def _backward_passes(self) -> Iterator[Pass]:
        is_log, hidden = self.alg is SoftmaxAlg.LOG, hiding(self.resolved_attr.pre_ops, self.dims, 0.0)
        before, after = NOTHING if is_log else hidden, self._gradient + self._epilogue  # a log-softmax sums all of dy
        if self._bias_axes:  # first, since the gradient may overwrite dy
            dy, product = self._named("diff_dst"), Recipe((Combine("mul", ("dst",)),), self._named("dst")) + hidden
            yield self._pass(
                Program(Action.SUM), dy, self._named("total"), self.axes, before=NOTHING if is_log else product
            )
            terms = Recipe((LogitGradient(is_log),), self._named("dst", "total")) + hidden
            yield self._pass(Program(Action.SUM), dy, self._named("diff_bias"), self._bias_axes, before=terms)
        elif "diff_bias" in self.tensors:
            after = hidden + Recipe((Save("diff_bias"),), self._named("diff_bias")) + after
        program = Program(Action.SOFTMAX_BACKWARD, alg=SoftmaxAlg.LOG if is_log else SoftmaxAlg.ACCURATE)
        inputs, output = self._named("dst", "diff_dst"), self._named("diff_src")
        yield self._pass(program, inputs, output, self.axes, before=before, after=after)

    @property
    def _bias_axes(self) -> tuple[int, ...]:
        """The dimensions that the bias's gradient is summed over."""
        own = self.tensors.get("diff_bias", self.given[0][1]).dims
        return tuple(dim for dim, extent in enumerate(self.dims) if own[dim] != extent)


def forward_problem(
    src: MemoryDesc, dst: MemoryDesc, axis: Axis, alg: str, prop_kind: str, attr: Attr
) -> SoftmaxProblem:
    direction, tensors = checks.checked_forward_kind(_KIND, prop_kind), {"src": src, "dst": dst}
    axes = _checked_axes(tensors, axis, alg, attr)
    return SoftmaxProblem(direction, tuple(tensors.items()), attr, axes, SoftmaxAlg(alg))


def backward_problem(
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    dst: MemoryDesc,
    axis: Axis,
    alg: str,
    attr: Attr,
    src: MemoryDesc | None = None,
    diff_bias: MemoryDesc | None = None,
) -> SoftmaxProblem:
    tensors = {"dst": dst, "diff_dst": diff_dst} | ({} if src is None else {"src": src})
    axes = _checked_axes(tensors | {"diff_src": diff_src}, axis, alg, attr)
    detail = "the slope of softcap depends on the forward input, so pass it: x= to a function, src= to a pd"
    require(_KIND, src is not None or not attr.pre_ops.softcap, Reason.MISSING_ARGUMENT, detail)
    if diff_bias is not None:
        checks.check_descriptors(_KIND, {"diff_bias": diff_bias})
        model = ("bias", attr.pre_ops.bias) if attr.pre_ops.bias else ("dst", dst)
        checks.check_extents(_KIND, model, ("diff_bias", diff_bias), broadcasts=not attr.pre_ops.bias)
        tensors["diff_bias"] = diff_bias
    given = (*tensors.items(), ("diff_src", diff_src))
    return SoftmaxProblem(PropKind.BACKWARD_DATA, given, attr, axes, SoftmaxAlg(alg))


def _checked_axes(tensors: dict[str, MemoryDesc], axis: Axis, alg: str, attr: Attr) -> tuple[int, ...]:
    """It makes the checks that both directions share on the way."""
    checks.check_descriptors(_KIND, tensors)
    detail = f"{alg!r} is not one of {', '.join(SoftmaxAlg)}"
    require(_KIND, is_one_of(alg, tuple(SoftmaxAlg)), Reason.ALGORITHM, detail)
    axes, (first, *_, output) = checks.checked_axes(_KIND, axis, tensors["dst"].rank), tensors.values()
    checks.check_alike(_KIND, tensors)
    checks.check_attr(_KIND, attr, output)
    checks.check_pre_ops(_KIND, attr.pre_ops, first, axes)
    return axes
