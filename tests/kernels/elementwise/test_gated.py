"""Gated activations in both directions: each function, the types, the layouts, and what is refused."""

import numpy as np
import pytest

import primlet as pl
from tests.support.chains import eltwise
from tests.support.functions import EVERY_ELTWISE
from tests.support.guarded import NAN_BYTE, OTHER_BYTE, Tagged, guarded
from tests.support.maps import Eltwise, Gradient
from tests.support.number_types import numpy_type
from tests.support.oracle import Oracle, assert_within
from tests.support.runner import poison, require_types, with_successors
from tests.support.samples import noise

SILU = pl.EltwiseOp("silu")


def values_of(tensor):
    return tensor.values if isinstance(tensor, Tagged) else tensor


def intervals(function, gate, up, dy=None):
    """Of the result, or of the gradients by the gate and by up."""
    oracle = Oracle("f64" if gate.dtype == np.float64 else "f32")
    with np.errstate(all="ignore"):
        products = [(Eltwise(function).interval(oracle, gate), up if dy is None else dy)]
        if dy is not None:
            products.insert(0, (Gradient(function).interval(oracle, gate, dy), up))
        return oracle, [oracle.epilogue(each, post_ops=[pl.BinaryOp("mul", factor)]) for each, factor in products]


def check(engine, function, *inputs, outputs=None, in_place=None, impl=""):
    """Forward for two inputs and backward for three, on each implementation. `outputs` give layouts and types."""
    values = list(map(values_of, inputs))
    require_types(engine, values[0].dtype)
    oracle, exact = intervals(function, *values)
    outputs = list(outputs or [np.zeros(each.shape, each.dtype) for each in values[: len(exact)]])
    exact = [oracle.stored(each, values_of(output).dtype) for each, output in zip(exact, outputs)]

    def placed():
        sources = [guarded(each, engine) for each in inputs]
        starts = [poison(each, values_of(output).dtype) for each, output in zip(exact, outputs)]
        results = [guarded(output, engine, start, OTHER_BYTE) for output, start in zip(outputs, starts)]
        if in_place is not None:
            results[0] = sources[in_place] = guarded(inputs[in_place], engine, guard=NAN_BYTE)
        return sources, results

    (gate, up, *dy), (main, *second) = ([each.desc for each in side] for side in placed())
    names = function.alg, function.alpha, function.beta
    if dy:
        first = pl.GatedBackward.pd(engine, main, *dy, gate, up, *names, diff_up=next(iter(second), None), impl=impl)
    else:
        first = pl.GatedForward.pd(engine, gate, up, main, *names, impl=impl)
    for pd in with_successors(first):
        sources, results = placed()
        primitive = (pl.GatedBackward if dy else pl.GatedForward)(pd)
        options = {"diff_up": results[1].memory} if second else {}
        primitive(*(each.memory for each in (*sources, results[0])), **options)
        for result, interval in zip(results, exact):
            assert_within(result.result(), interval, pd.impl_name)
        for source in sources:
            if source is not results[0]:
                source.assert_unchanged()


def check_both(engine, function, gate, up, dy, **options):
    check(engine, function, gate, up, **options)
    check(engine, function, gate, up, dy, **options)


def three(shape, dtype="f32"):
    return [noise(shape, dtype, seed, spread=1.5) for seed in range(3)]


@pytest.mark.parametrize(
    "alg", ["silu", *(pytest.param(each, marks=pytest.mark.full_on_gpus) for each in ("gelu", "gelu_tanh"))]
)
def test_swiglu_and_geglu(tuned, alg):
    gate, up, dy = three(1003)
    gate[:7] = np.nan, np.inf, -np.inf, 0.0, -0.0, 90.0, -90.0
    check_both(tuned, pl.EltwiseOp(alg), gate, up, dy)


@pytest.mark.full
@pytest.mark.parametrize("name", [each for each in EVERY_ELTWISE if each != "round"])
def test_each_function(engine, name):
    check_both(engine, eltwise(name), *three(77))


def test_the_halves_of_one_tensor_and_of_its_gradient(tuned):
    both, gradients = noise((5, 272), "bf16"), np.zeros((5, 272), numpy_type("bf16"))
    check(tuned, SILU, *np.hsplit(both, 2), impl=":elementwise")
    dy = noise((5, 136), "bf16", 1)
    check(tuned, SILU, *np.hsplit(both, 2), dy, outputs=np.hsplit(gradients, 2), impl=":elementwise")


LAYOUTS = {
    "interleaved": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "transposed": lambda array: np.ascontiguousarray(array.T).T,
    "blocked": lambda array: Tagged(array, "aB16b"),
}


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_gradient_may_have_a_layout_of_its_own(tuned, layout):
    gate, up, dy = three((24, 40))
    check(tuned, SILU, gate, layout(up), dy, outputs=[np.zeros_like(gate), layout(np.zeros_like(up))])


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("types", [("bf16", "f32", "f16"), ("f64",) * 3], ids=str)
def test_types_mix_freely(tuned, types):
    check_both(tuned, SILU, *(noise(77, dtype, seed) for seed, dtype in enumerate(types)))


@pytest.mark.parametrize("place", [0, 1, 2])
def test_the_main_output_may_be_any_input(tuned, place):
    gate, up, dy = three(1003)  # a CPU's last vector steps back over the one before
    check(tuned, SILU, gate, up, dy, in_place=place)
    if place < 2:
        check(tuned, SILU, gate, up, in_place=place)


@pytest.mark.full_on_gpus
def test_the_gates_gradient_alone(engine):
    gate, up, dy = three(77)
    check(engine, SILU, gate, up, dy, outputs=[np.zeros_like(gate)])


def test_the_functions_broadcast_and_repeat():
    gate, up, dy = noise((3, 77)), noise(77, seed=1), noise((3, 1), seed=2)
    (result,), gradients = intervals(SILU, gate, up)[1], intervals(SILU, *np.broadcast_arrays(gate, up, dy))[1]
    for _ in range(2):
        d_up = np.full_like(gate, np.nan)
        assert_within(pl.gated(gate, up), result, "gated")
        assert_within(pl.gated_backward(gate, up, dy, diff_up=d_up), gradients[0], "by the gate")
        assert_within(d_up, gradients[1], "by up")
    assert pl.gated_backward(gate[:0], up, dy[:0], diff_up=d_up[:0]).shape == (0, 77)


def test_the_result_can_be_quantised():
    gate, up = np.float32([-1, 1, 2, 100]), np.float32([5, -3, 4, 4])
    result = pl.gated(gate, up, "relu", result_scale=3, post_ops=[pl.EltwiseOp("abs")], dst_scale=0.5, dtype="s8")
    assert (result.dtype, result.tolist()) == (np.int8, [0, 18, 48, 127])


@pytest.mark.parametrize(
    ("gate", "up", "result"), [("bf16", "bf16", "bf16"), ("bf16", "f16", "f32"), ("f16", "f64", "f64")]
)
def test_the_result_has_a_type_that_holds_both_inputs(gate, up, result):
    assert f"dst:{result}" in pl.explain(pl.gated, noise(4, gate), noise(4, up)).problem


@pytest.mark.parametrize("place", range(4))
def test_the_second_gradient_may_overlap_nothing(place):
    arrays = [*three(1003), noise(1003)]
    before = np.stack(arrays)
    with pytest.raises(pl.InvalidArgumentError, match="it overlaps"):
        pl.gated_backward(*arrays[:3], diff_up=arrays[place], out=arrays[3])
    np.testing.assert_array_equal(np.stack(arrays), before)


X = noise((3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.gated(X, X[:, :3]), r"up has shape \(3, 3\)"),
        (lambda: pl.gated(X, X, "swiglu"), "the function 'swiglu' is not one of"),
        (lambda: pl.gated(X, X, "elu"), "pass alpha="),
        (lambda: pl.gated(X, X, "tanh_use_dst_for_bwd"), "never stored; use tanh$"),
        (lambda: pl.gated(X.astype(np.int32), X), "gate is s32"),
        (lambda: pl.gated(X, X.astype(np.int8)), "up is s8"),
        (lambda: pl.gated_backward(X, X, X, "round"), "round has no gradient"),
        (lambda: pl.gated_backward(X, X[0], X, diff_up=X[0].copy()), r"diff_up has shape \(4,\)"),
        (lambda: pl.gated_backward(X, X, X, diff_up=X.astype(np.int8)), "diff_up is s8"),
        (lambda: pl.gated_backward(X, X, X, diff_up=X.tolist()), "diff_up is a list"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(pl.Error, match=message):
        call()
