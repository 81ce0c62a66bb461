"""The clock for Intel's GPUs. It runs on any SYCL device."""

import contextlib
import functools
import sys
from types import SimpleNamespace

import pytest

import primlet as pl
from benchmarks.operations.attention import Attention
from benchmarks.operations.binary import Binary
from benchmarks.operations.cross_entropy import CrossEntropy
from benchmarks.operations.reorder import Reorder
from benchmarks.operations.softmax import Quantised
from primlet.bench import clocks, sycl_clock, sycl_stopwatch
from primlet.bench.softmax import Softmax
from primlet.bench.timing import COPY, OURS, WrongResultError
from tests.support.optional import import_peer

CASE, SETS = Softmax((15, 200)), 3
PEERS = {"torch", "torch.compile", "dpnp"}
GIB = 1 << 30
on_sycl = pytest.mark.engines("sycl")


@pytest.fixture
def measure(engine, monkeypatch):
    monkeypatch.setattr(sycl_clock, "set_count", lambda case, device: SETS)
    monkeypatch.setattr(sycl_stopwatch, "BALLAST_BYTES", 1 << 22)
    return lambda case, *peers: sycl_clock.measure(case, engine, rounds=2, pace=1e6, without=PEERS - set(peers))


@pytest.fixture
def xpu(engine, monkeypatch):
    """`torch.xpu` with two devices, of which the second is the engine's. Its tensors and its work are the host's.

    So it shows which stream is current when torch is called, and says nothing of torch's kernels or their times.
    """
    torch, queue = import_peer("torch"), sycl_clock._queue(engine, "in_order")
    state = SimpleNamespace(is_available=lambda: True, device_count=lambda: 2, empty_cache=lambda: None, current={})

    def get_stream_from_external(address, index):
        if not (index == 1 and address == queue.addressof_ref() and queue.is_in_order):
            raise RuntimeError("the queue is not that of this device")
        return SimpleNamespace(device=torch.device("cpu"), index=index)

    @contextlib.contextmanager
    def select(what, value):
        state.current[what] = value
        yield
        del state.current[what]

    state.get_stream_from_external = get_stream_from_external
    state.device, state.stream = (functools.partial(select, what) for what in ("device", "stream"))
    for name in vars(state).keys() - {"current"}:
        monkeypatch.setattr(torch.xpu, name, lambda *arguments, name=name: getattr(state, name)(*arguments))
    monkeypatch.setattr(torch.version, "xpu", "20260100")
    return state


@on_sycl
def test_every_set_takes_its_turn(measure, engine, monkeypatch):
    outputs, prepare = [], Softmax.ours

    def watched(*arguments):
        run, name = prepare(*arguments)
        return lambda x, y: outputs.append(y) or run(x, y), name

    monkeypatch.setattr(Softmax, "ours", watched)
    timing = measure(CASE)
    assert (timing.impl_name, list(timing.seconds)) == (f"{engine.device.compiler}:rows", [OURS, COPY])
    assert all(seconds > 0 for seconds in timing.seconds.values())
    timed = outputs[1:]  # the first was for the check
    assert (len(set(timed)), timed[SETS:]) == (SETS, timed[:-SETS])


@on_sycl
def test_a_kernel_that_writes_nothing_is_wrong(measure, monkeypatch):
    monkeypatch.setattr(Softmax, "ours", lambda *arguments: (lambda x, y: None, "idle"))
    with pytest.raises(WrongResultError, match="primlet is wrong"):
        measure(CASE)


@on_sycl
@pytest.mark.full
@pytest.mark.parametrize(
    "case",
    [
        Softmax((3, 20, 10), axis=1, dtype="bf16", backward=True),
        Quantised((3, 200)),
        Binary("div", (3, 200), (3, 1), "bf16"),
        Reorder((3, 200), "s8", "f32"),
        Reorder((2, 5, 6, 7), "f32", "f32", to_channels_last=True),
        Attention((2, 2, 16, 16), "bf16", "padding and causal"),
        CrossEntropy((4, 300), "f32"),
    ],
    ids=str,
)
@pytest.mark.usefixtures("xpu")
def test_each_kind_of_case_is_timed(measure, case):
    assert list(measure(case, "torch", "dpnp").seconds)[:3] == [OURS, COPY, "torch"]


@on_sycl
def test_dpnp_is_a_peer(measure):
    import_peer("dpnp")
    assert measure(CASE, "dpnp").peers == ["dpnp"]


@on_sycl
def test_torch_runs_on_our_queue_with_tensors_that_rotate(measure, xpu, monkeypatch):
    seen, run = set(), CASE.in_torch()

    def watched(x, y):
        seen.add((xpu.current["stream"].index, x.data_ptr(), y.data_ptr()))
        return run(x, y)

    monkeypatch.setattr(Softmax, "in_torch", lambda case: watched)
    assert measure(CASE, "torch").peers == ["torch"]
    assert [len(set(each)) for each in zip(*seen)] == [1, SETS, SETS]
    assert (min(seen)[0], xpu.current) == (1, {})


@on_sycl
@pytest.mark.usefixtures("xpu")
def test_torchs_result_is_checked(measure, monkeypatch):
    monkeypatch.setattr(Softmax, "in_torch", lambda case: lambda x, y: y.copy_(x))
    with pytest.raises(WrongResultError, match="torch is wrong"):
        measure(CASE, "torch")


@on_sycl
def test_torch_stays_out_if_it_has_only_other_devices(measure, xpu):
    xpu.device_count = lambda: 1
    assert measure(CASE, "torch").peers == []


@on_sycl
def test_a_torch_for_another_sycl_runtime_is_handed_no_queue(measure, xpu, monkeypatch):
    monkeypatch.setattr("torch.version.xpu", "20250302")
    xpu.get_stream_from_external = lambda *arguments: pytest.fail("it could have crashed")
    with pytest.raises(pl.EngineError, match="built for SYCL runtime 20250302"):
        measure(CASE, "torch")


def test_a_torch_that_does_not_load_is_an_error_with_the_cause(monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libsycl.so.8 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with pytest.raises(pl.EngineError, match=r"does not load \(libsycl\.so\.8 is missing"):
        sycl_clock._torch_stream(None, without=())


@pytest.mark.parametrize(
    ("cache", "memory", "sets"),
    [(204 << 20, 64 * GIB, 16), (108 << 20, 48 * GIB, 9), (18 << 20, 12 * GIB, 8), (0, 64 * GIB, 8), (0, 3 * GIB, 3)],
    ids=["Max 1550 tile", "Max 1100", "Arc B580", "understated cache", "small laptop"],
)
def test_the_rotation_is_sized_by_the_cache_and_a_floor(cache, memory, sets):
    device = SimpleNamespace(global_mem_cache_size=cache, global_mem_size=memory)
    assert sycl_clock.set_count(Softmax((1 << 14, 1 << 10)), device) == sets  # of 128 MiB


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(1 << 20, "4.00 GiB in one allocation, and Arc allows 3.00"), (1 << 19, "8.25 GiB in all, and Arc allows 6.40")],
)
def test_what_does_not_fit_is_refused(monkeypatch, rows, cause):
    device = SimpleNamespace(name="Arc", global_mem_cache_size=0, global_mem_size=8 * GIB, max_mem_alloc_size=3 * GIB)
    monkeypatch.setattr(sycl_clock, "_queue", lambda *arguments: SimpleNamespace(sycl_device=device))
    monkeypatch.setattr("primlet.bench.host_memory.available_host_memory", lambda: 64 * GIB)
    sycl_clock.require_room(Softmax((1 << 18, 1024)), None, PEERS)
    with pytest.raises(pl.EngineError, match=cause):
        sycl_clock.require_room(Softmax((rows, 1024)), None, PEERS)


@pytest.mark.parametrize(
    ("family", "kind", "clock"),
    [("cpu", "cpu", "host"), ("sycl", "cpu", "host"), ("sycl", "gpu", "sycl"), ("cuda", "gpu", "cuda")],
)
def test_a_gpu_is_timed_by_its_own_clock_and_a_cpu_by_the_hosts(monkeypatch, family, kind, clock):
    monkeypatch.setattr(f"primlet.bench.{clock}_clock.measure", lambda *arguments: clock)
    assert clocks.measure(CASE, SimpleNamespace(device=pl.DeviceInfo(family, "any", kind)), 1, 1, ()) == clock
