"""The norms' reference and data."""

import numpy as np
import pytest

from primlet.cli.checking.filling import Rows
from primlet.cli.checking.rounding import rounded
from primlet.cli.reading.jobs import read_jobs


def case(options):
    return read_jobs(["--lnorm", *options.split()]).jobs[0].case


def test_the_known_row():
    x = np.array([1.0, 2, 3, 4]).reshape(1, 4, 1)
    plain, rms = (case(f"--flags={flags} 1x4").reference({"src": x}) for flags in ("", "M"))
    assert (plain["mean"], plain["variance"], rms["variance"]) == (2.5, 1.25, 7.5)
    np.testing.assert_allclose(plain["dst"], (x - 2.5) / 1.3125**0.5, rtol=1e-15)
    np.testing.assert_allclose(rms["dst"], x / 2.75, rtol=1e-15)


@pytest.mark.parametrize("flags", ["CH", "CHM", "GCH", "GCHM"])
@pytest.mark.parametrize("name", ["src", "weight", "bias"])
def test_each_gradient_agrees_with_a_difference_quotient(flags, name):
    random, forward = np.random.default_rng(0), case(f"--flags={flags} 3x5")
    shapes = {"src": (3, 5, 1), "diff_dst": (3, 5, 1), "weight": (1, 5, 1), "bias": (1, 5, 1)}
    inputs = {each: random.normal(1, size=shape) for each, shape in shapes.items()}
    statistics = case(f"--flags={flags.removeprefix('G')} 3x5").reference(inputs)
    inputs |= {each: statistics[each] for each in ("mean", "variance")}
    step = 1e-6 * random.normal(size=shapes[name])
    above, below = (forward.reference(inputs | {name: inputs[name] + sign * step})["dst"] for sign in (1, -1))
    gradient = case(f"--dir=BWD_DW --flags={flags} 3x5").reference(inputs)[f"diff_{name}"]
    np.testing.assert_allclose(np.sum(gradient * step), np.sum(inputs["diff_dst"] * (above - below)) / 2, rtol=1e-7)


@pytest.mark.parametrize("flags", ["", "M"])
@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16", "f8_e5m2", "s8", "u8"])
@pytest.mark.parametrize("length", [3, 300, 5001, 100_000])
def test_the_statistics_are_exact_in_f32_in_any_order(flags, dtype, length):
    random = np.random.default_rng(0)
    x = case(f"--flags={flags} --dt={dtype} 7x{length}").row_inputs(Rows((7, length, 1)), random)["src"][..., 0]
    assert np.array_equal(rounded(x, dtype), x)
    assert x.std(axis=1).any()
    mean = 0 if flags else x.mean(axis=1, keepdims=True)
    for terms in [(x - mean) ** 2] if flags else [x, (x - mean) ** 2]:
        in_turn = np.cumsum(random.permuted(terms, axis=1), axis=1, dtype=np.float32)
        assert np.array_equal(in_turn[:, -1], terms.sum(axis=1))


def test_rows_and_columns_differ_as_in_benchdnn():
    random, plain = np.random.default_rng(0), case("--flags=CH 9x8")
    assert plain.row_inputs(Rows((4, 8, 1), 5), random)["src"].mean(axis=1).ravel().tolist() == [8, 16, 0.25, 0.5]
    weight, bias = plain.shared_inputs(random).values()
    assert (8 * weight).ravel().tolist() == [1, 2, 4, 8, 16, 32, 64, 1]
    assert (512 * bias).ravel().tolist() == [-1, 0, 4, -8, 0, 32, -64, 0]
