"""What a launch must do for an Intel GPU, although the CPU device would forgive it."""

import copy
import ctypes
import importlib
from types import SimpleNamespace

import numpy as np
import pytest

import primlet as pl
from primlet.core.arrays.registry import describe
from primlet.engines.engine import runtime_of
from tests.support.devices import ARC_A, ARC_B, configured_as
from tests.support.guarded import Guarded, shifted
from tests.support.oracle import assert_softmax
from tests.support.runner import plan_of
from tests.support.samples import FORWARD, noise
from tests.support.schedules import dense_descriptor, site_of

pytestmark = pytest.mark.engines("sycl")
each_launch_count = pytest.mark.parametrize("schedule", ["rows", "long-split"])


@pytest.fixture
def launcher(engine):
    return importlib.import_module("primlet.engines.sycl.launcher")


@pytest.fixture
def programs(engine):
    return importlib.import_module("primlet.engines.sycl.programs")


@pytest.fixture
def submissions(launcher, monkeypatch):
    """The arguments, global size and local size of everything that is submitted."""
    seen, submit = [], launcher._Kernel.submit

    def watched(kernel, queue, *rest):
        def submit_async(kernel, arguments, items, group_size, after):
            seen.append(SimpleNamespace(arguments=list(arguments), items=items[0], group_size=group_size[0]))
            return queue.submit_async(kernel, arguments, items, group_size, after)

        return submit(kernel, SimpleNamespace(submit_async=submit_async), *rest)

    monkeypatch.setattr(launcher._Kernel, "submit", watched)
    return seen


def plan_for(engine, schedule):
    site = site_of(engine, schedule, FORWARD)
    return plan_of(dense_descriptor(engine, site.impl, site.shape, FORWARD))


@each_launch_count
def test_a_kernel_is_built_for_the_sub_group_size_of_its_plan(engine, queue, programs, schedule):
    for spec, _ in plan_for(engine, schedule).launches:
        kernel = programs.load_kernel(queue.sycl_context, queue.sycl_device, spec, engine.device)
        assert kernel.compile_sub_group_size == spec.sub_group_size
        assert spec.sub_group_size in (16, 32)


def test_a_failed_build_comes_with_the_drivers_log(engine, queue, programs, monkeypatch):
    if engine.device.kind != "cpu":
        pytest.skip("a GPU's compiler ignores unknown options")
    monkeypatch.setattr(programs, "build_options", lambda device: "-for-this-device")
    spec = plan_for(engine, "rows").launches[0].kernel
    with pytest.raises(pl.EngineError, match=r"(?s)could not build a kernel.*build options: -for-this-device"):
        programs.load_kernel.__wrapped__(queue.sycl_context, queue.sycl_device, spec, engine.device)


@pytest.mark.parametrize("device", [ARC_A, ARC_B], ids=lambda device: device.name)
@pytest.mark.parametrize("offsets", [(1, 0), (0, 3)], ids=["source", "result"])
def test_an_odd_offset_selects_single_elements(engine, device, offsets):
    if engine.device.kind == "cpu":
        engine = configured_as(engine, device)
    x, runtime, widths = noise((7, 385), "f16"), runtime_of(engine), []

    def compile_nothing(plan):
        width = plan.launches[0].kernel.constants.walk.tiling.width
        return SimpleNamespace(bind=lambda *_: lambda *_: widths.append(width))

    watched = copy.copy(runtime)
    watched.compile = compile_nothing
    for source, result in [(0, 0), offsets]:
        operands = [Guarded(shifted(x, each), watched).memory for each in (source, result)]
        pl.softmax(operands[0], out=operands[1], engine=watched)
    assert widths[0] > widths[1] == 1


@each_launch_count
def test_a_launch_has_whole_groups_and_passes_memory_objects(engine, dpctl, submissions, schedule):
    site = site_of(engine, schedule, FORWARD)
    site.check(noise(site.shape))
    plan = plan_for(engine, schedule)
    for submission, (spec, groups) in zip(submissions, plan.launches, strict=True):
        assert (submission.items, submission.group_size) == (groups * spec.group_size, spec.group_size)
        memories = [each for each in submission.arguments if not isinstance(each, ctypes._SimpleCData)]
        assert [type(each) for each in memories] == [dpctl.memory.MemoryUSMDevice] * (2 + bool(plan.scratch_bytes))


@each_launch_count
def test_a_launch_over_the_limit_goes_in_several_submissions(engine, launcher, submissions, monkeypatch, schedule):
    plan, x = plan_for(engine, schedule), noise(site_of(engine, schedule, FORWARD).shape)
    group_size = plan.launches[0].kernel.group_size
    monkeypatch.setattr(launcher, "MAX_ITEMS", 2 * group_size - 1)
    source, result = Guarded(x, engine), Guarded(np.full_like(x, np.nan), engine)
    arrays = [source.memory, result.memory]
    infos = [describe(each) for each in arrays]
    launch = runtime_of(engine).compile(plan).bind(arrays, infos, None, False)
    launch(arrays, [info.kind.address(each) for info, each in zip(infos, arrays)], ())
    assert_softmax(result.result(), x)
    assert len(submissions) > len(plan.launches)
    assert {each.items for each in submissions} == {group_size}


def test_host_memory_never_reaches_a_kernel(engine):
    arrays = [noise((37, 77))] * 2
    executable = runtime_of(engine).compile(plan_for(engine, "rows"))
    with pytest.raises(pl.EngineError, match="takes USM memory, and was handed a ndarray"):
        executable.bind(arrays, [describe(each) for each in arrays], None, False)


def test_a_time_of_zero_is_refused(launcher, dpctl, queue):
    unprofiled = dpctl.SyclQueue(queue.sycl_context, queue.sycl_device)
    memory = dpctl.memory.MemoryUSMDevice(64, queue=unprofiled)
    event = unprofiled.memcpy_async(memory, np.zeros(64, np.uint8), 64)
    with pytest.raises(pl.EngineError, match="gave no time"):
        launcher.device_milliseconds([event])


def test_the_time_is_the_sum_of_the_kernels_own(launcher):
    spans = [(1_000_000, 3_000_000), (9_000_000, 9_500_000)]
    events = [SimpleNamespace(profiling_info_start=start, profiling_info_end=end, wait=list) for start, end in spans]
    assert launcher.device_milliseconds(events) == 2.5
