"""Filling a workload, running it and judging its output. The float64 work goes in slabs, so that it stays small."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum, auto
from typing import NamedTuple, TypeAlias

import numpy as np

from primlet.cli.case import Case
from primlet.cli.checking import philox
from primlet.cli.checking.comparison import TIE_MARGIN, most_zeros, passes, threshold
from primlet.cli.checking.filling import inputs_for, post_op_operands
from primlet.cli.checking.reference import arithmetic_type, reference
from primlet.cli.checking.rounding import Array, is_float, numpy_type, rounded, roundings_around
from primlet.cli.running.workload import Workload

Slab: TypeAlias = tuple[slice, slice, slice]

_SLAB_ELEMENTS = 1 << 16
_SLAB_BYTES_PER_ELEMENT = 160
"""About twenty float64 temporaries."""
_MOST_REDRAWS = 8
_MOST_EXAMPLES = 8
_UNWRITTEN_INTEGER = 85


class State(StrEnum):
    """In the order of the summary line."""

    PASSED = auto()
    SKIPPED = auto()
    MISTRUSTED = auto()
    UNIMPLEMENTED = auto()
    INVALID_ARGUMENTS = auto()
    FAILED = auto()
    LISTED = auto()


class Outcome(NamedTuple):
    state: State
    reason: str = ""
    notes: Sequence[str] = ()
    """Lines to print with it."""
    milliseconds: float = 0.0


class _TestData(NamedTuple):
    """Whole tensors in the shape (outer, axis, inner), but for the post-ops' operands, which have their own."""

    inputs: list[Array]
    operands: dict[int, list[Array]]
    reference: Array
    kept: Array | None


def host_bytes_for(case: Case) -> int:
    """The host's copies of every tensor, the reference, dropout's two masks, and one slab."""
    dtypes = [*(tensor.dtype for tensor in case.tensors), arithmetic_type(case)]
    per_element = sum(numpy_type(dtype).itemsize for dtype in dtypes)
    return case.element_count * (per_element + 2) + max(_folded(case)[1], _SLAB_ELEMENTS) * _SLAB_BYTES_PER_ELEMENT


def check(case: Case, workload: Workload) -> Outcome:
    if not case.element_count:
        workload.run()
        return Outcome(State.PASSED)
    with np.errstate(all="ignore"):
        test = _test_data(case)
        _load(case, test, workload)
        workload.run()
        return _judged(case, test, workload)


def _folded(case: Case) -> tuple[int, int, int]:
    if not case.axes:
        return case.element_count, 1, 1
    (axis,) = case.axes
    return math.prod(case.dims[:axis]), case.dims[axis], math.prod(case.dims[axis + 1 :])


def _slabs(shape: tuple[int, int, int]) -> Iterator[Slab]:
    outer, length, inner = shape
    inner_step = min(max(_SLAB_ELEMENTS // length, 1), inner)
    outer_step = max(_SLAB_ELEMENTS // (length * inner_step), 1)
    for first, second in itertools.product(range(0, outer, outer_step), range(0, inner, inner_step)):
        outer_stop, inner_stop = min(first + outer_step, outer), min(second + inner_step, inner)
        yield slice(first, outer_stop), slice(0, length), slice(second, inner_stop)


def _test_data(case: Case) -> _TestData:
    shape, random = _folded(case), np.random.default_rng(0)
    test = _TestData(
        inputs=[np.empty(shape, numpy_type(tensor.dtype)) for tensor in case.inputs],
        operands=post_op_operands(case, random),
        reference=np.empty(shape, numpy_type(arithmetic_type(case))),
        kept=np.empty(shape, bool) if case.dropout else None,
    )
    spread = {
        place: [np.broadcast_to(each, case.dims).reshape(shape) for each in operands]
        for place, operands in test.operands.items()
    }
    for slab in _slabs(shape):
        kept = None
        if case.dropout and test.kept is not None:
            kept = test.kept[slab] = philox.kept(case.dropout, np.ravel_multi_index(np.ogrid[slab], shape))
        chain = {place: [each[slab].astype(np.float64) for each in operands] for place, operands in spread.items()}
        inputs, test.reference[slab] = _drawn(case, slab, chain, kept, random)
        for whole, values in zip(test.inputs, inputs):
            whole[slab] = values
    return test


def _drawn(
    case: Case, slab: Slab, chain: Mapping[int, Sequence[Array]], kept: Array | None, random: np.random.Generator
) -> tuple[list[Array], Array]:
    """Inputs and their reference.

    A threshold of 0 asks for the very same rounding, which f32 arithmetic cannot promise beside a tie. So a row with
    such a value is drawn again. Plain softmax's gradient is exact on this data, and keeps its ties.
    """
    shape = tuple(part.stop - part.start for part in slab)
    avoids_ties = case.kind == "softmax" and not threshold(case) and (case.is_forward or case.alg == "softmax_log")
    inputs = inputs_for(case, shape, slab[0].start, random)
    values = reference(case, inputs, chain, kept)
    for _ in range(_MOST_REDRAWS if avoids_ties else 0):
        lower, upper = roundings_around(values, case.output.dtype, TIE_MARGIN)
        has_tie = (np.abs(lower - upper) > 0).any(axis=1, keepdims=True)
        if not has_tie.any():
            break
        redrawn = inputs_for(case, shape, slab[0].start, random)
        inputs = [np.where(has_tie, new, old) for new, old in zip(redrawn, inputs)]
        values = reference(case, inputs, chain, kept)
    return inputs, values


def _load(case: Case, test: _TestData, workload: Workload) -> None:
    dtype = case.output.dtype
    unwritten = np.array(np.nan if is_float(dtype) else _UNWRITTEN_INTEGER, numpy_type(dtype))
    workload.output.copy_from(np.broadcast_to(unwritten, case.dims))
    if workload.mask:
        workload.mask.copy_from(np.broadcast_to(np.uint8(_UNWRITTEN_INTEGER), case.dims))
    for memory, values in zip(workload.inputs, test.inputs, strict=True):
        memory.copy_from(values.reshape(case.dims))
    for place, operands in test.operands.items():
        for memory, values in zip(workload.chain[place], operands, strict=True):
            memory.copy_from(values)


def _judged(case: Case, test: _TestData, workload: Workload) -> Outcome:
    shape, total = _folded(case), case.element_count
    output = workload.output.numpy().reshape(shape)
    wrong_count, zero_count, examples = 0, 0, list[str]()
    for slab in _slabs(shape):
        data, expected, got = (each[slab].astype(np.float64) for each in (test.inputs[0], test.reference, output))
        wrong = np.argwhere(~passes(case, data, expected, got))
        wrong_count, zero_count = wrong_count + len(wrong), zero_count + np.count_nonzero(got == 0)
        for point in map(tuple, wrong[: _MOST_EXAMPLES - len(examples)]):
            flat = np.ravel_multi_index([part.start + offset for part, offset in zip(slab, point)], shape)
            place = ",".join(map(str, np.unravel_index(flat, case.dims)))
            right = rounded(expected[point], case.output.dtype)
            examples.append(f"[{place}] input:{data[point]:.9g} expected:{right:.9g} got:{got[point]:.9g}")
    if wrong_count:
        return Outcome(State.FAILED, f"errors:{wrong_count} total:{total}", examples)
    if workload.mask and (count := np.count_nonzero(workload.mask.numpy().reshape(shape) != test.kept)):
        return Outcome(State.FAILED, f"dropout mask errors:{count} total:{total}")
    if workload.padded_output and np.count_nonzero(workload.padded_output.numpy() != 0) > total - zero_count:
        return Outcome(State.FAILED, "the padding is not zero")
    if zero_count > most_zeros(case):
        return Outcome(State.MISTRUSTED, f"zeros:{zero_count} total:{total}")
    return Outcome(State.PASSED)
