"""torch, CuPy, JAX and DLPack arrays on an NVIDIA GPU: no copy, the caller's stream, and no hidden wait."""

import gc
import importlib.util
import logging
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle, row_oracle
from tests.support.processes import run_script
from tests.support.row_calls import labels_for
from tests.support.samples import noise

pytestmark = pytest.mark.engines("cuda")

SLEEP_CYCLES = 400_000_000  # about 0.2 s
X = noise((37, 77))
LONG = noise((2, 600_001))


def assert_softmax(result, x=X, axis=-1):
    oracle.assert_softmax(result, x, axis=axis)


class Exporter:
    """An array of a library that we know only through DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_torch_views_are_read_and_written_where_they_lie(torch):
    x, out = torch.from_numpy(X).cuda(), torch.full((37, 160), torch.nan, device="cuda")
    assert pl.softmax(x, out=out[:, 3:157:2]).data_ptr() == out[:, 3:].data_ptr()
    assert_softmax(out[:, 3:157:2].cpu().numpy())
    assert out[:, 4::2].isnan().all()
    y = pl.softmax(x.T, 0)
    assert (type(y), y.device, y.stride()) == (torch.Tensor, x.device, x.T.stride())
    assert_softmax(y.T.cpu().numpy())


def test_cupy_arrays_run_on_the_current_cupy_stream(torch):
    cupy = pytest.importorskip("cupy")
    source = cupy.asarray(X)
    x = cupy.zeros_like(source)
    pl.softmax(x[::-1])
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(SLEEP_CYCLES)
        x[...] = source
        y = pl.softmax(x[::-1])
        assert isinstance(y, cupy.ndarray)
        assert_softmax(y.get()[::-1])
    assert_softmax(pl.softmax(x, stream=side).get(stream=side))


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
def test_jax_arrays_give_jax_arrays(engine):
    """In a process of its own: once JAX has run, a thread of its own spoils torch's captures at random."""
    script = """
        import jax, numpy as np, pytest
        import primlet as pl
        from tests.support import oracle, samples

        for dtype in "float32", "bfloat16":
            x = jax.numpy.asarray(samples.noise((37, 77)), dtype)
            y = pl.softmax(x)
            assert (isinstance(y, jax.Array), y.dtype, y.devices()) == (True, x.dtype, x.devices())
            oracle.assert_softmax(np.asarray(y), np.asarray(x))
            with pytest.raises(pl.InvalidArgumentError, match="read-only"):
                pl.softmax(x, out=y)
            print(y.dtype)
    """
    output = run_script(script, XLA_PYTHON_CLIENT_PREALLOCATE="false", PYTHONPATH=os.pathsep.join(sys.path))
    assert output.split() == ["float32", "bfloat16"]


def test_any_dlpack_exporter_is_ordered_with_its_own_stream(torch):
    source, x = torch.from_numpy(X).cuda(), torch.zeros(X.shape, device="cuda")
    pl.softmax(Exporter(x))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLEEP_CYCLES)
        x.copy_(source)
        assert_softmax(torch.from_dlpack(pl.softmax(Exporter(x))).cpu().numpy())
    pl.softmax(Exporter(x), out=Exporter(x))
    assert_softmax(x.cpu().numpy())


@pytest.mark.parametrize("values", [X, LONG], ids=["one launch", "scratch memory"])
@pytest.mark.parametrize("form", ["current", "object", "handle"])
def test_a_call_follows_its_stream_and_does_not_wait_for_it(torch, values, form):
    side, source, x = torch.cuda.Stream(), torch.from_numpy(values).cuda(), torch.zeros(values.shape, device="cuda")

    def call():
        with torch.cuda.stream(side if form == "current" else None):
            return pl.softmax(x, stream={"current": None, "object": side, "handle": side.cuda_stream}[form])

    call()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLEEP_CYCLES)
        x.copy_(source)
    y = call()
    assert not side.query()
    side.synchronize()
    assert_softmax(y.cpu().numpy(), values)


def test_an_input_dropped_after_a_call_on_another_stream_stays_whole(torch):
    side, x = torch.cuda.Stream(), torch.from_numpy(X).cuda()
    pl.softmax(x, stream=side)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLEEP_CYCLES)
    y = pl.softmax(x, stream=side)
    del x
    gc.collect()
    refills = [torch.full(X.shape, torch.nan, device="cuda") for _ in range(8)]
    side.synchronize()
    assert_softmax(y.cpu().numpy())
    assert all(each.isnan().all() for each in refills)


def test_calls_that_feed_each_other_do_not_overtake(torch):
    values = noise((4096, 2048))
    x = torch.from_numpy(values).cuda()
    flipped = torch.empty_like(x)
    pl.softmax(flipped, 0)
    for _ in range(20):
        flipped.fill_(torch.nan)
        pl.softmax(x, out=flipped, result_scale=100.0)
        y = pl.softmax(flipped, 0)
    assert_softmax(y.cpu().numpy(), flipped.cpu().numpy(), 0)


@pytest.mark.parametrize("values", [X, noise((3, 128256)), LONG], ids=["rows", "vocabulary", "scratch memory"])
@pytest.mark.parametrize("is_logging", [False, True], ids=["quiet", "logging"])
def test_a_captured_graph_replays_on_new_data(torch, values, is_logging, caplog):
    caplog.set_level(logging.DEBUG if is_logging else logging.WARNING, "primlet")
    x, graph = torch.zeros(values.shape, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = pl.softmax(x, result_scale=1.0)  # not warmed up: the kernel may load here
    for data in (values, -values):
        x.copy_(torch.from_numpy(data))
        graph.replay()
        assert_softmax(y.cpu().numpy(), data)


def test_the_first_call_that_needs_scratch_memory_may_be_captured(torch, monkeypatch):
    from primlet.engines.cuda.context import context_of

    x, graph = torch.from_numpy(LONG).cuda(), torch.cuda.CUDAGraph()
    context = vars(context_of(torch.cuda.current_device()))
    monkeypatch.delitem(context, "_pool", raising=False)
    with torch.cuda.graph(graph):
        y = pl.softmax(x)
    assert "_pool" in context
    graph.replay()
    assert_softmax(y.cpu().numpy(), LONG)


def test_an_old_graph_that_is_collected_during_a_compile_does_not_spoil_a_capture(torch, monkeypatch):
    from primlet.engines.cuda import context

    x, garbage, graph = torch.from_numpy(X).cuda(), [torch.cuda.CUDAGraph()], torch.cuda.CUDAGraph()
    with torch.cuda.graph(garbage[0]):
        x.neg()
    ptx_of = context.ptx_of
    monkeypatch.setattr(context, "ptx_of", lambda *arguments: garbage.clear() or ptx_of(*arguments))
    with torch.cuda.graph(graph):
        y = pl.softmax(x, post_ops=[pl.EltwiseOp("abs")] * 5)  # no other test has loaded this kernel
    assert not garbage
    graph.replay()
    assert_softmax(y.cpu().numpy())


@pytest.mark.parametrize("values", [X, noise((3, 128256)), LONG], ids=["rows", "vocabulary", "scratch memory"])
def test_a_captured_training_step_replays_on_new_logits_and_labels(torch, values):
    x, graph = torch.zeros(values.shape, device="cuda"), torch.cuda.CUDAGraph()
    labels = torch.zeros(len(values), dtype=torch.int64, device="cuda")
    with torch.cuda.graph(graph):
        loss = pl.cross_entropy(x, labels)
        pl.cross_entropy_backward(x, labels, 1.0, out=x)
    for data, classes in (values, labels_for(values)), (-values, labels_for(values) // 2):
        x.copy_(torch.from_numpy(data))
        labels.copy_(torch.from_numpy(classes))
        graph.replay()
        row_oracle.assert_result(loss.cpu().numpy(), pl.cross_entropy, data, classes)
        row_oracle.assert_result(x.cpu().numpy(), pl.cross_entropy_backward, data, classes, 1.0)


def test_a_thread_without_a_context_can_call(torch):
    x = torch.from_numpy(X).cuda()
    out = torch.full_like(x, torch.nan)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(pl.softmax, x, out=out).result()
    assert_softmax(out.cpu().numpy())


def test_running_out_of_memory_is_an_engine_error_and_the_next_call_works(engine, torch):
    x = torch.from_numpy(X).cuda()
    with pytest.raises(pl.EngineError, match="memory"):
        pl.softmax(x.expand(1 << 30, *X.shape))
    with pytest.raises(pl.EngineError, match="could not allocate"):
        pl.Memory(pl.MemoryDesc((1 << 42,), "u8"), engine)
    assert_softmax(pl.softmax(x).cpu().numpy())


def test_operands_on_the_host_and_on_the_gpu_do_not_mix(torch):
    with pytest.raises(pl.InvalidArgumentError, match=r"src on cuda:\d+, dst on cpu"):
        pl.softmax(torch.from_numpy(X).cuda(), out=np.empty_like(X))


@pytest.mark.parametrize("stream", ["default", 1.5, -3])
def test_what_is_no_stream_is_refused(torch, stream):
    with pytest.raises(pl.InvalidArgumentError, match="must be a CUDA stream"):
        pl.softmax(torch.from_numpy(X).cuda(), stream=stream)


@pytest.mark.parametrize("stream", [0, 1, 2], ids=["null", "legacy", "per thread"])
def test_the_default_streams_are_taken_by_number(torch, stream):
    y = pl.softmax(torch.from_numpy(X).cuda(), stream=stream)
    torch.cuda.synchronize()
    assert_softmax(y.cpu().numpy())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_stream_can_be_named_with_cupy_13(torch, monkeypatch):
    cupy = pytest.importorskip("cupy")
    side, x = cupy.cuda.Stream(), cupy.asarray(X)
    monkeypatch.setattr(cupy.cuda, "Stream", type("StreamOfCupy13", (), {}))
    y = pl.softmax(x, stream=side)
    monkeypatch.undo()
    assert_softmax(y.get(stream=side))


def test_a_number_as_an_operand_can_be_captured(torch):
    x, graph = torch.zeros(X.shape, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled, y = pl.binary(x, 2.0, "mul"), pl.softmax(x, post_ops=[pl.BinaryOp("mul", 2.0)])
    x.copy_(torch.from_numpy(X))
    graph.replay()
    np.testing.assert_array_equal(doubled.cpu().numpy(), 2 * X)
    assert_softmax(y.cpu().numpy() / 2)


def test_a_result_of_no_framework_is_exported_as_asked(torch):
    y = pl.softmax(Exporter(torch.from_numpy(X).cuda()))
    assert_softmax(np.from_dlpack(y, device="cpu"))
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(y, device="cpu", copy=False)
    copy = torch.from_dlpack(y.__dlpack__(copy=True))
    assert_softmax(copy.cpu().numpy())
    copy.zero_()
    assert_softmax(torch.from_dlpack(y).cpu().numpy())


def test_a_gpu_without_memory_pools_gives_scratch_memory_and_results(torch, monkeypatch):
    from cuda.bindings import driver as cu

    from primlet.engines.cuda.context import context_of

    monkeypatch.setattr(context_of(torch.cuda.current_device()), "has_pools", False)
    monkeypatch.setattr(cu, "cuMemAllocFromPoolAsync", lambda *_: (cu.CUresult.CUDA_ERROR_NOT_SUPPORTED, 0))
    x, graph = torch.from_numpy(LONG).cuda(), torch.cuda.CUDAGraph()
    assert_softmax(torch.from_dlpack(pl.softmax(Exporter(x))).cpu().numpy(), LONG)
    with torch.cuda.graph(graph):
        y = pl.softmax(x)
    x.neg_()
    graph.replay()
    assert_softmax(y.cpu().numpy(), -LONG)


def test_a_memory_over_an_exporter_is_ordered_with_the_exporters_stream(engine, torch):
    source, x = torch.from_numpy(X).cuda(), torch.zeros(X.shape, device="cuda")
    memory, side = pl.Memory(pl.MemoryDesc(X.shape, "f32"), engine, buffer=Exporter(x)), torch.cuda.Stream()
    pl.softmax(memory, stream=side)
    torch.cuda.synchronize()
    torch.cuda._sleep(SLEEP_CYCLES)
    x.copy_(source)
    assert_softmax(pl.softmax(memory, stream=side).numpy())


def test_a_result_keeps_alive_the_stream_that_it_is_freed_on(torch):
    stream = type("Stream", (), {"ptr": torch.cuda.Stream().cuda_stream})()
    y, alive = pl.softmax(Exporter(torch.from_numpy(X).cuda()), stream=stream), weakref.ref(stream)
    del stream
    pl.set_primitive_cache_capacity(pl.get_primitive_cache_capacity())  # which forgets the calls
    gc.collect()
    assert alive() is not None
    assert_softmax(torch.from_dlpack(y).cpu().numpy())
