"""Results near zero keep their relative accuracy, wherever in its row the largest entry lies."""

import numpy as np
import pytest

import primlet as pl
from tests.support.row_calls import LastAxis
from tests.support.schedules import SCHEDULES

each_schedule = pytest.mark.parametrize("schedule", SCHEDULES)


def confident(site, gap):
    """Each row's largest entry is 0, and about `gap` above the others. Also returns where it is."""
    x, length = site.noise(), site.shape[-1]
    x[...] = x / 4 - gap - np.log(length)
    labels = np.linspace(0, length - 1, x[..., 0].size).astype(np.int64).reshape(site.shape[:-1])
    np.put_along_axis(x, labels[..., None], 0, -1)
    return x, labels


def test_the_logsumexp_of_two_far_numbers(engine):
    assert pl.logsumexp(np.float32([0, -20]), engine=engine) == pytest.approx(2.0611536e-9, rel=1e-6, abs=0)


@each_schedule
@pytest.mark.parametrize("gap", [3, 20, 60])
@pytest.mark.full_on_gpus
def test_a_confident_row(engine, schedule, gap):
    site = LastAxis(engine, schedule)
    x, labels = confident(site, gap)
    exact = np.log1p(np.exp(np.where(x == 0, -np.inf, x), dtype=np.float64).sum(-1))
    at_label = np.take_along_axis(site.check(pl.log_softmax, x), labels[None, ..., None], -1)[..., 0]
    for found in (-at_label, site.check(pl.logsumexp, x), site.check(pl.cross_entropy, x, labels, reduction="none")):
        np.testing.assert_allclose(found / exact, 1, rtol=2e-5)


@each_schedule
@pytest.mark.parametrize("second", [0.0, -1e-7, -0.5, 0.5, 1.0, 1.5])
def test_a_second_entry_near_the_peak_counts_once(engine, schedule, second):
    """It lies at the row's other end, so a loop meets it long before or after the peak."""
    site = LastAxis(engine, schedule)
    x, labels = confident(site, 20)
    np.put_along_axis(x, (site.shape[-1] - 1 - labels)[..., None], second, -1)
    site.check(pl.log_softmax, x)
    site.check(pl.logsumexp, x)
