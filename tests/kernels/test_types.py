"""Element types. Each is read once and written once by default, on a different schedule; `--full` adds the pairs."""

import itertools

import numpy as np
import pytest

from tests.support.number_types import GRADIENT_TYPES, TYPES, is_integer
from tests.support.runner import EVERY, check
from tests.support.samples import BACKWARD, FORWARD, LOG_BACKWARD, LOG_FORWARD, MODES, ZEROING_FORWARD, noise
from tests.support.schedules import SCHEDULES, site_of

COVERING = [
    ("rows", FORWARD, "bf16", "f8_e4m3"),
    ("rows", LOG_FORWARD, "u8", "s8"),
    ("rows", LOG_BACKWARD, "f16", "f32"),
    ("rows", ZEROING_FORWARD, "f64", "bf16"),
    ("long-streamed", FORWARD, "f8_e5m2", "u8"),
    ("long-streamed", BACKWARD, "bf16", "bf16"),
    ("long-split", LOG_FORWARD, "f64", "f64"),
    ("columns-resident", FORWARD, "s8", "f8_e5m2"),
    ("columns-resident", BACKWARD, "f32", "f16"),
    ("columns-streamed", LOG_FORWARD, "f8_e4m3", "f16"),
    ("columns-streamed", LOG_BACKWARD, "f64", "f64"),
    ("ref", FORWARD, "f16", "f64"),
]
PAIRS = [
    (mode, source, result)
    for modes, types in ((MODES[:3], TYPES), (MODES[3:], GRADIENT_TYPES))
    for mode, (source, result) in zip(itertools.cycle(modes), itertools.product(types, repeat=2))
]


def check_types(site, mode, source, result):
    """Integer results are scaled so that they use their range."""
    scale = (0.25 if mode == LOG_FORWARD else 1 / 1024) if is_integer(result) else None
    inputs = mode.inputs(site.shape, 1, source)
    site.check(*inputs, alg=mode.alg, dtype=result, dst_scale=scale)
    if source == result:
        site.check(*inputs, alg=mode.alg, dst_scale=scale, in_place=True)


@pytest.mark.parametrize(("schedule", "mode", "source", "result"), COVERING, ids=str)
def test_each_type_is_read_and_written(engine, schedule, mode, source, result):
    check_types(site_of(engine, schedule, mode, source), mode, source, result)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize(("mode", "source", "result"), PAIRS, ids=str)
def test_every_pair_of_types(engine, mode, source, result):
    check_types(site_of(engine, "rows", mode), mode, source, result)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [name for name in TYPES if name != "f32"])
@pytest.mark.parametrize("schedule", ["rows", "long-streamed", "columns-resident"])
def test_every_type_in_every_strategy(engine, schedule, dtype):
    check_types(site_of(engine, schedule, FORWARD, dtype), FORWARD, dtype, dtype)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_f64_in_every_mode(engine, schedule, mode):
    check_types(site_of(engine, schedule, mode), mode, "f64", "f64")


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("source", [np.bool_, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_the_other_integers_are_read(engine, source):
    check(engine, EVERY, noise((5, 37), source), dtype="f64" if np.dtype(source).itemsize >= 4 else "f32")
