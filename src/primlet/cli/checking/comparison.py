"""benchdnn's rules for when a computed value is right."""

from typing import Any

import numpy as np

from primlet.cli.case import ELTWISE_ALGS, USE_DST, Case
from primlet.cli.checking.rounding import F32_EPSILON, Array, epsilon, is_float, rounded, roundings_around

TIE_MARGIN = 8 * F32_EPSILON
"""A value this near a tie, relatively, may round either way after f32 arithmetic."""

_TINY = 1e-5
_LESS_EXACT = ("gelu_tanh", "elu", "swish", "tanh", "soft_relu", "mish", "log")
_LESS_EXACT_FORWARD = ("elu" + USE_DST, "tanh" + USE_DST)
_MAKE_NAN = {"exp", "log", "softmax_log", "pow", "sqrt", "square", "div"}
_ARITHMETIC = {"add", "sub", "mul", "div"}


def threshold(case: Case) -> float:
    dtype = case.output.dtype
    is_wide = dtype in ("f32", "f64")
    if case.kind == "eltwise":
        is_less_exact = case.alg in _LESS_EXACT or (case.is_forward and case.alg in _LESS_EXACT_FORWARD)
        return (4e-5 if is_less_exact else 4e-6) if is_wide else epsilon(dtype)
    factor = (5 if case.alg == "softmax_log" else 1) * (1 if case.is_forward else 4)
    if is_wide:
        return 10 * factor * epsilon(dtype)
    return factor * epsilon(dtype) if dtype in ("f16", "bf16") and case.accumulation_mode in ("relaxed", "any") else 0.0


def passes(case: Case, data: Array, reference: Array, got: Array) -> Array:
    """For each point. `data` is the first input, and `reference` is not yet rounded to the output's type."""
    dtype, limit, steps = case.output.dtype, threshold(case), {step.name for step in case.post_ops}
    expected, eps = rounded(reference, dtype), epsilon(dtype)
    diff = np.abs(expected - got)
    rel, is_tiny = diff / np.abs(expected), np.abs(expected) <= _TINY

    right = (expected == got) | np.where(is_tiny, (diff <= limit) | (diff < F32_EPSILON), rel <= limit)
    if case.kind == "softmax":
        right |= diff < F32_EPSILON
    else:
        right |= (diff <= limit) & (any(step.tensors for step in case.post_ops) | _cancels(case, data))
    if dtype.startswith(("f16", "f8")) or any(name.removesuffix(USE_DST) in _MAKE_NAN for name in (case.alg, *steps)):
        right |= np.isnan(expected) & np.isnan(got)
    if steps.intersection(ELTWISE_ALGS):
        right |= (diff <= max(eps, 2e-5)) | (rel <= max(eps, 8e-6))
    if case.scale("dst") is not None:
        right |= rel <= max(eps, 1e-5)
    if steps & _ARITHMETIC and dtype in ("f32", "f16"):
        right |= (diff <= 4e-6) | (rel <= 1e-5) if dtype == "f32" else diff <= 5e-3
    if not is_float(dtype):
        is_near_half = np.abs(reference - np.floor(reference) - 0.5) <= 9e-6
        right |= np.isnan(reference) | (is_near_half & (np.abs(reference - got) < 1))
    if dtype.startswith("f8"):
        right |= np.any(np.equal(roundings_around(reference, dtype, TIE_MARGIN), got), axis=0)
    return np.asarray(right)


def _cancels(case: Case, data: Array) -> Any:
    """Where the textbook formula of an eltwise function subtracts nearly equal numbers."""
    match case.alg.removesuffix(USE_DST), case.is_forward, case.alg.endswith(USE_DST):
        case "elu", True, _:
            return (data < 0) & (data > -0.01)
        case "gelu_erf" | "gelu_tanh" | "mish", _, _:
            return data < -2
        case "soft_relu", _, _:
            return case.alpha * data < -2
        case "tanh" | "logistic", False, is_dst:
            return np.abs(data) > (0.99 if is_dst else 4)
        case "swish", False, _:
            return np.abs(case.alpha * data) > 4
    return False


def most_zeros(case: Case) -> int:
    """With more zeros in the output than this, a pass shows too little."""
    count = case.element_count
    if count < 10:
        return count
    if case.kind == "eltwise" or not case.is_forward:
        return count * (65 if case.kind == "eltwise" else 30) // 100
    length = case.dims[case.axes[0]]
    return count // length * max(length - (1 if case.output.dtype in ("s8", "u8") else 8), 0)
