"""Plans made ready to run: by the C launcher, or for the reference, by NumPy."""

from __future__ import annotations

import struct
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from primlet.core.arrays.kind import ArrayInfo
from primlet.core.once import once
from primlet.core.plan import KernelSpec, Plan
from primlet.engines import _launcher
from primlet.engines.cpu.isa import Isa
from primlet.engines.cpu.numpy_math import NumpyMath
from primlet.engines.runtime import MOST_KERNELS, Launcher

if TYPE_CHECKING:
    from primlet.engines.cpu.compiler import MachineCode


@once(MOST_KERNELS)
def _loaded(spec: KernelSpec, isa: Isa) -> MachineCode:
    from primlet.engines.cpu.compiler import load_kernel  # imports llvmlite

    return load_kernel(spec, isa)


class Job(NamedTuple):
    """A kernel with its fixed arguments, as native/job.c reads it. It is a `Launcher`."""

    given_types: bytes
    work: bytes
    fixed_arguments: bytes
    code_owner: object

    def __call__(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> None:
        _launcher.run_job(self, None, addresses, scalars)


class _HostExecutable:
    """A launch returns when it is done, so the host's clock times it."""

    _launch: Launcher

    def bind(self, arrays: Sequence[Any], infos: Sequence[ArrayInfo], stream: Any, timed: bool) -> Launcher:
        return self._launch_timed if timed else self._launch

    def _launch_timed(self, arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> float:
        started = time.perf_counter()
        self._launch(arrays, addresses, scalars)
        return 1000 * (time.perf_counter() - started)


class JitExecutable(_HostExecutable):
    """The kernel's parameters start with the plan's operands and scalars, which the launcher fills in."""

    def __init__(self, plan: Plan, isa: Isa) -> None:
        ((spec, units),), given = plan.launches, len(plan.operands + plan.scalars)
        code = _loaded(spec, isa)
        types = "".join("d" if dtype and dtype.is_float else "q" for _, dtype in spec.parameters)
        sizes = units, plan.most_threads, plan.most_members, plan.scratch_bytes
        work = struct.pack("PqqqN?0q", code.address, *sizes, spec.flushes_denormals)
        fixed = struct.pack(types[given:], *(plan.arguments[name] for name, _ in spec.parameters[given:]))
        self._launch = cast("Launcher", Job(types[:given].encode(), work, fixed, code.owner))


class NumpyExecutable(_HostExecutable):
    def __init__(self, plan: Plan) -> None:
        ((spec, _),) = plan.launches
        kernel, real = spec.builder(NumpyMath(spec.real), spec.constants), spec.real.numpy.type

        def launch(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[float]) -> None:
            numbers = {**plan.arguments, **dict(zip(plan.scalars, scalars, strict=True))}
            with np.errstate(all="ignore"):  # infinities and NaN are results like any other
                call = {name: (np.int64 if type(number) is int else real)(number) for name, number in numbers.items()}
                kernel(call | dict(zip(plan.operands, addresses, strict=True)))

        self._launch = launch
