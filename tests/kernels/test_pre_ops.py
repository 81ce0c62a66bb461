"""The pre-ops in every schedule, forward and backward."""

import itertools

import numpy as np
import pytest

import primlet as pl
from tests.support import row_oracle
from tests.support.guarded import shifted
from tests.support.pages import between_guard_pages
from tests.support.row_calls import ATTENTION, PRE_OPS, LastAxis, backward_call, check_call, pre_ops_for
from tests.support.row_oracle import below_diagonal
from tests.support.runner import EVERY
from tests.support.samples import FORWARD, noise
from tests.support.schedules import SCHEDULES, site_of

each_schedule = pytest.mark.parametrize("schedule", SCHEDULES)
each_kind_of_kernel = pytest.mark.parametrize("schedule", ["rows", "long-split", "columns-resident"])
cpu_only = pytest.mark.engines("cpu")


def hidden_by(pre_ops, shape):
    return np.broadcast_to(~(pre_ops["mask"] & below_diagonal(*shape[-2:])), shape)


@each_schedule
@pytest.mark.full_on_gpus
def test_all_together_keep_their_bits_in_place_and_whatever_the_masks_hide(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise()
    pre_ops = pre_ops_for(x)
    first, hidden = site.check(pl.softmax, x, **pre_ops), hidden_by(pre_ops, x.shape)
    assert not first[:, hidden].any()
    x[hidden] = pre_ops["bias"][hidden] = np.resize([np.nan, np.inf, 100, -np.inf], hidden.sum())
    assert site.check(pl.softmax, x, in_place=0, **pre_ops).tobytes() == first.tobytes()


@each_schedule
def test_a_temperature_that_is_not_positive_spoils_its_own_row_only(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise()
    pre_ops = pre_ops_for(x)
    for temperature in (0.0, -1.0, np.nan):
        pre_ops["temperature"].flat[1] = temperature
        for result in site.check(pl.softmax, x, **pre_ops):
            assert np.isnan(result).sum() == np.isnan(result.reshape(-1, x.shape[-1])[1]).sum() == x.shape[-1]


@pytest.mark.parametrize(
    "schedule",
    [pytest.param(each, marks=[pytest.mark.full_on_gpus] * each.startswith("columns-s")) for each in SCHEDULES],
)
def test_all_together_going_backward(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise()
    pre_ops = pre_ops_for(x)
    (function, y, dy), hidden = backward_call(pl.softmax, x, **pre_ops), hidden_by(pre_ops, x.shape)
    options = {"x": x, "diff_bias": np.empty_like(x), **pre_ops}
    first = site.check(function, y, dy, **options)
    assert not first[:, hidden].any()
    x[hidden] = dy[hidden] = np.resize([np.nan, np.inf, 100], hidden.sum())
    assert site.check(function, y, dy, in_place=1, **options).tobytes() == first.tobytes()


@pytest.mark.full_on_gpus
@each_kind_of_kernel
def test_log_softmax_of_bf16_attention_scores(engine, schedule):
    site = LastAxis(engine, schedule, "bf16")
    x = site.noise()
    pre_ops = pre_ops_for(x, ATTENTION)
    hidden = hidden_by(pre_ops, x.shape)
    assert (site.check(pl.log_softmax, x, **pre_ops)[:, hidden] == -np.inf).all()
    assert not site.check(*backward_call(pl.log_softmax, x, **pre_ops), **pre_ops)[:, hidden].any()


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("name", PRE_OPS)
def test_each_alone(engine, name):
    site = LastAxis(engine, "rows")
    x = site.noise()
    impl, pre_ops = ":rows", pre_ops_for(x, [name])
    check_call(engine, impl, pl.softmax, x, **pre_ops)
    check_call(
        engine, impl, *backward_call(pl.softmax, x, **pre_ops), **pre_ops, **{"x": x} if name == "softcap" else {}
    )


@pytest.mark.full
@cpu_only
@pytest.mark.parametrize("name", PRE_OPS)
@pytest.mark.parametrize("schedule", ["long-streamed", "columns-resident", "columns-streamed"])
def test_each_alone_in_the_other_schedules(engine, schedule, name):
    site = LastAxis(engine, schedule)
    site.check(pl.softmax, site.noise(), **pre_ops_for(site.noise(), [name]))


@pytest.mark.full_on_gpus
def test_f64_with_one_temperature_and_a_result_scale(engine):
    x = noise((5, 77), "f64")
    pre_ops = pre_ops_for(x) | {"temperature": 0.3, "scale": -1.1}
    check_call(engine, EVERY, pl.log_softmax, x, result_scale=3.0, **pre_ops)
    check_call(engine, EVERY, *backward_call(pl.log_softmax, x, **pre_ops), x=x, result_scale=3.0, **pre_ops)


def test_a_cap_takes_infinities_and_a_bias_may_mask(engine):
    x = noise((37, 77))
    pre_ops = pre_ops_for(x)
    x[0], x[1, 0], x[2] = -np.inf, np.inf, 3e38
    pre_ops["bias"][:, 1::3] = -np.inf
    assert np.isfinite(check_call(engine, ":rows", pl.softmax, x, **pre_ops)).all()
    assert np.isfinite(
        check_call(
            engine, ":rows", *backward_call(pl.softmax, x, **pre_ops), x=x, diff_bias=np.empty_like(x), **pre_ops
        )
    ).all()


SCORES = (2, 3, 5, 37)
OPERAND_VIEWS = {
    "padding": lambda full: full[:, :1, :1],
    "one for each query": lambda full: full[0, 0, :, :1],
    "reversed, with gaps": lambda full: np.repeat(full, 2, -1)[:, ::-1, :, ::-2],
    "transposed": lambda full: full[0].T.copy().T,
    "expanded": lambda full: np.broadcast_to(full[:1, :, :1], SCORES),
    "misaligned": lambda full: shifted(full, 1),
}


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("view", OPERAND_VIEWS.values(), ids=OPERAND_VIEWS)
def test_broadcast_and_strided_masks_and_biases(engine, view):
    mask, bias = view(noise(SCORES, seed=1) > -2), view(noise(SCORES, "f16", seed=2))
    check_call(engine, ":rows", pl.softmax, noise(SCORES), mask=mask, bias=bias, inf_as_zero=True)


@cpu_only
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_any_integer_but_zero_counts_in_a_mask(engine, dtype):
    mask = np.resize(np.array([0, 1, 128, np.iinfo(dtype).max, 0], dtype), 37)
    check_call(engine, EVERY, pl.softmax, noise((3, 37)), mask=mask)


@pytest.mark.parametrize("value", [100, np.inf, np.nan])
@pytest.mark.full_on_gpus
def test_the_value_under_a_mask_never_counts(engine, value):
    x, dy, mask = (
        np.array([[1, 1, value]], np.float32),
        np.array([[1, 0, 0]], np.float32),
        np.array([True, True, False]),
    )
    for y in check_call(engine, EVERY, pl.softmax, x, mask=mask):
        np.testing.assert_allclose(y, [[0.5, 0.5, 0]], rtol=3e-6)
    for dx in check_call(engine, EVERY, pl.softmax_backward, y, dy, mask=mask):
        np.testing.assert_allclose(dx, [[0.25, -0.25, 0]], rtol=3e-6)


def test_a_row_that_the_mask_hides_wholly_is_zero_both_ways_with_inf_as_zero(engine):
    x, dy, mask = np.array([[1, 2, 3]], np.float32), np.array([[1, 0, 0]], np.float32), np.zeros(3, bool)
    (y,) = check_call(engine, ":rows", pl.softmax, x, mask=mask, inf_as_zero=True)
    assert not y.any()
    assert not check_call(engine, ":rows", pl.softmax_backward, y, dy, mask=mask).any()


@pytest.mark.parametrize(
    ("impl", "queries", "keys", "order"),
    [
        (":rows", 77, 77, "C"),
        (":rows", 100, 77, "C"),
        (":rows", 1, 77, "C"),
        (":columns", 100, 77, "F"),
        *(
            pytest.param(EVERY, *case, marks=pytest.mark.full_on_gpus)
            for case in [(20, 3, "C"), (530, 501, "C"), (300, 701, "F")]
        ),
    ],
)
def test_causal_lets_the_last_query_see_every_key(engine, impl, queries, keys, order):
    x, seen = np.asarray(noise((queries, keys)), order=order), below_diagonal(queries, keys)
    x[~seen] = np.resize([np.nan, np.inf], (~seen).sum())
    for y in check_call(engine, impl, pl.softmax, x, causal=True, inf_as_zero=True):
        assert np.count_nonzero(y, axis=1).tolist() == [max(0, query + 1 + keys - queries) for query in range(queries)]


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("function", [pl.softmax, pl.log_softmax], ids=["plain", "log"])
def test_causal_going_backward_on_a_reversed_batch_of_long_rows(engine, function):
    x = noise((2, 300, 421))[::-1, ::-1]
    backward, y, dy = backward_call(function, x, causal=True)
    check_call(engine, ":rows", backward, y[:, ::-1].copy()[:, ::-1], dy, causal=True)


@cpu_only
@pytest.mark.parametrize("keys", [1001, 9001])
@pytest.mark.parametrize("function", [pl.softmax, pl.log_softmax, pl.logsumexp], ids=lambda each: each.__name__)
def test_long_rows_read_nothing_far_beyond_the_diagonal(engine, function, keys):
    """Each row starts one element before the last, so the diagonal is one address, and an unmapped page follows."""
    queries, one_step = 300, 128
    line = between_guard_pages(noise(keys + one_step), at_end=True)
    x = np.lib.stride_tricks.as_strided(line[queries - 1 :], (queries, keys), (-4, 4), writeable=False)
    out = np.full(x.shape[:1] if function is pl.logsumexp else x.shape, np.nan, x.dtype)
    result = function(x, causal=True, out=out, engine=engine, impl="jit:r")
    for query in (0, 1, queries // 2, queries - 1):
        seen = np.arange(keys) <= query + keys - queries
        row = np.resize(line[queries - 1 - query : keys], (1, keys))
        row_oracle.assert_result(result[query : query + 1], function, row, mask=seen)


BIAS_SHAPES = list(itertools.product((1, 3), (1, 5), (1, 37)))


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param(each, marks=[pytest.mark.full_on_gpus] * (each != (1, 5, 37)), id=str(each))
        for each in [*BIAS_SHAPES, (37,)]
    ],
)
def test_diff_bias_sums_over_the_dimensions_that_the_bias_lacks(engine, shape):
    function = pl.log_softmax if shape[0] == 3 else pl.softmax
    x = noise((3, 5, 37))
    pre_ops = pre_ops_for(x, ATTENTION) | {"bias": noise(shape, seed=1)}
    backward = backward_call(function, x, **pre_ops)
    impl = EVERY if engine.device.engine == "cpu" and len(shape) == 1 else ":rows"
    check_call(engine, impl, *backward, in_place=1, diff_bias=np.empty(shape, np.float32), **pre_ops)


@pytest.mark.full_on_gpus
def test_a_strided_f32_diff_bias_of_bf16_gradients_over_a_long_batch(engine):
    y, dy = backward_call(pl.softmax, noise((3001, 2, 9), "bf16"))[1:]
    check_call(engine, EVERY, pl.softmax_backward, y, dy, diff_bias=np.empty((2, 18), np.float32)[:, ::-2])


def test_the_diff_bias_of_an_empty_batch_is_zero(engine):
    empty, diff_bias = np.zeros((0, 5), np.float32), np.full(5, np.nan, np.float32)
    pl.softmax_backward(empty, empty, diff_bias=diff_bias, engine=engine)
    assert diff_bias.tolist() == [0] * 5


@cpu_only
@pytest.mark.parametrize("impl", ["jit:blocked", "ref:any"])
@pytest.mark.parametrize("tag", ["abC16c", "aBc8b", pytest.param("Abc4a", marks=pytest.mark.full)])
def test_blocked_layouts_keep_their_padding_zero(engine, tag, impl):
    x = noise((3, 11, 21))
    pre_ops, desc = pre_ops_for(x), pl.MemoryDesc(x.shape, "f32", tag)
    backward, y, dy = backward_call(pl.softmax, x, **pre_ops)

    def blocked(values):
        memory = pl.Memory(desc, engine)
        memory.copy_from(values)
        return memory

    for function, inputs, source in (pl.softmax, [x], {}), (backward, [y, dy], {"x": x}):
        buffer = np.full(desc.size // 4, np.nan, np.float32)
        out, placed = pl.Memory(desc, engine, buffer=buffer), {name: blocked(each) for name, each in source.items()}
        function(*map(blocked, inputs), out=out, engine=engine, impl=impl, **placed, **pre_ops)
        row_oracle.assert_result(out.numpy(), function, *inputs, **source, **pre_ops)
        assert np.count_nonzero(buffer) == np.count_nonzero(out.numpy())


@pytest.mark.parametrize(
    "schedule", [pytest.param(each, marks=[pytest.mark.full_on_gpus] * (each != "rows")) for each in SCHEDULES]
)
def test_the_fast_algorithm_is_accurate_until_the_exponential_overflows(engine, schedule):
    site = site_of(engine, schedule, FORWARD)
    for offset in (0, -60, 60):
        x = noise(site.shape) + np.float32(offset)
        x[:, 1::5] = -np.inf
        site.check(x, alg="softmax_fast")
