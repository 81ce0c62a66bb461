"""Every kernel in every algorithm and direction, in f32. A schedule has one shape, so its tests share kernels."""

import numpy as np
import pytest

from tests.support.oracle import ACCURATE, INF_AS_ZERO, LOG
from tests.support.samples import BACKWARD, FORWARD, LOG_BACKWARD, MODES, ZEROING_BACKWARD, noise
from tests.support.schedules import SCHEDULES, site_of

pytestmark = pytest.mark.parametrize("schedule", SCHEDULES)
# inf_as_zero changes nothing going backward, so that mode waits for the full run.
each_mode = pytest.mark.parametrize(
    "mode", [pytest.param(mode, marks=[pytest.mark.full] * (mode == ZEROING_BACKWARD)) for mode in MODES], ids=str
)
each_forward_mode = pytest.mark.parametrize("mode", [mode for mode in MODES if mode.is_forward], ids=str)


def rows_of(array):
    """A view that is indexed [row, position]."""
    return array if array.ndim == 2 else array[-1].T


@each_mode
def test_results_are_within_bounds_and_keep_their_bits_when_repeated_or_in_place(engine, schedule, mode):
    site = site_of(engine, schedule, mode)
    inputs = mode.inputs(site.shape, axis=1)
    first, again, in_place = (site.check(*inputs, alg=mode.alg, in_place=each) for each in (False, False, True))
    assert first.tobytes() == again.tobytes() == in_place.tobytes()


@each_forward_mode
def test_masked_entries_are_exact_wherever_the_rest_of_the_row_lies(engine, schedule, mode):
    site = site_of(engine, schedule, mode)
    length = site.shape[1]
    for kept in (slice(2), slice(length // 2, length // 2 + 2), slice(-2, None), slice(None, None, 3)):
        x = np.full(site.shape, -np.inf, np.float32)
        x[:, kept] = noise(site.shape)[:, kept]
        results = site.check(x, alg=mode.alg)
        assert (results[:, x == -np.inf] == (-np.inf if mode.alg == LOG else 0)).all()


@each_forward_mode
def test_a_fully_masked_row_is_nan_or_zero(engine, schedule, mode):
    site = site_of(engine, schedule, mode)
    x = noise(site.shape)
    rows_of(x)[1] = -np.inf
    for result in site.check(x, alg=mode.alg):
        np.testing.assert_array_equal(rows_of(result)[1], 0 if mode.alg == INF_AS_ZERO else np.nan)


@each_forward_mode
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_infinity_or_nan_spoils_its_own_row_only(engine, schedule, mode, value):
    site = site_of(engine, schedule, mode)
    for position, rest in ((0, None), (site.shape[1] // 2, -np.inf), (-1, None)):
        x = noise(site.shape)
        if rest is not None:
            rows_of(x)[1] = rest
        rows_of(x)[1, position] = value
        for result in site.check(x, alg=mode.alg):
            assert np.isnan(rows_of(result)[1]).all()
            assert np.isnan(result).sum() == site.shape[1]


LARGEST = float(np.finfo(np.float32).max)
EXTREMES = {
    "very negative": lambda x: x - 1000,
    "all lowest": lambda x: np.full_like(x, -LARGEST),
    "all largest": lambda x: np.full_like(x, LARGEST),
    "both ends of the range": lambda x: np.copysign(LARGEST, x),
    "large and close": lambda x: x * 4 + 1e8,
    "down to underflow": lambda x: x * 12,
    "denormal": lambda x: x * 1e-40,
}


@each_forward_mode
@pytest.mark.parametrize("extreme", EXTREMES)
def test_extreme_logits(engine, schedule, mode, extreme):
    site = site_of(engine, schedule, mode)
    results = site.check(EXTREMES[extreme](noise(site.shape)), alg=mode.alg)
    assert not np.isnan(results).any()


def test_rows_sum_to_one(engine, schedule):
    site = site_of(engine, schedule, FORWARD)
    totals = site.check(noise(site.shape)).sum(axis=2, dtype=np.float64)
    np.testing.assert_allclose(totals, 1, rtol=64 * 2.0**-23)


@pytest.mark.parametrize("mode", [BACKWARD, LOG_BACKWARD], ids=str)
def test_masked_entries_going_backward(engine, schedule, mode):
    site = site_of(engine, schedule, mode)
    y, dy = mode.inputs(site.shape, axis=1)
    masked = noise(site.shape, seed=5) > 0
    rows_of(masked)[1] = True
    y[masked] = 0 if mode.alg == ACCURATE else -np.inf
    results = site.check(y, dy, alg=mode.alg)
    assert (results[:, masked] == (0 if mode.alg == ACCURATE else dy[masked])).all()


@pytest.mark.parametrize("mode", [BACKWARD, LOG_BACKWARD], ids=str)
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_gradient_that_is_not_finite_spoils_its_own_row_only(engine, schedule, mode, value):
    site = site_of(engine, schedule, mode)
    y, dy = mode.inputs(site.shape, axis=1)
    rows_of(dy)[1, 2] = value
    for result in site.check(y, dy, alg=mode.alg):
        assert (~np.isfinite(result)).sum() == site.shape[1]
