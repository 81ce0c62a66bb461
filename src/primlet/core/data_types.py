"""Element types, under oneDNN's names."""

from __future__ import annotations

import functools
from enum import StrEnum
from typing import Any

import numpy as np

from primlet.core.errors import bad_descriptor, shown
from primlet.core.once import cached_property, once


class DataType(StrEnum):
    """An element type. Members equal their names: `DataType.F32 == "f32"`."""

    numpy_name: str
    size: int
    bits: int
    is_float: bool
    is_integer: bool
    is_signed_integer: bool

    F64 = "f64", "float64", 8
    F32 = "f32", "float32", 4
    BF16 = "bf16", "bfloat16", 2
    F16 = "f16", "float16", 2
    F8_E5M2 = "f8_e5m2", "float8_e5m2", 1
    F8_E4M3 = "f8_e4m3", "float8_e4m3fn", 1
    S8 = "s8", "int8", 1
    U8 = "u8", "uint8", 1
    S16 = "s16", "int16", 2
    U16 = "u16", "uint16", 2
    S32 = "s32", "int32", 4
    U32 = "u32", "uint32", 4
    S64 = "s64", "int64", 8
    U64 = "u64", "uint64", 8
    BOOLEAN = "boolean", "bool", 1

    def __new__(cls, name: str, numpy_name: str, size: int) -> DataType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.numpy_name, member.size, member.bits = numpy_name, size, 8 * size
        member.is_float = name.startswith(("f", "bf"))
        member.is_integer, member.is_signed_integer = name.startswith(("s", "u")), name.startswith("s")
        return member

    def __repr__(self) -> str:
        return repr(self.value)

    @staticmethod
    def of(dtype: Any) -> DataType:
        """The member for oneDNN's name, a NumPy type or a torch type."""
        if type(dtype) is DataType:
            return dtype
        if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and _is_scalar_type(dtype)):
            name = _numpy_name(dtype)
        else:
            name = str(dtype).removeprefix("torch.")
        if name not in _BY_NAME:
            raise bad_descriptor("unsupported datatype", f"{shown(dtype)} is not one of {', '.join(DataType)}")
        return _BY_NAME[name]

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        scalar_type: type[np.generic] = getattr(_ml_dtypes(), self.numpy_name)
        return np.dtype(scalar_type)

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


_BY_NAME = {name: member for member in DataType for name in (member.value, member.numpy_name)}


@functools.lru_cache
def _numpy_name(dtype: Any) -> str:
    """NumPy works it out in Python, which takes longer than a small softmax."""
    return str(np.dtype(dtype).name)


def _is_scalar_type(candidate: type) -> bool:
    """NumPy would guess a type for an abstract class such as `numpy.floating`, and take `object` for any other."""
    return candidate in (bool, int, float, *np.sctypeDict.values())


@once()
def _ml_dtypes() -> Any:
    import ml_dtypes  # only now, since it takes from 60 ms to a second, depending on NumPy's version

    return ml_dtypes
