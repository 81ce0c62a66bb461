"""The driver builds every kernel, from both compilers, and accepts its launch."""

import importlib.util
import sys
from dataclasses import replace

import pytest

import primlet as pl
from primlet.engines.sycl.compilers import _COMPILERS
from primlet.primitives.compiled import primitive_cache
from tests.compilers.families import FAMILIES
from tests.support.calls import OPERATIONS, Run, classes_of, registered, sites
from tests.support.devices import configured_as
from tests.support.optional import absent
from tests.support.samples import noise


@pytest.fixture(params=_COMPILERS)
def gpu(request, engine):
    needs = _COMPILERS[request.param].needs
    if importlib.util.find_spec(needs) is None:
        (pytest.skip if sys.version_info >= (3, 12) else absent)(needs)
    return configured_as(engine, engine.device, request.param)


@pytest.fixture
def chosen(monkeypatch):
    """The implementation of each primitive that is created."""
    implementations, compiled_for = [], primitive_cache.compiled_for
    monkeypatch.setattr(
        primitive_cache, "compiled_for", lambda pd: implementations.append(pd._implementation) or compiled_for(pd)
    )
    return implementations


class BlindRun(Run):
    def allocate(self, desc):
        return pl.Memory(desc, self._options["engine"])

    def compare(self, result, expected):
        """Nothing was computed."""


def test_every_implementation_of_every_primitive_is_launched(gpu, submitted, chosen):
    launched = set()
    for operation, (types, _, impls) in OPERATIONS.items():
        types = [each for each in types if each != "f64" or gpu.device.has_f64]
        for turn, site in enumerate(each for each in sites(*impls) if not each.is_tall):
            dtype, before = types[turn % len(types)], len(submitted)
            print(operation.__name__, site, dtype)  # shown if it fails
            x, other = (noise((3, 77), dtype, seed, spread=1.0) for seed in (0, 1))
            operation(BlindRun(site, dtype, engine=gpu), x, other, site.axis)
            assert len(submitted) > before
            assert chosen[-1].name.startswith(f"{gpu.device.compiler}:{site.impl}")
            launched.add(classes_of(chosen[-1]))
    assert registered("sycl") - launched == set(), "add a call to tests/support/calls.py"


@pytest.mark.parametrize("is_forward", [True, False], ids=["forward", "backward"])
@pytest.mark.parametrize("kernels", FAMILIES.values(), ids=FAMILIES)
def test_a_large_problem_gets_its_kernel_family(gpu, submitted, chosen, kernels, is_forward):
    x = pl.Memory(pl.MemoryDesc(kernels.dims, "bf16"), gpu)
    call = pl.softmax if is_forward else lambda x, **options: pl.softmax_backward(x, x, **options)
    call(x, axis=kernels.axis, engine=gpu, impl=":ref" if kernels.strategy == ":ref" else None).engine.wait()
    assert chosen[-1].name.startswith(gpu.device.compiler + kernels.strategy)
    assert tuple(submitted) == kernels.builders


def test_f64_is_declined_where_the_build_would_fail_and_then_the_log_says_why(engine):
    if engine.device.has_f64:
        pytest.skip("this family has f64")
    x = pl.Memory(pl.MemoryDesc((3, 77), "f64"), engine)
    with pytest.raises(pl.UnimplementedError):
        pl.softmax(x)
    with pytest.raises(pl.EngineError, match=r"(?si)could not build a kernel.*double"):
        pl.softmax(x, engine=configured_as(engine, replace(engine.device, has_f64=True)))
