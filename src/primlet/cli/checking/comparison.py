"""benchdnn's rules for when a computed value is right."""

import numpy as np

from primlet.cli.case import ELTWISE_ALGS, USE_DST, Case
from primlet.cli.checking.rounding import F32_EPSILON, Array, epsilon, is_float, rounded, roundings_around

TIE_MARGIN = 8 * F32_EPSILON
"""A value this near a tie, relatively, may round either way after f32 arithmetic."""

_TINY = 1e-5
_MAKE_NAN = {"exp", "log", "softmax_log", "pow", "sqrt", "square", "div"}
_ARITHMETIC = {"add", "sub", "mul", "div"}


def within(limit: float, expected: Array, got: Array) -> Array:
    """For each point, whether its relative error is within `limit`; for a tiny value, its absolute error."""
    magnitude = np.abs(expected)
    return np.asarray(
        (expected == got) | (np.abs(expected - got) / np.where(magnitude <= _TINY, 1, magnitude) <= limit)
    )


def is_excused(case: Case, alg: str, reference: Array, got: Array) -> Array:
    """What every driver allows its main output beyond the threshold. `reference` is not yet rounded to its type."""
    dtype, steps = case.output.dtype, {step.name for step in case.attr.post_ops}
    expected, eps = rounded(reference, dtype), epsilon(dtype)
    diff = np.abs(expected - got)
    rel = diff / np.abs(expected)

    right = (np.abs(expected) <= _TINY) & (diff < F32_EPSILON)
    if dtype.startswith(("f16", "f8")) or any(name.removesuffix(USE_DST) in _MAKE_NAN for name in (alg, *steps)):
        right |= np.isnan(expected) & np.isnan(got)
    if steps.intersection(ELTWISE_ALGS):
        right |= (diff <= max(eps, 2e-5)) | (rel <= max(eps, 8e-6))
    if case.attr.scale("dst") is not None:
        right |= rel <= max(eps, 1e-5)
    if steps & _ARITHMETIC and dtype in ("f32", "f16"):
        right |= (diff <= 4e-6) | (rel <= 1e-5) if dtype == "f32" else diff <= 5e-3
    if not is_float(dtype):
        is_near_half = np.abs(reference - np.floor(reference) - 0.5) <= 9e-6
        right |= np.isnan(reference) | (is_near_half & (np.abs(reference - got) < 1))
    if dtype.startswith("f8"):
        right |= np.any(np.equal(roundings_around(reference, dtype, TIE_MARGIN), got), axis=0)
    return np.asarray(right)
