"""A launch among other work on an NVIDIA GPU: several streams, overlapping launches, and part of a GPU."""

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle
from tests.support.samples import noise

pytestmark = pytest.mark.engines("cuda")

SLEEP_CYCLES = 200_000_000  # about 0.1 s
VOCABULARY = noise((32, 128256))


@pytest.fixture(params=["cupy", "memory"])
def zeros(request, engine, torch):
    """An array whose work goes to the default stream, whatever torch's current one is."""
    if request.param == "cupy":
        return pytest.importorskip("cupy").zeros(1000, np.float32)
    memory = pl.Memory(pl.MemoryDesc((1000,), "f32"), engine)
    memory.copy_from(np.zeros(1000, np.float32))
    return memory


@pytest.mark.parametrize("is_first", [False, True])
def test_a_launch_follows_the_current_stream_of_every_operand(torch, zeros, is_first):
    t = torch.zeros(1000, device="cuda")
    operands = (t, zeros) if is_first else (zeros, t)
    for value in 5, 6, 7:  # the first call compiles, and the third is repeated in C
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(SLEEP_CYCLES)
            t.fill_(value)
            y = pl.binary(*operands, "add")
            t.fill_(-1)
        torch.cuda.synchronize()
        assert (torch.from_dlpack(y) == value).all()


def test_later_work_on_any_operands_stream_follows_the_launch(torch, zeros):
    t, seen = torch.zeros(1000, device="cuda"), torch.from_dlpack(zeros)
    for value in 5, 6, 7:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(SLEEP_CYCLES)
            pl.eltwise(t.fill_(value), "abs", out=zeros)
        assert (seen == value).all()


def test_operands_of_two_frameworks_join_the_capture_of_either(torch, zeros):
    t, out, graph = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        pl.binary(zeros, t, "add", out=out)
    t.fill_(7)
    graph.replay()
    assert (out == 7).all()


def test_a_kernel_that_starts_early_after_ours_sees_all_that_came_before_ours(torch):
    pytest.importorskip("triton")
    from tests.support.overlapping_kernels import early_copy, slow_store

    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("launches overlap from compute capability 9.0 on")
    first, seen, x = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda"), torch.zeros(8, 128, device="cuda")
    for value in range(1, 11):
        slow_store[1,](first, float(value), 100_000)
        pl.softmax(x, out=x)
        early_copy[1,](first, seen, launch_pdl=True)
        assert seen.item() == value


@pytest.fixture(params=[8, 16])
def green_context(request, torch):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("clusters exist from compute capability 9.0 on")
    torch.zeros(1, device="cuda")  # a green context needs the primary one
    yield torch.cuda.green_contexts.GreenContext.create(num_sms=request.param, device_id=torch.cuda.current_device())
    torch.cuda.synchronize()


@pytest.mark.parametrize("form", ["current", "named", "captured"])
def test_long_rows_run_on_a_stream_with_few_multiprocessors(torch, green_context, form):
    side, x = green_context.Stream(), torch.from_numpy(VOCABULARY).cuda()
    out, graph = torch.full_like(x, torch.nan), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    if form == "named":
        pl.softmax(x, out=out, stream=side)
    with torch.cuda.stream(side):
        if form == "current":
            pl.softmax(x, out=out)
        elif form == "captured":
            with torch.cuda.graph(graph, stream=side):
                pl.softmax(x, out=out)
            graph.replay()
    side.synchronize()
    oracle.assert_softmax(out.cpu().numpy(), VOCABULARY)


@pytest.mark.parametrize("values", [noise((37, 77)), VOCABULARY, noise((2, 600_001))], ids=["rows", "cluster", "split"])
def test_a_call_follows_the_work_of_a_green_context_that_is_current(torch, green_context, values):
    source = torch.from_numpy(values).cuda()
    x, out = torch.zeros_like(source), torch.empty_like(source)
    green_context.set_context()
    try:
        for sign in 1, -1:
            torch.cuda._sleep(SLEEP_CYCLES)
            torch.mul(source, sign, out=x)
            oracle.assert_softmax(pl.softmax(x, out=out).cpu().numpy(), sign * values)
    finally:
        green_context.pop_context()
