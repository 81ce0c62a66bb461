"""Element types, under oneDNN's names."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np

from primlet.core.errors import bad_descriptor


class DataType(StrEnum):
    """An element type. Members equal their names: `DataType.F32 == "f32"`."""

    numpy: np.dtype[Any]
    size: int

    F64 = "f64", np.float64
    F32 = "f32", np.float32
    BF16 = "bf16", ml_dtypes.bfloat16
    F16 = "f16", np.float16
    F8_E5M2 = "f8_e5m2", ml_dtypes.float8_e5m2
    F8_E4M3 = "f8_e4m3", ml_dtypes.float8_e4m3fn
    S8 = "s8", np.int8
    U8 = "u8", np.uint8
    S16 = "s16", np.int16
    U16 = "u16", np.uint16
    S32 = "s32", np.int32
    U32 = "u32", np.uint32
    S64 = "s64", np.int64
    U64 = "u64", np.uint64
    BOOLEAN = "boolean", np.bool_

    def __new__(cls, name: str, scalar_type: Any) -> DataType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.numpy = np.dtype(scalar_type)
        member.size = member.numpy.itemsize
        return member

    def __repr__(self) -> str:
        return repr(self.value)

    @staticmethod
    def of(dtype: Any) -> DataType:
        """The member for oneDNN's name, a NumPy type or a torch type."""
        name = str(dtype).removeprefix("torch.")
        if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and dtype in _SCALAR_TYPES):
            name = np.dtype(dtype).name
        if name not in _BY_NAME:
            raise bad_descriptor("unsupported datatype", f"{dtype!r} is not one of {', '.join(DataType)}")
        return _BY_NAME[name]

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def is_float(self) -> bool:
        return self.startswith(("f", "bf"))

    @property
    def is_signed_integer(self) -> bool:
        return self.startswith("s")

    @property
    def has_infinity(self) -> bool:
        return self.is_float and self is not DataType.F8_E4M3

    @property
    def unsigned(self) -> DataType:
        """The unsigned integer of the same width."""
        return _BY_NAME[f"u{self.bits}"]

    @property
    def signed(self) -> DataType:
        """The signed integer of the same width."""
        return _BY_NAME[f"s{self.bits}"]

    @property
    def carrier(self) -> DataType:
        """What a load of this type yields: narrow floats and booleans travel as their bits."""
        return self.unsigned if self is DataType.BOOLEAN or (self.is_float and self.size < 4) else self


_BY_NAME = {name: member for member in DataType for name in (member.value, member.numpy.name)}
_SCALAR_TYPES = {float, int, bool, np.longlong, np.ulonglong, *(member.numpy.type for member in DataType)}
