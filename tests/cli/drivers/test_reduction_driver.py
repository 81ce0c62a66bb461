"""The reductions' reference and data."""

import numpy as np
import pytest

from primlet.cli.checking.filling import Rows
from primlet.cli.reading.jobs import read_jobs


def case(options):
    return read_jobs(["--reduction", *options.split(), "9x4:9"]).jobs[0].case


@pytest.mark.parametrize(
    ("options", "result"),
    [
        ("max", 4),
        ("min", -2),
        ("sum", 5),
        ("mul", -16),
        ("mean", 1.25),
        ("norm_lp_max --p=2 --eps=11", 5),
        ("norm_lp_max --p=2 --eps=49", 7),
        ("norm_lp_sum --p=2 --eps=11", 6),
        ("norm_lp_power_p_max --p=3 --eps=11", 81),
        ("norm_lp_power_p_sum --p=1 --eps=11", 20),
    ],
)
def test_the_known_row(options, result):
    assert case(f"--alg={options}").reference({"src": np.array([1.0, -2, 2, 4]).reshape(1, 4, 1)})["dst"] == result


@pytest.mark.parametrize(
    ("options", "neutral", "count", "values"),
    [
        ("--alg=sum", 0, 10_000, {*range(-16, 17)}),
        ("--alg=mean --sdt=f16", 1, 1000, {*range(-7, 10)}),
        ("--alg=sum --sdt=s8 --ddt=u8", 0, 10_000, {*range(51)}),
        ("--alg=mul", 1, 28, {sign * 2.0**power for sign in (-1, 1) for power in range(-3, 4)}),
        ("--alg=min --sdt=u8", 1, 30_000, {*range(2, 1002)}),
    ],
)
def test_a_long_row_is_neutral_but_for_some_elements(options, neutral, count, values):
    source = case(options).row_inputs(Rows((20, 30_000, 1)), np.random.default_rng(0))["src"]
    assert np.count_nonzero(source != neutral) / 20 == pytest.approx(count, rel=0.15)
    assert set(np.unique(source)) == values
