"""benchdnn's kind of data, for some rows of a case. Its thresholds are too tight for any other."""

import numpy as np
from numpy.random import Generator

from primlet.cli.case import USE_DST, Case
from primlet.cli.checking.activations import activation
from primlet.cli.checking.rounding import Array, epsilon, is_float, limits, numpy_type, rounded

_CENTRE = 88
"""exp overflows f32 just above it, so a kernel that does not subtract the maximum fails."""
_OUTER_PERIOD = 64


def inputs_for(case: Case, shape: tuple[int, ...], first_outer: int, random: Generator) -> list[Array]:
    """Arrays of `shape`, which is (outer, axis, inner), that the inputs' types hold exactly."""
    if case.kind == "eltwise":
        values = _eltwise(case, shape, random)
    elif case.is_forward:
        values = [_softmax_source(case, shape, first_outer, random)]
    else:
        values = _softmax_result_and_gradient(case, shape, random)
    return [rounded(each, tensor.dtype) for each, tensor in zip(values, case.inputs, strict=True)]


def post_op_operands(case: Case, random: Generator) -> dict[int, list[Array]]:
    """Integers from 0 to 16, and for a condition 0 or 1, by place in the chain."""
    return {
        place: [
            random.integers(0, largest + 1, tensor.dims(case.dims), np.uint8).astype(numpy_type(tensor.dtype))
            for tensor, largest in zip(step.tensors, (16, 1))
        ]
        for place, step in enumerate(case.post_ops)
        if step.tensors
    }


def _softmax_source(case: Case, shape: tuple[int, ...], first_outer: int, random: Generator) -> Array:
    """Each row is as low as can be, but for one run of values c + 2, c + 1 and c."""
    (outer, length, inner), src, dst = shape, case.inputs[0].dtype, case.output.dtype
    counts = ((1, 1), (1, 1), (0, 4)) if numpy_type(dst).itemsize == 1 else ((1, 2), (2, 5), (5, 8))
    ends = np.cumsum([random.integers(least, most + 1, (outer, 1, inner)) for least, most in counts], axis=0)
    place = np.arange(length)[:, None] - random.integers(0, np.maximum(length - ends[-1], 0) + 1)
    is_negative = ((first_outer + np.arange(outer)) // _OUTER_PERIOD % 2 == 1) & (src != "u8")
    run = np.where(is_negative, -_CENTRE, _CENTRE)[:, None, None] + (place < ends[0]) + (place < ends[1])
    return np.where((place >= 0) & (place < ends[-1]), run, _lowest_of_both(src, dst))


def _lowest_of_both(first: str, second: str) -> float:
    lowest = float(max(limits(first)[0], limits(second)[0]))
    for dtype in filter(is_float, (first, second)):
        if rounded(lowest, dtype) < lowest:
            lowest = float(rounded(lowest * (1 - epsilon(dtype) / 2), dtype))
    return lowest


def _softmax_result_and_gradient(case: Case, shape: tuple[int, ...], random: Generator) -> list[Array]:
    """Opposite signs keep the two terms of the formula from cancelling. A row has eight distinct pairs."""
    is_log = case.alg == "softmax_log"
    steps = 8 if is_log or "f16" in (case.inputs[0].dtype, case.output.dtype) else 128
    gradient = random.integers(1, 9, shape)
    result = (1 + (13 * gradient + random.integers(0, steps, (shape[0], 1, shape[2]))) % steps) / steps
    return [result, -gradient] if is_log else [-result, gradient]


def _eltwise(case: Case, shape: tuple[int, ...], random: Generator) -> list[Array]:
    """Small and large values of both signs, those where e^4s, e^2s and e^s overflow f32, and the two parameters."""
    dtype, sign = case.inputs[0].dtype, random.choice((-1, 1), shape)
    whole, part = sign * random.integers(0, 11, shape), random.random(shape)
    near_overflow = random.choice((22, 44, 88), shape) + part
    parameter = np.clip(np.where(sign < 0, case.alpha, case.beta), -100, 100)
    kinds = whole, whole / 2, 10 * whole, sign * part / 2, sign * part / 16, near_overflow, parameter
    source = rounded(np.choose(random.integers(0, len(kinds), shape), kinds), dtype) + 0.0  # which turns -0 into 0
    if case.is_forward:
        return [source]
    data = activation(case.alg, source, case.alpha, case.beta) if case.alg.endswith(USE_DST) else source
    return [data, random.choice((-1, 1), shape) * random.integers(8, 17, shape) / 8]
