"""primlet's code for torch on XPU, run with a stand-in: CPU tensors over USM, on in-order queues."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import primlet as pl
from tests.support.optional import import_peer
from tests.support.oracle import assert_softmax
from tests.support.samples import FORWARD, noise
from tests.support.schedules import site_of

pytestmark = pytest.mark.engines("sycl")
X = noise((6, 37))
NANS = np.full_like(X, np.nan)


class Stream:
    """Like torch's, it is known by its queue's address."""

    def __init__(self, queue):
        self.queue, self.sycl_queue = queue, queue.addressof_ref()


class Xpu:
    """The parts of torch that primlet uses. As in torch's own allocator, memory is never returned to SYCL."""

    def __init__(self, torch, dpctl, new_queue, monkeypatch):
        self._torch, self._dpctl, self._blocks = torch, dpctl, {}
        self.new_stream = lambda: Stream(new_queue())
        self.current = self.new_stream()
        claims = {"is_xpu": True, "is_cpu": False, "__torch_function__": torch._C._disabled_torch_function_impl}
        self._tensor_type = type("XpuTensor", (torch.Tensor,), claims)
        monkeypatch.setattr(torch.version, "xpu", "20260100")
        monkeypatch.setattr(torch.xpu, "Stream", Stream)
        monkeypatch.setattr(torch.xpu, "current_stream", lambda device: self.current)
        monkeypatch.setattr(torch.xpu, "stream", self.stream)
        monkeypatch.setattr(torch, "empty_strided", self._empty_strided)

    @contextlib.contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream or self.current
        yield
        self.current = before

    def tensor(self, values):
        tensor = self._empty_strided(values.shape, self._torch.from_numpy(values).stride(), self._torch.float32)
        tensor.numpy()[...] = values
        return tensor

    def memory_of(self, tensor):
        return self._blocks[tensor.data_ptr()][0]

    def stream_of(self, tensor):
        """The one that was current when it was allocated."""
        return self._blocks[tensor.data_ptr()][1]

    def values(self, tensor, stream=None):
        """torch waits for nothing but the stream."""
        (stream or self.current).queue.wait()
        return tensor.numpy().copy()

    def _empty_strided(self, shape, strides, dtype, device=None):
        memory = self._dpctl.memory.MemoryUSMHost(int(np.prod(shape)) * dtype.itemsize, queue=self.current.queue)
        self._blocks[memory._pointer] = memory, self.current
        return self._torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides).as_subclass(self._tensor_type)


@pytest.fixture
def xpu(engine, dpctl, in_order, monkeypatch):
    stand_in = Xpu(import_peer("torch"), dpctl, in_order, monkeypatch)
    yield stand_in
    engine.wait()


def memory_with(values, engine):
    memory = pl.Memory(pl.MemoryDesc.of(values), engine)
    memory.copy_from(values)
    return memory


def test_a_call_follows_the_current_stream(xpu, foreign):
    x = xpu.tensor(NANS)
    for stream in (xpu.current, xpu.new_stream()):
        with xpu.stream(stream):
            pl.softmax(x, out=x)
            foreign.write_late(stream.queue, xpu.memory_of(x), X)
            result = pl.softmax(x)
            assert type(result) is type(x)
            assert_softmax(xpu.values(result), X)


def test_a_view_is_read_where_it_lies(xpu):
    view = xpu.tensor(X)[1:, 3:]
    assert_softmax(xpu.values(pl.softmax(view.as_subclass(type(xpu.tensor(X))))), X[1:, 3:])


@pytest.mark.parametrize("kind", ["Memory", "dpnp"])
def test_a_call_on_another_array_waits_for_a_tensors_stream(engine, request, queue, xpu, foreign, kind):
    dpnp = request.getfixturevalue("dpnp") if kind == "dpnp" else None
    first, second = dpnp.asarray(X, sycl_queue=queue) if dpnp else memory_with(X, engine), xpu.tensor(NANS)
    pl.binary(first, second, "add")
    foreign.write_late(xpu.current.queue, xpu.memory_of(second), X)
    result = pl.binary(first, second, "add")
    np.testing.assert_array_equal(dpnp.asnumpy(result) if dpnp else result.numpy(), X + X)


def test_torch_waits_for_a_call_that_runs_on_another_queue(xpu, foreign):
    side, out = xpu.new_stream(), xpu.tensor(NANS)
    x = memory_with(NANS, side.queue)
    pl.softmax(x, out=out)
    foreign.write_late(side.queue, x._buffer.memory, X)
    pl.softmax(x, out=out)
    assert_softmax(xpu.values(out), X)


def test_a_torch_stream_runs_the_call_and_owns_its_result(xpu, foreign):
    side, x = xpu.new_stream(), xpu.tensor(NANS)
    pl.softmax(x, stream=side)
    foreign.write_late(side.queue, xpu.memory_of(x), X)
    result = pl.softmax(x, stream=side)
    assert xpu.stream_of(result) is side
    assert_softmax(xpu.values(result, side), X)


@pytest.mark.parametrize("is_current", [True, False], ids=["current", "stream="])
def test_a_new_queue_at_an_old_address_is_not_taken_for_the_old_one(xpu, foreign, in_order, is_current):
    external, x = xpu.new_stream(), xpu.tensor(NANS)
    options = {} if is_current else {"stream": external}
    with xpu.stream(external if is_current else None):
        xpu.values(pl.softmax(x, **options), external)
        foreign.renew(external.queue, in_order())
        foreign.write_late(external.queue, xpu.memory_of(x), X)
        assert_softmax(xpu.values(pl.softmax(x, **options), external), X)


def test_a_replayed_graph_still_has_its_scratch(engine, xpu, foreign, monkeypatch):
    from primlet.engines.sycl import launcher

    class Watched(xpu._dpctl.memory.MemoryUSMDevice):
        """Unlike its base, it takes a weak reference."""

    def new_block(queue, byte_count):
        scratch.append(weakref.ref(block := Watched(byte_count, queue=queue)))
        return block

    site, scratch = site_of(engine, "long-split", FORWARD), []
    monkeypatch.setattr(launcher, "new_block", new_block)
    x = xpu.tensor(np.zeros(site.shape, np.float32))
    xpu.values(pl.softmax(x, impl=site.impl))
    with foreign.recording(xpu.current.queue) as replay:
        result = pl.softmax(x, impl=site.impl)
    engine.wait()
    gc.collect()
    assert [each() is not None for each in scratch] == [False, True]
    for seed in (1, 2):
        x.numpy()[...] = values = noise(site.shape, seed=seed)
        replay()
        assert_softmax(result.numpy(), values)
    assert_softmax(xpu.values(pl.softmax(x, impl=site.impl)), values)


def test_a_graph_takes_a_call_whose_first_array_has_another_queue_and_keeps_that_array(engine, xpu, foreign):
    first, second, out = memory_with(X, engine), xpu.tensor(NANS), xpu.tensor(NANS)
    pl.binary(first, second, "add", out=out)
    with foreign.recording(xpu.current.queue) as replay:
        pl.binary(first, second, "add", out=out)
    first = weakref.ref(first)
    engine.wait()
    assert first() is not None
    second.numpy()[...] = X
    replay()
    np.testing.assert_array_equal(out.numpy(), X + X)


def test_a_number_is_recorded_with_its_call(xpu, foreign):
    x, out = xpu.tensor(NANS), xpu.tensor(NANS)
    with foreign.recording(xpu.current.queue) as replay:
        pl.binary(x, 1.5, "add", out=out)
    xpu.values(pl.binary(xpu.tensor(X), 4.0, "add"))
    x.numpy()[...] = X
    replay()
    np.testing.assert_array_equal(out.numpy(), X + 1.5)


def test_what_cannot_be_recorded_says_so(xpu, foreign):
    x = xpu.tensor(X)
    with foreign.recording(xpu.current.queue):
        with pytest.raises(pl.EngineError, match=r"recording a graph.*cannot copy"):
            pl.binary(x, [1.5], "add")
        with pytest.raises(pl.EngineError, match=r"recording a graph.*cannot wait"):
            pl.Engine(xpu.current.queue).wait()


@pytest.mark.parametrize("version", ["20250301", None])
def test_a_queue_of_another_sycl_runtime_is_refused(xpu, monkeypatch, version):
    monkeypatch.setattr("torch.version.xpu", version)
    with pytest.raises(pl.EngineError, match=f"built for SYCL runtime {version}"):
        pl.softmax(xpu.tensor(X))
