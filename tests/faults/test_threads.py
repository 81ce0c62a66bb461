"""Threads that share, create and evict primitives at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlet as pl
from primlet.core.once import once
from tests.support.processes import run_script
from tests.support.samples import FORWARD
from tests.support.schedules import dense_descriptor, site_of

THREADS = 8


@pytest.mark.parametrize("schedule", ["rows", "long-split"], ids=["plain", "with scratch memory"])
def test_eight_threads_share_a_primitive(engine, schedule):
    site = site_of(engine, schedule, FORWARD)
    pd = dense_descriptor(engine, site.impl, site.shape, FORWARD)
    softmax, together = pl.SoftmaxForward(pd), threading.Barrier(THREADS, timeout=120)

    def work(thread):
        source, results = pl.Memory(pd.src, engine), [pl.Memory(pd.dst, engine) for _ in range(10)]
        x = np.full(site.shape, -np.inf, np.float32)
        x[:, thread] = 10.0 * thread  # another thread's peak would spoil this one's result
        source.copy_from(x)
        for result in results:
            result.copy_from(np.full_like(x, np.nan))
        together.wait()
        for result in results:
            softmax(source, result)
        return [result.numpy() for result in results]

    with ThreadPoolExecutor(THREADS) as pool:
        for thread, results in enumerate(pool.map(work, range(THREADS))):
            assert (np.array(results) == (np.arange(site.shape[1]) == thread)).all()


@pytest.fixture
def restless():
    """Threads take turns after a few steps each."""
    interval, capacity = sys.getswitchinterval(), pl.get_primitive_cache_capacity()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
    pl.set_primitive_cache_capacity(capacity)


@pytest.mark.usefixtures("restless")
def test_threads_create_and_run_what_another_keeps_evicting(engine):
    def work(thread):
        for turn in range(24):
            x = np.full((3 + turn % 3, 64), -np.inf, np.float32)
            x[:, thread] = 0
            if thread == 0:
                pl.set_primitive_cache_capacity(turn % 3)
            desc, y = pl.MemoryDesc.of(x), np.full_like(x, np.nan)
            pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, desc, desc))(x, y)
            assert (np.array([y, pl.softmax(x, engine=engine)]) == (x == 0)).all()

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


def test_threads_that_make_the_first_call_together_share_one_engine_and_one_compile(engine):
    script = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, primlet as pl
        from primlet.engines import disk_cache

        def work(thread):
            together.wait()
            engine = pl.Engine(sys.argv[1])
            x = pl.Memory(pl.MemoryDesc((3, 64), "f32"), engine)
            x.copy_from(np.zeros((3, 64)))
            softmax = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, x.desc, x.desc))
            together.wait()
            softmax(x, x)
            assert (x.numpy() == 1 / 64).all()
            return engine

        together, fetches, fetch = threading.Barrier(8, timeout=120), [], disk_cache.fetch
        disk_cache.fetch = lambda *arguments: fetches.append(arguments) or fetch(*arguments)
        sys.setswitchinterval(1e-5)
        print(len(set(ThreadPoolExecutor(8).map(work, range(8)))), len(fetches))
    """
    assert run_script(script, engine.name) == "1 1\n"


def test_a_step_that_failed_is_taken_again_and_needs_no_thread_of_its_own(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    divisors = [2, 0]
    step = once()(lambda: 1 / divisors.pop())
    with pytest.raises(ZeroDivisionError):
        step()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert (step(), step()) == (0.5, 0.5)
