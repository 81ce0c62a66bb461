import numpy as np
import pytest

import primlet as pl
from tests.support.number_types import TYPES
from tests.support.oracle import assert_softmax
from tests.support.samples import noise

VALUES = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
GAP = -1


def filled_buffer(engine, count):
    buffer = pl.Memory(pl.MemoryDesc((count,), "f32"), engine)
    buffer.copy_from(np.full(count, GAP))
    return buffer


@pytest.mark.parametrize(
    ("layout", "image"),
    [
        ({"tag": "ab"}, [1, 2, 3, 4, 5, 6]),
        ({"tag": "ba"}, [1, 4, 2, 5, 3, 6]),
        ({"tag": "ab", "offset0": 2}, [GAP, GAP, 1, 2, 3, 4, 5, 6]),
        ({"strides": (4, 1)}, [1, 2, 3, GAP, 4, 5, 6]),
        ({"strides": (-4, 1), "offset0": 1}, [GAP, 4, 5, 6, GAP, 1, 2, 3]),
        ({"strides": (3, -1)}, [3, 2, 1, 6, 5, 4]),
        ({"tag": "aB4b"}, [1, 2, 3, 0, 4, 5, 6, 0]),
        ({"tag": "Ba2b"}, [1, 2, 4, 5, 3, 0, 6, 0]),
        ({"tag": "Ab3a"}, [1, 4, 0, 2, 5, 0, 3, 6, 0]),
    ],
    ids=str,
)
def test_copy_from_fills_the_elements_zeroes_the_padding_and_spares_the_gaps(engine, layout, image):
    buffer = filled_buffer(engine, len(image) + 2)
    memory = pl.Memory(pl.MemoryDesc((2, 3), "f32", **layout), engine, buffer=buffer)
    memory.copy_from(VALUES)
    assert buffer.numpy().tolist() == [*image, GAP, GAP]
    np.testing.assert_array_equal(memory.numpy(), VALUES, strict=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c", "ABcd4b2a2b"])
def test_values_come_back_in_the_logical_shape(engine, tag, dtype):
    values = noise((3, 11, 2, 5), dtype)
    memory = pl.Memory(pl.MemoryDesc(values.shape, dtype, tag), engine)
    memory.copy_from(values)
    np.testing.assert_array_equal(memory.numpy(), values, strict=True)
    assert (memory.engine, memory.desc) == (engine, pl.MemoryDesc(values.shape, dtype, tag))


def test_new_memory_has_zeros_in_its_padding(engine, monkeypatch):
    dirty = filled_buffer(engine, 8)
    monkeypatch.setattr(type(engine._runtime), "allocate", lambda runtime, byte_count: dirty)
    pl.Memory(pl.MemoryDesc((2, 3), "f32", "aB4b"), engine)
    assert dirty.numpy()[[3, 7]].tolist() == [0, 0]


def test_numpy_returns_a_copy(engine):
    memory = filled_buffer(engine, 3)
    memory.numpy()[:] = 5
    assert memory.numpy().tolist() == [GAP] * 3


@pytest.mark.parametrize("source_layout", [{"tag": "ba"}, {"tag": "aB2b"}, {"strides": (-5, 1)}], ids=str)
def test_one_memory_fills_another_across_engines_layouts_and_types(engine, source_layout):
    for source_engine, target_engine in [(engine, "cpu"), ("cpu", engine), (engine, engine)]:
        source = pl.Memory(pl.MemoryDesc((2, 3), "f32", **source_layout), source_engine)
        target = pl.Memory(pl.MemoryDesc((2, 3), "bf16", "aB4b"), target_engine)
        source.copy_from(VALUES.tolist())
        target.copy_from(source)
        assert target.numpy().tolist() == VALUES.tolist()


def test_a_memory_fills_another_view_of_its_own_buffer(engine):
    buffer = filled_buffer(engine, 6)
    rows, columns = (pl.Memory(pl.MemoryDesc((2, 3), "f32", tag), engine, buffer=buffer) for tag in ("ab", "ba"))
    rows.copy_from(VALUES)
    columns.copy_from(rows)
    assert buffer.numpy().tolist() == [1, 4, 2, 5, 3, 6]


@pytest.mark.parametrize("tag", ["ab", "aB4b"])
def test_an_empty_memory(engine, tag):
    memory = pl.Memory(pl.MemoryDesc((0, 3), "f32", tag), engine)
    memory.copy_from(np.zeros((0, 3)))
    assert memory.numpy().shape == (0, 3)


def test_a_function_of_a_memory_gives_a_memory(engine):
    x = noise((6, 37))
    memory = pl.Memory(pl.MemoryDesc.of(x), engine)
    memory.copy_from(x)
    result = pl.softmax(memory)
    assert (type(result), result.engine, result.desc) == (pl.Memory, engine, memory.desc)
    assert_softmax(result.numpy(), x)


def test_a_numpy_buffer_is_used_without_a_copy():
    buffer = np.zeros(24, np.uint8)
    memory = pl.Memory(pl.MemoryDesc((2, 3), "f32"), buffer=buffer)
    buffer.view(np.float32)[:] = VALUES.ravel()
    assert memory.numpy().tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (np.zeros(5, np.float32), "has 20 bytes but .* needs 24"),
        (np.zeros(12, np.float32)[::2], "must be dense"),
        (np.zeros(6, np.float32)[::-1], "must be dense"),
        (np.broadcast_to(np.float32(0), 6), "must be dense"),
        (np.broadcast_to(np.zeros(3, np.float32), (2, 3)), "must be dense"),
        ([0.0] * 6, "is a list but must be an array"),
        (5, "is an int but must be an array"),
    ],
)
def test_a_buffer_that_cannot_hold_the_tensor_is_refused(buffer, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        pl.Memory(pl.MemoryDesc((2, 3), "f32"), buffer=buffer)


def test_a_number_fills_a_padded_tensor_of_one_element(engine):
    memory = pl.Memory(pl.MemoryDesc((1,), "f32", "A16a"), engine)
    memory.copy_from(np.float32(3))
    assert memory.numpy().tolist() == [3]


@pytest.mark.parametrize("make", [pl.Memory, pl.Engine])
def test_an_array_in_the_wrong_place_is_shown_by_its_shape(make):
    with pytest.raises(pl.InvalidArgumentError, match=r"is an array of shape \(2, 3\) but must be"):
        make(VALUES)


def test_a_buffer_on_another_engine_is_refused(engine):
    if engine.device.engine == "cpu":
        pytest.skip("it needs two engines")
    for holder, user in [(engine, pl.Engine("cpu")), (pl.Engine("cpu"), engine)]:
        with pytest.raises(pl.InvalidArgumentError, match=f"is on {holder.name}, not on {user.name}"):
            pl.Memory(pl.MemoryDesc((2,), "f32"), user, buffer=filled_buffer(holder, 2))


def test_a_read_only_buffer_is_not_written():
    memory = pl.Memory(pl.MemoryDesc((2, 3), "f32"), buffer=np.frombuffer(VALUES.tobytes(), np.float32))
    with pytest.raises(pl.InvalidArgumentError, match="read-only"):
        memory.copy_from(-VALUES)
    assert memory.numpy().tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (VALUES.T, r"shape is \(3, 2\) but must be \(2, 3\)"),
        (np.full((2, 3), "one"), "unsupported datatype"),
        (VALUES * 1j, "unsupported datatype"),
    ],
    ids=["shape", "text", "complex"],
)
def test_values_that_do_not_fit_are_refused(engine, values, message):
    buffer = filled_buffer(engine, 6)
    with pytest.raises(pl.InvalidArgumentError, match=message):
        pl.Memory(pl.MemoryDesc((2, 3), "f32"), engine, buffer=buffer).copy_from(values)
    assert buffer.numpy().tolist() == [GAP] * 6


@pytest.mark.parametrize("desc", [pl.MemoryDesc((2, 3), "f32", "any"), pl.MemoryDesc((), "f32"), (2, 3)], ids=str)
def test_a_memory_needs_a_layout(desc):
    with pytest.raises(pl.InvalidArgumentError, match="must be a MemoryDesc with a layout"):
        pl.Memory(desc)


def test_running_out_of_memory_is_an_engine_error_and_the_next_call_works(engine):
    with pytest.raises(pl.EngineError, match=f"could not allocate {2**60} bytes"):
        pl.Memory(pl.MemoryDesc((2**60,), "u8"), engine)
    assert filled_buffer(engine, 1).numpy().tolist() == [GAP]
