"""The element types as NumPy knows them, and rounding to them by plain arithmetic."""

import ml_dtypes
import numpy as np

TYPES = {
    name: np.dtype(scalar)
    for name, scalar in {
        "f64": np.float64,
        "f32": np.float32,
        "bf16": ml_dtypes.bfloat16,
        "f16": np.float16,
        "f8_e5m2": ml_dtypes.float8_e5m2,
        "f8_e4m3": ml_dtypes.float8_e4m3fn,
        "s8": np.int8,
        "u8": np.uint8,
    }.items()
}
GRADIENT_TYPES = ("f64", "f32", "bf16", "f16")


def numpy_type(dtype):
    return np.dtype(TYPES.get(dtype, dtype))


def is_integer(dtype):
    return numpy_type(dtype).kind in "iub"


def exactly(array, wide=np.float64):
    """The values of any array in a type that holds them all."""
    with np.errstate(invalid="ignore"):  # signalling NaN
        return np.asarray(array).astype(np.float64).astype(wide, copy=False)


def rounded(values, dtype):
    """`values` after one rounding to `dtype`, still in their own type.

    Integers saturate and take NaN as 0. Floats overflow to infinity, but for f8_e4m3, which has none and saturates.
    """
    dtype = numpy_type(dtype)
    if is_integer(dtype):
        return np.rint(np.clip(np.where(np.isnan(values), 0, values), np.iinfo(dtype).min, np.iinfo(dtype).max))
    info = ml_dtypes.finfo(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        last_place = np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant
        nearest = np.ldexp(np.rint(np.ldexp(values, -last_place)), last_place)
    beyond = float(info.max) if dtype == TYPES["f8_e4m3"] else np.inf
    return np.where(abs(nearest) > float(info.max), np.copysign(beyond, values), nearest)
