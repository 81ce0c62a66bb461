"""Every operand of every primitive begins, and then ends, at a page that no access may touch.

A stray access ends the test run with a segmentation fault, and pytest's traceback names the call.
"""

import itertools
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from primlet.pd.implementation import ranking
from primlet.pd.registry import PRIMITIVES
from tests.support.calls import OPERATIONS, Run, binary, sites, softmax
from tests.support.devices import ARC_A, ARC_B, configured_as
from tests.support.number_types import exactly, is_integer, rounded
from tests.support.pages import fenced_slots
from tests.support.samples import noise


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


def tiny_cases():
    """One row or two columns of bf16, whose widest pack has 8. The quick sample leaves out the slow compiles."""
    for operation, (_, _, impls) in OPERATIONS.items():
        for site in sites(*impls):
            name, breadth = f"{operation.__name__}-{site}", 2 if site.impl == "columns" else 1
            if operation in (softmax, binary) and site.impl not in ("long", "ref") and not site.is_tall:
                yield pytest.param((operation, site, "bf16", [3], breadth), id=f"{name}-3")
            yield pytest.param((operation, site, "bf16", range(1, 10), breadth), id=name, marks=pytest.mark.full)


class FencedRun(Run):
    """Each array has a slot of its own."""

    def __init__(self, place, site, dtype, at_end, engine):
        super().__init__(site, dtype, engine=engine)
        self._place, self._at_end, self._slots = place, at_end, itertools.count()

    def allocate(self, desc):
        return self._place(next(self._slots), desc, self._at_end)

    def compare(self, result, expected):
        assert_close(result, expected)


def assert_close(result, expected):
    """Loosely: tests/kernels holds the same kernels to their bounds."""
    limits = None if is_integer(result.dtype) else ml_dtypes.finfo(result.dtype)
    relative, absolute = (float(limits.eps), float(limits.smallest_subnormal)) if limits else (0, 1)
    np.testing.assert_allclose(exactly(result), rounded(expected, result.dtype), relative + 1e-4, absolute + 1e-4)


def run_case(engine, operation, site, dtype, lengths, breadth=3):
    with fenced_slots(engine) as place:
        for length, at_end in itertools.product(lengths, (False, True)):
            shape = (length, breadth) if site.is_tall else (breadth, length)
            if site.impl == "columns" and 1 in shape:
                continue  # such a tensor is rows
            x, other = (noise(shape, dtype, seed, spread=1.0) for seed in (0, 1))
            operation(FencedRun(place, site, dtype, at_end, engine), x, other, site.axis)


@pytest.fixture
def cpu_device(engine):
    if engine.device.kind != "cpu":
        pytest.skip("the host's page protection does not bind a GPU")
    return engine


@pytest.fixture(params=[ARC_A, ARC_B], ids=lambda device: device.name)
def intel_gpu(cpu_device, request):
    """Its kernels load without a branch: a lane that has no pack reads the operand's first one."""
    return configured_as(cpu_device, request.param)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("case", cases(on_cpu=True, quick_step=101))
def test_on_the_cpu(engine, case):
    run_case(engine, *case)


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("case", cases(on_cpu=False, quick_step=521))
def test_on_the_sycl_cpu_device(cpu_device, case):
    run_case(cpu_device, *case)


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("case", cases(on_cpu=False, quick_step=797))
def test_with_the_kernels_of_intel_gpus(intel_gpu, case):
    if case[2] == "f64" and not intel_gpu.device.has_f64:
        pytest.skip("this GPU has no f64")
    run_case(intel_gpu, *case)


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("case", list(tiny_cases()))
def test_an_operand_smaller_than_a_pack_with_the_kernels_of_intel_gpus(intel_gpu, case):
    run_case(intel_gpu, *case)


@pytest.mark.parametrize(("family", "column"), [("cpu", 1), ("sycl", 2)])
@pytest.mark.parametrize("kind", PRIMITIVES)
def test_no_implementation_is_left_out(family, column, kind):
    tested = {impl for operation, row in OPERATIONS.items() if kind in operation.__name__ for impl in row[column]}
    for implementation, _ in ranking(PRIMITIVES[kind], family):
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
