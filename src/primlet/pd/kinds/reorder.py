"""A copy into another layout or type, or onto another engine."""

from collections.abc import Iterator
from dataclasses import dataclass

from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.pd.checks import check_concrete
from primlet.pd.elementwise import ElementwiseProblem
from primlet.pd.passes import Pass
from primlet.pd.problem import NOTHING, Operand
from primlet.pd.validation import Checks, Kernels, Validation
from primlet.verbose.formats import Info


class Reorder(Validation):
    kernels = Kernels.ELEMENTWISE

    def checks(self) -> Checks:
        yield self.expect_device_types()
        yield self.expect_attributes(AttrMask.SCALES)


def crossing_of(source: DeviceInfo, target: DeviceInfo) -> str | None:
    return None if source == target else f"{source.kind}2{target.kind}"


@dataclass(frozen=True)
class ReorderProblem(ElementwiseProblem):
    kind = "reorder"
    validations = (Reorder,)
    forward_operands = (Operand("src", may_be_output=True), Operand("dst", is_output=True))
    has_directions = False

    crossing: str | None = None
    """The verbose line's engine field if the data changes engines, such as "cpu2gpu"."""

    def check(self) -> None:
        super().check()
        check_concrete(self.kind, *self.given[-1])

    @property
    def is_copy(self) -> bool:
        return self.tensors["src"].dtype is self.tensors["dst"].dtype and not self._epilogue.steps

    @property
    def real(self) -> DataType:
        return DataType.F32 if self.is_copy else super().real

    @property
    def needs_f64(self) -> bool:
        return not self.is_copy and super().needs_f64

    def info(self, device: DeviceInfo, impl_name: str, *, resolved: bool = True) -> Info:
        return super().info(device, impl_name, resolved=resolved)._replace(engine=self.crossing or device.label)

    def _passes(self) -> Iterator[Pass]:
        if not self.is_copy:
            yield from super()._passes()
            return
        src, dst = ({name: desc.with_dtype(desc.dtype.unsigned)} for name, desc in self.tensors.items())
        yield self._map(src, dst, NOTHING, is_copy=True)
