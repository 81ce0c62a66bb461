"""benchdnn's engines and cases in the library's terms."""

import re
from collections.abc import Iterator
from typing import Any

import primlet as pl
from primlet.cli.case import BINARY_ALGS, Case, Step, Tensor, tag_at_rank
from primlet.cli.drivers.base import ReplayCase
from primlet.verbose.reasons import Reason


def engine_named(name: str) -> pl.Engine:
    """The names "gpu" and "gpu:1" count Intel's GPUs first, then NVIDIA's."""
    match = re.fullmatch("gpu(?::([0-9]{1,9}))?", name)
    if not match:
        return pl.Engine("cpu" if name == "cpu:0" else name)
    found, index = gpus(), int(match[1] or 0)
    if index >= len(found):
        raise pl.EngineError(f"there is no {name} (found: {len(found)} GPUs); 'primlet info' says what is missing")
    return found[index]


def gpus() -> list[pl.Engine]:
    return [engine for engine in pl.list_engines() if engine.device.kind == "gpu"]


def accepting(case: ReplayCase, engine: pl.Engine) -> Iterator[pl.PrimitiveDesc]:
    """Each implementation that accepts, best first. With none, it raises `UnimplementedError`."""
    descs = {name: memory_desc(tensor, case.dims_of(name)) for name, tensor in case.operands}
    pd: pl.PrimitiveDesc | None = case.pd(engine, descs, _attr(case))
    while pd is not None:
        yield pd
        pd = pd.next_impl()


def memory_desc(tensor: Tensor, dims: tuple[int, ...]) -> pl.MemoryDesc:
    if tensor.strides:
        return pl.MemoryDesc(dims, tensor.dtype, strides=tensor.strides)
    return pl.MemoryDesc(dims, tensor.dtype, tag_at_rank(tensor.tag, len(dims)))


def _attr(case: Case) -> pl.Attr:
    attr = case.attr
    for scale in attr.scales:
        if scale.mask:
            raise pl.UnimplementedError(f"{Reason.SCALES}: the mask of {scale.argument} is {scale.mask} but must be 0")
    dropout: bool | pl.MemoryDesc = attr.dropout is not None
    if attr.dropout and attr.dropout.mask_tag != "undef":
        dropout = memory_desc(Tensor("u8", attr.dropout.mask_tag), case.dims)
    pre_ops: dict[str, Any] = {step.name: next(iter(_descs(step, case.dims)), True) for step in attr.pre_ops}
    return pl.Attr(
        pre_ops=pl.PreOps(**pre_ops),
        scales=[scale.argument for scale in attr.scales],
        dropout=dropout,
        post_ops=[_post_op(step, case.output_dims) for step in attr.post_ops],
        accumulation_mode=attr.accumulation_mode,
        batch_invariant=attr.batch_invariant,
    )


def _descs(step: Step, dims: tuple[int, ...]) -> list[pl.MemoryDesc]:
    return [memory_desc(tensor, tensor.dims(dims)) for tensor in step.tensors]


def _post_op(step: Step, dims: tuple[int, ...]) -> pl.EltwiseOp | pl.BinaryOp | pl.SumOp | pl.PreluOp:
    descs = _descs(step, dims)
    if step.name in BINARY_ALGS:
        return pl.BinaryOp(step.name, descs[0], condition=descs[1] if step.name == "select" else None)
    if step.name == "prelu":
        return pl.PreluOp(descs[0])
    if step.name == "sum":
        return pl.SumOp(step.numbers[0], int(step.numbers[1]), descs[0].dtype if descs else None)
    return pl.EltwiseOp(step.name, *step.numbers)
