"""Large results share their memory, and never with anything that still needs it."""

import importlib

import numpy as np
import pytest

import primlet as pl
from primlet.core.arrays.registry import describe
from tests.support.oracle import assert_softmax
from tests.support.samples import noise

pytestmark = pytest.mark.engines("sycl")
X = noise((256, 1024))
MIB = 1 << 20


@pytest.fixture
def usm_pool(engine):
    return importlib.import_module("primlet.core.arrays.usm_pool")


@pytest.fixture
def pool(usm_pool, monkeypatch):
    pool = usm_pool.Pool(8 * MIB)
    monkeypatch.setattr(usm_pool, "pool_of", lambda device: pool)
    return pool


@pytest.fixture
def allocated(usm_pool, pool, monkeypatch):
    """The size of each block that SYCL is asked for."""
    sizes, new_block = [], usm_pool.new_block
    monkeypatch.setattr(usm_pool, "new_block", lambda *given: sizes.append(given[1]) or new_block(*given))
    return sizes


@pytest.fixture(params=["Memory", "dpnp"])
def x(request, engine, queue):
    if request.param == "dpnp":
        return request.getfixturevalue("dpnp").asarray(X, sycl_queue=queue)
    memory = pl.Memory(pl.MemoryDesc.of(X), engine)
    memory.copy_from(X)
    return memory


@pytest.fixture
def stall(dpctl, queue, foreign, in_order):
    """Holds up all later work in the queue's order."""

    def stall():
        foreign.hold_up(side := in_order())
        event = side.submit_barrier([side.submit_barrier()])
        dpctl.utils.SequentialOrderManager[queue].add_event_pair(event, event)

    return stall


def address(array):
    return describe(array).kind.address(array)


def values(array):
    return array.numpy() if isinstance(array, pl.Memory) else array.asnumpy()


def test_a_loop_ahead_of_the_device_needs_two_blocks(x, allocated, stall, foreign):
    y = pl.softmax(x)
    stall()
    for _ in range(20):
        y = pl.softmax(x)
    foreign.let_go()
    assert_softmax(values(y), X)
    assert allocated == [MIB, MIB]


def test_a_dropped_result_is_read_before_its_block_is_written_again(x, pool, stall, foreign, in_order):
    side, out = in_order(), pl.softmax(x)
    pl.reorder(x, out=out, stream=side)
    stall()
    dropped = pl.softmax(x)
    pl.reorder(dropped, out=out, stream=side)
    was_at = address(dropped)
    del dropped
    assert address(pl.log_softmax(x)) == was_at
    foreign.let_go()
    assert_softmax(values(out), X)


def test_a_block_is_not_reused_under_dpnps_unfinished_work(dpnp, queue, pool, stall, foreign):
    x = dpnp.asarray(X, sycl_queue=queue)
    dropped = pl.softmax(x)
    dpnp.copy(dropped)
    stall()
    copy, was_at = dpnp.copy(dropped), address(dropped)
    del dropped
    assert address(pl.softmax(x)) != was_at
    foreign.let_go()
    assert_softmax(values(copy), X)


@pytest.mark.parametrize("holder", ["view", "memory", "DLPack", "another queue"])
def test_a_block_is_not_reused_while_anything_refers_to_it(dpctl, dpnp, queue, pool, in_order, holder):
    hold = {
        "view": lambda y: y[3:],
        "memory": lambda y: dpctl.memory.MemoryUSMDevice(y.get_array().usm_data),
        "DLPack": lambda y: y.__dlpack__(),
        "another queue": lambda y: y.to_device(in_order()),
    }[holder]
    x = dpnp.asarray(X, sycl_queue=queue)
    y = pl.softmax(x)
    held, was_at = hold(y), address(y)
    del y
    assert address(other := pl.softmax(x)) != was_at
    del held
    assert address(pl.softmax(x)) == was_at != address(other)


def test_a_block_serves_one_queue_and_one_kind_of_usm(usm_pool, queue, in_order, allocated):
    for place in [(queue, "device"), (in_order(), "device"), (queue, "shared"), (queue, "host")] * 2:
        memory = usm_pool.allocate(place[0], MIB, place[1])
        assert (memory.sycl_queue, memory.get_usm_type()) == place
    assert len(allocated) == 4


def test_the_pool_keeps_to_its_limits(usm_pool, queue, pool, allocated, monkeypatch):
    for byte_count in np.random.default_rng(0).integers(MIB // 2, 10 * MIB, 100).tolist():
        assert byte_count <= usm_pool.allocate(queue, byte_count).nbytes <= byte_count * 1.125
        assert pool.byte_count <= pool.most_bytes
    monkeypatch.setattr(usm_pool, "MOST_BLOCKS", 3)
    pool.clear()
    leases = [usm_pool.allocate(queue, MIB) for _ in range(5)]
    assert (len({each._pointer for each in leases}), pool.byte_count) == (5, 3 * MIB)


def test_a_failed_allocation_empties_the_pool_and_is_tried_again(dpctl, usm_pool, queue, pool, monkeypatch):
    def fits_only_alone(*given, **options):
        if pool.byte_count:
            raise dpctl.memory.USMAllocationError
        return dpctl.memory.MemoryUSMDevice(*given, **options)

    usm_pool.allocate(queue, MIB)
    monkeypatch.setitem(usm_pool._MEMORY_TYPES, "device", fits_only_alone)
    assert usm_pool.allocate(queue, 2 * MIB).nbytes == pool.byte_count == 2 * MIB


def test_a_variable_sets_the_limit(usm_pool, queue, monkeypatch):
    def limit(text):
        monkeypatch.setenv("PRIMLET_SYCL_POOL_MB", text)
        return usm_pool.pool_of.__wrapped__(queue.sycl_device).most_bytes

    assert (limit("0"), limit("3")) == (0, 3 * MIB)
    with pytest.warns(UserWarning, match="ignoring 'lots'"):
        assert limit("lots") == limit("") == min(2 << 30, queue.sycl_device.global_mem_size // 16)
