"""Layer norm and RMS norm on every schedule, against float64."""

import numpy as np
import pytest

import primlet as pl
from tests.support.guarded import shifted
from tests.support.number_types import numpy_type
from tests.support.optional import slow_on_gpus
from tests.support.row_calls import check_call
from tests.support.runner import EVERY
from tests.support.samples import BACKWARD, FORWARD, noise
from tests.support.schedules import SCHEDULES, site_of
from tests.support.views import VIEWS

NORMS = pl.layer_norm, pl.rms_norm
GRADIENTS = {pl.layer_norm: pl.layer_norm_backward, pl.rms_norm: pl.rms_norm_backward}


def name_of(value):
    return getattr(value, "__name__", str(value))


def vector(x, axis, seed, dtype=None):
    return noise(np.take(x.shape, np.atleast_1d(axis)), dtype or x.dtype, seed, spread=1)


def affine(norm, x, axis=1, dtype=None):
    bias = {"bias": vector(x, axis, 3, dtype)} if norm is pl.layer_norm else {}
    return {"weight": vector(x, axis, 2, dtype)} | bias


def check_forward(engine, impl, norm, x, axis=1, **options):
    return check_call(engine, impl, norm, x, axis, **affine(norm, x, axis) | options)


def check_backward(engine, impl, norm, x, axis=1, dy=None, **options):
    vectors = affine(norm, x, axis)
    options = {"weight": vectors["weight"]} | {f"diff_{name}": each for name, each in vectors.items()} | options
    dy = noise(x.shape, x.dtype, seed=1) if dy is None else dy
    return check_call(engine, impl, GRADIENTS[norm], x, dy, axis, **options)


def hard_rows(shape):
    """Along axis 1. Each is hard in its own way, and they take turns."""
    x, ramp = noise(shape, "f64", spread=1), np.linspace(0, 1, shape[1])
    rows = np.moveaxis(x, 1, -1)
    ways = [
        lambda row: row + 1e4,
        lambda row: row * 1e30,
        lambda row: np.where(ramp == 0, 1e4, row * 1e-3),
        lambda row: np.full_like(row, 0.1),
        lambda row: row * 1e-25,
        lambda row: 3e38 - abs(row) * 1e34,
        lambda row: row + 1e6 * ramp,
        lambda row: np.where(row > 0, 3.4e38, -3.4e38),
        lambda row: np.full_like(row, -7e25),
        lambda row: 0 * row,
    ]
    for number, index in enumerate(np.ndindex(rows.shape[:-1])):
        rows[index] = ways[number % len(ways)](rows[index])
    return x.astype(np.float32)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("norm", NORMS, ids=name_of)
def test_forward_on_hard_rows(engine, norm, schedule):
    engine, impl, shape = site_of(engine, schedule, FORWARD)
    check_forward(engine, impl, norm, hard_rows(shape))


@pytest.mark.parametrize(
    ("norm", "schedule"),
    [
        (slow_on_gpus if number % 2 and schedule != "rows" else pytest.param)(norm, schedule)
        for place, schedule in enumerate(SCHEDULES)
        for number, norm in enumerate(NORMS, place)
    ],
    ids=name_of,
)
def test_backward_on_hard_rows(engine, norm, schedule):
    engine, impl, shape = site_of(engine, schedule, BACKWARD)
    check_backward(engine, impl, norm, hard_rows(shape))


@pytest.mark.every_isa
@pytest.mark.parametrize("norm", NORMS, ids=name_of)
def test_without_eps_any_scale_gives_the_same_result(tuned, norm):
    x = np.ldexp(noise((1, 100)), np.array([[0], [-110], [-70], [-40], [40], [70], [120]]))
    results = check_call(tuned, ":rows", norm, x, eps=0.0)
    np.testing.assert_allclose(results[0], results[0, [0] * len(x)], rtol=1e-6, atol=1e-6)
    check_backward(tuned, ":rows", norm, x, eps=0.0)


@pytest.mark.every_isa
def test_a_constant_row_gives_exactly_the_bias(tuned):
    x = np.repeat(np.array([[0.1], [1e4 / 3], [-7e25], [3.4e38], [0]], np.float32), 100, 1)
    options = affine(pl.layer_norm, x)
    np.testing.assert_array_equal(check_call(tuned, ":rows", pl.layer_norm, x, **options)[0], [options["bias"]] * 5)


@pytest.mark.parametrize("norm", NORMS, ids=name_of)
def test_nan_and_infinity_stay_in_their_rows(engine, norm):
    x = noise((37, 77))
    x[1, 5], x[3, 76], x[4, :2], x[36, 0] = np.nan, np.inf, (np.inf, -np.inf), -np.inf
    for results in check_forward(engine, ":rows", norm, x), check_backward(engine, ":rows", norm, x):
        assert list(np.flatnonzero(np.isnan(results[0]).any(1))) == [1, 3, 4, 36]


@pytest.mark.parametrize(
    ("norm", "dtype", "length"),
    [
        (pl.rms_norm, "bf16", 2048),
        (pl.layer_norm, "f16", 1001),
        slow_on_gpus(pl.layer_norm, "bf16", 64),
        slow_on_gpus(pl.rms_norm, "f16", 5),
        slow_on_gpus(pl.layer_norm, "f64", 300),
        slow_on_gpus(pl.rms_norm, "f64", 24),
    ],
    ids=name_of,
)
@pytest.mark.full_on_gpus
def test_a_residual_in_place(tuned, norm, dtype, length):
    x, residual = (noise((21, length), dtype, seed, spread=300) for seed in range(2))  # whose squares overflow f16
    check_forward(tuned, ":rows", norm, x, residual=residual, residual_out=residual, in_place=0)
    check_backward(tuned, ":rows", norm, x, d_residual=residual, in_place=1)


@pytest.mark.parametrize("norm", NORMS, ids=name_of)
@pytest.mark.full_on_gpus
def test_f64_keeps_its_whole_range(engine, norm):
    x = np.ldexp(noise((1, 300), "f64") + 1e4, np.array([[0], [-900], [-520], [520], [1000]]))
    check_forward(engine, ":rows", norm, x, eps=0.0)


@pytest.mark.parametrize(
    ("norm", "dtype", "result"),
    [(pl.rms_norm, "bf16", "f8_e4m3"), (pl.layer_norm, "f32", "s8"), slow_on_gpus(pl.layer_norm, "u8", "u8")],
    ids=name_of,
)
def test_it_quantises_after_scales_and_post_ops(tuned, norm, dtype, result):
    x, chain = noise((19, 256), dtype), [pl.BinaryOp("add", 0.25), pl.EltwiseOp("relu", 0.5)]
    options = affine(norm, x, dtype="f32") | {"result_scale": 3.0, "post_ops": chain, "dst_scale": 0.05}
    check_call(tuned, ":rows", norm, x, dtype=result, **options)


def test_the_offset_is_added_to_the_weight_in_f32(tuned):
    x, weight = noise((9, 256), "bf16"), noise(256, "bf16", spread=1e-3)
    check_call(tuned, ":rows", pl.rms_norm, x, dtype="f32", weight=weight, weight_offset=1.0)
    check_backward(tuned, ":rows", pl.rms_norm, x, dtype="f32", weight=weight, weight_offset=1.0)


@pytest.mark.parametrize("names", [(), ("bias",), ("diff_weight",), ("diff_bias",), ("weight",)], ids=str)
@pytest.mark.full_on_gpus
def test_each_vector_is_optional(engine, names):
    x = noise((11, 200))
    options = {name: vector(x, 1, 2) for name in names}
    if "diff_weight" not in names and "diff_bias" not in names:
        check_call(engine, EVERY, pl.layer_norm, x, **options)
    if "bias" not in names:
        check_call(engine, EVERY, pl.layer_norm_backward, x, noise(x.shape, seed=1), **options)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5, 6, 7, 9), (1, 2, 3)), slow_on_gpus((6, 5, 9), (0, 2)), slow_on_gpus((40, 9), (0, 1)), ((7, 1), 1)],
    ids=str,
)
def test_any_axes(engine, shape, axis):
    x = noise(shape) + 100
    check_forward(engine, ":strided", pl.layer_norm, x, axis)
    check_backward(engine, ":strided", pl.layer_norm, x, axis)


@pytest.mark.parametrize("view", [name for name in VIEWS if name != "dense"])
@pytest.mark.full_on_gpus
def test_any_strides(tuned, view):
    x, weight = VIEWS[view](noise((13, 40))), shifted(noise(80, seed=2), 1)[::-2]
    check_forward(tuned, ":strided", pl.rms_norm, x, weight=weight)
    check_backward(tuned, ":strided", pl.rms_norm, x, weight=weight, diff_weight=np.empty(80, numpy_type("f16"))[::2])


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("bf16", (2, 200, 1004)), slow_on_gpus("f64", (2, 40, 250)), slow_on_gpus("f32", (2, 1000, 64))],
    ids=str,
)
def test_more_columns_than_local_memory_has_records_for(tuned, dtype, shape):
    check_forward(tuned, ":columns", pl.layer_norm, noise(shape, dtype))
    check_backward(tuned, ":columns", pl.layer_norm, noise(shape, dtype))


@pytest.mark.parametrize("norm", NORMS, ids=name_of)
@pytest.mark.parametrize(("impl", "shape", "axis"), [("ref", (5, 6), 1), (":columns", (1024, 390), 0)], ids=str)
def test_a_negated_factor_survives_a_barrier(tuned, norm, impl, shape, axis):
    check_backward(tuned, impl, norm, noise(shape), axis)


def test_wide_integers_keep_their_low_bits_beside_an_f32_result(engine):
    steps = np.arange(1, 5, dtype=np.int32)
    x, total, options = steps + 2**28, np.zeros(4, np.int32), {"dtype": "f32", "eps": 0.0, "engine": engine}
    y = pl.layer_norm(x, residual=steps, residual_out=total, **options)
    np.testing.assert_array_equal(total, x + steps)
    np.testing.assert_allclose(y, (steps - steps.mean()) / steps.std(), rtol=2**-23)


def test_the_rms_gradient_at_the_ends_of_its_range(engine):
    x = np.outer([2.0**54 / 320, 2.0**54 / 310, 2.0**60 / 320, 3e38], np.ones(100_000)).astype(np.float32)
    check_call(engine, ":rows" if engine.device.engine == "cpu" else ":long", pl.rms_norm_backward, x, 0 * x + 2.0**60)
