"""Copies, pickles and exports. None carries an address that outlives its memory."""

import copy
import gc
import pickle

import numpy as np
import pytest

import primlet as pl
from primlet.compat import baracuda, miopen
from tests.support.optional import import_peer
from tests.support.oracle import assert_softmax
from tests.support.processes import run_script
from tests.support.samples import noise

VALUES = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
PLAIN = [{"tag": "ab"}, {"tag": "ba", "offset0": 2}, {"strides": (4, 1)}]
REVERSED = {"strides": (3, -1)}
BLOCKED = {"tag": "aB4b"}
HOST = 1, 0


def pickled(value):
    return pickle.loads(pickle.dumps(value))


each_copier = pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy, pickled])


def memory_with(values, engine, dtype="f32", **layout):
    memory = pl.Memory(pl.MemoryDesc(values.shape, dtype, **layout), engine)
    memory.copy_from(values)
    return memory


@each_copier
@pytest.mark.parametrize("layout", [*PLAIN, REVERSED, BLOCKED], ids=str)
def test_a_copy_of_a_memory_is_independent(engine, copier, layout):
    original = memory_with(VALUES, engine, "bf16", **layout)
    twin = copier(original)
    assert (twin.desc, twin.engine, twin.numpy().tolist()) == (original.desc, engine, VALUES.tolist())
    twin.copy_from(-VALUES)
    assert original.numpy().tolist() == VALUES.tolist()


@each_copier
def test_a_kernel_writes_the_copy_and_not_the_original(engine, copier):
    original = memory_with(VALUES, engine)
    twin = copier(pl.Memory(original.desc, engine, buffer=original))
    pl.softmax(twin, out=twin)
    assert_softmax(twin.numpy(), VALUES)
    assert original.numpy().tolist() == VALUES.tolist()


@each_copier
def test_a_copy_of_a_read_only_memory_is_writable(copier):
    twin = copier(pl.Memory(pl.MemoryDesc.of(VALUES), buffer=np.frombuffer(VALUES.tobytes(), np.uint8)))
    assert_softmax(pl.softmax(twin, out=twin).numpy(), VALUES)


@each_copier
def test_a_primitive_that_has_run_is_copied_with_its_implementation(engine, copier):
    x, desc = noise((6, 37)), pl.MemoryDesc((6, 37), "f32")
    pd = pl.SoftmaxForward.pd(engine, desc, desc, impl="ref")
    primitive, out = pl.SoftmaxForward(pd), np.empty_like(x)
    primitive(x, out)
    assert (copier(engine), repr(copier(pd)), repr(copier(primitive))) == (engine, repr(pd), repr(primitive))
    out[...] = np.nan
    copier(primitive)(x, out)
    assert_softmax(out, x)


def test_every_kind_of_descriptor_is_pickled(engine):
    rows, each_row, free = (
        pl.MemoryDesc((6, 37), "f32"),
        pl.MemoryDesc((6,), "f32"),
        pl.MemoryDesc((6, 37), "f32", "any"),
    )
    labels, loss = pl.MemoryDesc((6,), "s64"), pl.MemoryDesc((1,), "f32")
    chain = [pl.EltwiseOp("relu"), pl.BinaryOp("add", free), pl.SumOp(2.0)]
    attr = pl.Attr(scales=["dst"], post_ops=chain, pre_ops=pl.PreOps(scale=True, bias=rows), dropout=True)
    for pd in (
        pl.SoftmaxForward.pd(engine, rows, free, attr=attr),
        pl.SoftmaxBackward.pd(engine, rows, rows, rows),
        pl.EltwiseForward.pd(engine, rows, rows, "relu"),
        pl.EltwiseBackward.pd(engine, rows, rows, rows, "relu"),
        pl.Binary.pd(engine, rows, rows, rows, "add"),
        pl.Reorder.pd(engine, rows, rows.with_dtype("f16")),
        pl.LogsumexpForward.pd(engine, rows, each_row),
        pl.CrossEntropyForward.pd(engine, rows, labels, loss),
    ):
        assert (repr(pickled(pd)), pickled(pd).attr) == (repr(pd), pd.attr)


def test_another_process_reads_a_pickle(engine, tmp_path):
    memory = memory_with(np.zeros((2, 4)), engine)
    primitive = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, memory.desc, memory.desc))
    primitive(memory, memory)
    (tmp_path / "model").write_bytes(pickle.dumps((memory, primitive)))
    script = """
        import pathlib, pickle, sys
        memory, primitive = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        print(memory.engine.name, memory.numpy().sum())
        memory.copy_from([[0, 0, -999, -999]] * 2)
        primitive(memory, memory)
        print(memory.numpy()[1, 1])
    """
    assert run_script(script, str(tmp_path / "model")).split() == [engine.name, "2.0", "0.5"]


@each_copier
def test_the_fronts_plans_and_views_are_copied(engine, copier):
    desc = baracuda.UnaryParamDescriptor(baracuda.UnaryKind.POWI, (2, 3), "f32", (2, 0))
    plan, out = baracuda.UnaryParamPlan.select(desc, engine=engine), np.full_like(VALUES, np.nan)
    view = baracuda.TensorView(VALUES.copy(), (2, 3), (3, 1))
    plan.run(view, out)
    out[...] = np.nan
    copier(plan).run(copier(view), out)
    assert out.tolist() == (VALUES**2).tolist()
    assert copier(miopen.SoftmaxDescriptor()).get() == miopen.SoftmaxDescriptor().get()


@pytest.mark.parametrize("layout", [*PLAIN, REVERSED, BLOCKED], ids=str)
def test_numpy_gets_a_memorys_values(engine, layout):
    memory = memory_with(VALUES, engine, "bf16", **layout)
    np.testing.assert_array_equal(np.asarray(memory), memory.numpy(), strict=True)
    np.testing.assert_array_equal(np.asarray(memory, np.float32), VALUES, strict=True)
    np.array(memory)[...] = 0
    assert memory.numpy().tolist() == VALUES.tolist()
    if engine.name == "cpu" and layout != BLOCKED:
        np.asarray(memory, copy=False)[...] = 0
        assert not memory.numpy().any()
    else:
        with pytest.raises(ValueError, match="only through a copy"):
            np.asarray(memory, copy=False)


class Exporter:
    def __init__(self, memory, **options):
        self.__dlpack__ = lambda **asked: memory.__dlpack__(**asked | options)
        self.__dlpack_device__ = memory.__dlpack_device__


@pytest.mark.parametrize("layout", PLAIN, ids=str)
def test_dlpack_shares_a_plain_memory_unless_a_copy_is_asked_for(engine, layout):
    memory = memory_with(VALUES, engine, **layout)
    shared = Exporter(memory)
    with pytest.raises(pl.InvalidArgumentError, match="hands over a copy"):
        pl.softmax(memory, out=Exporter(memory, copy=True))
    on_host = np.from_dlpack(memory, device="cpu", copy=True)
    pl.softmax(Exporter(memory, copy=True), out=shared)
    assert_softmax(memory.numpy(), VALUES)
    assert on_host.tolist() == VALUES.tolist()


def test_dlpack_exports_negative_strides_only_as_a_copy():
    memory = memory_with(VALUES, "cpu", **REVERSED)
    assert np.from_dlpack(memory).strides == VALUES.strides
    assert import_peer("torch").from_dlpack(memory).tolist() == VALUES.tolist()
    with pytest.raises(BufferError, match="only as a copy"):
        memory.__dlpack__(copy=False)


def test_dlpack_refuses_what_it_cannot_give(engine):
    with pytest.raises(BufferError, match="blocked"):
        memory_with(VALUES, engine, **BLOCKED).__dlpack__()
    with pytest.raises(BufferError, match="dl_device"):
        memory_with(VALUES, engine).__dlpack__(dl_device=(10, 0))
    if engine.name != "cpu":
        with pytest.raises(BufferError, match="only as a copy"):
            memory_with(VALUES, engine).__dlpack__(dl_device=HOST, copy=False)


def test_an_export_of_a_read_only_memory_is_read_only():
    memory = pl.Memory(pl.MemoryDesc.of(VALUES), buffer=np.frombuffer(VALUES.tobytes(), np.uint8))
    assert not np.asarray(memory).flags.writeable
    assert not np.from_dlpack(memory).flags.writeable


def test_a_framework_takes_a_result_and_keeps_it_alive(engine):
    framework = import_peer("dpnp" if engine.device.engine == "sycl" else "torch")
    result = framework.from_dlpack(pl.softmax(memory_with(VALUES, engine)))
    gc.collect()
    memory_with(VALUES, engine)  # which would take its place
    assert_softmax(np.array(result.tolist(), np.float32), VALUES)


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_an_export_holds_the_storage_of_a_torch_buffer(export):
    torch = import_peer("torch")
    tensor = torch.tensor(VALUES)
    view = export(pl.Memory(pl.MemoryDesc.of(VALUES), buffer=tensor))
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    storage = torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())
    tensor.data = torch.zeros(2, 3)
    assert not storage.expired()
    assert view.tolist() == VALUES.tolist()


def test_a_copy_keeps_the_attributes_that_were_added():
    memory = memory_with(VALUES, "cpu")
    memory.name = "weights"
    assert copy.deepcopy(memory).name == pickle.loads(pickle.dumps(memory)).name == "weights"
