"""Running a softmax on chosen implementations, and holding each to the oracle."""

from dataclasses import replace

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle
from tests.support.guarded import NAN_BYTE, OTHER_BYTE, Guarded
from tests.support.number_types import is_integer, numpy_type

EVERY = ""
"""As `impl`: every implementation that accepts the problem."""


def require_types(engine, *dtypes):
    if not engine.device.has_f64 and np.float64 in map(numpy_type, dtypes):
        pytest.skip(f"{engine.device.name} has no f64")


def descriptor(engine, impl, inputs, output, axis=-1, alg=oracle.ACCURATE, attr=None):
    """The first pd for the descriptors of (x,) or (y, dy)."""
    if len(inputs) == 1:
        return pl.SoftmaxForward.pd(engine, *inputs, output, axis, alg, attr=attr, impl=impl)
    return pl.SoftmaxBackward.pd(engine, output, *reversed(inputs), axis, alg, attr=attr, impl=impl)


def with_successors(pd):
    while pd is not None:
        yield pd
        pd = pd.next_impl()


def plan_of(pd, aligned=True):
    return pd._implementation.plans(aligned=aligned)[-1]


def check(
    engine,
    impl,
    *inputs,
    axis=-1,
    alg=oracle.ACCURATE,
    dtype=None,
    out=None,
    in_place=False,
    post_ops=(),
    src_scale=None,
    dst_scale=None,
    first_only=False,
):
    """Run x, or y and dy, on each accepting implementation whose name contains `impl`. Returns their results, stacked.

    Arrays are NumPy views, and keep their strides and misalignment on the engine. `out` gives the output's layout and
    what a sum reads; otherwise the output starts as poison. Nothing but the output's elements may change.
    """
    if out is None:
        out = inputs[-1] if in_place else np.zeros(inputs[0].shape, numpy_type(dtype or inputs[0].dtype))
    require_types(engine, out.dtype, inputs[0].dtype)
    scales = {"src_scale": src_scale, "dst_scale": dst_scale}
    interval = oracle.expected(inputs, axis, alg, out.dtype, post_ops=post_ops, old=out, **scales)
    keeps_values = in_place or any(isinstance(op, pl.SumOp) for op in post_ops)

    def new_output():
        values = out if keeps_values else poison(interval, out.dtype)
        return Guarded(out, engine, values, NAN_BYTE if in_place else OTHER_BYTE)

    sources = [Guarded(each, engine) for each in inputs]
    chain, arguments, operands = placed_chain(engine, post_ops)
    attr = pl.Attr(scales=[name[:3] for name, scale in scales.items() if scale is not None], post_ops=chain)
    output, results = new_output(), []
    first = descriptor(engine, impl, [each.desc for each in sources], output.desc, axis, alg, attr)
    for pd in [first] if first_only else with_successors(first):
        assert impl in pd.impl_name
        output = new_output() if results else output
        arrays = [*sources[:-1], output if in_place else sources[-1], output]
        primitive = (pl.SoftmaxForward if len(inputs) == 1 else pl.SoftmaxBackward)(pd)
        primitive(*(each.memory for each in arrays), post_op_args=arguments, **scales)
        results.append(output.result())
        oracle.assert_within(results[-1], interval, pd.impl_name)
        for each in (*sources, *operands):
            each.assert_unchanged()
    return np.stack(results)


def poison(interval, dtype):
    """Values that are wrong in every element, so that one left unwritten fails."""
    if is_integer(dtype):
        return (interval.low.astype(np.int64) + 128).astype(dtype)
    return np.where(interval.allows_nan, -7.0, np.nan).astype(dtype)


def placed_chain(engine, post_ops):
    """The chain over descriptors, its `post_op_args`, and its operands."""
    chain, arguments, operands = [], {}, []
    for place, op in enumerate(post_ops):
        roles = [role for role in ("operand", "condition", "slopes") if getattr(op, role, None) is not None]
        placed = [Guarded(getattr(op, role), engine) for role in roles]
        chain.append(replace(op, **{role: each.desc for role, each in zip(roles, placed)}))
        if placed:
            arguments[place] = placed[0].memory if len(placed) == 1 else tuple(each.memory for each in placed)
        operands += placed
    return chain, arguments, operands
