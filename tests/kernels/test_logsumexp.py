"""Logsumexp in every schedule, and its gradient."""

import numpy as np
import pytest
from scipy import special

import primlet as pl
from primlet.primitives.functions.losses import LOGSUMEXP
from primlet.primitives.signatures import runs
from tests.support.guarded import Guarded, shifted
from tests.support.row_calls import LastAxis, check_call, descriptor_of, pre_ops_for
from tests.support.runner import EVERY, plan_of
from tests.support.samples import noise
from tests.support.schedules import SCHEDULES

INF, NAN = np.inf, np.nan
each_schedule = pytest.mark.parametrize("schedule", SCHEDULES)


@runs(LOGSUMEXP)
def logsumexp_in_parts(x, axis, peak_dst, out, impl):
    """As the sharded operators call it."""


@each_schedule
def test_results_are_within_bounds_at_any_magnitude(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise()
    for values in (x, x - 1000, x * 4 + 1e8, x * 30, np.full_like(x, -3e38), np.copysign(np.float32(3e38), x)):
        assert np.isfinite(site.check(pl.logsumexp, values)).all()


@each_schedule
@pytest.mark.parametrize(
    "special_values", [[-INF], [INF], [INF, INF], [INF, -INF], [NAN], [INF, NAN], [NAN, INF]], ids=str
)
def test_infinities_and_nan_give_what_scipy_gives(engine, schedule, special_values):
    site = LastAxis(engine, schedule)
    x = site.noise()
    x[..., 0, :] = -INF
    x[..., [0, 1], -1], x[..., [0, 1], 3] = special_values[0], special_values[-1]
    with np.errstate(all="ignore"):
        answer = special.logsumexp(x.astype(np.float64), -1)
    for result in site.check(pl.logsumexp, x):
        np.testing.assert_allclose(result, answer, rtol=1e-5)


@each_schedule
@pytest.mark.full_on_gpus
def test_in_two_parts_a_large_peak_rounds_nothing_away(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise() * 4 + 1e8
    x[..., 0, :] = -INF
    source, parts = Guarded(x, engine), [Guarded(np.full((*x.shape[:-1], 1), NAN, np.float32), engine) for _ in "ab"]
    logsumexp_in_parts(source.memory, -1, *(each.memory for each in parts), site.impl)
    peak, log_total = (each.result() for each in parts)
    assert ((peak + log_total)[..., 0, :] == -INF).all()
    x, peak, log_total = (each[..., 1:, :].astype(np.float64) for each in (x, peak, log_total))
    np.testing.assert_array_equal(peak, x.max(-1, keepdims=True))
    np.testing.assert_allclose(log_total, special.logsumexp(x - peak, -1, keepdims=True), rtol=0, atol=64 * 2.0**-23)


@pytest.mark.parametrize("schedule", ["long-streamed", "long-split", "columns-split"])
@pytest.mark.parametrize("rise", [-80, 0.9, 20, 3000])
def test_errors_do_not_pile_up_along_a_monotonic_row(engine, schedule, rise):
    site = LastAxis(engine, schedule)
    x = site.noise()
    x[...] = np.linspace(-rise, 0, x.shape[-1])
    site.check(pl.logsumexp, x)


@pytest.mark.engines("sycl", "cuda")
@pytest.mark.parametrize("schedule", [each for each in SCHEDULES if "-s" in each])
def test_the_sites_reach_both_reducing_kernels(engine, schedule):
    site = LastAxis(engine, schedule)
    launches = plan_of(descriptor_of(site.engine, site.impl, pl.logsumexp, site.noise())).launches
    assert launches[-1].kernel.builder.__name__ == ("split_emit" if schedule.endswith("split") else "streaming")


def test_small_terms_of_a_very_long_row_are_not_lost(engine):
    x = np.full((1, 3_000_001), -17, np.float32)
    x[0, 0] = 0
    check_call(engine, EVERY if engine.device.engine == "cpu" else ":long", pl.logsumexp, x)


@pytest.mark.parametrize(
    "schedule", [pytest.param(each, marks=[pytest.mark.full_on_gpus] * (each != "long-split")) for each in SCHEDULES]
)
def test_every_pre_op_forward_and_backward(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise()
    pre_ops = pre_ops_for(x)
    x[..., ~pre_ops["mask"]] = x[..., 0, -1] = NAN
    result = site.check(pl.logsumexp, x, **pre_ops)[0]
    gradients = site.check(pl.logsumexp_backward, x, result, noise(result.shape), in_place=0, **pre_ops)
    assert np.isfinite(gradients).all()


@each_schedule
@pytest.mark.full_on_gpus
def test_the_gradient_owes_nothing_to_the_rounding_of_the_result(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise() * 4 + 3e7
    x[..., 0, :] = -INF
    result = site.check(pl.logsumexp, x)[0]
    gradients = site.check(pl.logsumexp_backward, x, result, 1.0)
    assert not gradients[..., 0, :].any()
    np.testing.assert_allclose(gradients[..., 1:, :].sum(-1, np.float64), 1, rtol=1e-5)


@pytest.mark.parametrize("result_type", ["f32", "bf16"])
def test_gradients_of_equal_logits_and_of_infinities(engine, result_type):
    x = np.array([[-1e9] * 4, [-INF] * 4, [1, INF, 2, -INF], [1, NAN, 2, 3]], np.float32)
    result = pl.logsumexp(x, dtype=result_type, engine=engine)
    gradient = pl.logsumexp_backward(x, result, 1.0, engine=engine)
    np.testing.assert_array_equal(gradient, [[0.25] * 4, [0] * 4, [0, NAN, 0, 0], [NAN] * 4])


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("shape", [(100, 77), (40, 3)], ids=str)
def test_a_query_that_sees_no_key_gives_minus_infinity_and_no_gradient(engine, shape):
    x, blind = noise(shape), shape[0] - shape[1]
    results = check_call(engine, EVERY, pl.logsumexp, x, causal=True)
    assert (results[:, :blind] == -INF).all()
    assert not check_call(engine, EVERY, pl.logsumexp_backward, x, results[0], 1.0, causal=True)[:, :blind].any()


@pytest.mark.full_on_gpus
@pytest.mark.parametrize(
    ("axis", "keepdims"), [(0, True), ((1, 2), False), ((0, -1), True), ((0, 1, 2), False)], ids=str
)
def test_axes_and_keepdims(engine, axis, keepdims):
    x = noise((3, 5, 19))
    result = check_call(engine, EVERY, pl.logsumexp, x, axis, keepdims=keepdims)[0]
    check_call(engine, EVERY, pl.logsumexp_backward, x, result, noise(result.shape), axis)
    assert pl.logsumexp(x, axis, keepdims=keepdims, engine=engine).shape == x.sum(axis, keepdims=keepdims).shape


@pytest.mark.full_on_gpus
@pytest.mark.parametrize(("source", "result"), [("bf16", "f32"), ("f16", "f16"), ("f64", "f64"), ("s8", "f32")])
def test_types_on_misaligned_rows_into_a_strided_result(engine, source, result):
    x, out = shifted(noise((7, 385), source), 1), noise(14, result)[::-2]
    check_call(
        engine,
        EVERY,
        pl.logsumexp_backward,
        x,
        check_call(engine, EVERY, pl.logsumexp, x, out=out)[0],
        2.0,
        dtype=result,
    )


@pytest.mark.engines("cpu")
def test_every_length_around_the_vector_sizes(engine):
    for length in (1, 2, 3, 15, 16, 17, 31, 32, 33, 127, 128, 129):
        check_call(engine, "jit", pl.logsumexp, noise((3, length)))
        check_call(engine, "jit", pl.logsumexp, noise((3, length)), 0)


@pytest.mark.parametrize(("shape", "axis"), [((3, 0), 1), ((0, 3), 1), ((0,), 0), ((2, 0, 3), (0, 1))], ids=str)
def test_an_empty_axis_gives_minus_infinity(engine, shape, axis):
    x = np.zeros(shape, np.float32)
    result = pl.logsumexp(x, axis, engine=engine)
    np.testing.assert_array_equal(result, np.full(x.sum(axis).shape, -INF, np.float32), strict=True)
    assert pl.logsumexp_backward(x, result, 1.0, axis, engine=engine).shape == shape


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("keepdims", [False, True])
def test_a_scalar_is_its_own_logsumexp(engine, keepdims):
    result = pl.logsumexp(np.float32(2), keepdims=keepdims, engine=engine)
    gradient = pl.logsumexp_backward(np.float32(2), result, 3.0, engine=engine)
    assert (result.shape, result, gradient.shape, gradient) == ((), 2, (), 3)
