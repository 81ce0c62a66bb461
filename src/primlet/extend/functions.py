"""The elementary functions for outside formulas, which may also pass them a constant."""

from primlet.core.ops import Math, Value
from primlet.kernels.formulas import elementary


def exp(math: Math, x: Value) -> Value:
    """e^x"""
    return elementary.exp(math, math.convert(x, math.real))


def log(math: Math, x: Value) -> Value:
    """ln x"""
    return elementary.log(math, math.convert(x, math.real))


def tanh(math: Math, x: Value) -> Value:
    """The hyperbolic tangent."""
    return elementary.tanh(math, math.convert(x, math.real))
