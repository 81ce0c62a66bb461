"""Scales and post-op chains, fused into the kernels of both directions."""

import itertools

import numpy as np
import pytest

import primlet as pl
from tests.support.chains import eltwise, longest_chain, operand, tensor_op
from tests.support.functions import BINARY, COMPARISONS, ELTWISE
from tests.support.guarded import shifted
from tests.support.oracle import expected
from tests.support.runner import EVERY, check
from tests.support.samples import BACKWARD, FORWARD, LOG_BACKWARD, LOG_FORWARD, noise
from tests.support.schedules import site_of

both_directions = pytest.mark.parametrize("mode", [FORWARD, BACKWARD], ids=str)
TENSOR_OPS = (*BINARY, "select", "prelu")
ALIASES = [f"{name}_use_dst_for_bwd" for name in ("relu", "elu", "tanh", "logistic", "exp", "sqrt", "clip_v2")]


def test_the_longest_chain_has_every_function_and_each_step_shows_in_its_result():
    x, old = noise((2, 37, 77))
    chain = longest_chain(x.shape)
    assert len(chain) == 32
    assert {op.alg for op in chain if isinstance(op, pl.EltwiseOp)} == set(ELTWISE)
    right = expected([x], post_ops=chain, old=old, src_scale=40.0)
    assert not np.isnan(right.low).any()
    for source, steps in [(-x, chain), *((x, chain[:place] + chain[place + 1 :]) for place in range(32))]:
        wrong = expected([source], post_ops=steps, old=old, src_scale=40.0)
        assert ((wrong.high < right.low) | (wrong.low > right.high) | np.isnan(wrong.low)).any()


@pytest.mark.parametrize(
    ("schedule", "mode", "scale"), [("rows", FORWARD, 40.0), ("long-streamed", LOG_BACKWARD, 0.25)], ids=str
)
@pytest.mark.full_on_gpus
def test_a_chain_of_32_with_every_eltwise_function(engine, schedule, mode, scale):
    site = site_of(engine, schedule, mode)
    chain = longest_chain(site.shape)
    options = {"alg": mode.alg, "post_ops": chain, "out": noise(site.shape, seed=9), "src_scale": scale, "dst_scale": 3}
    site.check(*mode.inputs(site.shape, axis=1), **options)


@pytest.mark.parametrize(
    ("schedule", "mode"),
    [
        ("rows", BACKWARD),
        ("long-split", FORWARD),
        ("columns-resident", LOG_FORWARD),
        ("columns-streamed", BACKWARD),
        ("ref", LOG_BACKWARD),
    ],
    ids=str,
)
@pytest.mark.full_on_gpus
def test_scales_and_operands_that_broadcast_every_way(engine, schedule, mode):
    site = site_of(engine, schedule, mode)
    dims = range(len(site.shape))
    spans = [each for count in range(len(dims) + 1) for each in itertools.combinations(dims, count)]
    steps = zip(itertools.cycle(["mul", "add", "prelu", "sub"]), spans, itertools.cycle(["f32", "bf16", "f32", "s8"]))
    chain = [tensor_op(name, site.shape, each, dtype, seed) for seed, (name, each, dtype) in enumerate(steps)]
    inputs = mode.inputs(site.shape, axis=1)
    options = {"alg": mode.alg, "post_ops": [*chain, pl.SumOp(-0.5)], "src_scale": 40.0, "dst_scale": -0.3}
    site.check(*inputs, out=noise(site.shape, seed=9), **options)
    site.check(*inputs, in_place=True, **options)


def test_a_chain_of_every_comparison(engine):
    """Each result, 0 or 1, meets an operand of 0s and 1s, so the later steps see ties."""
    site = site_of(engine, "rows", FORWARD)
    bits = [operand(site.shape, [0, 1], "u8", seed) % 2 for seed in range(len(COMPARISONS))]
    results = site.check(noise(site.shape), src_scale=77.0, post_ops=list(map(pl.BinaryOp, COMPARISONS, bits)))
    assert set(results.ravel()) == {0, 1}


def test_a_sum_with_a_zero_point_reads_the_output_as_another_type(engine):
    site = site_of(engine, "rows", FORWARD)
    old = np.random.default_rng(0).integers(0, 256, site.shape, np.uint8)
    site.check(noise(site.shape), out=old, src_scale=200.0, post_ops=[pl.SumOp(0.5, zero_point=-20, dtype="s8")])


def test_operands_may_be_any_view(engine):
    site = site_of(engine, "rows", FORWARD)
    rows, length = site.shape
    views = [noise((length, rows)).T, noise(site.shape, seed=1)[::-1, ::-1], shifted(noise(site.shape, "f16", 2), 1)]
    site.check(noise(site.shape, seed=3), post_ops=[pl.BinaryOp("mul", view) for view in views])


@pytest.mark.engines("cpu")
@both_directions
@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("name", [*ELTWISE, *ALIASES])
def test_each_eltwise_function_alone(engine, name, dtype, mode):
    chain = [tensor_op("add", (9, 77), [0, 1], dtype), eltwise(name)]
    check(engine, EVERY, *mode.inputs((9, 77), dtype=dtype), src_scale=8.0, post_ops=chain)


@pytest.mark.engines("cpu")
@both_directions
@pytest.mark.parametrize("spans", [(), (0,), (1,), (2,), (0, 2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize("name", TENSOR_OPS)
def test_each_binary_algorithm_alone(engine, name, spans, mode):
    shape = (3, 5, 7)
    check(engine, EVERY, *mode.inputs(shape, 1), axis=1, src_scale=4.0, post_ops=[tensor_op(name, shape, spans)])


@pytest.mark.engines("cpu")
@both_directions
@pytest.mark.parametrize("scales", [{"src_scale": 0.0}, {"src_scale": -3.0}, {"dst_scale": 1e-30}, {"dst_scale": 3e38}])
def test_each_scale_alone(engine, scales, mode):
    check(engine, EVERY, *mode.inputs((9, 77)), post_ops=[pl.EltwiseOp("linear", 1, 1000)], **scales)


@pytest.mark.full
@pytest.mark.parametrize(("name", "mode"), list(zip([*ELTWISE, *TENSOR_OPS], itertools.cycle([FORWARD, BACKWARD]))))
def test_each_post_op_in_a_kernel_of_its_own(engine, name, mode):
    site = site_of(engine, "rows", mode)
    step = eltwise(name) if name in ELTWISE else tensor_op(name, site.shape, [0, 1])
    site.check(*mode.inputs(site.shape), src_scale=8.0, post_ops=[step])
