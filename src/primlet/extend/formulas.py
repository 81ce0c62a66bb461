"""A row formula from another package, checked and given a key."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from primlet.core.errors import InvalidArgumentError, shown
from primlet.extend.fingerprints import fingerprint, require, require_number
from primlet.kernels.formulas.rows import Row, RowFormula, Statistic, Sums


class _Call(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise InvalidArgumentError(
            f"the formula reads row.call[{name!r}], but that holds only {', '.join(self)}; "
            f"pass numbers={{{name!r}: default}} to add_row_primitive"
        )


class OutsideFormula:
    """It stands for the formula in a program. Making it refuses a formula that some schedule could not run."""

    def __init__(
        self, formula: RowFormula, inputs: int, numbers: Sequence[str], by_element: Sequence[str], by_row: Sequence[str]
    ) -> None:
        require(isinstance(formula, RowFormula), f"it is {shown(formula)} but must be an instance of a RowFormula")
        self._formula, self._inputs, self._numbers = formula, inputs, numbers
        self._by_element, self._by_row = by_element, by_row
        repr(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_formula"], name)

    def __repr__(self) -> str:
        return fingerprint(lambda math: list(self._parts(math)))

    def _parts(self, math: Any) -> Iterator[object]:
        formula, inputs = self._formula, math.symbols(self._inputs)
        row = Row(_Call({name: math.note(name) for name in self._numbers}), lambda _, x: math.note("exp", x))
        if formula.padding is not None:
            require_number("its padding", formula.padding)
        yield formula.reduces, formula.padding, formula.exponentiates, formula.scales_terms, formula.may_flush
        yield from _statistic(math, formula.pivot, row, inputs)
        row = row._replace(pivot=math.symbols(formula.pivot.size))
        yield from _statistic(math, formula.statistic, row, inputs)
        yield formula.pivot.size and formula.pivot.moves(math, row.pivot, math.symbols(formula.pivot.size))
        totals = math.symbols(size := formula.statistic.size)
        if formula.pivot.size and len(formula.sweeps) == 1:
            yield _numbers("rebased", formula.statistic.rebased(math, row, totals, math.symbols(len(row.pivot))), size)

        factors = formula.factors(math, row, totals)
        require(size and isinstance(factors, tuple) and factors, "its statistic and its factors need a number each")
        _numbers("factors", factors, len(factors))
        is_scalable = size == len(factors) == 1 and not (formula.reduces or self._by_element)
        require(is_scalable or not formula.scales_terms, "scales_terms needs one term, one factor and one result")
        row, kept = row._replace(factors=math.symbols(len(factors))), inputs[:1] if formula.scales_terms else inputs
        result = formula.result(math, row) if formula.reduces else formula.result(math, row, *kept)
        require_number("its result", result)
        yield factors, result, _outputs("row_outputs", formula.row_outputs(math, row), self._by_row)
        if not formula.reduces:
            yield _outputs("element_outputs", formula.element_outputs(math, row, *kept), self._by_element)


def _statistic(math: Any, statistic: Statistic, row: Row, inputs: Sequence[object]) -> Iterator[object]:
    require(isinstance(statistic, Statistic), f"{shown(statistic)} must be an instance of a Statistic")
    is_sums, size = isinstance(statistic, Sums), statistic.size
    require(not is_sums or type(statistic).merged is Sums.merged, "Sums add up; derive another merge from Statistic")
    yield is_sums, statistic.ignores_repeats, _numbers("empty", statistic.empty(math), size)
    yield _numbers("terms", statistic.terms(math, row, *inputs), size)
    yield _numbers("merged", statistic.merged(math, math.symbols(size), math.symbols(size)), size)
    yield _numbers("added", statistic.added(math, row, math.symbols(size), math.symbols(size), *inputs), size)


def _numbers(method: str, numbers: Any, size: int) -> object:
    rule = f"{method} must give a tuple of size {size}"
    require(isinstance(numbers, tuple), f"{rule}; write one value as (value,)")
    require(len(numbers) == size, f"{rule}, which is the statistic's `size`, but gives {len(numbers)}")
    for number in numbers:
        require_number(f"an item of {method}", number)
    return numbers


def _outputs(method: str, values: Any, names: Sequence[str]) -> object:
    require(isinstance(values, Mapping), f"{method} must give a dictionary")
    for name in names:
        require(name in values, f"{method} must give a value for each of {', '.join(names)}")
        require_number(f"its output {name}", values[name])
    return [values[name] for name in names]
