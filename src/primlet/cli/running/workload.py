"""A compiled primitive together with memory for each of its operands."""

import statistics
import time
from typing import Any, NamedTuple

import numpy as np

import primlet as pl
from primlet.bench.host_memory import require_host_memory
from primlet.cli.case import USE_DST, Case
from primlet.cli.running.descriptors import primitive_class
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
    def __init__(self, case: Case, pd: pl.PrimitiveDesc, extra_host_bytes: int = 0) -> None:
        """`extra_host_bytes` is what the caller will need besides. Without room for both, nothing is allocated."""
        *inputs, output = _main_descs(case, pd)
        chain = {place: list(tensors_of(op).values()) for place, op in enumerate(pd.attr.post_ops) if tensors_of(op)}
        named = pre_op_tensors(pd.attr.pre_ops) | ({"src": pd.src} if case.reads_forward_input else {})
        mask = pd.attr.dropout
        descs = [*inputs, output, *(desc for descs in chain.values() for desc in descs), *named.values(), mask]
        sizes = [desc.size for desc in descs if isinstance(desc, pl.MemoryDesc)]
        require_host_memory(sum(sizes) + 2 * max(sizes) + extra_host_bytes)  # filling one takes up to two copies

        self._engine, self._primitive = pd.engine, primitive_class(case)(pd)
        self.padded_output = None
        if output.padded_dims != output.dims:
            self.padded_output = pl.Memory(pl.MemoryDesc(output.padded_dims, output.dtype, output.tag), pd.engine)
        self.output = pl.Memory(output, pd.engine, buffer=self.padded_output)
        self.inputs = [pl.Memory(desc, pd.engine) for desc in inputs[: len(inputs) - case.in_place]]
        self.inputs += [self.output] * case.in_place
        self.chain = {place: [pl.Memory(desc, pd.engine) for desc in descs] for place, descs in chain.items()}
        self.mask = pl.Memory(mask, pd.engine) if isinstance(mask, pl.MemoryDesc) else None
        self._named = {name: pl.Memory(desc, pd.engine) for name, desc in named.items()}
        self._options = self._options_for(case)

    def run(self) -> None:
        self._primitive(*self.inputs, self.output, **self._options)
        self._engine.wait()

    def timed(self, budget_ms: float) -> Latency:
        """Run again and again on ordinary data. benchdnn's own is mostly extremes, which few programs meet."""
        pattern = np.random.default_rng(0).uniform(0.05, 1.0, _PATTERN_LENGTH)
        chain = [memory for memories in self.chain.values() for memory in memories]
        for memory in (*self.inputs, *chain, *self._named.values(), self.output):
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

    def _options_for(self, case: Case) -> dict[str, Any]:
        options: dict[str, Any] = {f"{scale.argument}_scale": scale.value for scale in case.scales}
        options |= {step.name: _PRE_OP_NUMBER for step in case.pre_ops if FUSED_OPTIONS[step.name].numbers}
        options |= self._named
        if self.chain:
            options["post_op_args"] = {place: each[0] if len(each) == 1 else each for place, each in self.chain.items()}
        if case.dropout:
            options["dropout"] = pl.Dropout(case.dropout.p, case.dropout.seed, case.dropout.offset, self.mask)
        return options


def _main_descs(case: Case, pd: pl.PrimitiveDesc) -> list[pl.MemoryDesc]:
    if case.is_forward:
        return [pd.src, pd.dst]
    return [pd.dst if case.kind == "softmax" or case.alg.endswith(USE_DST) else pd.src, pd.diff_dst, pd.diff_src]
