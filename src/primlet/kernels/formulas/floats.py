"""The bit layouts of the float types."""

from typing import NamedTuple

from primlet.core.data_types import DataType


class FloatFormat(NamedTuple):
    mantissa_bits: int
    bias: int
    largest: float

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this to a small number leaves the nearest integer in the sum's low bits."""
        return 1.5 * 2.0**self.mantissa_bits


_FORMATS = {
    DataType.F64: FloatFormat(52, 1023, (2 - 2**-52) * 2.0**1023),
    DataType.F32: FloatFormat(23, 127, (2 - 2**-23) * 2.0**127),
    DataType.BF16: FloatFormat(7, 127, (2 - 2**-7) * 2.0**127),
    DataType.F16: FloatFormat(10, 15, 65504.0),
    DataType.F8_E5M2: FloatFormat(2, 15, 57344.0),
    DataType.F8_E4M3: FloatFormat(3, 7, 448.0),
}


def float_format(dtype: DataType) -> FloatFormat:
    return _FORMATS[dtype]
