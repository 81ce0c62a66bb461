"""Filling a workload, running it and judging its outputs. The float64 work goes in slabs, so that it stays small."""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

import primlet as pl
from primlet.cli.case import Case
from primlet.cli.checking import philox
from primlet.cli.checking.comparison import TIE_MARGIN
from primlet.cli.checking.filling import Rows, post_op_operands
from primlet.cli.checking.reference import arithmetic_type, epilogue
from primlet.cli.checking.rounding import Array, is_float, numpy_type, rounded, roundings_around
from primlet.cli.drivers.base import Arrays, BenchdnnCase
from primlet.cli.running.folding import SLAB_ELEMENTS, Folding, Slab, part_of
from primlet.cli.running.workload import Workload

_SLAB_BYTES_PER_ELEMENT = 160
"""About twenty float64 temporaries."""
_MOST_REDRAWS = 8
_MOST_EXAMPLES = 8
_FEWEST_TO_MISTRUST = 10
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
    inputs: Arrays
    """Folded. Those that rows share are broadcast."""
    references: Arrays
    """Folded, and not yet rounded to their outputs' types."""
    kept: Array | None


def host_bytes_for(case: Case) -> int:
    """The host's copies of every tensor, the reference, dropout's two masks, and one slab."""
    counts = [(math.prod(tensor.dims(case.dims)), tensor.dtype) for tensor in case.every_tensor]
    counts += [(case.element_count, dtype) for dtype in (case.input.dtype, arithmetic_type(case), "u8", "u8")]
    slab_bytes = max(Folding(case).shape[1], SLAB_ELEMENTS) * _SLAB_BYTES_PER_ELEMENT
    return sum(count * numpy_type(dtype).itemsize for count, dtype in counts) + slab_bytes


def check(case: BenchdnnCase, workload: Workload) -> Outcome:
    if not case.element_count:
        workload.run()
        return Outcome(State.PASSED)
    with np.errstate(all="ignore"):
        test = _filled(case, workload)
        workload.run()
        return _judged(case, test, workload)


def _filled(case: BenchdnnCase, workload: Workload) -> _TestData:
    folding, random, tensors = Folding(case), np.random.default_rng(0), case.tensors
    for name in case.outputs:
        unwritten = np.nan if is_float(tensors[name].dtype) else _UNWRITTEN_INTEGER
        _fill(workload.operands[name], np.array(unwritten, numpy_type(tensors[name].dtype)))
    if workload.mask:
        _fill(workload.mask, np.array(_UNWRITTEN_INTEGER, np.uint8))
    chain = _filled_chain(case, workload, random)
    shared = {name: _stored(each, tensors[name].dtype) for name, each in case.shared_inputs(random).items()}
    spread = {name: folding.folded(np.broadcast_to(each, case.dims)) for name, each in shared.items()}

    def zeros(name: str, dtype: str) -> Array:
        return np.zeros(folding.shape_of(tensors[name].dims(case.dims)), numpy_type(dtype))

    drawn = {name: zeros(name, each.dtype) for name, each in tensors.items() if name not in (*case.outputs, *shared)}
    references = {
        name: zeros(name, arithmetic_type(case) if name == case.output_name else "f64") for name in case.outputs
    }
    all_kept = np.empty(folding.shape, bool) if case.attr.dropout else None
    for slab in folding.slabs():
        kept = None
        if case.attr.dropout and all_kept is not None:
            kept = all_kept[slab] = philox.kept(case.attr.dropout, np.ravel_multi_index(np.ogrid[slab], folding.shape))
        rows = Rows(tuple(part.stop - part.start for part in slab), slab[0].start)
        operands = {place: [_wide(each, slab) for each in pair] for place, pair in chain.items()}
        given = {name: _wide(each, slab) for name, each in spread.items()}
        inputs, results = _drawn(case, rows, given, operands, kept, random)
        for name, whole in drawn.items():
            part_of(whole, slab)[...] = inputs[name]
        for name, whole in references.items():
            part_of(whole, slab)[...] += results[name]  # an output that rows share is the sum of theirs

    for name, values in shared.items():
        _fill(workload.operands[name], values)
    for name, values in drawn.items():
        _fill(workload.operands[name], folding.unfolded(values, tensors[name].dims(case.dims)))
    return _TestData(drawn | spread, references, all_kept)


def _filled_chain(case: BenchdnnCase, workload: Workload, random: np.random.Generator) -> dict[int, list[Array]]:
    """The operands of the post-ops by place, folded as the output is."""
    chain = post_op_operands(case, case.least_operand, random)
    for place, operands in chain.items():
        for memory, values in zip(workload.chain[place], operands, strict=True):
            _fill(memory, values)
    if sums := {place: step for place, step in enumerate(case.attr.post_ops) if step.name == "sum"}:
        old = _stored(case.old_output(random), case.output.dtype)
        _fill(workload.output, old)
        chain |= {place: [old.view(numpy_type((*step.tensors, case.output)[0].dtype))] for place, step in sums.items()}
    fold = Folding(case).folded
    return {place: [fold(np.broadcast_to(each, case.output_dims)) for each in pair] for place, pair in chain.items()}


def _drawn(
    case: BenchdnnCase,
    rows: Rows,
    shared: Arrays,
    chain: Mapping[int, Sequence[Array]],
    kept: Array | None,
    random: np.random.Generator,
) -> tuple[Arrays, Arrays]:
    """Inputs and their references. Where the case avoids ties, a row with a result beside one is drawn again."""

    def draw() -> Arrays:
        return {name: rounded(each, case.tensors[name].dtype) for name, each in case.row_inputs(rows, random).items()}

    def references(inputs: Arrays) -> Arrays:
        results = case.reference(inputs | shared)
        return results | {case.output_name: epilogue(case, results[case.output_name], chain, kept)}

    results = references(inputs := draw())
    for _ in range(_MOST_REDRAWS if case.avoids_ties else 0):
        lower, upper = roundings_around(results[case.output_name], case.output.dtype, TIE_MARGIN)
        has_tie = (np.abs(lower - upper) > 0).any(axis=1, keepdims=True)
        if not has_tie.any():
            break
        inputs = {name: np.where(has_tie, new, inputs[name]) for name, new in draw().items()}
        results = references(inputs)
    return inputs, results


def _stored(values: Array, dtype: str) -> Array:
    return rounded(values, dtype).astype(numpy_type(dtype))


def _wide(whole: Array, slab: Slab) -> Array:
    return part_of(whole, slab).astype(np.float64)


def _fill(memory: pl.Memory, values: Array) -> None:
    """From one value, or from all of them, with or without extents of 1."""
    dims = memory.desc.dims
    memory.copy_from(values.reshape(dims) if values.ndim else np.broadcast_to(values, dims))


def _judged(case: BenchdnnCase, test: _TestData, workload: Workload) -> Outcome:
    folding = Folding(case)
    for name in case.outputs:
        output = folding.folded(workload.operands[name].numpy().reshape(case.tensors[name].dims(case.dims)))
        if failure := _failure(case, name, test, output):
            return failure
    total, zero_count = output.size, np.count_nonzero(output == 0)  # of the main output, which comes last
    if workload.mask and (count := np.count_nonzero(folding.folded(workload.mask.numpy()) != test.kept)):
        return Outcome(State.FAILED, f"dropout mask errors:{count} total:{total}")
    if workload.padded_output and np.count_nonzero(workload.padded_output.numpy() != 0) > total - zero_count:
        return Outcome(State.FAILED, "the padding is not zero")
    if total >= _FEWEST_TO_MISTRUST and zero_count > case.most_zeros(total):
        return Outcome(State.MISTRUSTED, f"zeros:{zero_count} total:{total}")
    return Outcome(State.PASSED)


def _failure(case: BenchdnnCase, name: str, test: _TestData, output: Array) -> Outcome | None:
    folding, dims, dtype = Folding(case), case.tensors[name].dims(case.dims), case.tensors[name].dtype
    wrong_count, examples = 0, list[str]()
    squared_error = squared_norm = 0.0
    for slab in folding.slabs(dims):
        inputs = {each: _wide(whole, slab) for each, whole in test.inputs.items()}
        reference, got = _wide(test.references[name], slab), _wide(output, slab)
        expected, data = rounded(reference, dtype), inputs[case.operands[0][0]]
        squared_error += np.sum((expected - got) ** 2)
        squared_norm += np.sum(expected**2)
        wrong = np.argwhere(~case.passes(name, inputs, reference, got))
        wrong_count += len(wrong)
        for point in map(tuple, wrong[: _MOST_EXAMPLES - len(examples)]):
            place = folding.place_of([part.start + offset for part, offset in zip(slab, point)], dims)
            source = f" input:{data[point]:.9g}" if dims == case.dims else ""
            examples.append(
                f"[{','.join(map(str, place))}]{source} expected:{expected[point]:.9g} got:{got[point]:.9g}"
            )
    if not wrong_count or (case.may_pass_by_norm and squared_error <= case.threshold(name) ** 2 * squared_norm):
        return None
    which = "" if name == case.output_name else f"{name} "
    return Outcome(State.FAILED, f"{which}errors:{wrong_count} total:{output.size}", examples)
