"""Arrays on the host: used in place by the cpu engine, and copied there and back by the others."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import primlet as pl
from tests.support.number_types import TYPES
from tests.support.optional import import_peer
from tests.support.oracle import assert_softmax
from tests.support.samples import BACKWARD, noise

SHAPE = (6, 37)


def as_field(array):
    """Strides that are no multiple of the element's size."""
    records = np.zeros(array.shape, [("tag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def at_odd_byte(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


class Subclass(np.ndarray):
    pass


FORMS = {
    "dense": np.copy,
    "Fortran order": np.asfortranarray,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "field of a record": as_field,
    "at an odd byte": at_odd_byte,
    "big-endian": lambda array: array.astype(">f4"),
    "big-endian in Fortran order": lambda array: array.astype(">f4", order="F"),
    "subclass": lambda array: array.copy().view(Subclass),
}


class DlpackExporter:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def native(array):
    return np.array(array, np.float32)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.full_on_gpus
def test_any_numpy_array_is_read_written_and_updated_in_place(engine, form):
    x = noise(SHAPE)
    source, out = FORMS[form](x), FORMS[form](np.full_like(x, np.nan))
    result = pl.softmax(source, engine=engine)
    assert isinstance(result, np.ndarray)
    assert pl.softmax(x, out=out, engine=engine) is out
    np.testing.assert_array_equal(source, x)
    pl.softmax(source, out=source, engine=engine)
    for each in (result, out, source):
        assert_softmax(native(each), x)


def test_a_copied_output_keeps_its_gaps(engine):
    x, buffer = noise(SHAPE), np.full((6, 40), 7, np.float32)
    pl.softmax(x, out=buffer[:, :37], engine=engine)
    assert_softmax(buffer[:, :37], x)
    assert (buffer[:, 37:] == 7).all()


def test_operands_and_the_old_output_travel_too(engine):
    (y, dy), old, weights = BACKWARD.inputs(SHAPE), noise(SHAPE, seed=2), noise((1, 37), seed=3)
    out, chain = as_field(old), [pl.BinaryOp("mul", weights), pl.SumOp(2.0)]
    pl.softmax_backward(y, dy[0], post_ops=chain, out=out, engine=engine)
    assert_softmax(native(out), y, dy[0], post_ops=chain, old=old)


def test_a_dlpack_exporter_is_read_and_written(engine):
    x, out = noise(SHAPE), np.full(SHAPE, np.nan, np.float32)
    exporter = DlpackExporter(out)
    assert pl.softmax(DlpackExporter(x), out=exporter, engine=engine) is exporter
    assert_softmax(out, x)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_a_dlpack_exporter_may_have_a_type_that_numpy_cannot_import(dtype):
    torch = import_peer("torch")
    x = torch.from_numpy(noise(SHAPE)).to(getattr(torch, dtype)).transpose(0, -1)
    out = torch.full(x.shape, np.nan, dtype=torch.bfloat16)
    pl.reorder(DlpackExporter(x), out=DlpackExporter(out))
    assert torch.equal(out.float(), x.float())


def test_an_array_api_exporter_gets_its_own_type_back():
    class Array(DlpackExporter):
        def __array_namespace__(self):
            return type("namespace", (), {"from_dlpack": Array})

    x = noise(SHAPE)
    result = pl.softmax(Array(x))
    assert isinstance(result, Array)
    assert_softmax(np.from_dlpack(result), x)


def test_the_cpu_engine_copies_nothing():
    x, out = np.zeros((4096, 1024), np.float32), np.empty((1024, 4096), np.float32).T
    pl.softmax(x[:1])
    tracemalloc.start()
    try:
        pl.softmax(x, out=out, impl="ref")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes // 4
    assert (out == 1 / 1024).all()


def test_a_torch_tensor_gives_a_torch_tensor(engine):
    torch, x = import_peer("torch"), noise(SHAPE)
    tensor = torch.from_numpy(x.copy())
    result = pl.softmax(tensor, engine=engine)
    assert (type(result), result.device, result.dtype) == (torch.Tensor, tensor.device, torch.float32)
    assert pl.softmax(tensor, out=tensor, engine=engine) is tensor
    for each in (result, tensor):
        assert_softmax(each.numpy(), x)


@pytest.mark.parametrize("name", ["bf16", "f16", "f8_e4m3", "f8_e5m2", "f64"])
def test_torch_views_and_types_that_numpy_lacks(name):
    torch, x = import_peer("torch"), noise((9, 40), name)
    dtype = getattr(torch, TYPES[name].name)
    result = pl.softmax(torch.from_numpy(x.astype(np.float64)).to(dtype).T[3:, 1::2], axis=0)
    assert result.dtype == dtype
    assert_softmax(result.double().numpy().astype(x.dtype), x.T[3:, 1::2], axis=0)


@pytest.mark.parametrize("shape", [(), (0, 3)], ids=str)
def test_torch_scalars_and_empty_tensors(engine, shape):
    torch = import_peer("torch")
    assert torch.equal(pl.softmax(torch.zeros(shape), engine=engine), torch.ones(shape))


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="the system has no huge pages")
def test_a_large_torch_result_asks_for_huge_pages():
    x = noise((9000, 1000))  # so large that malloc maps it anew
    result = pl.softmax(import_peer("torch").from_numpy(x))
    middle = result[4500].data_ptr()
    areas = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S)
    (flags,) = (flags for start, end, flags in areas if int(start, 16) <= middle < int(end, 16))
    assert "hg" in flags.split()
    assert_softmax(result.numpy()[[0, -1]], x[[0, -1]])
