"""Reductions and norms on blocked layouts. An input's padding holds huge numbers, and an output's must end as zeros."""

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle, row_oracle
from tests.support.devices import ARC_A, configured_as
from tests.support.guarded import OTHER_BYTE, Tagged, guarded
from tests.support.optional import slow_on_gpus
from tests.support.row_calls import descriptor_of
from tests.support.runner import EVERY, with_successors
from tests.support.samples import noise

POSITIVE_BYTE, NEGATIVE_BYTE = 0x7E, 0xFE


def placed(engine, values, tag=None, guard=POSITIVE_BYTE):
    return guarded(Tagged(values, tag) if tag else values, engine, guard=guard)


def reduced(engine, x, tag, alg, axis, old, dst_tag, **options):
    """From each implementation, over an output that holds `old`."""
    src = placed(engine, x, tag, NEGATIVE_BYTE if alg == "min" else POSITIVE_BYTE)
    options |= {"keepdims": old.ndim == x.ndim}
    out = placed(engine, old, dst_tag).memory
    for pd in with_successors(descriptor_of(engine, EVERY, pl.reduce, src.memory, alg, axis, out=out, **options)):
        dst = placed(engine, old, dst_tag, OTHER_BYTE)
        pl.reduce(src.memory, alg, axis, out=dst.memory, engine=engine, impl=pd.impl_name, **options)
        yield dst.result()
    src.assert_unchanged()


@pytest.mark.parametrize(
    ("alg", "shape", "tag", "axis", "dst_tag"),
    [
        ("mean", (3, 19, 5, 7), "aBcd16b", (2, 3), "aBcd8b"),
        slow_on_gpus("min", (5, 19, 3), "ABc4a8b", (0, 1), "aBc16b"),
        slow_on_gpus("max", (3, 21, 5), "ABc2b4a4b", (1,), None),
        slow_on_gpus("prod", (2, 7, 3), "aBc8b", (1, 2), "A4a"),
        slow_on_gpus("sum", (3, 1, 5), "aBc8b", (1,), "Ba4b"),
        slow_on_gpus("sum", (3, 9000), "aB16b", (0, 1), "A4a"),
        slow_on_gpus("sum", (3, 19, 40), None, (2,), "aBc16b"),
    ],
)
def test_a_reduction(engine, alg, shape, tag, axis, dst_tag):
    x = 1 + abs(noise(shape, spread=1))
    keepdims = dst_tag not in ("A4a", "Ba4b")
    exact = np.atleast_1d(getattr(x.astype("f8"), alg)(axis, keepdims=keepdims))
    old = np.full(exact.shape, np.nan, "f4")
    for result in reduced(engine, x, tag, alg.replace("prod", "mul"), axis, old, dst_tag):
        np.testing.assert_allclose(result, exact, rtol=2e-6)


@pytest.mark.full_on_gpus
def test_a_norm_with_blocked_post_ops(engine):
    x, old, other = noise((3, 19, 6)), noise((3, 1, 6), seed=1), noise((3, 1, 6), seed=2)
    old, other = abs(old), abs(other)
    chain = [pl.SumOp(), pl.BinaryOp("mul", placed(engine, other, "Abc2a").memory)]
    exact = (np.sqrt((x.astype("f8") ** 2).sum(1, keepdims=True) + 3) + old) * other
    for result in reduced(engine, x, "aBc8b", "norm_lp_sum", 1, old, "abC4c", p=2, eps=3.0, post_ops=chain):
        np.testing.assert_allclose(result, exact, rtol=2e-6)


@pytest.mark.parametrize(("alg", "dtype"), [("sum", "i8"), slow_on_gpus("min", "u8"), slow_on_gpus("max", "i8")])
def test_integers_stay_exact(engine, alg, dtype):
    x = np.random.default_rng(0).integers(2**57, 2**58, (3, 19, 2), dtype)
    x = {"sum": x, "min": ~x, "max": -x}[alg]
    exact = getattr(x, alg)(1, keepdims=True)
    for result in reduced(engine, x, "aBc8b", alg, 1, ~exact, "aBc4b"):
        assert result.tolist() == exact.tolist()


@pytest.mark.engines("sycl")
def test_totals_wait_in_f32_on_a_device_without_f64(engine):
    x, halve = np.arange(0, 4 * 57, 4, "i4").reshape(3, 19), [pl.EltwiseOp("linear", 0.5, 0.0)]
    exact = x[:, 9:10] // 2
    for result in reduced(configured_as(engine, ARC_A), x, "aB8b", "mean", 1, ~exact, None, post_ops=halve):
        assert result.tolist() == exact.tolist()


def test_a_reduction_has_a_limit_on_dimensions_and_blocks():
    src, dst = pl.MemoryDesc((4,) * 12, "f32", "Abcdefghijkl2a"), pl.MemoryDesc((1,) * 12, "f32")
    with pytest.raises(pl.UnimplementedError, match=r"13 dimensions and blocks .* the limit is 12"):
        pl.Reduction.pd("cpu", src, dst, "sum")


def check_norm(engine, function, tag, *arguments, outputs, **options):
    """Arrays of x's shape get the tag. Returns the names of the implementations."""

    def place(values, guard=POSITIVE_BYTE):
        return placed(engine, values, tag if values.shape == arguments[0].shape else None, guard)

    def call(action, **more):
        written = {name: place(np.full_like(each, np.nan), OTHER_BYTE) for name, each in outputs.items()}
        named = {name: each.memory for name, each in (written | {key: place(options[key]) for key in options}).items()}
        return action(*(place(each).memory for each in arguments), **named, **more), written

    further = {name: each for name, each in outputs.items() if name != "out"}
    types = {name: each.dtype for name, each in outputs.items()}
    intervals = row_oracle.expected(function, *arguments, types=types, **options, **further)
    first, _ = call(lambda *given, **named: descriptor_of(engine, EVERY, function, *given, **named))
    names = [pd.impl_name for pd in with_successors(first)]
    for impl in names:
        for name, output in call(function, impl=impl)[1].items():
            oracle.assert_within(output.result(), intervals[name], f"{name} of {impl}")
    return names


NORM_LAYOUTS = [
    ((30, 75), "AB12a16b"),
    slow_on_gpus((5, 75), "aB16b"),
    slow_on_gpus((21, 40), "Ab8a"),
    slow_on_gpus((5, 70), "AB16b16a"),
    slow_on_gpus((2, 19, 24), "aBc16b"),
    slow_on_gpus((2, 70001), "aB16b"),
]


@pytest.mark.parametrize(("shape", "tag"), NORM_LAYOUTS)
@pytest.mark.parametrize("norm", [pl.layer_norm, slow_on_gpus(pl.rms_norm)])
def test_a_norm_forward(engine, norm, shape, tag):
    x, weight = noise(shape) + 100, noise(shape[-1:], seed=1)
    outputs = {"out": x, "residual_out": x}
    names = check_norm(engine, norm, tag, x, outputs=outputs, weight=weight, residual=noise(shape, seed=2))
    is_left_to_numpy = tag.startswith("AB") or (tag == "aB16b" and norm is pl.layer_norm)
    assert names[0].endswith("ref:any" if is_left_to_numpy and engine.device.engine == "cpu" else ":blocked")


@pytest.mark.parametrize(("shape", "tag"), NORM_LAYOUTS)
@pytest.mark.parametrize(
    ("gradient", "further"),
    [
        (pl.layer_norm_backward, ("diff_weight", "diff_bias")),
        slow_on_gpus(pl.layer_norm_backward, ()),
        slow_on_gpus(pl.rms_norm_backward, ()),
    ],
)
def test_a_norm_backward(engine, shape, tag, gradient, further):
    x, weight = noise(shape) + 100, noise(shape[-1:], seed=1)
    outputs = {"out": x} | dict.fromkeys(further, weight)
    check_norm(engine, gradient, tag, x, noise(shape, seed=2), outputs=outputs, weight=weight)


@pytest.mark.parametrize(("tag", "dst_tag"), [(None, None), slow_on_gpus("aB16b", "AB4a8b")])
def test_given_statistics_make_a_map_with_a_residual_in_place(engine, tag, dst_tag):
    x, residual, mean = (abs(noise(shape, seed=seed)) for seed, shape in enumerate([(5, 75), (5, 75), (5,)]))
    mean, variance, total = -mean, 1 + mean, x + residual
    exact = (total.astype("f8") - mean[:, None]) / np.sqrt(variance[:, None].astype("f8") + 1e-5)
    src, others = placed(engine, x, tag), {"mean": placed(engine, mean), "variance": placed(engine, variance)}
    dst_desc = placed(engine, x, dst_tag).desc
    first = pl.LayerNormForward.pd(engine, src.desc, dst_desc, flags="G", residual=src.desc, residual_out=src.desc)
    assert first.impl_name.endswith(":elementwise")
    for pd in with_successors(first):
        dst, both = placed(engine, x * np.nan, dst_tag, OTHER_BYTE), placed(engine, residual, tag, OTHER_BYTE)
        named = {name: each.memory for name, each in (others | {"residual": both, "residual_out": both}).items()}
        pl.LayerNormForward(pd)(src.memory, dst.memory, **named)
        np.testing.assert_array_equal(both.result(), total)
        np.testing.assert_allclose(dst.result(), exact, rtol=1e-6)


def test_softmax_sums_the_gradient_of_a_shared_bias(engine):
    y, dy = abs(noise((5, 19, 3))), noise((5, 19, 3), seed=1)
    y /= y.sum(1, keepdims=True)
    exact = y * (dy - (y.astype("f8") * dy).sum(1, keepdims=True))
    inputs, old = [placed(engine, each, "ABc4a8b").memory for each in (y, dy)], y * np.nan
    dx, diff_bias = placed(engine, old, "ABc4a8b", OTHER_BYTE), placed(engine, old[:1].copy(), guard=OTHER_BYTE)
    pl.softmax_backward(*inputs, 1, diff_bias=diff_bias.memory, out=dx.memory)
    np.testing.assert_allclose(dx.result(), exact, atol=1e-6)
    np.testing.assert_allclose(diff_bias.result(), exact.sum(0, keepdims=True), atol=4e-6)
    if engine.device.engine != "cpu":
        with pytest.raises(pl.UnimplementedError, match="diff_bias is aBc8b, which is blocked"):
            pl.softmax_backward(*inputs, 1, diff_bias=placed(engine, old[:1], "aBc8b").memory, out=dx.memory)


@pytest.mark.parametrize(("shape", "tag"), [((21, 32), "aB16b"), slow_on_gpus((21, 40), "AB8a16b")])
def test_plain_statistics_beside_blocks(engine, shape, tag):
    x = noise(shape) + 100
    src = placed(engine, x, tag)
    for pd in with_successors(pl.LayerNormForward.pd(engine, src.desc, src.desc)):
        mean, variance = (placed(engine, x[:, 0] * np.nan, guard=OTHER_BYTE) for _ in range(2))
        pl.LayerNormForward(pd)(src.memory, placed(engine, x, tag).memory, mean=mean.memory, variance=variance.memory)
        np.testing.assert_allclose(mean.result(), x.astype("f8").mean(1), rtol=1e-6)
        np.testing.assert_allclose(variance.result(), x.astype("f8").var(1), rtol=1e-5)
