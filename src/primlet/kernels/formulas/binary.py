"""oneDNN's binary algorithms. As in NumPy and torch, `max` and `min` give NaN if either operand is."""

from collections.abc import Callable

from primlet.core.ops import Math, Value

BINARY: dict[str, Callable[..., Value]] = {
    "add": lambda math, a, b: a + b,
    "sub": lambda math, a, b: a - b,
    "mul": lambda math, a, b: a * b,
    "div": lambda math, a, b: a / b,
    "max": lambda math, a, b: math.where((a > b) | (a != a), a, b),
    "min": lambda math, a, b: math.where((a < b) | (a != a), a, b),
    "ge": lambda math, a, b: math.where(a >= b, 1.0, 0.0),
    "gt": lambda math, a, b: math.where(a > b, 1.0, 0.0),
    "le": lambda math, a, b: math.where(a <= b, 1.0, 0.0),
    "lt": lambda math, a, b: math.where(a < b, 1.0, 0.0),
    "eq": lambda math, a, b: math.where(a == b, 1.0, 0.0),
    "ne": lambda math, a, b: math.where(a != b, 1.0, 0.0),
    "select": lambda math, a, b, condition: math.where(condition != 0.0, a, b),
}
COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")


def prelu(math: Math, value: Value, slope: Value) -> Value:
    return math.where(value < 0.0, math.where(slope == 0.0, 0.0, slope * value), value)  # 0 * -inf would be NaN
