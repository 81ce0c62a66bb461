"""primlet's side of a benchmark that is one function call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import primlet as pl
from primlet.bench.benchmark import Run


def function_call(
    function: Callable[..., Any], operands: list[Any], *arguments: Any, **options: Any
) -> tuple[Run, str]:
    """`Benchmark.ours` for a function that takes the inputs, then `arguments` and `options`, and writes to `out`."""

    def call(through: Callable[..., Any], *tensors: Any) -> Any:
        return through(*tensors[:-1], *arguments, out=tensors[-1], **options)

    return functools.partial(call, function), call(functools.partial(pl.explain, function), *operands).impl_name
