"""An output that hands over a copy of itself would never be written."""

from array import array as typed_array

import numpy as np
import pytest

import primlet as pl
from primlet.compat import baracuda, cudnn, migraphx, miopen, tvm

SHAPE = 2, 4, 1, 1
X, DESC = np.zeros(SHAPE, np.float32), pl.MemoryDesc(SHAPE, "f32")


class Shares:
    def __init__(self, array):
        self.array, self.kept, self.__dlpack_device__ = array, array.copy(), array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class SharesInTheOldWay(Shares):
    def __array__(self):
        return self.array


class ArrayCopies(Shares):
    def __array__(self, dtype=None, copy=None):
        return self.array.copy()


class ArrayKeepsACopy(Shares):
    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("a copy is needed")
        return self.kept


class DlpackCopies(Shares):
    def __dlpack__(self, **options):
        return self.array.copy().__dlpack__(**options)


class DlpackKeepsACopy(Shares):
    def __dlpack__(self, copy=None, **options):
        if copy is False:
            raise BufferError("a copy is needed")
        return self.kept.__dlpack__(**options)


WRITERS = {
    "out": lambda out: pl.softmax(X, out=out),
    "diff_bias": lambda out: pl.softmax_backward(X, X, bias=X, diff_bias=out),
    "mask_out": lambda out: pl.softmax(X, dropout=pl.Dropout(p=0.5, seed=1, mask_out=out)),
    "dst": lambda out: pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", DESC, DESC))(X, out),
    "buffer": lambda out: pl.Memory(DESC, buffer=out).copy_from(X),
    "cudnn": lambda out: cudnn.softmax_forward(1, 1, 1.0, X, 0.0, out),
    "miopen": lambda out: miopen.softmax_forward(1.0, X, 0.0, out),
    "migraphx": lambda out: migraphx.softmax(out, X),
    "tvm": lambda out: tvm.softmax_forward(X, out, 1),
    "baracuda": lambda out: baracuda.UnaryParamPlan.select(
        baracuda.UnaryParamDescriptor(baracuda.UnaryKind.POWI, SHAPE, "f32", (2, 0))
    ).run(X, out),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("copier", [ArrayCopies, ArrayKeepsACopy, DlpackCopies, DlpackKeepsACopy])
def test_an_output_is_written_or_refused(writer, copier):
    for sharer in Shares, SharesInTheOldWay:
        array = np.full(SHAPE, 7, np.uint8 if writer == "mask_out" else np.float32)
        WRITERS[writer](sharer(array))
        assert (array != 7).all()
    with pytest.raises(pl.InvalidArgumentError, match="hands over a copy"):
        WRITERS[writer](copier(array))


@pytest.mark.parametrize("copier", [ArrayCopies, DlpackCopies])
def test_an_input_may_be_a_copy(copier):
    assert (pl.softmax(copier(X), 1) == 0.25).all()


class Column:
    """Like pandas's and xarray's types, it has `__array__` and no DLPack."""

    def __init__(self, values):
        self.__array__ = values.__array__


@pytest.mark.parametrize("wrap", [Column, memoryview, lambda values: typed_array("d", values)])
def test_an_array_without_dlpack_keeps_its_type_and_is_written(wrap):
    values, half = wrap(np.array([1e5 + 0.001, 1e40])), np.ones(2, np.float16)
    assert pl.binary(half, values, "mul").tolist() == pl.binary(values, half, "mul").tolist() == [1e5 + 0.001, 1e40]
    pl.softmax(np.zeros(2), out=values)
    assert np.asarray(values).tolist() == [0.5, 0.5]
