"""Each kernel family on operands that end where their allocations do, alone and under compute-sanitizer."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle
from tests.support.runner import descriptor
from tests.support.samples import BACKWARD, FORWARD
from tests.support.schedules import SCHEDULES, site_of

pytestmark = pytest.mark.engines("cuda")

ROW_SHAPES = {"staged": (301, 21), "ragged": (9, 1001), "one group": (3, 4097), "cluster": (3, 50257)}


def at_end_of_allocation(engine, array, offset):
    memory = pl.Memory(pl.MemoryDesc(array.shape, array.dtype, offset0=offset), engine)
    memory.copy_from(array)
    return memory


@pytest.mark.parametrize("mode", [FORWARD, BACKWARD], ids=str)
@pytest.mark.parametrize("family", [*SCHEDULES, *ROW_SHAPES])
def test_exact_allocations(engine, family, mode):
    _, impl, shape = (
        (engine, ":rows", ROW_SHAPES[family]) if family in ROW_SHAPES else site_of(engine, family, mode, "bf16")
    )
    inputs = mode.inputs(shape, 1, "bf16")
    interval = oracle.expected(inputs, 1, mode.alg, inputs[0].dtype)
    for offset in (0, 3):
        *sources, output = (
            at_end_of_allocation(engine, each, offset) for each in (*inputs, np.full_like(inputs[0], np.nan))
        )
        pd = descriptor(engine, impl, [each.desc for each in sources], output.desc, 1, mode.alg)
        (pl.SoftmaxForward if mode.is_forward else pl.SoftmaxBackward)(pd)(*sources, output)
        oracle.assert_within(output.numpy(), interval, pd.impl_name)


@pytest.mark.full
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(engine, tool):
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("compute-sanitizer is not on the PATH")
    tests = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_exact_allocations", "--engine", engine.name]
    options = ["--tool", tool, "--target-processes", "application-only", "--error-exitcode", "9"]
    finished = subprocess.run([sanitizer, *options, *tests], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout[-4000:]
    assert "ERROR SUMMARY: 0 errors" in finished.stdout or "SUMMARY: 0 hazards" in finished.stdout
