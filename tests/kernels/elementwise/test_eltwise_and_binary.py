"""The elementwise kernels' arithmetic: each algorithm, the types, broadcasting, scales and post-ops."""

import numpy as np
import pytest

import primlet as pl
from primlet.cli.checking.activations import SLOPES_FROM_RESULT
from tests.support.chains import eltwise, longest_chain, operand, tensor_op
from tests.support.functions import BINARY, EVERY_ELTWISE
from tests.support.maps import Binary, Eltwise, Gradient, check_map
from tests.support.number_types import TYPES, numpy_type
from tests.support.samples import noise

SHAPE = (3, 5, 37)
FROM_RESULT = [f"{name}_use_dst_for_bwd" for name in SLOPES_FROM_RESULT]


def with_special_values(x):
    x.flat[:5] = np.nan, np.inf, -np.inf, 0.0, -0.0
    return x


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("name", [*EVERY_ELTWISE, *FROM_RESULT])
def test_each_function_and_its_gradient(engine, name):
    x, dy = noise(13, spread=1.5), noise(13, seed=1)
    y = check_map(engine, Eltwise(eltwise(name)), x)[0]
    if name != "round":
        check_map(engine, Gradient(eltwise(name)), y if name in FROM_RESULT else x, dy)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("alg", BINARY)
def test_each_binary_algorithm(engine, alg):
    a, b = with_special_values(noise((6, 1), "s8").astype(np.float32)), noise((1, 13), "s8", seed=1)
    check_map(engine, Binary(alg), a, with_special_values(b.astype(np.float32)))


@pytest.mark.parametrize("condition_type", [np.bool_, pytest.param("f32", marks=pytest.mark.full_on_gpus)])
def test_select_takes_the_first_where_the_condition_is_not_zero(engine, condition_type):
    condition = operand(SHAPE, [0, 2], np.bool_).astype(numpy_type(condition_type))
    check_map(engine, Binary("select"), noise(SHAPE), operand(SHAPE, [1], seed=1), condition)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([0, 1, 2], [0, 1, 2]),
        ([0, 1, 2], [1]),
        *(
            pytest.param(*spans, marks=pytest.mark.full_on_gpus)
            for spans in (([0, 1, 2], []), ([], [0, 1, 2]), ([0, 1, 2], [2]), ([0, 2], [1]))
        ),
    ],
    ids=str,
)
def test_either_source_broadcasts(engine, first, second):
    check_map(engine, Binary("sub"), operand(SHAPE, first), operand(SHAPE, second, seed=1))


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("place", [0, 1])
def test_the_result_may_be_either_input(engine, place):
    a, b = noise(SHAPE), noise(SHAPE, seed=1)
    check_map(engine, Binary("sub"), a, b, in_place=place)
    check_map(engine, Gradient(eltwise("gelu_tanh")), a, b, in_place=place)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("bf16", "f16", "f8_e4m3"),
        ("u8", "s8", np.int32),
        (np.int32, "f8_e5m2", "s8"),
        ("f32", np.bool_, "f64"),
        (np.int64, np.uint16, np.int16),
    ],
)
def test_binary_types_mix_freely_and_integer_division_rounds(engine, first, second, result):
    divisors = (1 + noise(SHAPE, "u8", 1)).astype(numpy_type(second))
    check_map(engine, Binary("div"), noise(SHAPE, first), divisors, dtype=result)


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("dtype", [*TYPES, np.int32])
def test_eltwise_in_each_type(engine, dtype):
    check_map(engine, Eltwise(pl.EltwiseOp("linear", 20.5, 0.25)), noise(77, dtype))


@pytest.mark.full_on_gpus
@pytest.mark.parametrize(
    "types", [("bf16", "f32", "f16"), ("f64", "f64", "f64"), ("f8_e4m3", "f16", "f8_e5m2")], ids=str
)
def test_a_gradient_takes_any_floats(engine, types):
    check_map(engine, Gradient(eltwise("elu")), noise(77, types[0]), noise(77, types[1], 1), dtype=types[2])


def test_binary_scales_multiply_the_inputs_and_post_ops_follow(engine):
    chain = [pl.SumOp(0.5, zero_point=3), tensor_op("mul", SHAPE, [1], "bf16"), eltwise("relu")]
    a, b, out = noise(SHAPE, "s8"), operand(SHAPE, [2], "f16", 1), noise(SHAPE, "u8", 2)
    check_map(engine, Binary("max"), a, b, out=out, src0_scale=2.7, src1_scale=-4.0, post_ops=chain)


@pytest.mark.full_on_gpus
def test_a_gradient_takes_post_ops(engine):
    chain = [tensor_op("prelu", SHAPE, [1]), pl.SumOp(-2)]
    check_map(engine, Gradient(eltwise("tanh")), noise(SHAPE), noise(SHAPE, seed=1), out=noise(SHAPE), post_ops=chain)


@pytest.mark.full_on_gpus
def test_a_chain_of_32(engine):
    check_map(
        engine, Eltwise(eltwise("tanh")), noise((5, 7)), out=noise((5, 7), seed=9), post_ops=longest_chain((5, 7))
    )
