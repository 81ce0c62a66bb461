"""A token for each row of logits, drawn after temperature, top-k, top-p and min-p."""

from collections.abc import Iterator
from dataclasses import dataclass

from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.formulas.sampling import STREAM
from primlet.kernels.formulas.steps import counter
from primlet.pd.checks import require
from primlet.pd.passes import Pass
from primlet.pd.problem import Extents, Operand
from primlet.pd.rows import with_unit_axes
from primlet.pd.sampling import OPTIONS, SamplingProblem, expect_unscaled_logits, option_operands
from primlet.pd.validation import NUMBER_TYPES, Checks, Kernels, Validation
from primlet.verbose.reasons import Reason


class Sample(Validation):
    kernels = Kernels.SAMPLING

    def checks(self) -> Checks:
        yield self.expect_type("src", NUMBER_TYPES)
        yield self.expect_type("dst", (DataType.S64, DataType.S32))
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_unscaled_logits(self.attr.pre_ops)


@dataclass(frozen=True)
class SampleProblem(SamplingProblem):
    kind, draws, numbers = "sample", True, tuple(OPTIONS)
    validations = (Sample,)
    forward_operands = (Operand("src"), *option_operands(*OPTIONS), Operand("dst", Extents.PER_ROW, is_output=True))

    def _check_rows(self) -> None:
        super()._check_rows()
        for name in "seed", "offset":
            detail = "it is missing, but must be an integer, or an array of them with one for each row"
            require(self.kind, name in self.shared or name in self.inputs, Reason.PARAMETER.format(name), detail)

    def _passes(self) -> Iterator[Pass]:
        return self._sampler(self._per_row("dst"), {STREAM: self._streams})

    @property
    def _streams(self) -> MemoryDesc:
        """Rows that share a seed are numbered, so each draws differently. A row with its own seed has number 0."""
        rows = with_unit_axes(self.dims, self.axes)
        seeds = self._per_row("seed")["seed"].dims if "seed" in self.inputs else (1,) * len(rows)
        return counter([extent if own == 1 else 1 for extent, own in zip(rows, seeds)])
