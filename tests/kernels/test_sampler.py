"""The sampler's kernels: the filters against a float64 sort, and the draws by goodness of fit.

Nearly every call has all its options as arrays, so that one kernel serves many tests.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import primlet as pl
from tests.support import sampling_oracle as oracle
from tests.support.devices import configured_as
from tests.support.guarded import OTHER_BYTE, Guarded, shifted
from tests.support.number_types import exactly, numpy_type
from tests.support.optional import slow_on_gpus
from tests.support.samples import noise

LONG, SHORT = 9000, 40
"""With top-k, the first takes the pool and the second does not."""
NO_FILTERS = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
each_impl = pytest.mark.parametrize("impl", ["sampler", slow_on_gpus("ref")])


def real_for(logits):
    return np.float64 if logits.dtype == np.float64 else np.float32


def launch(function, engine, impl, logits, out, options):
    rows = len(logits)
    per_row = {name: np.broadcast_to(options.pop(name, value), rows) for name, value in NO_FILTERS.items()}
    per_row = {name: value.astype(np.int64 if name == "top_k" else real_for(logits)) for name, value in per_row.items()}
    placed = {
        name: Guarded(value, engine).memory if isinstance(value, np.ndarray) else value
        for name, value in (options | per_row).items()
    }
    source, out = Guarded(logits, engine), Guarded(out, engine, guard=OTHER_BYTE)
    function(source.memory, **placed, out=out.memory, impl=impl)
    source.assert_unchanged()
    return out.result()


def probabilities(engine, logits, impl="sampler", **options):
    out = np.full(logits.shape, -7, real_for(logits))  # NaN is a result here
    return launch(pl.sampling_probabilities, engine, impl, logits, out, options)


def tokens(engine, logits, impl="sampler", seed=None, offset=0, **options):
    seed = np.arange(len(logits)) if seed is None else seed
    out = np.full(len(logits), -7, np.int64)
    return launch(pl.sample, engine, impl, logits, out, options | {"seed": seed, "offset": offset})


def repeated(row, count):
    return np.broadcast_to(row, (count, len(row)))


def assert_distribution(found, logits, **options):
    """The bound of docs/accuracy.md. A token that a filter drops has exactly 0."""
    expected = oracle.probabilities(logits, **options)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    found, expected, limits = np.nan_to_num(found), np.nan_to_num(expected), np.finfo(found.dtype)
    assert not found[expected == 0].any()
    distance = -np.log(np.maximum(expected, limits.tiny))
    assert (abs(found - expected) <= (32 + 3 * distance) * limits.eps * expected + 2 * limits.tiny).all()


def assert_both(engine, logits, impl="sampler", **options):
    """The draws are also the sorting reference's, since each token has the same random number in every kernel."""
    assert_distribution(probabilities(engine, logits, impl, **options), logits, **options)
    drawn, expected = tokens(engine, logits, impl, **options), oracle.probabilities(logits, **options)
    is_dead = np.isnan(expected[:, 0])
    np.testing.assert_array_equal(drawn == -1, is_dead)
    assert (expected[np.arange(len(drawn)), drawn][~is_dead] > 0).all()
    np.testing.assert_array_equal(drawn, tokens(pl.Engine("cpu"), logits, "ref", **options))
    return drawn


def requests(length):
    """Every way through the kernel, in one batch."""
    table = [
        (1.0, 0, 1.0, 0.0),
        (0.0, 0, 1.0, 0.0),
        (0.0, 5, 0.3, 0.2),
        *((0.7, k, 1.0, 0.0) for k in (1, 2, 50, 1024, 1025, 3000, length - 1, length, 2**40)),
        *((1.3, 0, p, 0.0) for p in (0.0, 0.05, 0.5, 0.9, 0.99)),
        *((2.0, k, 0.8, 0.0) for k in (7, 300, 5000)),
        *((1.0, k, 0.95, least) for k in (0, 50) for least in (0.02, 1.0)),
        (0.01, 0, 0.9, 0.0),
        (30.0, 0, 0.9, 0.0),
    ]
    return dict(zip(NO_FILTERS, map(np.array, zip(*table))))


@each_impl
@pytest.mark.parametrize(
    ("length", "dtype"),
    [
        (LONG, "f32"),
        (SHORT, "f32"),
        slow_on_gpus(20001, "bf16"),
        slow_on_gpus(1, "f32"),
        slow_on_gpus(4099, "f64"),
        *(pytest.param(*each, marks=pytest.mark.full) for each in [(151936, "bf16"), (333, "f16"), (LONG, "f8_e4m3")]),
    ],
)
def test_a_batch_of_different_requests(engine, impl, length, dtype):
    options = requests(length)
    assert_both(engine, noise((len(options["top_k"]), length), dtype), impl, **options)


@pytest.mark.engines("cpu")
@pytest.mark.every_isa
def test_every_instruction_set(engine):
    test_a_batch_of_different_requests(engine, "sampler", LONG + 5, "f32")


@pytest.mark.engines("sycl", "cuda")
@pytest.mark.parametrize("length", [151936, pytest.param(50257, marks=pytest.mark.full)])
def test_a_gpus_own_plans(tuned, length):
    """The last rows have no token, or so many ties that only one work-group of a cluster overflows its pool."""
    options = {name: np.append(each, [each[5]] * 2) for name, each in requests(length).items()}
    logits = noise((len(options["top_k"]), length), "bf16")
    logits[-2, 7], logits[-1, np.arange(length) % 16384 < 1024] = np.nan, 20
    assert_both(tuned, logits, **options)


@pytest.mark.engines("cuda")
def test_long_rows_without_clusters(engine):
    test_a_gpus_own_plans(configured_as(engine, replace(engine.device, max_cluster_size=1)), 151936)


@pytest.mark.parametrize("spread", [0.0, 1e-3, 0.3, 30.0, 1e30])
def test_flat_and_peaked_rows(engine, spread):
    """Bisecting on floats, or for a fixed number of rounds, is inexact at the ends."""
    options = {"top_k": np.repeat([0, 20, 4000], 2), "top_p": np.tile([0.3, 0.97], 3)}
    assert_both(engine, noise((6, LONG), spread=spread) - np.float32(spread), **options)


def test_ties_are_all_kept_even_beyond_the_pool(engine):
    logits = np.zeros((4, LONG), np.float32)
    logits[0, 100:103], logits[1, ::3], logits[2, :2048], logits[3, :2049] = 1, 1, 1, 1
    found = probabilities(engine, logits, top_k=2, top_p=0.1)
    assert list((found > 0).sum(-1)) == [3, 3000, 2048, 2049]
    assert_both(engine, logits, top_k=2, top_p=0.1)


def test_top_k_on_sorted_rows_where_the_best_tokens_are_neighbours(engine):
    ascending = np.sort(noise(LONG))
    assert_both(engine, np.stack([ascending, ascending[::-1]] * 2), top_k=np.array([50, 50, 1000, 1000]))


@each_impl
def test_the_filters_order_and_the_boundary(engine, impl):
    logits = np.full((4, SHORT), -np.inf, np.float32)
    logits[:, :4] = np.log([[0.4, 0.3, 0.2, 0.1], [0.5, 0.3, 0.1, 0.1], [0.25] * 4, [0.1, 0.6, 0.2, 0.1]])
    options = {"top_k": [2, 0, 0, 0], "top_p": [0.5, 0.6, 0.5, 0.7], "min_p": [0, 0.5, 0, 0]}
    expected = [[1, 0, 0, 0], [0.625, 0.375, 0, 0], [0.25] * 4, [0, 0.75, 0.25, 0]]
    np.testing.assert_allclose(probabilities(engine, logits, impl, **options)[:, :4], expected, rtol=1e-6)


@each_impl
@pytest.mark.parametrize("length", [SHORT, LONG])
def test_bad_rows_get_no_token_and_leave_the_others_alone(engine, impl, length):
    logits = noise((14, length))
    options = {name: np.full(14, value) for name, value in (NO_FILTERS | {"top_k": 9, "top_p": 0.9}).items()}
    clean = tokens(engine, logits, impl, **options)
    logits[1], logits[2, -1], logits[3], logits[4, 0], options["temperature"][4] = np.nan, np.nan, -np.inf, np.nan, 0
    faults = [("temperature", -1), ("temperature", np.inf), ("temperature", np.nan), ("top_k", -1)]
    faults += [("top_p", 1.5), ("top_p", np.nan), ("min_p", -0.1), ("min_p", 2)]
    for row, (name, value) in enumerate(faults, 5):
        options[name][row] = value
    assert list(assert_both(engine, logits, impl, **options)) == [clean[0], *[-1] * 12, clean[13]]


@each_impl
def test_infinities_and_extreme_values(engine, impl):
    """Masks must stay out of a search's bounds, and a greedy row must not turn -inf around."""
    largest, logits = np.finfo(np.float32).max, np.full((9, LONG), -np.inf, np.float32)
    logits[0:3, [17, 8000]] = -5, -4
    logits[3], logits[3, [5, 77]] = noise(LONG), np.inf
    logits[4:6, :3] = largest, -largest, largest / 2
    logits[6], logits[7, 3:6], logits[8, :2] = noise(LONG), (-0.0, 0.0, -1), (-largest, -largest)
    temperature = [0, 1, 1e38, 1, 1, 1e38, 1e-30, 1, 1]
    drawn = assert_both(engine, logits, impl, temperature=temperature, top_k=[0, 50, 0, 9, 2, 0, 0, 1, 1], top_p=0.9999)
    assert (drawn[0], drawn[4], drawn[6]) == (8000, 0, logits[6].argmax())


def test_a_search_among_denormals_ends(engine):
    logits = (noise((2, LONG)) * np.float32(1e-42)).astype(np.float32)
    found = probabilities(engine, logits, top_k=[30, 5000], top_p=0.5)
    assert (found[[0, 1], logits.argmax(-1)] > 0).all()
    np.testing.assert_allclose(found.sum(-1, dtype=np.float64), 1, rtol=1e-6)


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("options", [{}, {"top_k": 50}, {"temperature": 0.0}], ids=["row", "pool", "greedy"])
def test_logits_that_change_between_sweeps_give_some_token_or_none(engine, options):
    """A GPU reads the row again for each sweep. By then it may have no candidate, or too many for the pool."""
    from dpctl.memory import MemoryUSMShared

    if engine.device.kind != "cpu":
        pytest.skip("the host may not write to shared memory while a GPU reads it")
    rows, shared = 600, MemoryUSMShared(4 * LONG)
    row, versions = np.frombuffer(shared, np.float32), (noise(LONG), 99, noise(LONG), -np.inf)
    logits = pl.Memory(pl.MemoryDesc((rows, LONG), "f32", strides=(0, 1)), engine, buffer=shared)
    per_row = {name: np.full(rows, value, np.float32) for name, value in (NO_FILTERS | options).items()}
    per_row |= {"top_k": per_row["top_k"].astype(np.int64), "seed": np.arange(rows)}
    placed = {name: Guarded(value, engine).memory for name, value in per_row.items()}
    for _ in range(5):
        row[:] = versions[0]
        drawn = pl.sample(logits, **placed, impl="sampler")
        for values in versions * 400:
            row[:] = values
        assert np.isin(drawn.numpy(), range(-1, LONG)).all()


def test_greedy_takes_the_lowest_index(engine):
    logits = noise((3, LONG))
    logits[0, [8999, 4100, 4099]], logits[1], logits[2, [8999, 8998]] = 99, 2, 99
    assert list(assert_both(engine, logits, temperature=0.0)) == [4099, 0, 8998]


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, -1, :-3], lambda x: x[::-1, 0, ::-2], lambda x: x.T[:5, 0]],
    ids=["last position", "reversed with gaps", "columns"],
)
@pytest.mark.full_on_gpus
def test_strided_rows(engine, view):
    assert_both(engine, view(noise((50, 2, 103))), top_k=20, top_p=0.9)


@each_impl
@pytest.mark.full_on_gpus
def test_softcap_bias_and_mask_come_before_the_temperature(engine, impl):
    logits, bias, mask = noise((5, 301), "bf16", spread=9), noise(301, seed=1), noise((5, 301), seed=2) > 0
    logits[~mask], mask[4] = np.nan, False
    processed = np.where(mask, 8 * np.tanh(exactly(logits) / 8) + bias, -np.inf)
    options, pre_ops = {"temperature": 2.0, "top_k": 30}, {"softcap": 8.0, "bias": bias, "mask": mask}
    expected = oracle.probabilities(processed, **options)
    np.testing.assert_allclose(probabilities(engine, logits, impl, **options, **pre_ops), expected, rtol=1e-5)
    drawn = tokens(engine, logits, impl, **options, **pre_ops)
    assert drawn[4] == -1
    assert expected[range(4), drawn[:4]].all()


def assert_fits(drawn, expected):
    """Chi-squared, with the rare tokens pooled."""
    counts = np.bincount(drawn, minlength=len(expected))
    assert not counts[expected == 0].any()
    order = np.argsort(-expected)[: np.count_nonzero(expected)]
    bins = (expected[order].cumsum() * len(drawn) // 50).astype(int)
    seen, due = np.bincount(bins, counts[order]), np.bincount(bins, expected[order] * len(drawn))
    assert stats.chisquare(seen[due > 0], due[due > 0]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("length", "count", "options"),
    [
        (SHORT, 40000, {}),
        (SHORT, 40000, {"temperature": 3.0, "top_p": 0.4}),
        (SHORT, 40000, {"temperature": 2.0, "top_k": 15, "top_p": 0.95, "min_p": 0.1}),
        (LONG, 2000, {"top_k": 50, "top_p": 0.9}),
        (LONG, 2000, {"temperature": 4.0, "top_p": 0.3}),
    ],
)
def test_the_draws_fit_the_distribution(engine, length, count, options):
    row = noise(length, seed=5)
    assert_fits(tokens(engine, repeated(row, count), **options), oracle.probabilities(row[None], **options)[0])


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("varied", ["row", "offset"])
def test_one_seed_gives_independent_draws_by_row_and_by_offset(engine, varied):
    row, count = noise(6, spread=1), 20000
    steps = {"seed": np.full(2 * count, 9), "offset": np.arange(2 * count)} if varied == "offset" else {"seed": 9}
    first, second = tokens(engine, repeated(row, 2 * count), **steps).reshape(count, 2).T
    single = oracle.probabilities(row[None])[0]
    assert_fits(6 * first + second, np.outer(single, single).ravel())


@pytest.mark.engines("cpu", "cuda")
@pytest.mark.parametrize(("depth", "count"), [(17.5, 2500), pytest.param(20.5, 100000, marks=pytest.mark.full)])
def test_the_far_tail_gets_its_share(engine, depth, count):
    """With 24 random bits no token so far below the best would ever win."""
    row = np.full(262144, -depth, np.float32)
    row[1234] = 0
    hits = np.count_nonzero(tokens(engine, repeated(row, count)) != 1234)
    assert hits > 0
    assert stats.binomtest(hits, count, 1 - oracle.probabilities(row[None])[0, 1234]).pvalue > 1e-3


@pytest.mark.engines("cpu", "cuda")
def test_a_long_flat_bf16_row_is_reached_to_its_end(engine):
    drawn = tokens(engine, repeated(np.zeros(1 << 17, numpy_type("bf16")), 600), top_p=0.9)
    assert_fits(drawn >> 14, np.full(8, 1 / 8))


@pytest.mark.parametrize("word", [0, 2**32 - 1])
def test_the_extreme_random_words_never_choose_a_token_without_weight(word, monkeypatch):
    from primlet.kernels.formulas.sampling import RandomStream

    monkeypatch.setattr(RandomStream, "word", lambda self, math, token: np.full((1, len(token)), word, np.uint32))
    assert pl.sample(np.array([-np.inf, -200, 3, -np.inf], np.float32), seed=0, impl="ref") == 2


@pytest.mark.parametrize("length", [LONG, slow_on_gpus(50257)])
def test_with_its_own_seed_a_token_does_not_depend_on_the_batch(engine, length):
    options = requests(length)
    rows = len(options["top_k"])
    logits, options = noise((rows, length)), options | {"seed": noise(rows, "int64") << 40}
    whole = tokens(engine, logits, offset=3, **options)
    for part in np.s_[:1], np.s_[-1:], np.s_[::-2]:
        own = {name: value[part].copy() for name, value in options.items()}
        np.testing.assert_array_equal(tokens(engine, logits[part].copy(), offset=3, **own), whole[part])
    if engine.device.engine != "sycl":  # where another alignment would cost another compile
        np.testing.assert_array_equal(tokens(engine, shifted(logits, 1), offset=3, **options), whole)


@pytest.mark.full
def test_the_longest_row(engine):
    """Its last index, and a count of all its tokens but one, are still exact in f32."""
    row = np.zeros(1 << 24, np.float32)
    row[-1], row[5] = 1, -1
    assert list(tokens(engine, repeated(row, 3), temperature=[0, 0.01, 1], top_k=[0, 0, 1])) == [len(row) - 1] * 3
    (found,) = probabilities(engine, row[None], top_k=len(row) - 1)
    assert list(np.flatnonzero(found == 0)) == [5]
    assert found[-1] == pytest.approx(np.e / (len(row) - 2 + np.e), rel=1e-6)
