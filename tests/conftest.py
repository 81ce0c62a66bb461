"""Which engines a run tests, and how much."""

import gc
import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import primlet as pl
from tests.support.devices import weaker_cpu_engines

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

FAMILIES = ("cpu", "sycl", "cuda")
ENGINES = pytest.StashKey[list[pl.Engine]]()
MISSING = pytest.StashKey[list[str]]()


def pytest_addoption(parser):
    parser.addoption("--engine", action="append", help="test this engine, and fail if it is absent; repeatable")
    parser.addoption("--full", action="store_true", help="add the exhaustive sweeps and tensors over 2^31 elements")


# Intel's GPU driver hands a real SIGSEGV on to the handler before its own, so pytest's faulthandler must come first.
@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    config.addinivalue_line("markers", "full: runs only with --full")
    config.addinivalue_line("markers", "engines(*families): the `engine` fixture takes only these families")
    config.addinivalue_line("markers", "every_isa: `engine` also takes the cpu at each weaker instruction set")
    config.addinivalue_line("markers", "full_on_gpus: `engine` takes sycl and cuda only with --full, to spare compiles")
    if "PRIMLET_CACHE_DIR" not in os.environ:  # xdist's workers inherit it
        os.environ["PRIMLET_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="primlet-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    # It is ten times as quick. tests/kernels/gpu/test_compilers.py keeps each kernel family on numba-dpex too.
    os.environ.setdefault("PRIMLET_SYCL_COMPILER", "spirv")

    demanded = config.getoption("engine")
    config.stash[ENGINES], config.stash[MISSING] = [], []
    for name in demanded or FAMILIES:
        try:
            config.stash[ENGINES].append(pl.Engine(name))
        except pl.Error as error:
            if demanded:
                raise pytest.UsageError(f"--engine {name}: {error}") from error
            config.stash[MISSING].append(f"{name} ({error})")


def pytest_collection_finish():
    """Tracing a kernel makes many objects, and each collection would walk all that torch and pytest have loaded."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_terminal_summary(terminalreporter, config):
    for engine in config.stash[ENGINES]:
        terminalreporter.write_line(f"tested engine: {engine.name} on {engine.device.name} ({engine.device.compiler})")
    for name in config.stash[MISSING]:
        terminalreporter.write_line(f"missing engine: {name}")


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("engines")
        engines = [each for each in metafunc.config.stash[ENGINES] if not marker or each.device.engine in marker.args]
        named = {each.name: each for each in engines}
        if "cpu" in named and _runs_at_every_isa(metafunc):
            named |= weaker_cpu_engines()
        metafunc.parametrize("engine", named.values(), ids=named.keys())


def _runs_at_every_isa(metafunc):
    if metafunc.config.getoption("full") and "kernels" in metafunc.definition.path.parts:
        return True
    return metafunc.definition.get_closest_marker("every_isa") is not None


def _waits_for_full(item):
    if item.get_closest_marker("full_on_gpus"):
        engine = item.callspec.params["engine"]
        if isinstance(engine, pl.Engine) and engine.device.engine != "cpu":
            return True
    return item.get_closest_marker("full") is not None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[item for item in items if _waits_for_full(item)])
        items[:] = [item for item in items if not _waits_for_full(item)]
