"""benchdnn's engines and cases in the library's terms."""

import re
from collections.abc import Iterator
from typing import Any

import primlet as pl
from primlet.cli.case import BINARY_ALGS, Case, Step, Tensor, tag_at_rank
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


def primitive_class(case: Case) -> Any:
    if case.kind == "softmax":
        return pl.SoftmaxForward if case.is_forward else pl.SoftmaxBackward
    return pl.EltwiseForward if case.is_forward else pl.EltwiseBackward


def accepting(case: Case, engine: pl.Engine) -> Iterator[pl.PrimitiveDesc]:
    """Each implementation that accepts, best first. With none, it raises `UnimplementedError`."""
    descs = [memory_desc(tensor, case.dims) for tensor in (*case.inputs, case.output)]
    options: dict[str, Any] = {"alg": case.alg, "attr": _attr(case)}
    if case.kind == "softmax":
        options["axis"] = case.axes[0] if len(case.axes) == 1 else case.axes
    else:
        options |= {"alpha": case.alpha, "beta": case.beta}
    if case.is_forward:
        options["prop_kind"] = case.prop_kind
    elif case.reads_forward_input:
        options["src"] = descs[0]
    pd = primitive_class(case).pd(engine, *(descs if case.is_forward else descs[::-1]), **options)
    while pd is not None:
        yield pd
        pd = pd.next_impl()


def memory_desc(tensor: Tensor, problem_dims: tuple[int, ...]) -> pl.MemoryDesc:
    dims = tensor.dims(problem_dims)
    if tensor.strides:
        return pl.MemoryDesc(dims, tensor.dtype, strides=tensor.strides)
    return pl.MemoryDesc(dims, tensor.dtype, tag_at_rank(tensor.tag, len(dims)))


def _attr(case: Case) -> pl.Attr:
    for scale in case.scales:
        if scale.mask:
            raise pl.UnimplementedError(f"{Reason.SCALES}: the mask of {scale.argument} is {scale.mask} but must be 0")
    dropout: bool | pl.MemoryDesc = case.dropout is not None
    if case.dropout and case.dropout.mask_tag != "undef":
        dropout = memory_desc(Tensor("u8", case.dropout.mask_tag), case.dims)
    pre_ops: dict[str, Any] = {
        step.name: memory_desc(step.tensors[0], case.dims) if step.tensors else True for step in case.pre_ops
    }
    return pl.Attr(
        pre_ops=pl.PreOps(**pre_ops),
        scales=[scale.argument for scale in case.scales],
        dropout=dropout,
        post_ops=[_post_op(step, case.dims) for step in case.post_ops],
        accumulation_mode=case.accumulation_mode,
        batch_invariant=case.batch_invariant,
    )


def _post_op(step: Step, dims: tuple[int, ...]) -> pl.EltwiseOp | pl.BinaryOp | pl.SumOp | pl.PreluOp:
    descs = [memory_desc(tensor, dims) for tensor in step.tensors]
    if step.name in BINARY_ALGS:
        return pl.BinaryOp(step.name, descs[0], condition=descs[1] if step.name == "select" else None)
    if step.name == "prelu":
        return pl.PreluOp(descs[0])
    if step.name == "sum":
        return pl.SumOp(step.numbers[0], int(step.numbers[1]), descs[0].dtype if descs else None)
    return pl.EltwiseOp(step.name, *step.numbers)
