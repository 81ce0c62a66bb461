"""Whether a chain of steps stays among the integers, and how it is then computed exactly."""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from primlet.core.data_types import DataType
from primlet.core.post_ops import EltwiseOp
from primlet.kernels.formulas.binary import COMPARISONS
from primlet.kernels.formulas.eltwise import ELTWISE
from primlet.kernels.formulas.epilogue import Activate, AddOld, Combine
from primlet.kernels.formulas.integers import Exactly, as_s64, largest_magnitude
from primlet.kernels.formulas.steps import Recipe, Step, Take

_EXACT_IN_F32 = 2**24


class Start(NamedTuple):
    """What is known of the value that the first step is given."""

    largest_magnitude: int
    is_unsigned: bool


_FROM_ZERO = Start(0, is_unsigned=False)


def is_whole(recipe: Recipe, types: Mapping[str, DataType], output: str) -> bool:
    """Whether every value is an integer. A division may come last, since its result is rounded there anyway.

    A condition may be a float, since it is only tested. So may the 1 or 0 of a comparison, as s64 with u64 gives f64.
    """
    *earlier, last = recipe.steps
    steps = earlier if isinstance(last, Combine) and (last.alg, last.scale) == ("div", None) else recipe.steps
    may_be_floats = _conditions(recipe)
    is_compared = isinstance(last, Combine) and last.alg in COMPARISONS
    if is_compared and types[output].carrier is types[output] and not any(isinstance(each, AddOld) for each in earlier):
        may_be_floats.append(output)
    return (
        not any(dtype.is_float for name, dtype in types.items() if name not in may_be_floats)
        and all(map(_keeps_integers, steps))
        and all(map(is_whole_number, recipe.numbers.values()))
    )


def is_whole_number(number: float) -> bool:
    """An infinity counts, as a bound that is never reached."""
    return abs(number) == inf or (number % 1 == 0 and -(2**63) <= int(number) < 2**64)


def makes_fractions(op: EltwiseOp) -> bool:
    parameters = [each for each in (op.alpha, op.beta) if each is not None]
    return not (op.alg in ELTWISE and ELTWISE[op.alg].keeps_integers and all(map(is_whole_number, parameters)))


def in_integers(recipe: Recipe, types: Mapping[str, DataType], output: str, start: Start = _FROM_ZERO) -> Recipe | None:
    """For a recipe that `is_whole`. None if f32 holds each of its values, which is quicker."""
    floats = {name: types[name] for name in _conditions(recipe) if types[name].is_float}
    as_integers = {**types, **dict.fromkeys(floats, DataType.BOOLEAN)}
    largest = largest_magnitude(recipe.steps, as_integers, recipe.numbers, start.largest_magnitude)
    if largest <= _EXACT_IN_F32 and DataType.F64 not in floats.values():
        return None
    unsigned = [name for name, dtype in types.items() if dtype is DataType.U64]
    unsigned += [
        name for name, number in recipe.numbers.items() if number == inf or (number > 0 and int(number) >= 2**63)
    ]
    is_wide = largest >= 2**63 or inf in map(abs, recipe.numbers.values())
    step = Exactly(recipe.steps, types[output], tuple(unsigned), tuple(floats.items()), is_wide, start.is_unsigned)
    return Recipe((step,), recipe.tensors, {name: as_s64(number) for name, number in recipe.numbers.items()})


def _conditions(recipe: Recipe) -> list[str]:
    return [step.operands[1] for step in recipe.steps if isinstance(step, Combine) and step.alg == "select"]


def _keeps_integers(step: Step) -> bool:
    match step:
        case Activate():
            return ELTWISE[step.alg].keeps_integers and step.gradient is None
        case Combine():
            return step.alg != "div" and step.scale is None
        case AddOld():
            return step.dtype is None or not step.dtype.is_float
    return isinstance(step, Take)
