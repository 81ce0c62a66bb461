"""Post-op chains over NumPy operands."""

import numpy as np

import primlet as pl
from tests.support.functions import EVERY_ELTWISE
from tests.support.samples import noise


def eltwise(name):
    """The function with typical parameters."""
    return pl.EltwiseOp(name, *EVERY_ELTWISE[name.removesuffix("_use_dst_for_bwd")].parameters)


def operand(shape, spans, dtype="f32", seed=0):
    """Values that vary along the dimensions in `spans`, and broadcast along the others."""
    return noise([extent if dim in spans else 1 for dim, extent in enumerate(shape)], dtype, seed, spread=1.0)


def tensor_op(name, shape, spans, dtype="f32", seed=0):
    """A binary algorithm, or "prelu"."""
    values = operand(shape, spans, dtype, seed)
    if name == "prelu":
        return pl.PreluOp(values)
    condition = operand(shape, spans, np.bool_, seed + 1) if name == "select" else None
    return pl.BinaryOp(name, values, condition=condition)


def longest_chain(shape):
    """32 steps with every eltwise function, ordered so that the result still depends on the softmax."""
    everywhere = range(len(shape))

    def steps(names):
        return [eltwise(name) for name in names.split()]

    return [
        tensor_op("add", shape, everywhere),
        *steps("hardsigmoid logistic"),
        pl.EltwiseOp("linear", 16, -10),
        *steps("relu elu clip_v2 clip swish"),
        tensor_op("prelu", shape, [1], seed=1),
        *steps("mish gelu_erf gelu_tanh hardswish"),
        tensor_op("sub", shape, [0], "bf16", seed=2),
        *steps("tanh exp log abs sqrt square soft_relu pow"),
        tensor_op("mul", shape, [1], "f16", seed=3),
        pl.EltwiseOp("linear", 2**14, 0),
        *steps("round"),
        pl.EltwiseOp("linear", 2**-14, 0),
        pl.SumOp(0.5),
        pl.BinaryOp("max", np.full([1] * len(shape), -2, np.int8)),
        pl.BinaryOp("min", np.full([1] * len(shape), 2, np.uint8)),
        pl.BinaryOp("div", 2 + abs(operand(shape, [0], seed=4))),
        tensor_op("select", shape, everywhere, seed=5),
    ]
