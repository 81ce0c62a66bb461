"""The bit layouts of the float types."""

import functools
from typing import NamedTuple

import ml_dtypes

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


@functools.cache
def float_format(dtype: DataType) -> FloatFormat:
    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    return FloatFormat(int(info.nmant), 1 - int(info.minexp), float(info.max))
