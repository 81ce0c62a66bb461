"""Naming an element type."""

import ml_dtypes
import numpy as np
import pytest

import primlet as pl
from primlet.core.data_types import DataType

TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "s8": np.int8,
    "u8": np.uint8,
    "s16": np.int16,
    "u16": np.uint16,
    "s32": np.int32,
    "u32": np.uint32,
    "s64": np.int64,
    "u64": np.uint64,
    "boolean": np.bool_,
}


@pytest.mark.parametrize(("name", "scalar_type"), TYPES.items())
def test_a_type_is_named_by_onednn_or_by_numpy(name, scalar_type):
    dtype = np.dtype(scalar_type)
    assert [DataType.of(spelling) for spelling in (name, scalar_type, dtype, dtype.name)] == [name] * 4
    assert (DataType.of(name).numpy, DataType.of(name).size) == (dtype, dtype.itemsize)


@pytest.mark.parametrize(("name", "scalar_type"), TYPES.items())
def test_a_type_is_named_by_torch(name, scalar_type):
    torch = pytest.importorskip("torch")
    assert DataType.of(getattr(torch, np.dtype(scalar_type).name)) == name


def test_python_types_mean_what_they_do_in_numpy():
    assert [DataType.of(each) for each in (float, int, bool)] == ["f64", "s64", "boolean"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["undef", "F32", None, 4, np.complex64, np.floating, str, np.dtype("M8[s]"), [1]])
def test_anything_else_is_refused_with_the_choices(dtype):
    with pytest.raises(pl.InvalidArgumentError, match=r"^unsupported datatype: .* is not one of f64, f32, bf16"):
        DataType.of(dtype)
