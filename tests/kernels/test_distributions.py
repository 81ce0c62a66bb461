"""Log-probabilities, entropy, the KL divergence and soft targets, with their gradients, on every implementation."""

import numpy as np
import pytest
from scipy import special, stats

import primlet as pl
from tests.support import row_oracle
from tests.support.distribution_oracle import IGNORED, DistributionOracle
from tests.support.number_types import numpy_type
from tests.support.results import on
from tests.support.row_calls import LastAxis, check_call, labels_for, pre_ops_for
from tests.support.runner import EVERY
from tests.support.samples import noise
from tests.support.schedules import SCHEDULES

INF, LOWEST = np.inf, np.finfo(np.float32).min
POLICY = "temperature", "softcap", "mask"


def some_labels(x, count):
    """On the last axis. Each row's first label comes again, and one label is ignored."""
    labels = np.random.default_rng(4).integers(0, x.shape[-1], (*x.shape[:-1], count))
    labels[..., -1] = labels[..., 0]
    labels.flat[1] = IGNORED
    return labels


def targets_for(x, seed=5):
    """They are 0 wherever a logit is -inf or as good as that, and need not sum to 1."""
    targets = np.empty_like(x)
    targets[...] = np.where(x > -1e3, np.exp(noise(x.shape, seed=seed, spread=1)) / x.shape[-1], 0)
    return targets


def hard_rows(like):
    """Rows laid out as `like` is, along its last axis: each kind in turn, from one call to the next."""
    length = like.shape[-1]
    places, plain = np.arange(length), noise(length, seed=6)
    kinds = [
        plain,
        np.where(places == length // 2, 40, plain),  # all but certain
        np.where(places % 3 == 1, plain, -INF),
        np.where(places >= length - 2, plain, -INF),  # whole blocks without an entry
        np.where(places < length // 4, plain, LOWEST),
        np.full(length, -INF),
        np.full(length, LOWEST),
        plain / 100 + 1e4,
        np.linspace(-300, 300, length),  # the peak keeps rising
        30 * plain,
    ]
    count = like[..., 0].size
    for start in range(0, len(kinds), count):
        x = np.empty_like(like)
        with np.errstate(over="ignore"):
            x[...] = np.reshape([kinds[(start + row) % len(kinds)] for row in range(count)], like.shape)
        yield x


def rivals_of(x):
    """Logits of q for those of p, from equal ones to unrelated ones."""
    change = noise(x.shape, seed=7, spread=1)
    rows = [x, x + 1e-3 * change, x + 5 + 0.1 * change, x - 100 + 0.01 * change, 3 * change, np.roll(x, 1, -1)]
    for values in rows:
        rival = np.empty_like(x)
        rival[...] = values
        yield rival


def schedules(*quick_on_gpus):
    quick = "rows", "long-split", "columns-streamed"
    marks = {name: [pytest.mark.full_on_gpus if name in quick else pytest.mark.full] for name in SCHEDULES}
    return pytest.mark.parametrize(
        "schedule", [pytest.param(name, marks=marks[name] * (name not in quick_on_gpus)) for name in SCHEDULES]
    )


def entropy_like(x):
    return np.zeros(x.shape[:-1], np.float32)


def test_the_oracle_agrees_with_scipy_and_with_finite_differences():
    def middle(function, *arguments, **options):
        types = {"out": x.dtype, "entropy_out": x.dtype, "diff_p": x.dtype, "diff_labels": x.dtype}
        found = row_oracle.expected(function, *arguments, types=types, oracle_type=DistributionOracle, **options)
        assert all((each.high - each.low).max() < 1e-10 for each in found.values())
        return {name: (each.low + each.high).astype(float) / 2 for name, each in found.items()}

    def slope(function, at):
        return sum(sign * function(at + sign * 1e-6 * direction).sum() for sign in (1, -1)) / 2e-6

    def policy(x):
        return special.log_softmax(np.where(mask, 5 * np.tanh(x / 5) / 0.7, -INF), -1)

    def log_probs(x):
        return np.where(labels == IGNORED, 0, np.take_along_axis(policy(x), labels.clip(0), -1))

    def entropy(x):
        return stats.entropy(np.exp(policy(x)), axis=-1)

    def divergence(a, b):
        return stats.entropy(special.softmax(a / 2, -1), special.softmax(b / 2, -1), axis=-1)

    def soft_loss(x, targets):
        pulls = weight * (0.9 * targets + 0.1 / 7)
        return np.mean(-(pulls * special.log_softmax(x, -1)).sum(-1) + 0.01 * special.logsumexp(x, -1) ** 2)

    x, other, direction = (noise((3, 7), "f64", seed) for seed in range(3))
    labels, mask, weight = np.array([[0, 0], [IGNORED, 5], [1, 2]]), np.arange(7) != 3, 1 + np.arange(7.0)
    options, loss = {"temperature": 0.7, "softcap": 5.0, "mask": mask}, {"label_smoothing": 0.1, "z_loss": 0.01}
    found = middle(pl.log_probs, x, labels, entropy_out=x, **options)
    pairs = [(found["out"], log_probs(x)), (found["entropy_out"], entropy(x))]
    dx = middle(pl.log_probs_backward, x, labels, 1.0, d_entropy=2.0, **options)["out"]
    pairs += [((dx * direction).sum(), slope(log_probs, x) + 2 * slope(entropy, x))]
    for b in other, x + other / 100:
        found = middle(pl.kl_divergence_backward, x, b, 1.0, diff_p=x, temperature=2.0)
        pairs += [(middle(pl.kl_divergence, x, b, temperature=2.0)["out"], divergence(x, b))]
        pairs += [((found["out"] * direction).sum(), slope(lambda each: divergence(x, each), b))]
        pairs += [((found["diff_p"] * direction).sum(), slope(lambda each, b=b: divergence(each, b), x))]
    found = middle(pl.cross_entropy_backward, x, other, 1.0, diff_labels=x, weight=weight, **loss)
    pairs += [(middle(pl.cross_entropy, x, other, weight=weight, **loss)["out"], soft_loss(x, other))]
    pairs += [((found["out"] * direction).sum(), slope(lambda each: soft_loss(each, other), x))]
    pairs += [((found["diff_labels"] * direction).sum(), slope(lambda each: soft_loss(x, each), other))]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@schedules("rows", "long-split")
def test_log_probs_with_entropy_on_hard_rows(engine, schedule):
    site = LastAxis(engine, schedule)
    for x in hard_rows(site.noise()):
        labels = np.stack([x.argmax(-1), labels_for(x)], -1)
        site.check(pl.log_probs, x, labels, entropy_out=entropy_like(x))


@schedules("long-split")
def test_kl_divergence_on_hard_rows(engine, schedule, pytestconfig):
    """The oracle is slow on long rows, so there each meets only some rivals without --full."""
    site = LastAxis(engine, schedule)
    for turn, x in enumerate(hard_rows(site.noise())):
        step = 3 if x.size > 10**5 and not pytestconfig.getoption("full") else 1
        for rival in list(rivals_of(x))[turn % step :: step]:
            site.check(pl.kl_divergence, x, rival)
        site.check(pl.kl_divergence, site.noise(), x)


@schedules("rows")
def test_soft_targets_on_hard_rows(engine, schedule):
    site = LastAxis(engine, schedule)
    for x in hard_rows(site.noise()):
        for targets in targets_for(x), targets_for(site.noise()):
            site.check(pl.cross_entropy, x, targets, reduction="none")


@pytest.mark.parametrize("length", [77, pytest.param(5001, marks=pytest.mark.full)])
def test_the_gradients_on_hard_rows(engine, tuned, length):
    engine = tuned if length > 77 else engine
    (x,) = hard_rows(noise((37, length)))
    d_row, labels = noise(37, seed=8), some_labels(x, 3)
    impl = EVERY if engine.device.engine == "cpu" else ":elementwise"
    found = [
        check_call(engine, impl, pl.log_probs_backward, x, labels, noise(labels.shape), d_entropy=d_row, in_place=0),
        check_call(engine, impl, pl.cross_entropy_backward, x, targets_for(x), d_row, reduction="none", diff_labels=x),
        *(check_call(engine, impl, pl.kl_divergence_backward, x, each, d_row, diff_p=x) for each in rivals_of(x)),
    ]
    assert np.isfinite(found[0]).all()
    assert not any(np.isnan(each).any() for each in found)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("schedule", ["rows", pytest.param("columns-resident", marks=pytest.mark.full)])
def test_every_option_together_with_nan_under_the_mask_and_in_an_ignored_row(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise()
    labels, options = labels_for(x), pre_ops_for(x, POLICY)
    x[..., ~options["mask"]] = np.nan
    assert not np.isnan(site.check(pl.log_probs, x, labels, entropy_out=entropy_like(x), **options)).any()
    labels[..., 1], x[..., 1, :] = IGNORED, np.nan
    gradients = check_call(engine, EVERY, pl.log_probs_backward, x, labels, 1.5, **options)
    assert not gradients[..., 1, :].any()
    assert not np.isnan(gradients).any()


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("reduction", ["mean", pytest.param("sum", marks=pytest.mark.full)])
def test_every_option_of_soft_targets(engine, reduction):
    x = noise((37, 77))
    options = {"weight": abs(noise(77, seed=3)), "label_smoothing": 0.2, "z_loss": 0.01, "reduction": reduction}
    options |= pre_ops_for(x, ("scale", "temperature", "softcap"))
    check_call(engine, EVERY, pl.cross_entropy, x, targets_for(x), **options)
    check_call(engine, EVERY, pl.cross_entropy_backward, x, targets_for(x), -2.5, in_place=0, diff_labels=x, **options)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("temperature", [None, 0.7])
@pytest.mark.parametrize("distance", [1e-2, 1e-5])
def test_kl_divergence_keeps_its_digits_as_q_approaches_p(engine, distance, temperature):
    """The plain formula in f32 has lost them all from 1e-4 on."""
    a = noise((2, 70001))
    b = a + noise(a.shape, seed=1, spread=distance)
    log_p, log_q = (special.log_softmax(each.astype(np.longdouble) / (temperature or 1), -1) for each in (a, b))
    found = check_call(engine, EVERY, pl.kl_divergence, a, b, temperature=temperature)
    assert abs(found / (np.exp(log_p) * (log_p - log_q)).sum(-1) - 1).max() < 1e-5


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("fill", [LOWEST, -INF])
def test_what_p_hides_with_the_lowest_number_counts_for_nothing_whatever_q_holds_there(engine, fill):
    a, b = noise((2, 70001)), noise((2, 70001), seed=1)
    a[:, 50:], b[:, 50::2] = LOWEST, fill
    p, q = (special.softmax(each.astype(float), -1) for each in (a, b))
    found = np.asarray(pl.kl_divergence(*on(engine, [a, b])))
    np.testing.assert_allclose(found, stats.entropy(p, q, axis=-1), rtol=1e-5)


@pytest.mark.full_on_gpus
def test_a_token_that_is_all_but_certain_keeps_its_digits(engine):
    x = np.full((37, 77), -INF, np.float32)
    x[:, 5], x[:, 70] = 7, -13
    found = pl.log_probs(*on(engine, [x, np.full((37, 2), 5)]), return_entropy=True)
    np.testing.assert_allclose(np.asarray(found[0]), -np.exp(-20), rtol=1e-5)
    np.testing.assert_allclose(np.asarray(found[1]), 21 * np.exp(-20), rtol=1e-5)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("spoiler", [np.nan, INF])
def test_nan_or_infinity_spoils_its_own_row_alone(engine, spoiler):
    x, clean = noise((37, 77)), noise((37, 77), seed=1)
    x[3, 11] = spoiler
    calls = [(pl.entropy, x), (pl.kl_divergence, x, clean), (pl.kl_divergence, clean, x)]
    for function, *arrays in calls:
        assert np.flatnonzero(np.isnan(np.asarray(function(*on(engine, arrays))))).tolist() == [3]


@pytest.mark.engines("sycl", "cuda")
def test_a_label_out_of_range_on_a_device_spoils_its_row_and_no_memory(engine):
    x = noise((37, 77))
    labels, d_row = some_labels(x, 3), noise(37, seed=8)
    labels[2, 0], labels[5, 1] = 77, -(2**40)
    found = check_call(engine, ":elementwise", pl.log_probs_backward, x, labels, noise(labels.shape), d_entropy=d_row)
    assert np.flatnonzero(np.isnan(found[0]).any(-1)).tolist() == [2, 5]


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["bf16", "f16", "f64"])
@pytest.mark.parametrize("shape", [(37, 77), (5, 4096), (2, 21, 12), (3, 1)], ids=str)
def test_other_types_and_axes(engine, dtype, shape):
    x, other, real = noise(shape, dtype), noise(shape, dtype, seed=1), numpy_type("f64" if dtype == "f64" else "f32")
    labels, rows = labels_for(x, 1, np.int32), noise(np.delete(shape, 1), seed=2)
    targets = special.softmax(other.astype(float), 1).astype(x.dtype)
    for function, *arguments in (pl.log_probs, labels), (pl.entropy,), (pl.kl_divergence, other):
        check_call(engine, EVERY, function, x, *arguments, 1, dtype=real, temperature=1.3)
    check_call(engine, EVERY, pl.cross_entropy, x, targets, 1, dtype=real)
    check_call(engine, EVERY, pl.cross_entropy_backward, x, targets, 1.0, 1)
    check_call(engine, EVERY, pl.log_probs_backward, x, labels, rows, 1, temperature=1.3)
    check_call(engine, EVERY, pl.entropy_backward, x, rows, 1, temperature=1.3, in_place=0)
    for by in "pq":
        check_call(engine, EVERY, pl.kl_divergence_backward, x, other, rows, 1, by=by, temperature=1.3, in_place=1)


@pytest.mark.full
def test_the_bounds_hold_on_rows_of_four_million(engine):
    for x in hard_rows(noise((2, 1 << 22))):
        check_call(engine, EVERY, pl.entropy, x)
        check_call(engine, EVERY, pl.cross_entropy, x, targets_for(x), reduction="none")
        check_call(engine, EVERY, pl.kl_divergence, noise(x.shape), x)
