"""A compiled primitive together with memory for each of its operands."""

import statistics
import time
from typing import Any, NamedTuple

import numpy as np

import primlet as pl
from primlet.bench.host_memory import require_host_memory
from primlet.cli.case import Attributes
from primlet.cli.drivers.base import ReplayCase
from primlet.core.fused_options import FUSED_OPTIONS, pre_op_tensors
from primlet.core.post_ops import tensors_of

_PRE_OP_NUMBER = 2
"""Logs hold none of their values, and every pre-op that takes a number takes this one."""
_PATTERN_LENGTH = 4099
_FEWEST_RUNS, _MOST_RUNS = 3, 10_000


class Latency(NamedTuple):
    """Of one call and the wait for it, in milliseconds."""

    fastest: float
    median: float


class Workload:
    def __init__(self, case: ReplayCase, pd: pl.PrimitiveDesc, extra_host_bytes: int = 0) -> None:
        """`extra_host_bytes` is what the caller will need besides. Without room for both, nothing is allocated."""
        named = pre_op_tensors(pd.attr.pre_ops) | {name: case.layout_of(name, pd) for name in case.tensors}
        chain = {place: list(tensors_of(op).values()) for place, op in enumerate(pd.attr.post_ops) if tensors_of(op)}
        mask = pd.attr.dropout
        descs = [*named.values(), *(desc for descs in chain.values() for desc in descs), mask]
        sizes = [desc.size for desc in descs if isinstance(desc, pl.MemoryDesc)]
        require_host_memory(sum(sizes) + 2 * max(sizes) + extra_host_bytes)  # filling one takes up to two copies

        self._engine, self._call = pd.engine, case.call_for(pd)
        output, home = named.pop(case.output_name), case.engine_of(case.output_name, pd.engine)
        self.padded_output = None
        if output.padded_dims != output.dims:
            self.padded_output = pl.Memory(pl.MemoryDesc(output.padded_dims, output.dtype, output.tag), home)
        self.output = pl.Memory(output, home, buffer=self.padded_output)
        shared = (case.output_name, case.overwritten) if case.in_place else (case.output_name,)
        self.operands = {
            name: pl.Memory(desc, case.engine_of(name, pd.engine)) for name, desc in named.items() if name not in shared
        } | dict.fromkeys(shared, self.output)
        self.chain = {place: [pl.Memory(desc, pd.engine) for desc in descs] for place, descs in chain.items()}
        self.mask = pl.Memory(mask, pd.engine) if isinstance(mask, pl.MemoryDesc) else None
        self._arguments = self._options_for(case.attr) | self.operands

    def run(self) -> None:
        self._call(**self._arguments)
        self._engine.wait()

    def timed(self, budget_ms: float) -> Latency:
        """Run again and again on ordinary data. benchdnn's own is mostly extremes, which few programs meet."""
        pattern = np.random.default_rng(0).uniform(0.05, 1.0, _PATTERN_LENGTH)
        chain = [memory for memories in self.chain.values() for memory in memories]
        for memory in (*self.operands.values(), *chain):
            dtype = memory.desc.dtype
            values = (pattern if dtype.is_float else 16 * pattern).astype(dtype.numpy)
            memory.copy_from(np.resize(values, memory.desc.dims))
        self.run()
        times: list[float] = []
        deadline = time.perf_counter() + budget_ms / 1000
        while len(times) < _FEWEST_RUNS or (time.perf_counter() < deadline and len(times) < _MOST_RUNS):
            started = time.perf_counter()
            self.run()
            times.append(1000 * (time.perf_counter() - started))
        return Latency(min(times), statistics.median(times))

    def _options_for(self, attr: Attributes) -> dict[str, Any]:
        options: dict[str, Any] = {f"{scale.argument}_scale": scale.value for scale in attr.scales}
        options |= {step.name: _PRE_OP_NUMBER for step in attr.pre_ops if FUSED_OPTIONS[step.name].numbers}
        if self.chain:
            options["post_op_args"] = {place: each[0] if len(each) == 1 else each for place, each in self.chain.items()}
        if attr.dropout:
            options["dropout"] = pl.Dropout(attr.dropout.p, attr.dropout.seed, attr.dropout.offset, self.mask)
        return options
