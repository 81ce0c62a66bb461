"""What eltwise, gated, binary and reorder problems share. Each is one map, made of the steps that post-ops use."""

from collections.abc import Iterator
from dataclasses import dataclass

from primlet.core.data_types import DataType
from primlet.core.once import cached_property
from primlet.core.post_ops import EltwiseOp
from primlet.kernels.formulas.steps import Recipe, Take
from primlet.pd import integers
from primlet.pd.passes import Pass
from primlet.pd.problem import NOTHING, Problem

_NEED_F64 = (DataType.F64, DataType.S64, DataType.U64, DataType.U32)


@dataclass(frozen=True)
class ElementwiseProblem(Problem):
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
    def _formula(self) -> Recipe:
        """The steps from the first input to the result."""
        return NOTHING

    def _passes(self) -> Iterator[Pass]:
        inputs, output = self._named(*self.inputs), self._named(self.output)
        yield self._map(inputs, output, self._in_integers or self._formula + self._epilogue)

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
class ActivationProblem(ElementwiseProblem):
    """One that applies an eltwise function, or its gradient."""

    function: EltwiseOp

    @property
    def options(self) -> dict[str, object]:
        function = self.function
        return {"alg": f"eltwise_{function.alg}", "alpha": function.alpha or 0.0, "beta": function.beta or 0.0}

    @property
    def notable_options(self) -> dict[str, object]:
        return {name: value for name in self.options if (value := getattr(self.function, name)) is not None}
