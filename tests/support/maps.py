"""Running an eltwise, a binary or a reorder on chosen implementations, and holding each to the oracle."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import primlet as pl
from primlet.cli.checking.activations import SLOPES_FROM_RESULT
from tests.support.functions import EVERY_ELTWISE
from tests.support.guarded import NAN_BYTE, OTHER_BYTE, Tagged, guarded
from tests.support.number_types import exactly, numpy_type
from tests.support.oracle import ACCURATE, Interval, Oracle, assert_within
from tests.support.philox import keep_mask
from tests.support.runner import EVERY, placed_chain, poison, require_types, with_successors

COMPUTED_IN_F64 = (np.float64, np.uint32, np.int64, np.uint64)


class Eltwise(NamedTuple):
    function: pl.EltwiseOp
    primitive = pl.EltwiseForward

    def pd(self, engine, src, dst, **options):
        return self.primitive.pd(
            engine, src, dst, self.function.alg, self.function.alpha, self.function.beta, **options
        )

    def interval(self, oracle, x):
        return oracle.epilogue(_exact(oracle, x), post_ops=[self.function])


class Gradient(NamedTuple):
    function: pl.EltwiseOp
    primitive = pl.EltwiseBackward

    def pd(self, engine, data, diff_dst, diff_src, **options):
        function = self.function.alg, self.function.alpha, self.function.beta
        return self.primitive.pd(engine, diff_src, diff_dst, data, *function, **options)

    def interval(self, oracle, data, dy):
        name, from_result, _ = self.function.alg.partition("_use_dst_for_bwd")
        slope = SLOPES_FROM_RESULT[name] if from_result else EVERY_ELTWISE[name].slope
        return oracle.eltwise_gradient(slope(exactly(data, oracle.wide), self.function.alpha, self.function.beta), dy)


class Binary(NamedTuple):
    """The condition of "select" is the third input."""

    alg: str
    primitive = pl.Binary

    def pd(self, engine, src0, src1, *rest, **options):
        *condition, dst = rest
        return self.primitive.pd(engine, src0, src1, dst, self.alg, src2=next(iter(condition), None), **options)

    def interval(self, oracle, a, b, condition=None, src0_scale=None, src1_scale=1):
        """`src1_scale` is to be a power of two, so that its product is exact."""
        a, b = np.broadcast_arrays(a, exactly(b) * src1_scale)
        return oracle.epilogue(_exact(oracle, a), src0_scale, [pl.BinaryOp(self.alg, b, condition=condition)])


class Reorder(NamedTuple):
    primitive = pl.Reorder

    def pd(self, engine, src, dst, **options):
        return self.primitive.pd(engine, src, dst, **options)

    def interval(self, oracle, x, src_scale=None):
        return oracle.epilogue(_exact(oracle, x), src_scale)


class Softmax(NamedTuple):
    """Along axis 1. It is no map, but takes the same dropout."""

    alg: str = ACCURATE
    primitive = pl.SoftmaxForward

    def pd(self, engine, src, dst, **options):
        return self.primitive.pd(engine, src, dst, 1, self.alg, **options)

    def interval(self, oracle, x, src_scale=None):
        return oracle.epilogue(oracle.forward(x, 1, self.alg), src_scale)


def _exact(oracle, array):
    values = exactly(exactly(array).astype(oracle.real), oracle.wide)
    return Interval(values, values, np.isnan(values))


def _values(tensor):
    return tensor.values if isinstance(tensor, Tagged) else tensor


def expected_map(operation, inputs, out, *, post_ops=(), dropout=None, dst_scale=None, **scales):
    oracle = Oracle("f64" if any(each.dtype in COMPUTED_IN_F64 for each in (*inputs, out)) else "f32")
    if dropout:
        factor, keeps = np.array(1 / (1 - dropout.p) if dropout.p < 1 else 0), keep_mask(out.shape, dropout)
        post_ops = [pl.BinaryOp("mul", factor), pl.BinaryOp("select", np.array(0), condition=keeps), *post_ops]
    with np.errstate(all="ignore"):
        interval = operation.interval(oracle, *inputs, **scales)
        return oracle.stored(oracle.epilogue(interval, None, post_ops, dst_scale, out), out.dtype)


def check_map(engine, operation, *inputs, impl=EVERY, dtype=None, out=None, in_place=None, **attributes):
    """As `runner.check`, and tensors may be `Tagged`. Returns the results of the implementations, stacked.

    `in_place` is the place of the input that is also the output. `attributes` are `post_ops`, scales by the primitive's
    names, and `dropout`, whose `mask_out` gives the mask's layout.
    """
    values = [_values(each) for each in inputs]
    if in_place is not None:
        out = inputs[in_place]
    elif out is None:
        out = np.zeros(np.broadcast_shapes(*(each.shape for each in values)), numpy_type(dtype or values[0].dtype))
    old = _values(out)
    require_types(engine, *("f64" for each in (*values, old) if each.dtype in COMPUTED_IN_F64))
    interval = expected_map(operation, values, old, **attributes)
    post_ops, dropout = attributes.pop("post_ops", ()), attributes.pop("dropout", None)
    keeps_values = in_place is not None or any(isinstance(op, pl.SumOp) for op in post_ops)
    has_mask = dropout is not None and dropout.mask_out is not None

    def new_outputs():
        start = old if keeps_values else poison(interval, old.dtype)
        output = guarded(out, engine, start, OTHER_BYTE if in_place is None else NAN_BYTE)
        return output, has_mask and guarded(dropout.mask_out, engine, ~keep_mask(old.shape, dropout), OTHER_BYTE)

    sources, (output, mask), results = [guarded(each, engine) for each in inputs], new_outputs(), []
    chain, arguments, operands = placed_chain(engine, post_ops)
    scales = [name.removesuffix("_scale") for name in attributes]
    attr = pl.Attr(scales=scales, post_ops=chain, dropout=mask.desc if mask else dropout is not None)
    for pd in with_successors(operation.pd(engine, *(each.desc for each in (*sources, output)), attr=attr, impl=impl)):
        assert impl in pd.impl_name
        output, mask = new_outputs() if results else (output, mask)
        arrays = [(output if place == in_place else each).memory for place, each in enumerate(sources)]
        options = attributes | ({"src2": arrays.pop()} if len(arrays) == 3 else {})
        options |= {"post_op_args": arguments} if arguments else {}
        options |= {"dropout": replace(dropout, mask_out=mask.memory if mask else None)} if dropout else {}
        operation.primitive(pd)(*arrays, output.memory, **options)
        results.append(output.result())
        assert_within(results[-1], interval, pd.impl_name)
        if mask:
            np.testing.assert_array_equal(mask.result().view(np.uint8), keep_mask(old.shape, dropout), pd.impl_name)
        for each in (*sources, *operands):
            each.assert_unchanged()
    return np.stack(results)


def check_copy(engine, source, out, impl=EVERY):
    """A reorder without scales or a change of type gives the same bits."""
    placed, wanted = guarded(source, engine), _values(source)
    bits = np.dtype(f"u{wanted.itemsize}")
    for pd in with_successors(pl.Reorder.pd(engine, placed.desc, guarded(out, engine).desc, impl=impl)):
        output = guarded(out, engine, (~wanted.view(bits)).view(wanted.dtype), OTHER_BYTE)
        pl.Reorder(pd)(placed.memory, output.memory)
        np.testing.assert_array_equal(output.result().view(bits), wanted.view(bits), pd.impl_name)
        placed.assert_unchanged()
