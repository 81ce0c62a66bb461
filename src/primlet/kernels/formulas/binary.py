"""oneDNN's binary algorithms. `max` and `min` give the second operand if either is NaN."""

from __future__ import annotations

from collections.abc import Callable

from primlet.core.ops import Math, Value

BINARY: dict[str, Callable[..., Value]] = {
    "add": lambda math, a, b: a + b,
    "sub": lambda math, a, b: a - b,
    "mul": lambda math, a, b: a * b,
    "div": lambda math, a, b: a / b,
    "max": lambda math, a, b: math.where(a > b, a, b),
    "min": lambda math, a, b: math.where(a < b, a, b),
    "ge": lambda math, a, b: math.where(a >= b, 1.0, 0.0),
    "gt": lambda math, a, b: math.where(a > b, 1.0, 0.0),
    "le": lambda math, a, b: math.where(a <= b, 1.0, 0.0),
    "lt": lambda math, a, b: math.where(a < b, 1.0, 0.0),
    "eq": lambda math, a, b: math.where(a == b, 1.0, 0.0),
    "ne": lambda math, a, b: math.where(a != b, 1.0, 0.0),
    "select": lambda math, a, b, condition: math.where(condition != 0.0, a, b),
}


def prelu(math: Math, value: Value, slope: Value) -> Value:
    return math.where(value >= 0.0, value, slope * value)
