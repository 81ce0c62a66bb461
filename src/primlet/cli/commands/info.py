"""List the engines, their devices, the versions in use and the disk cache, and say why an engine is missing."""

import argparse
import contextlib
import platform
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import primlet as pl
from primlet.bench.host_memory import format_bytes
from primlet.cli import terminal
from primlet.cli.commands import cache
from primlet.engines.engine import sycl_queue

_PACKAGES = (
    *("numpy", "ml_dtypes", "llvmlite", "numba", "numba-dpex", "dpctl", "dpnp", "intel-opencl-rt"),
    *("cuda-bindings", "torch"),
)
_BACKENDS = {"level_zero": "Level Zero", "opencl": "OpenCL"}


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def run(arguments: argparse.Namespace) -> int:
    terminal.say(f"primlet {metadata.version('primlet')} on Python {platform.python_version()}, {platform.platform()}")
    terminal.say(", ".join(_versions()))
    terminal.say()
    rows = [(engine.name, "ready", _described(engine)) for engine in pl.list_engines()]
    terminal.show_table(("engine", "state", "device"), [*rows, *_missing()])
    terminal.say()
    cache.show_usage()
    return 0


def _versions() -> Iterator[str]:
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            yield f"{package} {metadata.version(package)}"


def _described(engine: pl.Engine) -> str:
    device = engine.device
    if device.engine == "cpu":
        return f"{device.name}, {pl.get_num_threads()} threads"
    sizes = "/".join(map(str, device.sub_group_sizes))
    facts = [device.name, f"{device.compute_units} compute units", f"sub-groups of {sizes}"]
    facts += ["no f64"] * (not device.has_f64)
    if device.engine == "sycl":
        facts += [*_sycl_facts(sycl_queue(engine).sycl_device), f"compiler: {device.compiler}"]
    return ", ".join(facts)


def _sycl_facts(device: Any) -> Iterator[str]:
    if device.is_gpu:
        yield f"{format_bytes(device.global_mem_size)} of memory"
    yield f"{_BACKENDS.get(device.backend.name, device.backend.name)} driver {device.driver_version}"


def _missing() -> Iterator[tuple[str, str, str]]:
    for names in (("sycl", "sycl:gpu"), ("cuda",)):
        for name in names:
            try:
                pl.Engine(name)
            except pl.EngineError as error:
                yield name, "missing", str(error)
                break
