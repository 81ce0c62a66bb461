"""What each element type can hold."""

from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from primlet.core.data_types import DataType

Array: TypeAlias = NDArray[Any]

F32_EPSILON = 2.0**-23
_float_info: Callable[[np.dtype[Any]], Any] = ml_dtypes.finfo


def is_float(dtype: str) -> bool:
    return DataType.of(dtype).is_float


def numpy_type(dtype: str) -> np.dtype[Any]:
    return DataType.of(dtype).numpy


def epsilon(dtype: str) -> float:
    """As in benchdnn, f64 is held to f32's, and integers to 0."""
    return max(float(_float_info(numpy_type(dtype)).eps), F32_EPSILON) if is_float(dtype) else 0.0


def significand_bits(dtype: str) -> int:
    """With the leading one; for an integer type, all but the sign."""
    return int(_float_info(numpy_type(dtype)).nmant) + 1 if is_float(dtype) else int(limits(dtype)[1]).bit_length()


def limits(dtype: str) -> tuple[float, float]:
    if is_float(dtype):
        largest = float(_float_info(numpy_type(dtype)).max)
        return -largest, largest
    info = np.iinfo(numpy_type(dtype))
    return info.min, info.max


def rounded(values: Any, dtype: str) -> Array:
    """The float64 values that storing in `dtype` leaves. Without infinities it saturates; an integer NaN is 0."""
    if is_float(dtype):
        values = values if DataType.of(dtype).has_infinity else np.clip(values, *limits(dtype))
        return np.asarray(values, np.float64).astype(numpy_type(dtype)).astype(np.float64)
    return np.asarray(np.rint(np.clip(np.nan_to_num(values), *limits(dtype))))


def roundings_around(values: Array, dtype: str, margin: float) -> tuple[Array, Array]:
    """`values` rounded after a relative error of `margin` either way. The two differ only near a tie."""
    return rounded(values * (1 - margin), dtype), rounded(values * (1 + margin), dtype)
