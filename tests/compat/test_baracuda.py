"""The baracuda front: results bit for bit, and the order of the checks."""

import dataclasses

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import primlet as pl
from primlet.compat import baracuda
from primlet.compat.baracuda import (
    BufferTooSmall,
    InvalidProblem,
    TensorView,
    UnaryKind,
    UnaryParamBackwardPlan,
    UnaryParamDescriptor,
    UnaryParamPlan,
    Unsupported,
)
from tests.support.functions import square_and_multiply
from tests.support.number_types import GRADIENT_TYPES, TYPES
from tests.support.optional import import_peer
from tests.support.samples import noise

THRESHOLD, POWI = UnaryKind
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.1, np.float32(0.1), 0.1001, 1e-39, -1e-39, 1e-7, 1e-20, 1e20]


def samples(element):
    with np.errstate(over="ignore"):
        return np.concatenate([EDGES, noise(90, "f64")]).astype(TYPES[element])


def plan_for(kind, shape, params=(3, 0), element="f32", plan=UnaryParamPlan):
    return plan.select(UnaryParamDescriptor(kind, shape, element, params))


def forward(kind, params, x, **options):
    plan_for(kind, x.shape, params, x.dtype).run(x, y := np.full(x.shape, 77, x.dtype), **options)
    return y


def backward(kind, params, dy, x, **options):
    plan = plan_for(kind, x.shape, params, x.dtype, UnaryParamBackwardPlan)
    plan.run(dy, x, dx := np.full(x.shape, 77, x.dtype), **options)
    return dx


def widened(x):
    return x if x.dtype == np.float64 else x.astype("f4")


def assert_same_bits(actual, expected):
    """Any NaN will do for a NaN."""
    expected, bits = expected.astype(actual.dtype), f"u{actual.itemsize}"
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), is_nan)
    np.testing.assert_array_equal(actual[~is_nan].view(bits), expected[~is_nan].view(bits))


@pytest.mark.parametrize("element", GRADIENT_TYPES)
def test_threshold_is_strict_with_f32_parameters_and_takes_nan_to_v(element):
    x, dy = samples(element), samples(element)[::-1].copy()
    for t, v in (0.1, 0.3), (0.0, 0.0), (0.0, -0.0), (-np.inf, np.inf), (np.nan, 2), (-1, np.nan):
        keeps = widened(x) > np.float32(t)
        assert_same_bits(forward(THRESHOLD, (t, v), x), np.where(keeps, widened(x), np.float32(v)))
        assert_same_bits(backward(THRESHOLD, (t, v), dy, x), np.where(keeps, widened(dy), 0))


@pytest.mark.parametrize(
    ("element", "n"), [*(("f32", n) for n in (0, 1, 2, 13, -1, -6)), ("f16", 5), ("bf16", -3), ("f64", 13)]
)
@np.errstate(all="ignore")
def test_powi_is_square_and_multiply_rounded_once(element, n):
    x, dy = samples(element), samples(element)[::-1].copy()
    assert_same_bits(forward(POWI, (n, np.nan), x), square_and_multiply(widened(x), n))
    gradient = np.zeros_like(dy) if n == 0 else n * square_and_multiply(widened(x), n - 1) * widened(dy)
    assert_same_bits(backward(POWI, (n, np.nan), dy, x), gradient)


def test_every_engine_gives_the_same_bits(engine):
    x, dy = noise(100), noise(100, seed=1)
    assert_same_bits(forward(POWI, (-6, 0), x, engine=engine), square_and_multiply(x, -6))
    assert_same_bits(backward(THRESHOLD, (0.5, 9), dy, x, engine=engine), np.where(x > 0.5, dy, 0))


@pytest.mark.parametrize(("given", "n"), [(2.9, 2), (-0.5, 0), (-1.9, -1), (2**24 + 1, 2**24)])
def test_the_exponent_is_an_f32_truncated_toward_zero(given, n):
    x = np.array([-1, 0.5, 1], "f4")
    assert_same_bits(forward(POWI, (given, 0), x), square_and_multiply(x, n))


@pytest.mark.parametrize("n", [-(2**31), 2**24 + 2])
def test_the_gradients_exponent_keeps_its_parity_beyond_i32_and_f32(n):
    x = np.array([-1, 1], "f4")
    assert_same_bits(backward(POWI, (n, 0), np.ones_like(x), x), n * x)


def test_powi_takes_each_operand_by_its_own_strides():
    row, whole = noise(3), np.full(12, np.nan, "f4")
    plan_for(POWI, (2, 3)).run(TensorView(row, (2, 3), (0, 1)), TensorView(whole, (2, 3), (2, 4)))
    assert_same_bits(whole[::2], np.repeat(square_and_multiply(row, 3), 2))
    assert np.isnan(whole[1::2]).all()
    x = noise((3, 4)).T[::-2]
    assert_same_bits(forward(POWI, (3, 0), x), square_and_multiply(x, 3))


def test_rank_0_is_one_element():
    plan, y = plan_for(POWI, ()), np.zeros(2, "f4")
    plan.run(np.array(2, "f4"), TensorView(y, (), ()))
    assert y.tolist() == [8, 0]
    with pytest.raises(InvalidProblem, match=r"y has shape \(1,\)"):
        plan.run(np.array(2, "f4"), TensorView(y, (1,), (1,)))


@pytest.mark.parametrize(
    ("desc", "error", "message"),
    [
        ((7, (-1,), "f16", None), Unsupported, "must be the plan's"),
        ((7, (-1,), "f32", None), InvalidProblem, "each extent"),
        ((POWI, (2**31,), "f32", None), InvalidProblem, "each extent"),
        ((POWI, (1.5,), "f32", None), InvalidProblem, "integers"),
        ((7, (1,), "f32", None), Unsupported, "kind is 7"),
        ((POWI, (1,), "f32", (2,)), InvalidProblem, "two numbers"),
        ((THRESHOLD, (1,), "f32", (2, None)), InvalidProblem, r"params\[1\] is None"),
        *(((POWI, (1,), "f32", (n, 0)), InvalidProblem, "i32") for n in (np.nan, np.inf, 2**31 - 1, -3e9, 1e99)),
    ],
)
@pytest.mark.parametrize("plan", [UnaryParamPlan, UnaryParamBackwardPlan])
def test_select_reports_the_first_fault(plan, desc, error, message):
    with pytest.raises(error, match=message):
        plan.select(UnaryParamDescriptor(*desc), element="f32")


@pytest.mark.parametrize("element", ["s32", "f8_e4m3", "complex64", None])
def test_select_takes_only_the_four_floats(element):
    with pytest.raises(Unsupported, match="element is"):
        plan_for(POWI, (1,), element=element)


def test_the_plan_keeps_a_copy_of_the_descriptor():
    desc = UnaryParamDescriptor(POWI, [2], "f32", [3, 0])
    plan, x = UnaryParamPlan.select(desc, stream=object()), np.array([2, 3], "f4")
    desc.shape[0], desc.params[0] = 5, 2
    plan.run(x, x, workspace=object())
    assert x.tolist() == [8, 27]


def view(length=6, shape=(2, 3), strides=(3, 1)):
    return TensorView(np.ones(length, "f4"), shape, strides)


@pytest.mark.parametrize("method", ["can_implement", "run"])
@pytest.mark.parametrize(
    ("operands", "error", "message"),
    [
        ((view(shape=(1, 3)), view(shape=(3, 2)), view(1)), InvalidProblem, "^dy has shape"),
        ((view(strides=(1, 2)), view(shape=(3, 2)), view(shape=(1, 3))), InvalidProblem, "^x has shape"),
        ((view(1), view(strides=(1, 2)), view(shape=(1, 3))), InvalidProblem, "^dx has shape"),
        ((view(1), view(), view(strides=(1, 2))), Unsupported, "^dx has strides"),
        ((view(5), view(4), view()), BufferTooSmall, "has 4 elements but its view needs 6"),
        ((view(), np.ones((2, 3)), view()), Unsupported, "^x is f64"),
        ((view(), None, view()), InvalidProblem, "^x is a NoneType"),
    ],
)
def test_operands_are_checked_for_shape_then_contiguity_then_length(method, operands, error, message):
    plan = plan_for(THRESHOLD, (2, 3), plan=UnaryParamBackwardPlan)
    plan.run(view(), view(), view())
    with pytest.raises(error, match=message):
        getattr(plan, method)(*operands)


def test_a_strided_view_needs_the_elements_that_it_reaches():
    plan, y = plan_for(POWI, (2, 3)), np.full((2, 3), np.nan, "f4")
    assert plan.can_implement(view(1, strides=(0, 0)), y) is None
    with pytest.raises(BufferTooSmall) as caught:
        plan.run(view(10, strides=(6, 2)), y)
    assert (caught.value.needed, caught.value.got) == (11, 10)
    assert np.isnan(y).all()


@pytest.mark.parametrize(
    ("buffer", "strides", "message"),
    [(np.ones(6), (3,), "strides"), (np.ones(6), (-3, 1), "strides"), (np.ones(12)[::2], (3, 1), "dense")],
)
def test_a_view_needs_a_dense_buffer_and_forward_strides(buffer, strides, message):
    with pytest.raises(InvalidProblem, match=message):
        TensorView(buffer, (2, 3), strides)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("shape", [(1, 3), (0, 3), (3, 0)])
def test_threshold_wants_exact_strides_also_on_extents_of_1_and_0(library, shape):
    module, plan = import_peer(library), plan_for(THRESHOLD, shape)
    x, y = (module.ones(shape, dtype=module.float32) for _ in range(2))
    plan.run(x, y)
    with pytest.raises(Unsupported, match=r"x has strides \(7, 1\)"):
        plan.run(as_strided(x, shape, (28, 4)) if module is np else x.as_strided(shape, (7, 1)), y)


def test_only_a_strided_run_with_elements_is_limited_to_rank_8():
    x = noise((2,) * 9)
    assert_same_bits(forward(POWI, (3, 0), x), square_and_multiply(x, 3))
    assert_same_bits(forward(POWI, (3, 0), x[0].T), square_and_multiply(x[0].T, 3))
    assert forward(POWI, (3, 0), x.T[:0]).size == 0
    plan_for(POWI, x.shape).can_implement(x.T, x.copy())
    with pytest.raises(InvalidProblem, match="rank is 9"):
        forward(POWI, (3, 0), x.T)


def test_an_output_may_alias_an_input_only_with_equal_strides():
    x = noise((3, 3))
    with pytest.raises(InvalidProblem, match="overlaps"):
        plan_for(POWI, (3, 3)).run(x, x.T)
    assert_same_bits(x, noise((3, 3)))


@pytest.mark.engines("sycl")
def test_a_misaligned_device_operand_has_its_own_variant(engine):
    shifted_bytes = pl.Memory(pl.MemoryDesc((400,), "u8", offset0=1), engine)
    x = pl.Memory(pl.MemoryDesc((100,), "f32"), engine, buffer=shifted_bytes)
    with pytest.raises(baracuda.MisalignedOperand):
        plan_for(POWI, (100,), (-6, 0)).run(x, x)


def test_the_engine_given_to_select_is_the_default_and_an_absent_one_a_driver_error():
    plan, x = UnaryParamPlan.select(UnaryParamDescriptor(POWI, (1,), "f32", (3, 0)), engine="cuda:999"), noise(1)
    with pytest.raises(baracuda.Driver):
        plan.run(x, x)
    plan.run(x, x, engine="cpu")
    assert_same_bits(x, square_and_multiply(noise(1), 3))


@pytest.mark.parametrize("plan", [UnaryParamPlan, UnaryParamBackwardPlan])
@pytest.mark.parametrize(("kind", "op"), [(THRESHOLD, 119), (POWI, 121)])
def test_a_plan_describes_itself_as_upstream_does_even_for_f64(plan, kind, op):
    plan, precision = plan_for(kind, (2,), element="f64", plan=plan), ("f32", "f32", True, True)
    assert plan.workspace_size() == 0
    assert dataclasses.astuple(plan.precision_guarantee()) == precision
    expected = "UnaryElementwise", op, "f64", None, None, None, "Sm80", "Bespoke", precision
    assert dataclasses.astuple(plan.sku()) == expected


@pytest.mark.parametrize(
    ("code", "error", "fields"),
    [
        (1, baracuda.MisalignedOperand, {}),
        (2, InvalidProblem, {}),
        (3, Unsupported, {"rejections": ()}),
        (4, baracuda.WorkspaceTooSmall, {"needed": 0, "got": 0}),
        (-1, baracuda.CutlassInternal, {"code": -1}),
    ],
)
def test_kernel_statuses_other_than_0_map_to_the_variants(code, error, fields):
    baracuda.check_status(0)
    with pytest.raises(error) as caught:
        baracuda.check_status(code)
    assert vars(caught.value) == fields
