"""A function's result on an engine, once its first and its repeated calls have agreed on it."""

import dataclasses

import numpy as np
import pytest

import primlet as pl
from tests.support.number_types import exactly, is_integer


def on(engine, value):
    """An array in the engine's own memory, also inside a chain. Anything else stays as it is."""
    if isinstance(value, list):
        return [on(engine, each) for each in value]
    if isinstance(value, pl.BinaryOp):
        return dataclasses.replace(value, operand=on(engine, value.operand), condition=on(engine, value.condition))
    if not isinstance(value, np.ndarray) or engine.device.engine == "cpu":
        return value
    memory = pl.Memory(pl.MemoryDesc(value.shape, value.dtype), engine)
    memory.copy_from(value)
    return memory


def result_of(engine, function, *arguments, **options):
    """It has the type that the function chose. The later calls write over other values."""
    arguments, options = on(engine, list(arguments)), {name: on(engine, each) for name, each in options.items()}
    try:
        first = np.asarray(function(*arguments, **options, engine=engine))
    except pl.UnimplementedError as error:
        if engine.device.has_f64 or "f64" not in str(error):
            raise
        pytest.skip(f"{engine.device.name} has no f64")
    other = np.where(first == 0, 1, 0 if is_integer(first.dtype) else np.where(np.isnan(first), 0, np.nan))
    for _ in range(2):
        out = on(engine, other.astype(first.dtype))
        assert_same(np.asarray(function(*arguments, **options, out=out, engine=engine)), first)
    return first


def assert_same(actual, expected):
    """In type, in value and in the sign of each zero."""
    assert actual.dtype == expected.dtype
    if is_integer(expected.dtype):
        assert actual.tolist() == expected.tolist()
        return
    actual, expected = exactly(actual), exactly(expected)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def array(dtype, *values):
    return np.array(values, dtype)
