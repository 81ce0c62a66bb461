"""Inputs that have broken other libraries, with their known answers, on every implementation that accepts them.

`check` also holds each to the oracle, and watches the guards and gaps.
"""

from typing import Any, NamedTuple

import numpy as np
import pytest

import primlet as pl
from tests.support.guarded import shifted
from tests.support.number_types import TYPES, exactly
from tests.support.oracle import INF_AS_ZERO, LOG
from tests.support.runner import EVERY, check, descriptor, with_successors

INF, NAN = np.inf, np.nan
P = [0.09003057, 0.24472847, 0.66524096]
PAIR = [0.26894142, 0.73105858]


def f32(*rows):
    return np.array(rows, np.float32)


def lone_pair(start):
    x, y = np.full((1, 131072), -INF, np.float32), np.zeros((1, 131072))
    x[0, start : start + 2], y[0, start : start + 2] = [0, 1], PAIR
    return Case([x], y)


class Case(NamedTuple):
    inputs: list[np.ndarray]
    answer: Any
    options: dict = {}  # noqa: RUF012


CASES = {
    **{f"masked row of {n}": Case([np.full((1, n), -INF, np.float32)], NAN) for n in (1, 127, 128, 4097)},
    **{
        f"zeroed row of {n}": Case([np.full((1, n), -INF, np.float32)], 0, {"alg": INF_AS_ZERO})
        for n in (1, 127, 128, 4097)
    },
    **{f"lone pair at {start}": lone_pair(start) for start in (0, 65535, 131070)},
    "masked row, backward": Case([f32([0, 0, 0]), f32([1, 0, 0])], 0, {"alg": INF_AS_ZERO, "first_only": True}),
    "infinity and NaN": Case([f32([1, 1, INF], [1, 2, 3], [0, NAN, 1])], [[NAN] * 3, P, [NAN] * 3]),
    "very negative": Case([f32([-1000, -1001, -1002])], P[::-1]),
    "nearly lowest": Case([f32([-3e38, -3e38])], 0.5),
    "log cancellation": Case([f32([1e8, 1e8])], -0.69314718, {"alg": LOG}),
    "log underflow": Case([f32([0, -200])], [0, -200], {"alg": LOG}),
    "log underflow, backward": Case([f32([-800, 0]), f32([1, 0])], [1, -1], {"alg": LOG}),
    "strided source": Case([f32([1, 2, 3, 99], [3, 2, 1, 99])[:, :3]], [P, P[::-1]]),
    "strided result": Case([np.zeros((2, 3), np.float32)], 1 / 3, {"out": np.zeros((2, 6), np.float32)[:, ::2]}),
    "broadcast gradient": Case([f32(P, P), np.broadcast_to(f32(1, 0, 0), (2, 3))], [0.0819251, -0.0220330, -0.0598920]),
    "in place, backward": Case([f32([0.25, 0.75]), f32([1, 0])], [0.1875, -0.1875], {"in_place": True}),
    "sum with scale 0": Case([f32([0, 0])], 0.5, {"out": f32([NAN, INF]), "post_ops": [pl.SumOp(0.0)]}),
    "65536 rows": Case([np.zeros((65536, 2), np.float32)], 0.5),
    "65536 columns": Case([np.zeros((1, 2, 65536), np.float32)], 0.5, {"axis": 1}),
    "65536 planes": Case([np.zeros((65536, 2, 3), np.float32)], 0.5, {"axis": 1}),
}

# Each implementation compiles kernels of its own for these, so by default only the first runs them.
TYPED_CASES = {
    "bf16 accumulator": Case([np.zeros((1, 512), TYPES["bf16"])], 1 / 512),
    "f16 accumulator": Case([np.zeros((1, 4096), np.float16)], 1 / 4096),
    "u8 wraps": Case([np.array([[0, 5]], np.uint8)], [0.00669285, 0.99330715], {"dtype": "f32"}),
    "s8 wraps": Case([np.array([[127, -128]], np.int8)], [1, 0], {"dtype": "f32"}),
    "u8 saturates": Case([f32([30, 0, 0, 0])], [255, 0, 0, 0], {"dtype": "u8", "dst_scale": 1 / 256}),
    "s8 saturates": Case([f32([30, 0, 0, 0])], [127, 0, 0, 0], {"dtype": "s8", "dst_scale": 1 / 256}),
    "misaligned": Case(
        [shifted(np.zeros((3, 385), np.float16), 1)],
        np.float16(1 / 385),
        {"out": shifted(np.zeros((3, 385), np.float16), 3)},
    ),
}


def assert_answer(engine, case, **options):
    results = exactly(check(engine, EVERY, *case.inputs, **case.options, **options))
    np.testing.assert_allclose(results, np.broadcast_to(exactly(case.answer), results.shape), rtol=3e-6, atol=0)


@pytest.mark.parametrize("name", CASES)
def test_case(engine, name):
    assert_answer(engine, CASES[name])


@pytest.mark.parametrize("first_only", [True, pytest.param(False, marks=pytest.mark.full)], ids=["first", "every"])
@pytest.mark.parametrize("name", TYPED_CASES)
def test_typed_case(engine, name, first_only):
    assert_answer(engine, TYPED_CASES[name], first_only=first_only and engine.device.engine != "cpu")


@pytest.mark.parametrize(("shape", "axis"), [((1, 131072), 1), ((131072, 2), 0)], ids=["row", "columns"])
def test_small_terms_of_a_long_sum_are_not_lost(engine, shape, axis):
    x = np.full(shape, -17, np.float32)
    np.moveaxis(x, axis, 0)[0] = 0
    np.testing.assert_allclose(check(engine, EVERY, x, axis=axis)[:, 0, 0], 0.99460303, rtol=64 * 2.0**-23)


@pytest.mark.engines("cpu")
def test_padding_stays_zero_under_a_post_op(engine):
    desc = pl.MemoryDesc((1, 3, 1, 1), "f32", "nChw16c")
    source = pl.Memory(desc, engine, buffer=f32(*[-1] * 3, *[0] * 13))
    attr = pl.Attr(post_ops=[pl.EltwiseOp("linear", 1, 1)])
    for pd in with_successors(descriptor(engine, EVERY, [desc], desc, 1, attr=attr)):
        buffer = np.full(16, NAN, np.float32)
        pl.SoftmaxForward(pd)(source, pl.Memory(desc, engine, buffer=buffer))
        np.testing.assert_allclose(buffer, [4 / 3] * 3 + [0] * 13, rtol=3e-6, atol=0)


@pytest.mark.parametrize(
    ("shape", "axis"), [(shape, axis) for shape in [(0, 5), (5, 0), (4, 0, 0)] for axis in range(len(shape))]
)
def test_empty_tensors(engine, shape, axis):
    empty = np.zeros(shape, np.float32)
    assert pl.softmax(empty, axis, engine=engine).shape == shape
    assert pl.softmax_backward(empty, empty, axis, engine=engine).shape == shape
    assert pl.softmax(pl.Memory(pl.MemoryDesc(shape, "f32"), engine), axis).numpy().shape == shape


def test_a_scalar(engine):
    result = pl.softmax(np.float32(2), engine=engine)
    assert (result.shape, result) == ((), 1)
