"""Memory, queues and threads on the driver."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlet as pl
from primlet.engines.engine import runtime_of
from tests.support.optional import import_peer
from tests.support.processes import run_script

DESC = pl.MemoryDesc((64, 1024), "f32")
SHARED_MEMORY = """
import ctypes, faulthandler, resource, sys
import numpy as np, primlet as pl, dpctl.memory
from primlet.engines.engine import runtime_of

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for step in sys.argv[1:]:
    if step == "open":
        engine = pl.Engine("sycl:gpu")
        block = dpctl.memory.MemoryUSMShared(64 * 1024 * 4, queue=runtime_of(engine).queue)
        x = pl.Memory(pl.MemoryDesc((64, 1024), "f32"), engine, buffer=block)
    elif step == "launch":
        pl.softmax(x, out=x)
        block.sycl_queue.wait()
    elif step == "wait":
        engine.wait()
    elif step == "read":
        print(np.frombuffer(block, "f4").copy().size, flush=True)
    elif step == "crash":
        ctypes.string_at(8)
    else:
        getattr(faulthandler, step)()
"""


@pytest.fixture
def queue(engine):
    return runtime_of(engine).queue


def test_the_validation_layer_is_watching(engine):
    if os.environ.get("ZE_ENABLE_VALIDATION_LAYER") != "1":
        pytest.skip(".ci/check-intel-driver switches it on")
    assert ctypes.CDLL("libze_loader.so.1").zeDriverGet(None, None) == 0x78000007  # an invalid null pointer


@pytest.mark.parametrize("usm_type", ["Device", "Shared", "Host"])
def test_each_kind_of_usm_is_launched_on_and_copied(engine, dpctl, queue, submitted, usm_type):
    x = pl.Memory(DESC, engine, buffer=getattr(dpctl.memory, f"MemoryUSM{usm_type}")(DESC.size, queue=queue))
    x.copy_from(np.zeros(DESC.dims))
    assert pl.softmax(x, out=x).numpy().shape == DESC.dims
    assert len(submitted) == 1


@pytest.mark.parametrize("usm_type", ["device", "shared", "host"])
def test_a_dpnp_view_gives_a_dpnp_result(engine, queue, submitted, usm_type):
    x = import_peer("dpnp").empty((513, 1025), dtype="f4", usm_type=usm_type, sycl_queue=queue)[1:, 1:]
    result = pl.softmax(x)
    assert (result.usm_type, result.sycl_queue, result.asnumpy().shape) == (usm_type, queue, x.shape)
    assert len(submitted) == 1


def test_host_arrays_go_there_and_back(engine, submitted):
    assert pl.softmax(np.zeros(DESC.dims, "f4"), engine=engine).shape == DESC.dims
    assert len(submitted) == 1


def test_in_order_queues_alone_and_beside_another(engine, dpctl, queue, submitted):
    first, second = (dpctl.SyclQueue(queue.sycl_context, queue.sycl_device, property="in_order") for _ in range(2))
    x = pl.Memory(DESC, first)
    pl.softmax(pl.softmax(x))
    pl.softmax(x, out=pl.Memory(DESC, engine), stream=second)
    for each in (first, second):
        pl.Engine(each).wait()
    assert len(submitted) == 3


def test_a_context_of_the_callers_own(dpctl, queue, submitted):
    own = dpctl.SyclQueue(dpctl.SyclContext([queue.sycl_device]), queue.sycl_device)
    pl.softmax(pl.Memory(DESC, own)).engine.wait()
    assert len(submitted) == 1


def test_threads_launch_at_once(engine, submitted):
    x = pl.Memory(DESC, engine)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: pl.softmax(pl.softmax(x)).numpy(), range(40)))
    assert len(submitted) == 80


def test_too_large_an_allocation_names_the_limit(engine, queue):
    limit = queue.sycl_device.max_mem_alloc_size
    with pytest.raises(pl.EngineError, match=f"max_mem_alloc_size is {limit}"):
        pl.Memory(pl.MemoryDesc((limit + (1 << 20),), "u8"), engine)


@pytest.mark.parametrize(
    "steps", ["open enable launch read", "open launch enable wait read", "enable open disable launch read"]
)
def test_faulthandler_does_not_keep_shared_memory_from_the_host(steps):
    assert run_script(SHARED_MEMORY, *steps.split()) == "65536\n"


@pytest.mark.parametrize("steps", ["enable open", "open enable"])
def test_a_real_fault_still_ends_the_process(steps):
    command = [sys.executable, "-c", SHARED_MEMORY, *steps.split(), "launch", "read", "crash"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (-signal.SIGSEGV, "65536\n")
    assert "Fatal Python error" in done.stderr or steps == "open enable"


def test_ten_times_the_calls_ask_the_driver_for_no_more():
    script = """
        import os, sys, primlet as pl
        os.dup2(1, 2)  # the validation layer reports there
        large, split = (pl.Memory(pl.MemoryDesc(dims, "bf16"), "sycl:gpu") for dims in [(4096, 1024), (2, 1 << 20)])
        for _ in range(int(sys.argv[1])):
            for _ in range(10):
                results = pl.softmax(large), pl.softmax(split)
            large.engine.wait()
    """

    def created(rounds):
        report = run_script(script, str(rounds), ZE_ENABLE_VALIDATION_LAYER="1", ZEL_ENABLE_BASIC_LEAK_CHECKER="1")
        return {name: int(count) for name, count in re.findall(r"(ze\w*(?:Create|Alloc)\w*) = (\d+)", report)}

    few, many = created(5), created(50)
    assert few["zeMemAllocDevice"] > 0
    assert many == few
