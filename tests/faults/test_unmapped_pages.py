"""Every operand of every primitive begins, and then ends, at a page that no access may touch.

A stray access ends the test run with a segmentation fault, and pytest's traceback names the call.
"""

import itertools
import signal
import subprocess
import sys
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import primlet as pl
from primlet.pd.lists import implementations
from primlet.primitives.functions import losses
from tests.support.number_types import GRADIENT_TYPES, TYPES, exactly, is_integer, numpy_type, rounded
from tests.support.pages import fenced_slots
from tests.support.samples import noise

# An operation takes two arrays and an axis. It calls `run` with its float64 result, the function and the arguments.


def softmax(run, x, other, axis):
    run(special.softmax(exactly(x), axis), pl.softmax, x, axis)


def softmax_backward(run, y, dy, axis):
    products = exactly(y) * exactly(dy)
    run(products - exactly(y) * products.sum(axis, keepdims=True), pl.softmax_backward, y, dy, axis)


def pre_ops(run, x, bias, axis):
    mask, temperature = exactly(x) >= exactly(x).mean(axis, keepdims=True), np.full_like(x.take([0], axis), 2, "f4")
    expected = special.softmax(np.where(mask, exactly(x) / 2 + exactly(bias), -np.inf), axis)
    run(expected, pl.softmax, x, axis, temperature=temperature, bias=bias, mask=mask)


def dropout_and_post_op(run, x, addend, axis):
    kept = run.fenced(np.full(x.shape, 7, np.uint8))
    options = {"dropout": pl.Dropout(0.5, seed=1, mask_out=kept), "post_ops": [pl.BinaryOp("add", run.fenced(addend))]}
    y = run.launch(x.shape, pl.softmax, x, axis, **options)
    assert_close(y, 2 * kept.numpy() * special.softmax(exactly(x), axis) + exactly(addend))


def eltwise(run, x, other, axis):
    run(np.maximum(exactly(x), 0), pl.eltwise, x, "relu")


def eltwise_backward(run, x, dy, axis):
    run(np.where(exactly(x) > 0, exactly(dy), 0), pl.eltwise_backward, x, dy, "relu")


def binary(run, a, b, axis):
    condition = exactly(a) > exactly(b)
    run(np.where(condition, exactly(a), exactly(b[:1])), pl.binary, a, b[:1], "select", condition=condition)


def reorder(run, x, other, axis):
    run(exactly(x), pl.reorder, run.fenced(x, "ba"))


def logsumexp(run, x, other, axis):
    run(special.logsumexp(exactly(x), axis), pl.logsumexp, x, axis)


def logsumexp_backward(run, x, other, axis):
    result, d_result = special.logsumexp(exactly(x), axis).astype(np.float32), other.take([0], axis)
    expected = exactly(d_result) * special.softmax(exactly(x), axis)
    run(expected, pl.logsumexp_backward, x, result, d_result.squeeze(axis), axis)


def logsumexp_backward_of_shard(run, x, other, axis):
    peak, slope = x.max(axis, keepdims=True), other.take([0], axis)
    expected = exactly(slope) * np.exp(exactly(x) - exactly(peak))
    run(expected, losses.logsumexp_backward_of_shard, x, peak, slope, axis)


def cross_entropy(run, x, other, axis):
    labels, weight = last_class(x, axis)
    expected = -2 * special.log_softmax(exactly(x), axis).take(-1, axis)
    run(expected, pl.cross_entropy, x, labels, axis, weight=weight, reduction="none")


def cross_entropy_backward(run, x, other, axis):
    (labels, weight), d_loss = last_class(x, axis), other.take([0], axis)
    is_label = np.indices(x.shape)[axis] == x.shape[axis] - 1
    expected = 2 * exactly(d_loss) * (special.softmax(exactly(x), axis) - is_label)
    run(expected, pl.cross_entropy_backward, x, labels, d_loss.squeeze(axis), axis, weight=weight, reduction="none")


def last_class(x, axis):
    """Labels that point at the tensor's very end, and the classes' weights."""
    return np.full(x.shape[1 - axis], x.shape[axis] - 1), np.full(x.shape[axis], 2, np.float32)


class Site(NamedTuple):
    """A shape of 3 by the length, or the other way round, on which `impl` runs."""

    impl: str
    axis: int = 1
    is_tall: bool = False
    tag: str = "ab"

    def __str__(self):
        return f"{self.impl}{'-tall' * self.is_tall}"


def sites(*impls):
    columns = Site("columns", axis=0), Site("columns", axis=0, is_tall=True)
    unusual = {"columns": columns, "blocked": [Site("blocked", tag="aB16b")]}
    return [site for impl in (*impls, "ref") for site in unusual.get(impl, [Site(impl)])]


_STRIPS, _GPU_ROWS, _ELEMENTS = ("rows", "columns", "strided"), ("rows", "long", "columns"), ("elementwise",)
OPERATIONS = {  # the types, the implementations on the cpu and those on a GPU engine
    softmax: (TYPES, (*_STRIPS, "blocked"), _GPU_ROWS),
    softmax_backward: (GRADIENT_TYPES, (*_STRIPS, "blocked"), _GPU_ROWS),
    pre_ops: (TYPES, _STRIPS, _GPU_ROWS),
    dropout_and_post_op: (TYPES, _STRIPS, _GPU_ROWS),
    eltwise: ((*TYPES, "int32"), _ELEMENTS, _ELEMENTS),
    eltwise_backward: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    binary: ((*TYPES, "int32"), _ELEMENTS, _ELEMENTS),
    reorder: ((*TYPES, "int32"), _ELEMENTS, _ELEMENTS),
    logsumexp: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    logsumexp_backward: (GRADIENT_TYPES, _STRIPS, _GPU_ROWS),
    logsumexp_backward_of_shard: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    cross_entropy: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    cross_entropy_backward: (GRADIENT_TYPES, _STRIPS, _GPU_ROWS),
}


def size_class(length):
    step = 1 if length <= 32 else 1 << ((length - 1).bit_length() - 3)
    return -(-length // step) * step


LENGTHS = range(1, 301)
SIZE_CLASSES = [list(lengths) for _, lengths in itertools.groupby(LENGTHS, size_class)]


def cases(*, on_cpu, quick_step):
    """With `--full`, each operation on each implementation, in every type and at every length.

    The quick sample takes one size class each, since that costs a compile. Its step is a prime, so it meets them all.
    """
    places = [
        (operation, site, [*types], turn)
        for operation, (types, cpu_impls, gpu_impls) in OPERATIONS.items()
        for turn, site in enumerate(sites(*(cpu_impls if on_cpu else gpu_impls)))
    ]
    sample = [
        (operation, site, types[(turn + number) % len(types)], lengths)
        for operation, site, types, turn in places
        for number, lengths in enumerate(SIZE_CLASSES)
    ][quick_step // 2 :: quick_step]
    every = [(operation, site, dtype, LENGTHS) for operation, site, types, _ in places for dtype in types]

    def param(operation, site, dtype, lengths):
        name = f"{operation.__name__}-{site}-{dtype}-{lengths[0]}-{lengths[-1]}"
        return pytest.param((operation, site, dtype, lengths), id=name, marks=[pytest.mark.full] * (lengths is LENGTHS))

    return list(itertools.starmap(param, sample + every))


class Run:
    """One call, with each of its arrays in a slot of its own."""

    def __init__(self, place, site, dtype, at_end):
        self._place, self._site, self._dtype, self._at_end = place, site, numpy_type(dtype), at_end
        self._slots = itertools.count()

    def __call__(self, expected, function, *arguments, **options):
        assert_close(self.launch(expected.shape, function, *arguments, **options), expected)

    def launch(self, shape, function, *arguments, **options):
        out = self.fenced(np.full(shape, 99 if is_integer(self._dtype) else np.nan, self._dtype))
        options = {name: self.fenced(value) for name, value in options.items()}
        return function(*map(self.fenced, arguments), **options, out=out, impl=self._site.impl).numpy()

    def fenced(self, value, tag=None):
        if not isinstance(value, np.ndarray):
            return value
        desc = pl.MemoryDesc(value.shape, value.dtype, tag or (self._site.tag if value.ndim == 2 else "a"))
        memory = self._place(next(self._slots), desc, self._at_end)
        memory.copy_from(value)
        return memory


def assert_close(result, expected):
    """Loosely: tests/kernels holds the same kernels to their bounds."""
    limits = None if is_integer(result.dtype) else ml_dtypes.finfo(result.dtype)
    relative, absolute = (float(limits.eps), float(limits.smallest_subnormal)) if limits else (0, 1)
    np.testing.assert_allclose(exactly(result), rounded(expected, result.dtype), relative + 1e-4, absolute + 1e-4)


def run_case(engine, operation, site, dtype, lengths):
    with fenced_slots(engine) as place:
        for length, at_end in itertools.product(lengths, (False, True)):
            shape = (length, 3) if site.is_tall else (3, length)
            if site.impl == "columns" and length == 1:
                continue  # such a tensor is rows
            x, other = (noise(shape, dtype, seed, spread=1.0) for seed in (0, 1))
            operation(Run(place, site, dtype, at_end), x, other, site.axis)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("case", cases(on_cpu=True, quick_step=47))
def test_on_the_cpu(engine, case):
    run_case(engine, *case)


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("case", cases(on_cpu=False, quick_step=397))
def test_on_the_sycl_cpu_device(engine, case):
    if engine.device.kind != "cpu":
        pytest.skip("the host's page protection does not bind a GPU")
    run_case(engine, *case)


@pytest.mark.parametrize(("family", "column"), [("cpu", 1), ("sycl", 2)])
@pytest.mark.parametrize("kind", ["softmax", "eltwise", "binary", "reorder", "logsumexp", "cross_entropy"])
def test_no_implementation_is_left_out(family, column, kind):
    tested = {impl for operation, row in OPERATIONS.items() if kind in operation.__name__ for impl in row[column]}
    for implementation in implementations(kind, family):
        name = getattr(implementation, "strategy", None) or implementation.name
        assert any(impl in name for impl in (*tested, "ref"))


@pytest.mark.engines("cpu", "sycl")
def test_one_element_too_far_does_fault(engine, pytestconfig):
    if engine.device.kind != "cpu":
        pytest.skip("the host's page protection does not bind a GPU")
    script = """if True:
        import resource, sys, primlet as pl
        from tests.support.pages import fenced_slots

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with fenced_slots(pl.Engine(sys.argv[1])) as place:
            pl.softmax(place(0, pl.MemoryDesc((3, 64), "f32"), at_end=True, overhang=4))
    """
    command = [sys.executable, "-c", script, engine.name]
    assert subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True).returncode == -signal.SIGSEGV
