"""Arrays on a SYCL device: their kinds, their lifetimes, and the order of work on their queues."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import primlet as pl
from tests.support.oracle import assert_softmax
from tests.support.processes import run_script
from tests.support.samples import FORWARD, noise
from tests.support.schedules import site_of

pytestmark = pytest.mark.engines("sycl")
X = noise((6, 37))


class UsmExporter:
    def __init__(self, array):
        self._array, self.__sycl_usm_array_interface__ = array, array.__sycl_usm_array_interface__


class DlpackExporter:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def late(dpnp):
    """Gives an array that holds NaN until slow work on its queue is done, and then `values`."""

    def array_of(values, queue):
        ready, array = (
            dpnp.asarray(values, sycl_queue=queue),
            dpnp.full(values.shape, np.nan, dtype="f4", sycl_queue=queue),
        )
        busy = dpnp.ones(1 << 22, dtype="f4", sycl_queue=queue)
        for _ in range(40):
            dpnp.sin(busy, out=busy)
        dpnp.positive(ready, out=array)
        return array

    return array_of


@pytest.mark.parametrize("usm_type", ["device", "shared", "host"])
@pytest.mark.parametrize("unwrapped", [False, True], ids=["dpnp", "usm_ndarray"])
def test_the_result_is_like_the_input(dpnp, queue, usm_type, unwrapped):
    x = dpnp.asarray(X, usm_type=usm_type, sycl_queue=queue)
    x = x.get_array() if unwrapped else x
    result = pl.softmax(x)
    assert (type(result), result.usm_type, result.sycl_queue) == (type(x), usm_type, queue)
    assert_softmax(dpnp.asnumpy(result), X)


@pytest.mark.parametrize("view", [np.s_[1:, 3:], np.s_[::-1, 3:], np.s_[2, 3:], np.s_[2, 3, ...], np.s_[:0]], ids=str)
def test_a_view_is_updated_in_place(dpnp, queue, view):
    values = noise((7, 40))
    array = dpnp.asarray(values, sycl_queue=queue)
    fresh = pl.softmax(array[view], impl="ref")
    pl.softmax(array[view], out=array[view], impl="ref")
    after = dpnp.asnumpy(array)
    np.testing.assert_array_equal(dpnp.asnumpy(fresh), after[view], strict=True)
    if fresh.size:
        assert_softmax(np.atleast_1d(after[view]), np.atleast_1d(values[view]))
    after[view] = values[view]
    np.testing.assert_array_equal(after, values)


def test_a_transposed_input_gives_a_transposed_result(dpnp, queue):
    x = dpnp.asarray(X, sycl_queue=queue).T
    result = pl.softmax(x, axis=0)
    assert result.strides == x.strides
    assert_softmax(dpnp.asnumpy(result), X.T, axis=0)


@pytest.mark.parametrize("exporter", [UsmExporter, DlpackExporter])
def test_another_librarys_array_is_used_without_a_copy(dpnp, queue, exporter):
    x = dpnp.asarray(X, sycl_queue=queue)
    out = dpnp.full((7, 37), np.nan, dtype="f4", sycl_queue=queue)
    pl.softmax(exporter(x[::-1]), out=exporter(out[1:]))
    assert_softmax(dpnp.asnumpy(out)[1:], X[::-1])
    assert np.isnan(dpnp.asnumpy(out)[0]).all()


@pytest.mark.parametrize("view", [np.s_[::-1, 3:], np.s_[2, 3:], np.s_[2, 3, ...], np.s_[:0]], ids=str)
def test_an_exported_view_is_updated_on_its_own_queue(dpctl, dpnp, queue, view):
    side, values = dpctl.SyclQueue(queue.sycl_context, queue.sycl_device), noise((7, 40))
    array = dpnp.asarray(values, sycl_queue=side)[view]
    exporter, expected = UsmExporter(array), pl.softmax(array, impl="ref")
    assert pl.softmax(exporter, out=exporter, impl="ref") is exporter
    np.testing.assert_array_equal(dpnp.asnumpy(array), dpnp.asnumpy(expected))


@pytest.mark.parametrize("exporter", [lambda array: array, UsmExporter, DlpackExporter], ids=["dpnp", "USM", "DLPack"])
def test_a_read_only_array_is_not_written(dpnp, queue, exporter):
    x, out = dpnp.asarray(X, sycl_queue=queue), dpnp.zeros(X.shape, dtype="f4", sycl_queue=queue)
    out.flags.writable = False
    with pytest.raises(pl.InvalidArgumentError, match="read-only"):
        pl.softmax(x, out=exporter(out))
    assert not dpnp.asnumpy(out).any()


def test_a_type_that_dpnp_lacks_needs_a_memory(dpnp, queue):
    with pytest.raises(pl.InvalidArgumentError, match=r"dpnp has no bf16 arrays; pass a primlet\.Memory"):
        pl.softmax(dpnp.asarray(X, sycl_queue=queue), dtype="bf16")


@pytest.mark.parametrize("kind", ["MemoryUSMDevice", "MemoryUSMShared", "MemoryUSMHost"])
def test_a_bare_usm_allocation_serves_as_a_buffer(engine, dpctl, queue, kind):
    allocation = getattr(dpctl.memory, kind)(X.nbytes, queue=queue)
    pl.Memory(pl.MemoryDesc.of(X), engine, buffer=allocation).copy_from(X)
    assert allocation.copy_to_host().tobytes() == X.tobytes()


def test_a_memory_over_a_dpnp_buffer_waits_for_dpnp(engine, queue, late):
    memory = pl.Memory(pl.MemoryDesc.of(X), engine, buffer=late(X, queue))
    np.testing.assert_array_equal(memory.numpy(), X)


@pytest.mark.parametrize("schedule", ["rows", "long-split"])
def test_inputs_and_scratch_outlive_the_callers_references(engine, dpnp, queue, late, schedule):
    site = site_of(engine, schedule, FORWARD)
    values = noise(site.shape)
    pl.softmax(values, engine=engine, impl=site.impl)  # compiles, which would give the slow work time to end
    result = pl.softmax(late(values, queue), impl=site.impl)
    gc.collect()
    squatters = [pl.Memory(pl.MemoryDesc.of(values), engine) for _ in range(4)]
    for each in squatters:
        each._buffer.memory.memset(0xFF)
    assert_softmax(dpnp.asnumpy(result * 1), values)


def test_an_input_is_held_until_its_launch_is_done_and_no_longer(engine, dpnp, queue, late):
    out = dpnp.full(X.shape, np.nan, dtype="f4", usm_type="shared", sycl_queue=queue)
    on_host, at_release = np.ndarray(X.shape, np.float32, out.get_array().usm_data), []
    pl.softmax(out, out=out)
    source = pl.Memory(pl.MemoryDesc.of(X), engine, buffer=late(X, queue))
    weakref.finalize(source, lambda: at_release.append(on_host.copy()))
    pl.softmax(source, out=out)
    del source
    gc.collect()
    engine.wait()
    assert len(at_release) == 1
    assert_softmax(at_release[0], X)


@pytest.mark.parametrize("properties", [{}, {"property": "in_order"}], ids=["out of order", "in order"])
def test_work_follows_the_arrays_own_queue(dpctl, dpnp, queue, late, properties):
    side = dpctl.SyclQueue(queue.sycl_context, queue.sycl_device, **properties)
    out = dpnp.full(X.shape, np.nan, dtype="f4", usm_type="shared", sycl_queue=side)
    on_host = np.ndarray(X.shape, np.float32, out.get_array().usm_data)
    pl.softmax(out, out=out)
    pl.softmax(late(X, side), out=out)
    side.wait()
    assert_softmax(on_host.copy(), X)


def test_a_stream_waits_for_the_arrays_queue_and_is_all_that_the_caller_waits_for(dpctl, dpnp, queue, late):
    side = dpctl.SyclQueue(queue.sycl_context, queue.sycl_device)
    out = dpnp.full(X.shape, np.nan, dtype="f4", usm_type="shared", sycl_queue=queue)
    on_host = np.ndarray(X.shape, np.float32, out.get_array().usm_data)
    pl.softmax(out, out=out, stream=side)
    pl.softmax(late(X, queue), out=out, stream=side)
    side.wait()
    assert_softmax(on_host.copy(), X)


def test_dpnp_waits_for_work_on_a_stream(dpctl, dpnp, queue, late):
    side, x = dpctl.SyclQueue(queue.sycl_context, queue.sycl_device), dpnp.asarray(X, sycl_queue=queue)
    out = pl.softmax(x * np.float32(np.nan), stream=side)
    late(X, side)
    pl.softmax(x, out=out, stream=side)
    assert_softmax(dpnp.asnumpy(out * 1), X)


def test_two_contexts_each_get_their_own_program_and_do_not_mix(dpctl, dpnp, queue):
    other = dpctl.SyclQueue(dpctl.SyclContext([queue.sycl_device]), queue.sycl_device)
    assert other.sycl_context != queue.sycl_context
    ours, theirs = (dpnp.asarray(X, sycl_queue=each) for each in (queue, other))
    for x in (ours, theirs):
        assert_softmax(dpnp.asnumpy(pl.softmax(x)), X)
    with pytest.raises(pl.InvalidArgumentError, match="in another context"):
        pl.softmax(ours, out=theirs)
    with pytest.raises(pl.InvalidArgumentError, match="must be a dpctl queue in the context"):
        pl.softmax(ours, stream=other)


@pytest.mark.parametrize("exporter", [UsmExporter, DlpackExporter])
@pytest.mark.parametrize("view", [np.s_[::-1, 3:], np.s_[:0]], ids=str)
def test_another_librarys_array_gives_a_dpnp_result(dpnp, queue, exporter, view):
    x = dpnp.asarray(X, sycl_queue=queue, usm_type="shared")[view]
    result = pl.softmax(exporter(x))
    assert (type(result), result.sycl_queue, result.shape) == (dpnp.ndarray, queue, x.shape)
    np.testing.assert_array_equal(dpnp.asnumpy(result), dpnp.asnumpy(pl.softmax(x)))


def test_an_interface_that_points_at_no_usm_is_refused(queue):
    interface = {"version": 1, "typestr": "|f4", "shape": X.shape, "data": (X.ctypes.data, False), "syclobj": queue}
    with pytest.raises(pl.InvalidArgumentError, match="cannot be read as a USM array"):
        pl.softmax(SimpleNamespace(__sycl_usm_array_interface__=interface))


def test_the_engine_needs_neither_dpnp_nor_numba(engine):
    script = """
        import sys
        sys.modules["dpnp"] = sys.modules["numba"] = sys.modules["numba_dpex"] = None  # as if they were not installed
        import types, numpy as np, primlet as pl, dpctl.memory
        from primlet.engines.engine import runtime_of

        engine, x = pl.Engine(sys.argv[1]), np.log([[1, 3], [1, 1], [3, 1]], dtype="f4")
        block = dpctl.memory.MemoryUSMDevice(x.nbytes, queue=runtime_of(engine).queue)
        memory = pl.Memory(pl.MemoryDesc.of(x), engine, buffer=block)
        memory.copy_from(x)
        upended = {"typestr": "|f4", "shape": (3, 2), "strides": (-2, 1), "offset": 4, "data": (block._pointer, False)}
        foreign = types.SimpleNamespace(__sycl_usm_array_interface__=block.__sycl_usm_array_interface__ | upended)

        results = [pl.softmax(x, engine=engine), pl.softmax(memory).numpy(), pl.softmax(foreign).numpy()[::-1]]
        pl.softmax(foreign, out=foreign)
        for result in [*results, memory.numpy()]:
            np.testing.assert_allclose(result, [[0.25, 0.75], [0.5, 0.5], [0.75, 0.25]], rtol=1e-6)
        print(engine.device.compiler)
    """
    assert run_script(script, engine.name, PRIMLET_SYCL_COMPILER="") == "spirv\n"
