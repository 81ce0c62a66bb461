"""Rows on which rounding errors pile up unless sums are blocked or compensated."""

import numpy as np
import pytest

from tests.support.oracle import LOG
from tests.support.runner import EVERY, check
from tests.support.samples import BACKWARD, FORWARD, noise
from tests.support.schedules import site_of

LENGTH = (1 << 20) + 3
PROFILES = {
    "rising slowly": lambda length: np.linspace(0, 0.9, length),
    "rising": lambda length: np.linspace(-40, 0, length),
    "rising steeply": lambda length: np.arange(length) * 0.07,
    "falling": lambda length: np.linspace(0, -40, length),
    "nearly equal": lambda length: 0.3 + noise(length, "f64", spread=1e-6),
    "equal below one peak": lambda length: np.r_[0, np.full(length - 1, -1.1)],
    "equal before one peak": lambda length: np.r_[np.full(length - 1, -12.3), 0],
}
each_profile = pytest.mark.parametrize("profile", PROFILES)


def along_axis_1(row, shape):
    return np.broadcast_to(row.reshape(-1, *[1] * (len(shape) - 2)), shape).astype(np.float32, order="C")


@each_profile
def test_a_very_long_row(engine, profile):
    check(engine, EVERY, along_axis_1(PROFILES[profile](LENGTH), (1, LENGTH)))


@each_profile
def test_long_columns(engine, profile):
    site = site_of(engine, "columns-split", FORWARD)
    site.check(along_axis_1(PROFILES[profile](40001), (2, 40001, site.shape[2])), alg=LOG)


@each_profile
def test_long_rows_that_are_too_many_to_split(engine, profile):
    site = site_of(engine, "long-streamed", FORWARD)
    rows, length = site.shape[0], max(site.shape[1], (1 << 21) // site.shape[0])
    site.check(along_axis_1(PROFILES[profile](length), (rows, length)))


def test_a_long_gradient_of_one_sign(engine):
    y, dy = np.full((1, LENGTH), 1 / LENGTH, np.float32), 1.1 + noise((1, LENGTH), spread=1e-3)
    check(engine, EVERY, y, dy, alg=BACKWARD.alg)
    site_of(engine, "long-split", BACKWARD).check(np.log(y), dy, alg=LOG)
