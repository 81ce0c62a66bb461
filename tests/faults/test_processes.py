"""Forks, spawned workers and exits, at awkward moments."""

import pytest

from tests.support.processes import run_script

PRELUDE = """
import os, signal, sys, threading
import numpy as np, primlet as pl

def is_right(length):
    return (pl.softmax(np.zeros((3, length), np.float32), engine=sys.argv[1]) == 1 / length).all()
"""


def test_a_forked_child_works_on_the_cpu_and_is_told_why_not_elsewhere_and_both_exit_mid_work(engine):
    script = """
def queue_work():
    x = pl.Memory(pl.MemoryDesc((2048, 1024), "f32"), sys.argv[1])
    for _ in range(20):
        x = pl.softmax(x)

queue_work()
if not os.fork():
    signal.alarm(30)
    try:
        print(is_right(1024))
    except pl.EngineError as error:
        print(error)
    sys.exit()
print(os.wait()[1], is_right(1024))
queue_work()
"""
    child, parent = run_script(PRELUDE + script, engine.name).splitlines()
    assert parent == "0 True"
    assert child == "True" if engine.device.engine == "cpu" else "fork" in child and "spawn" in child


@pytest.mark.engines("cpu")
def test_a_child_forked_while_other_threads_compile_can_compile_too(engine):
    script = """
def create():
    for length in range(1, 1 << 20):
        if is_over.is_set():
            return
        pl.softmax(np.zeros((3, length), np.float32))

is_over, statuses = threading.Event(), []
threads = [threading.Thread(target=create) for _ in range(2)]
sys.setswitchinterval(1e-5)
for thread in threads:
    thread.start()
for _ in range(12):
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(not is_right(64))
    statuses.append(os.waitpid(child, 0)[1])
is_over.set()
print(set(statuses), is_right(64))
"""
    assert run_script(PRELUDE + script, engine.name, PRIMLET_CACHE_LIMIT_MB="0") == "{0} True\n"


def test_a_spawned_worker_runs_on_an_engine_that_its_parent_uses(engine):
    script = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

before = is_right(64)
with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    result = pool.submit(pl.softmax, np.zeros((3, 64), np.float32), engine=sys.argv[1]).result()
print(before, (result == 1 / 64).all(), is_right(64))
"""
    assert run_script(PRELUDE + script, engine.name) == "True True True\n"


@pytest.mark.parametrize("lengths", ["[1024] * 10**6", "range(1, 10**6)"], ids=["running", "compiling"])
def test_a_process_exits_while_a_daemon_thread_is_at_work(engine, lengths):
    script = f"""
def work():
    for length in {lengths}:
        pl.softmax(np.zeros((512, length), np.float32), engine=sys.argv[1])
        has_begun.set()

has_begun = threading.Event()
threading.Thread(target=work, daemon=True).start()
print(has_begun.wait(120))
"""
    limit = {"PRIMLET_CACHE_LIMIT_MB": "0"} if "range" in lengths else {}
    assert run_script(PRELUDE + script, engine.name, **limit) == "True\n"


@pytest.mark.engines("cpu")
def test_an_exit_handler_can_make_the_first_call(engine):
    script = "import atexit; atexit.register(lambda: print(is_right(64)))"
    assert run_script(PRELUDE + script, engine.name) == "True\n"
