"""A call's run-time numbers: checked in Python, and described so that C can check those of the next call."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from primlet.core.arguments import real_number
from primlet.core.arrays.numbers import Number
from primlet.core.data_types import DataType
from primlet.core.errors import shown
from primlet.core.fused_options import FINITE, Domain, Limits
from primlet.kernels.formulas.integers import as_s64
from primlet.pd.problem import Problem
from primlet.primitives.checks import bad_argument
from primlet.primitives.request import Request
from primlet.verbose.reasons import Reason


class NumberSlot(NamedTuple):
    """Where a kernel's scalar is among a key's values, and the `Limits` within which C may pass it on as it is."""

    place: int
    low: float
    high: float
    least_magnitude: float
    is_integer: bool


def checked_number(name: str, value: Any, real: DataType, domain: Domain = FINITE) -> float:
    number, limits = real_number(name, value), domain.limits(real)
    if domain.integers and isinstance(value, int | np.integer):
        number = int(value)
    if not limits.hold(number) or (domain.integers and type(number) is not int):
        rule = domain.rule_near_zero if abs(number) < limits.least_magnitude else domain.rule
        raise bad_argument(Reason.PARAMETER.format(name), f"it is {shown(number)} but {rule}".format(real=real))
    return as_s64(number) if domain.integers else number


def scalars_of(request: Request, problem: Problem) -> list[float]:
    """As the kernels take them, in the order of `Problem.scalars`."""
    if not problem.scalars:
        return []
    spelled, real = request.operation.spelled, problem.real
    scalars = [
        checked_number(spelled(name), request.values.get(name), real, problem.domain_of(name))
        for name in _options(problem)
    ]
    convert = float if real.is_float else as_s64
    return scalars + [convert(request.arrays[name].value) for name in problem.by_value]


def number_slots(request: Request, problem: Problem) -> tuple[NumberSlot, ...]:
    real, places = problem.real, list(request.values)
    limits = {name: problem.domain_of(name).limits(real) for name in _options(problem)}
    limits |= {name: _operand_limits(request.arrays[name], request.values[name], real) for name in problem.by_value}
    return tuple(
        NumberSlot(places.index(name), *each, is_integer=bool(dtype and dtype.is_integer))
        for (name, each), (_, dtype) in zip(limits.items(), problem.scalars, strict=True)
    )


def _options(problem: Problem) -> list[str]:
    return [name for name, _ in problem.scalars[: len(problem.scalars) - len(problem.by_value)]]


def _operand_limits(number: Number, given: Any, real: DataType) -> Limits:
    """The numbers of its type that would pose the same problem, and that only the kernel would round."""
    if number.alike:
        return Limits(*number.alike)
    has_own_type = isinstance(given, np.generic) and given.dtype == number.dtype.numpy
    if has_own_type or (number.dtype is real and real.is_float):
        return Limits(-inf, inf)
    return Limits(given, given) if number.value == given else Limits(inf, -inf)
