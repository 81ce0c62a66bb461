"""Formulas run on whole NumPy arrays."""

from dataclasses import dataclass

import numpy as np

from primlet.core.data_types import DataType
from primlet.core.ops import Math, Value


@dataclass(frozen=True)
class NumpyMath(Math):
    """For the reference kernels."""

    real: DataType

    @property
    def has_fma(self) -> bool:
        return self.real is DataType.F32

    def where(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        if type(if_true) is type(if_false) is float:
            if_true = self.real.numpy.type(if_true)
        return np.where(condition, if_true, if_false)

    def abs(self, value: Value) -> Value:
        return np.abs(value)

    def sqrt(self, value: Value) -> Value:
        return np.sqrt(value)

    def rint(self, value: Value) -> Value:
        return np.rint(value)

    def fma(self, left: Value, right: Value, addend: Value) -> Value:
        """A product of two f32 is exact in f64. For f64 itself there is nothing wider, and it rounds twice."""
        left, right, addend = (np.asarray(each, self.real.numpy) for each in (left, right, addend))
        return (np.multiply(left, right, dtype=np.float64) + addend).astype(self.real.numpy)

    def ldexp(self, value: Value, exponent: Value) -> Value:
        return np.ldexp(value, exponent.astype(np.int32))

    def convert(self, value: Value, dtype: DataType) -> Value:
        return np.asarray(value).astype(dtype.numpy, copy=False)

    def bitcast(self, value: Value, dtype: DataType) -> Value:
        return value.view(dtype.numpy)
