"""Threads and forks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlet as pl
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


def test_a_forked_child_works_on_the_cpu_and_is_told_why_not_elsewhere(engine):
    script = """
        import os, signal, sys
        import numpy as np, primlet as pl

        x = np.zeros((1024, 1024), np.float32)

        def report(who):
            try:
                print(who, (pl.softmax(x, engine=sys.argv[1]) == 1 / 1024).all(), flush=True)
            except pl.EngineError as error:
                print(who, error, flush=True)

        report("parent")
        if not os.fork():
            signal.alarm(120)
            report("child")
            os._exit(0)
        assert os.wait()[1] == 0
        report("parent")
    """
    before, child, after = run_script(script, engine.name).splitlines()
    assert before == after == "parent True"
    assert child == "child True" if engine.device.engine == "cpu" else "fork" in child and "spawn" in child
