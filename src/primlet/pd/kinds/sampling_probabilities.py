"""The distribution that `sample` draws from."""

from collections.abc import Iterator
from dataclasses import dataclass

from primlet.core.attr import AttrMask
from primlet.pd.passes import Pass
from primlet.pd.problem import Operand
from primlet.pd.sampling import FILTERS, SamplingProblem, expect_unscaled_logits, option_operands
from primlet.pd.validation import GRADIENT_TYPES, NUMBER_TYPES, Checks, Kernels, Validation


class SamplingProbabilities(Validation):
    kernels = Kernels.SAMPLING

    def checks(self) -> Checks:
        yield self.expect_type("src", NUMBER_TYPES)
        yield self.expect_type("dst", GRADIENT_TYPES)
        yield self.expect_device_types()
        yield self.expect_plain()
        yield self.expect_attributes(AttrMask.PRE_OPS)
        yield expect_unscaled_logits(self.attr.pre_ops)


@dataclass(frozen=True)
class SamplingProbabilitiesProblem(SamplingProblem):
    kind, draws, numbers = "sampling_probabilities", False, tuple(FILTERS)
    validations = (SamplingProbabilities,)
    forward_operands = (Operand("src"), *option_operands(*FILTERS), Operand("dst", is_output=True))

    def _passes(self) -> Iterator[Pass]:
        return self._sampler(self._named("dst"), {})
