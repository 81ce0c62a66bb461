"""The data that cases run on."""

import re

import numpy as np
import pytest

from primlet.cli.checking.filling import Rows, post_op_operands
from primlet.cli.reading.jobs import read_jobs


def case(options):
    return read_jobs(["--softmax", *options.split(), "200x30"]).jobs[0].case


def rows(options):
    return [each[..., 0] for each in case(options).row_inputs(Rows((200, 30, 1)), np.random.default_rng(0)).values()]


@pytest.mark.parametrize(
    ("options", "lowest", "run", "other_centre"),
    [
        ("", float(np.finfo(np.float32).min), "2{1,2}1{2,5}0{5,8}", -88),
        ("--sdt=bf16 --ddt=f16", -65280, "2{1,2}1{2,5}0{5,8}", -88),
        ("--sdt=u8", 0, "2{1,2}1{2,5}0{5,8}", 88),
        ("--ddt=s8", -128, "210{0,4}", -88),
    ],
)
def test_a_forward_row_is_the_lowest_value_but_for_one_run(options, lowest, run, other_centre):
    (source,) = rows(options)
    for index, row in enumerate(source):
        centre = other_centre if 64 <= index < 128 or index >= 192 else 88
        spelled = "".join("_" if value == lowest else f"{value - centre:g}" for value in row)
        assert re.fullmatch(f"_*{run}_*", spelled)
    assert len(np.unique(source.argmax(axis=1))) > 10


@pytest.mark.parametrize(("alg", "steps"), [("SOFTMAX", 128), ("LOGSOFTMAX", 8)])
def test_backward_data_is_exact_and_of_opposite_signs(alg, steps):
    result, gradient = rows(f"--dir=BWD_D --alg={alg}")
    assert np.all(result * gradient < 0)
    assert set(np.abs(gradient).flat) == set(range(1, 9))
    assert set(np.abs(steps * result).flat) == set(range(1, steps + 1))


def test_operands_are_integers_to_16_and_conditions_go_both_ways():
    operands = post_op_operands(case("--attr-post-ops=abs+select:f32.per_tensor"), 0, np.random.default_rng(0))
    assert {place: [set(each.flat) for each in pair] for place, pair in operands.items()} == {
        1: [set(range(17)), {0, 1}]
    }
