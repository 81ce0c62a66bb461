"""Memory levels off over many calls, and grows no faster than the tensor. `benchmarks.growth` adds the times."""

import gc
import sys
import tracemalloc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import primlet as pl
from primlet.engines import in_flight
from tests.support.processes import run_script
from tests.support.runner import plan_of, with_successors


def test_no_object_is_kept_for_a_shape_that_has_left_the_cache(engine):
    def objects_after(row_counts):
        for rows in row_counts:
            x = np.zeros((rows, 64), np.float32)
            for _ in range(3):
                assert (pl.softmax(x, engine=engine) == 1 / 64).all()
        engine.wait()
        gc.collect()
        return sys.getallocatedblocks()

    capacity = pl.get_primitive_cache_capacity()
    pl.set_primitive_cache_capacity(8)
    try:
        objects_after([*range(100, 200), 599])
        before, after = objects_after(range(200, 280)), objects_after(range(280, 600))
    finally:
        pl.set_primitive_cache_capacity(capacity)
    assert after - before < 320


def test_a_caller_far_ahead_of_the_device_waits_and_lets_go_of_its_arrays():
    finished, released = set(), []
    launches = in_flight.InFlight(lambda event: event.number in finished)
    for number in range(3 * in_flight.MOST_LAUNCHES):
        array = np.empty(1)
        weakref.finalize(array, released.append, number)
        launches.hold(SimpleNamespace(number=number, wait=lambda number=number: finished.add(number)), array)
        assert number - len(released) <= in_flight.MOST_LAUNCHES + 1
    assert set(released) <= finished


@pytest.mark.parametrize(("shape", "axis"), [((400, 1000), 1), ((4, 100_000), 1), ((400, 1000), 0)])
@pytest.mark.parametrize("grown", [0, 1])
def test_scratch_memory_stays_a_fraction_of_the_tensor(engine, shape, axis, grown):
    for factor in (1, 10, 100, 1000):
        desc = pl.MemoryDesc([extent * factor if dim == grown else extent for dim, extent in enumerate(shape)], "f32")
        for pd in with_successors(pl.SoftmaxForward.pd(engine, desc, desc, axis)):
            assert plan_of(pd).scratch_bytes <= desc.size // 2


@pytest.mark.parametrize("shape", [(4000, 1000), (2, 2_000_000)], ids=str)
def test_the_reference_needs_no_more_memory_for_a_larger_tensor(shape):
    def peak_bytes(x):
        tracemalloc.start()
        try:
            pl.softmax(x, out=x, impl="ref")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = np.zeros([extent // 10 if extent == max(shape) else extent for extent in shape], np.float32)
    pl.softmax(small, impl="ref")
    assert peak_bytes(np.zeros(shape, np.float32)) < 2 * peak_bytes(small)


@pytest.mark.full
@pytest.mark.engines("cpu")
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_levels_off_over_a_million_calls_on_ten_thousand_shapes(engine, pytestconfig):
    script = """
        import sys
        sys.path.insert(0, sys.argv[2])
        import primlet as pl
        from benchmarks.growth import many_calls

        print(*(each.resident_bytes for each in many_calls(pl.Engine(sys.argv[1]))))
    """
    _, second, *_, last = map(int, run_script(script, engine.name, str(pytestconfig.rootpath)).split())
    assert last - second < 8 << 20
