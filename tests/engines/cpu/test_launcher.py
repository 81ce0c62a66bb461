"""The cpu engine's threads, its instruction sets, and what it leaves as it was."""

import ctypes
import platform
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import primlet as pl
from primlet.engines import _launcher
from primlet.engines.cpu.isa import best_level, host_levels
from tests.support.optional import absent, import_peer
from tests.support.processes import run_script
from tests.support.samples import noise

needs_openmp = pytest.mark.skipif(not _launcher.HAS_OPENMP, reason="the launcher was built without OpenMP")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, or calls glibc")
needs_two_cores = pytest.mark.skipif(pl.get_num_threads() < 2, reason="there is one thread to use")

FE_UPWARD = {"x86_64": 0x800, "aarch64": 0x400000}
COUNTING = """
import os, threading
import numpy as np
import primlet as pl

compiling = set()  # those threads take a moment to end
threading.setprofile(lambda *event: compiling.add(str(threading.get_native_id())))

def team(shape=(1024, 1024)):
    "The threads that have run a softmax so far."
    pl.softmax(np.zeros(shape, np.float32))
    return len(set(os.listdir("/proc/self/task")) - compiling) - others

others = len(os.listdir("/proc/self/task")) - 1
"""


@needs_openmp
@needs_linux
@pytest.mark.parametrize(
    ("script", "variable", "expected"),
    [
        ("print(team(), pl.get_num_threads())", "1", "1 1"),
        ("pl.set_num_threads(3); print(team(), pl.get_num_threads())", "1", "3 3"),
        ("pl.set_num_threads(3); pl.set_num_threads(None); print(team())", "1", "1"),
        ("pl.set_num_threads(3); print(team((4, 1000)), team((1, 262144)))", "1", "1 3"),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(team(), pl.get_num_threads())", "4", "1 1"),
    ],
    ids=["variable", "chosen", "unchosen", "by the work", "affinity"],
)
def test_the_thread_count(script, variable, expected):
    assert run_script(COUNTING + script, OMP_NUM_THREADS=variable).strip() == expected


@needs_linux
@needs_two_cores
def test_threadpoolctl_limits_even_the_first_call_and_a_chosen_count():
    import_peer("threadpoolctl")
    script = """
import threadpoolctl
with threadpoolctl.threadpool_limits(1, "openmp"):
    print(team())
    pl.set_num_threads(2)
    print(team())
print(team())
"""
    assert run_script(COUNTING + script, OMP_NUM_THREADS="2").split() == ["1", "1", "2"]


@needs_openmp
@needs_linux
@pytest.mark.parametrize("modules", ["torch, primlet", "primlet, torch"])
def test_torch_and_primlet_share_one_openmp_runtime(modules):
    import_peer("torch")
    script = f"""
        import {modules}
        x = torch.zeros(1024, 1024)
        assert torch.equal(primlet.softmax(x), torch.softmax(x, -1))
        print(len({{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}))
    """
    assert run_script(script).strip() == "1"


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", 10**6])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(pl.InvalidArgumentError, match="must be an integer from 1"):
        pl.set_num_threads(count)


def test_a_numpy_integer_is_a_thread_count():
    try:
        pl.set_num_threads(np.int64(1))
        assert pl.get_num_threads() == 1
    finally:
        pl.set_num_threads(None)


def test_parent_and_child_both_go_on_after_a_fork():
    script = """
        import os, signal
        import numpy as np
        import primlet as pl
        pl.set_num_threads(2)
        x = np.zeros((1024, 1024), np.float32)
        pl.softmax(x)
        child = os.fork()
        signal.alarm(120)
        is_right = (pl.softmax(x) == 2.0**-10).all() and (pl.softmax(x[:, :32]) == 2.0**-5).all()
        if child == 0:
            os._exit(0 if is_right else 1)
        print(is_right, os.waitpid(child, 0)[1])
    """
    assert run_script(script).split() == ["True", "0"]


def test_many_python_threads_compile_and_run_at_once():
    shapes = [(300, 11), (300, 45), (64, 1500), (1, 70000)] * 2
    inputs = [noise(shape, "f16", seed) for seed, shape in enumerate(shapes)]
    with ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(lambda x: {pl.softmax(x, dtype="bf16").tobytes() for _ in range(20)}, inputs))
    assert results == [{pl.softmax(x, dtype="bf16").tobytes()} for x in inputs]


@needs_linux
@pytest.mark.skipif(platform.machine() not in FE_UPWARD, reason="no kernel is compiled for this processor")
def test_the_callers_rounding_mode_neither_changes_nor_matters():
    libm, upward, x = ctypes.CDLL("libm.so.6"), FE_UPWARD[platform.machine()], noise((512, 300))
    expected, one, tiny = pl.softmax(x), np.float32(1), np.float32(1e-38)
    libm.fesetround(upward)
    try:
        result, still_rounds_up = pl.softmax(x), one + tiny > one
    finally:
        libm.fesetround(0)
    assert still_rounds_up
    assert result.tobytes() == expected.tobytes()


def test_denormals_stay_on_for_the_caller_and_for_post_ops():
    x, tiny = np.zeros((512, 256), np.float32), np.float32(2.0**-120)
    pl.softmax(x)
    assert tiny / np.float32(256) > 0
    assert (pl.softmax(x, result_scale=float(tiny)) == 2.0**-128).all()


def test_a_call_allocates_only_its_result():
    x = noise((2048, 1000))
    pl.softmax(x, 0)
    tracemalloc.start()
    try:
        pl.softmax(x, 0)
        assert tracemalloc.get_traced_memory()[1] < 1.01 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variable", ["PRIMLET_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA"])
def test_the_instruction_set_can_be_capped(monkeypatch, variable):
    monkeypatch.delenv("PRIMLET_MAX_CPU_ISA", raising=False)
    for isa in host_levels():
        monkeypatch.setenv(variable, isa.name.upper())
        assert best_level() == isa
    for text in ("ALL", "AVX512_CORE_AMX", "AVX512_CORE_BF16", "ADVANCED_SIMD", "SVE_256"):
        monkeypatch.setenv(variable, text)
        assert best_level() == host_levels()[-1]
    monkeypatch.setenv(variable, "MMX")
    with pytest.warns(UserWarning, match=f"{variable}: ignoring unknown 'MMX'"):
        assert best_level() == host_levels()[-1]


def test_each_instruction_set_has_its_own_cache_entry_and_a_warm_cache_traces_nothing(tmp_path):
    script = "import sys, primlet; primlet.softmax([1.0, 2.0]); print('primlet.engines.cpu.vector_ops' in sys.modules)"
    for count, isa in enumerate(host_levels()[-2:], start=1):
        for traces in ("True", "False"):
            output = run_script(script, PRIMLET_CACHE_DIR=str(tmp_path), PRIMLET_MAX_CPU_ISA=isa.name)
            assert output.strip() == traces
            assert len(list(tmp_path.glob("*.kernel"))) == count


def test_the_launcher_builds_and_runs_without_openmp(tmp_path):
    if not shutil.which("cmake"):
        absent("cmake")
    configure = ["-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON", f"-DPython_EXECUTABLE={sys.executable}"]
    for arguments in (["-S", Path(__file__).parents[3], "-B", tmp_path, *configure], ["--build", tmp_path]):
        subprocess.run(["cmake", *arguments], check=True, capture_output=True)
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import _launcher
        sys.modules["primlet.engines._launcher"] = _launcher
        import numpy as np
        import primlet as pl
        pl.set_num_threads(4)
        print(_launcher.HAS_OPENMP, pl.get_num_threads(), (pl.softmax(np.zeros((2, 2**17))) == 2.0**-17).all())
    """
    assert run_script(script, str(tmp_path / "native")).split() == ["False", "1", "True"]
