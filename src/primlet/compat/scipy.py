"""`softmax`, `log_softmax` and `logsumexp` of scipy.special, for real input. They take and give NumPy's arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from primlet.core.arrays.registry import adopt
from primlet.core.errors import InvalidArgumentError, a_type
from primlet.core.post_ops import BinaryOp, EltwiseOp, PostOp
from primlet.primitives.functions import losses
from primlet.primitives.functions import softmax as functions
from primlet.primitives.functions.elementwise import binary
from primlet.primitives.functions.reduction import reduce

__all__ = ["log_softmax", "logsumexp", "softmax"]

Axes: TypeAlias = int | tuple[int, ...]


def softmax(x: ArrayLike, axis: Axes | None = None) -> Any:
    """exp(x) / sum(exp(x)) along `axis`, by default over all elements."""
    return _normalised(functions.softmax, x, axis)


def log_softmax(x: ArrayLike, axis: Axes | None = None) -> Any:
    """log(softmax(x)) along `axis`, by default over all elements. It keeps its accuracy where softmax underflows."""
    return _normalised(functions.log_softmax, x, axis)


def logsumexp(
    a: ArrayLike,
    axis: Axes | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """log(sum(b * exp(a))) along `axis`, by default over all elements. Where b is 0, any a adds nothing.

    A negative sum gives NaN. With `return_sign` the results are the logarithm of the sum's magnitude, and its sign.
    """
    operands = _promoted({"a": a} if b is None else {"a": a, "b": b})
    exponents, dtype = operands[0], operands[0].dtype
    axes = tuple(range(exponents.ndim)) if axis is None else axis
    if b is None or not exponents.size:
        result = _along(losses.logsumexp, exponents, axes, keepdims=bool(keepdims))
        return (result, _unweighted_sign(result, is_empty=not exponents.size)) if return_sign else result

    result, sign = _weighted_logsumexp(exponents, operands[1], axes)
    results = [result, sign] if return_sign else [np.where(sign < 0, np.nan, result)]
    results = [(each if keepdims else each.squeeze(axes)).astype(dtype)[()] for each in results]
    return tuple(results) if return_sign else results[0]


def _normalised(function: Callable[..., Any], x: ArrayLike, axis: Axes | None) -> Any:
    x = _real_array("x", x)
    dtype = np.promote_types(x.dtype, np.float16) if x.dtype.kind in "biu" else None  # that of NumPy's exp
    return _along(function, x, tuple(range(x.ndim)) if axis is None else axis, dtype=dtype)


def _along(function: Callable[..., Any], x: NDArray[Any], axes: Axes, **options: Any) -> Any:
    """Our functions need an axis. In NumPy's, no axes make each element a row."""
    if isinstance(axes, tuple) and not axes:
        return function(x[..., None], -1, **options).reshape(x.shape)[()]
    return function(x, axes, **options)


def _real_array(name: str, value: ArrayLike) -> NDArray[Any]:
    """In the machine's byte order, which data from a file may not have."""
    array = adopt(value) if isinstance(value, np.ma.MaskedArray) else value  # which refuses to drop the mask
    try:
        array = np.asarray(array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(
            f"{name} is {a_type(value)} that NumPy cannot read ({error}); primlet's own functions take device arrays"
        ) from error
    if array.dtype.kind == "c":
        raise InvalidArgumentError(f"{name} is {array.dtype} but must be real; use scipy.special for complex input")
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        raise InvalidArgumentError(f"{name} is {a_type(value)} of {array.dtype} but must hold numbers")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _promoted(given: dict[str, ArrayLike]) -> tuple[NDArray[Any], ...]:
    """With one float type and one shape, of rank 1 or more. As in NumPy, a Python number widens no array."""
    arrays = [_real_array(name, value) for name, value in given.items()]
    typed: list[Any] = [value if type(value) in (int, float) else array for value, array in zip(given.values(), arrays)]
    dtype = np.result_type(*typed, 1.0)
    try:
        return tuple(np.broadcast_arrays(*(np.atleast_1d(each.astype(dtype, copy=False)) for each in arrays)))
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in arrays)
        raise InvalidArgumentError(f"a and b have the shapes {shapes}, which do not broadcast together") from None


def _unweighted_sign(result: Any, *, is_empty: bool) -> Any:
    """SciPy gives an empty sum the sign of its logarithm."""
    sign = np.where(result == -np.inf, -1 if is_empty else 0, np.where(np.isnan(result), np.nan, 1))
    return sign.astype(result.dtype)[()]


def _weighted_logsumexp(a: NDArray[Any], b: NDArray[Any], axes: Axes) -> tuple[NDArray[Any], NDArray[Any]]:
    """The logarithm of the sum's magnitude, and its sign. Both keep the axes, and are f32 or wider.

    The terms at the peak are summed apart from the others, so that a result near 0 keeps its relative accuracy.
    """
    a = binary(a, -np.inf, "select", condition=binary(b, 0, "ne", dtype="u8"), dtype=np.promote_types(a.dtype, "f4"))
    peak = np.nan_to_num(reduce(a, "max", axes, keepdims=True), nan=0, posinf=0, neginf=0)
    is_peak = binary(a, peak, "eq", dtype="u8")
    weighted_exp: list[PostOp] = [EltwiseOp("exp"), BinaryOp("mul", b)]
    terms = binary(a, peak, "sub", post_ops=weighted_exp, out=a)
    head = reduce(binary(terms, 0.0, "select", condition=is_peak), "sum", axes, keepdims=True)
    tail = reduce(binary(0.0, terms, "select", condition=is_peak, out=terms), "sum", axes, keepdims=True)
    with np.errstate(all="ignore"):
        total = head + tail
        rounded_away = np.nan_to_num((tail - (total - head)) / total, nan=0, posinf=0, neginf=0)
        return peak + (np.log(np.abs(total)) + rounded_away), np.sign(total)
