"""The CPU's kernels store a large output past the caches, if its address allows that."""

import numpy as np
import pytest

import primlet as pl
from primlet.engines.cpu.isa import LEVELS
from primlet.engines.cpu.runtime import CpuRuntime
from primlet.engines.cpu.vector_ops import trace
from primlet.pd.cpu import streaming
from primlet.pd.cpu.streaming import LEAST_STREAMED_BYTES
from tests.support.guarded import shifted
from tests.support.runner import check, descriptor, plan_of
from tests.support.samples import BACKWARD, FORWARD

pytestmark = pytest.mark.engines("cpu")
GUARD = 77


def sum_kernel(engine, elements, attr=None):
    desc = pl.MemoryDesc((elements,), "f32")
    return plan_of(pl.Binary.pd(engine, desc, desc, desc, alg="add", attr=attr)).launches[0].kernel


def streams(engine, elements, attr=None):
    return sum_kernel(engine, elements, attr).constants.streams


def test_only_a_large_output_that_is_not_read_is_streamed(engine):
    least = -(-LEAST_STREAMED_BYTES // 12)  # three f32 operands
    assert streams(engine, least)
    assert not streams(engine, least - 1)
    assert not streams(engine, least, pl.Attr(post_ops=[pl.SumOp(1.0)]))


@pytest.mark.parametrize("isa", LEVELS, ids=lambda isa: isa.name)
@pytest.mark.parametrize("elements", [4096, LEAST_STREAMED_BYTES], ids=["cached", "streamed"])
def test_a_fence_follows_streamed_stores_on_x86(isa, elements):
    code = str(trace(sum_kernel(pl.Engine(CpuRuntime(isa)), elements), isa, "kernel"))
    assert ("sfence" in code) == (elements == LEAST_STREAMED_BYTES and isa.architecture == "x86_64")


@pytest.mark.every_isa
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rows_at_every_alignment_are_written_and_nothing_between_them(engine, dtype):
    length = 9001
    rows = LEAST_STREAMED_BYTES // np.dtype(dtype).itemsize // length + 1
    column, row = np.arange(rows, dtype=dtype)[:, None], (np.arange(length) % 61).astype(dtype)
    x, block = np.broadcast_to(column, (rows, length)), np.full((rows, length + 2), GUARD, dtype)
    pl.binary(x, row, "max", out=block[:, 1:-1], engine=engine, impl="jit")
    bits = f"u{block.itemsize}"  # which orders these numbers as their own type does, and faster
    assert (block.view(bits)[:, 1:-1] == np.maximum(column.view(bits), row.view(bits))).all()
    assert (block[:, [0, -1]] == GUARD).all()


def test_a_large_tensor_in_place(engine):
    x = np.arange(LEAST_STREAMED_BYTES // 4 + 5, dtype=np.float32)
    expected = 2 * x
    pl.eltwise(x, "linear", alpha=2, beta=0, out=x, engine=engine, impl="jit")
    assert (x == expected).all()


@pytest.fixture
def any_size_streams(monkeypatch):
    monkeypatch.setattr(streaming, "LEAST_STREAMED_BYTES", 0)
    capacity = pl.get_primitive_cache_capacity()
    pl.set_primitive_cache_capacity(0)
    yield
    pl.set_primitive_cache_capacity(capacity)


@pytest.mark.usefixtures("any_size_streams")
@pytest.mark.parametrize(
    ("mode", "dtype", "shape", "ragged"),
    [
        (FORWARD, "f32", (3, 50, 2), (3, 51, 2)),
        (BACKWARD, "f32", (2, 9, 40), (2, 9, 39)),
        (FORWARD, "f32", (2, 3, 1004), (2, 3, 1001)),
        (BACKWARD, "f32", (1, 2, 40004), (1, 2, 40002)),
        (FORWARD, "f32", (2, 70, 132), (2, 70, 130)),
    ],
    ids=["dense", "resident", "one block", "blocks", "columns"],
)
def test_a_softmax_streams_only_runs_that_are_aligned(engine, mode, dtype, shape, ragged):
    axis = 1 if shape[1] == 70 else 2
    for dims, is_aligned in (shape, True), (ragged, False):
        inputs = mode.inputs(dims, axis, dtype)
        descs = [pl.MemoryDesc.of(each) for each in inputs]
        assert plan_of(descriptor(engine, "jit", descs, descs[0], axis)).arguments["is_aligned"] == is_aligned
        with_gaps = np.zeros((*dims[:-1], dims[-1] + 1), inputs[0].dtype)[..., :-1]
        for options in {}, {"in_place": True}, {"out": shifted(inputs[0], 1)}, {"out": with_gaps}:
            check(engine, "jit", *inputs, axis=axis, first_only=True, **options)
