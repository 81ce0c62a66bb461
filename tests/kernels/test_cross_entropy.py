"""Cross-entropy and its gradient, on every implementation."""

import tracemalloc

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle, row_oracle
from tests.support.guarded import shifted
from tests.support.optional import import_peer
from tests.support.results import on
from tests.support.row_calls import LastAxis, check_call, descriptor_of, labels_for, pre_ops_for
from tests.support.runner import EVERY
from tests.support.samples import noise
from tests.support.schedules import SCHEDULES

IGNORED = -100
SHAPE = (37, 77)


def weights(classes):
    return 0.1 + abs(noise(classes, seed=3, spread=1))


def every_option(x):
    options = {"weight": weights(x.shape[-1]), "label_smoothing": 0.2, "z_loss": 0.01, "reduction": "none"}
    return options | pre_ops_for(x, ("scale", "temperature", "softcap"))


def check_both(engine, impl, x, labels, axis=-1, *, d_loss=1.5, dtype=None, **options):
    """The losses, and the gradients written over the logits. On a GPU, EVERY stands for the rows kernels alone."""
    impl = impl or (EVERY if engine.device.engine == "cpu" else ":rows")
    losses = check_call(engine, impl, pl.cross_entropy, x, labels, axis, dtype=dtype, **options)
    return losses, check_call(engine, impl, pl.cross_entropy_backward, x, labels, d_loss, axis, in_place=0, **options)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_the_oracle_agrees_with_torch(reduction):
    torch = import_peer("torch")
    x, weight = noise((4, 7, 3), "f64"), weights(7).astype(np.float64)
    labels, d_loss = labels_for(x, 1), noise((4, 3) if reduction == "none" else (), "f64")
    options = {"ignore_index": 6, "label_smoothing": 0.2, "reduction": reduction}
    leaf, target = torch.tensor(x, requires_grad=True), torch.tensor(labels)
    z = 5 * torch.tanh(leaf * 0.7 / 1.3 / 5)
    z_term = 0.01 * z.logsumexp(1) ** 2 * (target != 6)
    divisor = weight[labels][labels != 6].sum() if reduction == "mean" else 1
    loss = torch.nn.functional.cross_entropy(z, target, torch.tensor(weight), **options)
    loss = loss + (z_term if reduction == "none" else z_term.sum() / divisor)
    loss.backward(torch.tensor(d_loss))
    options |= {"weight": weight, "z_loss": 0.01, "scale": 0.7, "temperature": 1.3, "softcap": 5.0, "axis": 1}
    for function, more, answer in (
        (pl.cross_entropy, [], loss.detach()),
        (pl.cross_entropy_backward, [d_loss], leaf.grad),
    ):
        (interval,) = row_oracle.expected(function, x, labels, *more, types={"out": x.dtype}, **options).values()
        oracle.assert_within(np.atleast_1d(answer.numpy()), interval)
        assert (interval.high - interval.low).max() < 1e-11


@pytest.mark.parametrize(
    "schedule",
    [pytest.param(each, marks=[pytest.mark.full_on_gpus] * (each not in ("rows", "long-split"))) for each in SCHEDULES],
)
def test_the_mean_loss_in_every_schedule(engine, schedule):
    site = LastAxis(engine, schedule)
    x = site.noise()
    labels = labels_for(x)
    labels.flat[1] = IGNORED
    check_both(site.engine, site.impl, x, labels)


@pytest.mark.parametrize(
    "schedule",
    [
        "rows",
        pytest.param("columns-resident", marks=pytest.mark.full_on_gpus),
        pytest.param("long-streamed", marks=pytest.mark.full_on_gpus),
        pytest.param("ref", marks=pytest.mark.full),
    ],
)
@pytest.mark.parametrize("spoiler", ["logits", "temperature"])
def test_every_option_together_and_an_ignored_row_that_holds_anything(engine, schedule, spoiler):
    site = LastAxis(engine, schedule)
    x = site.noise()
    labels, options = labels_for(x), every_option(x)
    labels[..., 1] = IGNORED
    (x if spoiler == "logits" else options["temperature"])[..., 1, :] = np.nan
    losses, gradients = check_both(site.engine, site.impl, x, labels, d_loss=noise(labels.shape), **options)
    assert not losses[..., 1].any()
    assert not gradients[..., 1, :].any()


PAIRS = {
    "weighted mean": {"weight": weights(2 * 77)[::-2], "ignore_index": 76},
    "smoothed sum": {"label_smoothing": 0.1, "reduction": "sum", "temperature": 0.6},
    "all smoothing, weighted": {"label_smoothing": 1.0, "weight": weights(77).astype(np.float16)},
    "mean with z-loss": {"z_loss": 0.1, "softcap": 30.0, "ignore_index": 0},
}


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("options", PAIRS.values(), ids=PAIRS)
def test_options(engine, options):
    x = noise(SHAPE)
    check_both(engine, EVERY, x, labels_for(x), d_loss=np.array([-2.5], np.float32), **options)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize(
    ("dtype", "label_type"), [("bf16", np.int32), ("f16", np.uint8), ("f64", np.uint64), ("f32", np.int8)]
)
def test_types_with_misaligned_logits_and_strided_labels(engine, dtype, label_type):
    x = shifted(noise(SHAPE, dtype), 1)
    labels = np.repeat(labels_for(x, dtype=label_type), 2)[::-2]
    check_both(engine, EVERY, x, labels, dtype="f32" if dtype == "bf16" else None)


@pytest.mark.full_on_gpus
def test_an_unsigned_label_is_not_taken_for_a_negative_ignore_index(engine):
    x = noise((3, 200))
    check_both(engine, EVERY, x, np.full(3, IGNORED).astype(np.uint8))


@pytest.mark.full_on_gpus
def test_the_classes_on_axis_1_of_nchw(engine):
    x = noise((2, 21, 3, 4))
    impl = EVERY if engine.device.engine == "cpu" else ":columns"
    check_both(engine, impl, x, labels_for(x, 1), 1, weight=weights(21), label_smoothing=0.1)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_one_row_of_rank_1_takes_a_plain_number_as_its_label(engine, reduction):
    x = np.array([1, 2, 3], np.float32)
    loss = pl.cross_entropy(x, 2, reduction=reduction, engine=engine)
    gradient = pl.cross_entropy_backward(x, 2, 1.0, reduction=reduction, engine=engine)
    assert loss.shape == ()
    np.testing.assert_allclose([loss, *gradient], [0.40760596, 0.09003057, 0.24472847, -0.33475904], rtol=3e-6)


@pytest.mark.full_on_gpus
def test_the_mean_of_very_many_rows(engine):
    x = noise((200_003, 2))
    check_both(engine, EVERY, x, labels_for(x))


def test_huge_logits_lose_nothing_to_cancellation(engine):
    x = np.full(SHAPE, -np.inf, np.float32)
    x[:, :2] = np.resize([1e8, -3e38, 3e38], (SHAPE[0], 1))
    losses, gradients = check_both(engine, EVERY, x, np.ones(SHAPE[0], np.int64), d_loss=SHAPE[0])
    np.testing.assert_allclose(losses, 0.69314718, rtol=3e-6)
    np.testing.assert_allclose(gradients, np.broadcast_to([0.5, -0.5] + [0] * 75, gradients.shape), rtol=3e-6)


def test_with_every_row_ignored_the_mean_is_nan_and_the_gradient_zero_as_in_torch(engine):
    losses, gradients = check_both(engine, EVERY, noise(SHAPE), np.full(SHAPE[0], IGNORED))
    assert np.isnan(losses).all()
    assert not gradients.any()


@pytest.mark.full_on_gpus
@pytest.mark.parametrize(("reduction", "answer"), [("mean", np.nan), ("sum", 0), ("none", [])])
def test_no_rows(engine, reduction, answer):
    x, labels, options = np.zeros((0, 5), np.float32), np.zeros(0, np.int64), {"reduction": reduction, "engine": engine}
    np.testing.assert_array_equal(pl.cross_entropy(x, labels, **options), np.array(answer, np.float32), strict=True)
    assert pl.cross_entropy_backward(x, labels, 1.0, weight=weights(5), label_smoothing=0.1, **options).shape == x.shape


OUT_OF_RANGE = [77, -1, 2**32 + 3, 2**63 - 1, -(2**63)]


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("impl", ["jit", "ref"])
@pytest.mark.parametrize("label", OUT_OF_RANGE)
def test_a_label_out_of_range_is_refused_before_any_write_even_in_a_repeated_call(engine, impl, label):
    x, loss = noise(SHAPE), np.zeros((), np.float32)
    labels, options = labels_for(x), {"engine": engine, "impl": impl}
    calls = [
        lambda: pl.cross_entropy(x, labels, out=loss, **options),
        lambda: pl.cross_entropy_backward(x, labels, 1.0, out=x, **options),
    ]
    for call in calls * 2:
        call()
    labels[-1], before = label, (x.tobytes(), loss.tobytes())
    for call in calls:
        with pytest.raises(pl.InvalidArgumentError, match=f"a label is {label} but must be from 0 to 76"):
            call()
    assert (x.tobytes(), loss.tobytes()) == before


@pytest.mark.engines("sycl", "cuda")
def test_on_a_device_a_label_out_of_range_spoils_its_own_row_only(engine):
    x = noise(SHAPE)
    labels, count = labels_for(x), len(OUT_OF_RANGE)
    labels[:count] = OUT_OF_RANGE
    (losses,), (gradient,) = check_both(engine, EVERY, x, labels, d_loss=noise(SHAPE[0]), **every_option(x))
    spoilt = np.arange(SHAPE[0]) < count
    assert (np.isnan(losses) == spoilt).all()
    assert (np.isnan(gradient) == spoilt[:, None]).all()
    labels = on(engine, labels)  # on the host they would be checked
    assert np.isnan(pl.cross_entropy(x, labels, engine=engine))
    assert (np.isnan(pl.cross_entropy_backward(x, labels, 1.0, engine=engine)) == spoilt[:, None]).all()


@pytest.mark.parametrize(
    ("function", "more"), [(pl.cross_entropy, []), (pl.cross_entropy_backward, [1.0])], ids=["forward", "backward"]
)
def test_the_workspace_grows_with_the_rows_only(engine, function, more):
    def workspace(rows, classes):
        x = np.broadcast_to(np.zeros(classes, np.float32), (rows, classes))
        pd = descriptor_of(engine, None, function, x, labels_for(x), *more, label_smoothing=0.1, z_loss=0.1)
        return pd._problem.workspace_bytes

    assert workspace(4096, 16) == workspace(4096, 128256) < 4096 * 24


@pytest.mark.engines("cpu")
def test_a_training_step_allocates_under_a_hundredth_of_the_logits(engine):
    x = noise((64, 30001))
    labels = labels_for(x)

    def step():
        pl.cross_entropy(x, labels, engine=engine)
        pl.cross_entropy_backward(x, labels, 1.0, out=x, engine=engine)

    step()
    tracemalloc.start()
    try:
        step()
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 100
    finally:
        tracemalloc.stop()
