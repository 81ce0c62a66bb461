"""A case's random data, and the check that each contender's result goes through."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import primlet as pl
from benchmarks.cases import ALPHA, BETA, DST_SCALE, RESULT_SCALE, Case
from primlet.core.data_types import DataType
from primlet.engines.engine import runtime_of

COPY = "copy"
OURS = "primlet"


class Contender(NamedTuple):
    run: Callable[[], Any]
    """Starts the work."""
    result: Callable[[], Any] | None = None
    """The output of the last run, in NumPy."""
    wait: Callable[[], Any] = lambda: None


def random_inputs(case: Case) -> list[Any]:
    """(x,) going forward and (y, dy) going backward."""
    generator = np.random.default_rng(0)
    x = 4 * generator.standard_normal(case.shape, np.float32)
    if case.logits == "half -inf":
        x[..., case.shape[-1] // 2 :] = -np.inf
    elif case.logits == "denormal":  # the total is large, so both the exponentials and the quotients underflow
        x[..., ::2], x[..., 1::2] = 0, x[..., 1::2] - 90
    inputs = [_softmax(x, case.axis), generator.standard_normal(case.shape, np.float32)] if case.backward else [x]
    return [array.astype(DataType.of(case.dtype).numpy) for array in inputs]


def our_call(case: Case, engine: pl.Engine, inputs: list[Any], output: Any) -> tuple[Callable[..., None], str]:
    """The primitive for a case, ready to take (*inputs, output), and its implementation's name."""
    src, dst = pl.MemoryDesc.of(inputs[0]), pl.MemoryDesc.of(output)
    if case.portable:
        runtime = copy.copy(runtime_of(engine))
        runtime.device = replace(runtime.device, max_cluster_size=1)
        engine = pl.Engine(runtime)
    if case.backward:
        pd = pl.SoftmaxBackward.pd(engine, dst, src, src, case.axis)
        return pl.SoftmaxBackward(pd), pd.impl_name
    chain = [pl.EltwiseOp("linear", ALPHA, BETA), pl.EltwiseOp("relu")]
    attr = pl.Attr(scales=("src", "dst"), post_ops=chain) if case.quantise_to else None
    pd = pl.SoftmaxForward.pd(engine, src, dst, case.axis, attr=attr)
    primitive = pl.SoftmaxForward(pd)
    if case.quantise_to:
        return lambda x, y: primitive(x, y, src_scale=RESULT_SCALE, dst_scale=DST_SCALE), pd.impl_name
    return primitive, pd.impl_name


def sample(case: Case, array: Any) -> Any:
    """Some whole rows from each end of a NumPy array or torch tensor."""
    rows = array.swapaxes(case.axis, -1)
    return rows[tuple([0, -1] for _ in range(rows.ndim - 1))]


def check(case: Case, name: str, inputs: list[Any], result: Any) -> None:
    """Compare sampled rows with float64. This catches a wrong kernel; the tests hold ours to the strict bounds."""
    first, *others = (np.asarray(array, np.float64) for array in inputs)
    if case.backward:
        expected = first * (others[0] - (first * others[0]).sum(-1, keepdims=True))
        magnitude = first * (abs(others[0]) + abs(first * others[0]).sum(-1, keepdims=True))
    else:
        expected = magnitude = _softmax(first, -1)
    if case.quantise_to:
        expected = magnitude = (ALPHA * RESULT_SCALE * expected + BETA) / DST_SCALE

    dtype = DataType.of(case.quantise_to or case.dtype)
    info = ml_dtypes.finfo(dtype.numpy) if dtype.is_float else None
    relative, absolute = (float(info.eps), float(info.smallest_subnormal)) if info else (0.0, 0.51)
    absolute = max(absolute, 2.0**-120)  # where the accuracy bound ends
    if name != OURS and case.dtype != "f32":  # peers may round their intermediate values
        relative, absolute = 4 * max(relative, 2.0**-7), 4 * absolute
    if not (abs(np.asarray(result, np.float64) - expected) <= (relative + 1e-4) * magnitude + absolute).all():
        raise RuntimeError(f"{name} is wrong for {case}")


def _softmax(x: Any, axis: int) -> Any:
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@dataclass(frozen=True)
class Timing:
    case: Case
    impl_name: str
    seconds: dict[str, float]
    """By contender."""

    def bandwidth(self, name: str) -> float:
        """GB/s. The copy reads and writes one tensor, whatever the case moves."""
        return (2 * self.case.tensor_bytes if name == COPY else self.case.bytes_moved) / self.seconds[name] / 1e9

    @property
    def peers(self) -> list[str]:
        return [name for name in self.seconds if name not in (OURS, COPY)]
