"""A launch handles few events however many launches are unfinished, and still keeps its place."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlet as pl

pytestmark = pytest.mark.engines("sycl")
DEPTH = 512


@pytest.fixture
def manager(dpctl, queue):
    return dpctl.utils.SequentialOrderManager[queue]


@pytest.fixture
def block(foreign, in_order, manager):
    """Adds unfinished tasks to the queue's order, as dpnp would."""

    def add(count, seconds=60.0):
        foreign.hold_up(side := in_order(), seconds)
        for _ in range(count):
            event = side.submit_barrier([side.submit_barrier()])
            manager.add_event_pair(event, event)

    return add


@pytest.fixture
def dependencies(engine, monkeypatch):
    """How many events each kernel was submitted behind."""
    from primlet.engines.sycl.launcher import _Kernel

    counts, submit = [], _Kernel.submit
    monkeypatch.setattr(_Kernel, "submit", lambda *given: counts.append(len(given[-1])) or submit(*given))
    return counts


def counter_on(engine):
    """Zeros, and a function that adds 1 to them."""
    counter = pl.Memory(pl.MemoryDesc((64,), "f32"), engine)

    def increment():
        pl.eltwise(counter, "linear", alpha=1, beta=1, out=counter)

    increment()
    counter.copy_from(np.zeros(64))
    return counter, increment


def test_a_launch_behind_many_depends_on_one_event_and_leaves_one(engine, manager, block, foreign, dependencies):
    counter, increment = counter_on(engine)
    block(1)
    for _ in range(DEPTH):
        increment()
    assert set(dependencies[2:]) == {1}
    assert manager._state.get_num_submitted_events() == 1  # the manager asks the device about each of these
    assert manager._state.get_num_host_task_events() == 1
    assert len(manager.submitted_events) == manager.num_submitted_events == 2
    foreign.let_go()
    assert (counter.numpy() == DEPTH).all()


def test_the_tasks_of_others_are_depended_on_once(engine, block, dependencies):
    _, increment = counter_on(engine)
    block(32)
    for _ in range(3):
        increment()
    assert dependencies[1] >= 32
    assert dependencies[2:] == [1, 1]


def test_the_managers_wait_covers_our_launches(engine, manager, foreign, in_order):
    from primlet.engines.sycl.order import is_complete

    counter, _ = counter_on(engine)
    pl.softmax(counter, out=counter, stream=(side := in_order()))
    foreign.hold_up(side, 0.2)
    pl.softmax(counter, out=counter, stream=side)
    (event,) = manager.submitted_events
    manager.wait()
    assert is_complete(event)


def test_dpnp_and_primlet_take_turns(dpnp, queue, block):
    x = dpnp.zeros(64, dtype="f4", sycl_queue=queue)
    pl.eltwise(x, "linear", alpha=1, beta=1, out=x)
    x *= 2
    block(1, 0.2)
    for _ in range(15):
        pl.eltwise(x, "linear", alpha=1, beta=1, out=x)
        x *= 2
    assert (dpnp.asnumpy(x) == 2**17 - 2).all()


def test_threads_that_launch_at_once_each_keep_their_own_order(engine, block, foreign):
    counters = [counter_on(engine) for _ in range(4)]
    block(1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: [pair[1]() for _ in range(200)], counters))
    foreign.let_go()
    assert all((counter.numpy() == 200).all() for counter, _ in counters)
