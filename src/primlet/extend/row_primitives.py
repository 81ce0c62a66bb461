"""Row primitives from another package."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, cast

from primlet.core.algorithms import PRIMITIVE_KINDS
from primlet.core.arguments import real_number
from primlet.core.attr import AttrMask
from primlet.core.errors import InvalidArgumentError
from primlet.core.fused_options import FUSED_OPTIONS
from primlet.core.plan import SCRATCH, WORKSPACE
from primlet.core.vector_ops import SHARE_FIELDS
from primlet.extend.formulas import OutsideFormula
from primlet.extend.names import check_name
from primlet.kernels.formulas.rows import RowFormula
from primlet.kernels.formulas.steps import Recipe
from primlet.pd.passes import Pass
from primlet.pd.problem import NOTHING, Extents, Operand, Tensors
from primlet.pd.registry import PRIMITIVES
from primlet.pd.rows import RowProblem
from primlet.pd.validation import RESULT_TYPES, Checks, Kernels, Validation
from primlet.primitives.functions.operation import FunctionOperation
from primlet.primitives.functions.softmax import log_softmax
from primlet.primitives.signatures import runs
from primlet.verbose import settings

_COUNT = "count"
_OUTPUT_EXTENTS = Extents.SAME, Extents.PER_ROW
_SHARED_OPTIONS = [
    each for each in inspect.signature(log_softmax).parameters.values() if each.kind is each.KEYWORD_ONLY
]
_KERNEL_ARGUMENTS = (
    *(SCRATCH, WORKSPACE, *SHARE_FIELDS, "rows", "length", "slices", "block_slices", "cuts", "unpadded"),
    *("units_per_line", "rows_ahead"),
    *("is_aligned", "segments", "block_segments", "blocks", "first_staged", "first_kept", "pieces", "steps_per_piece"),
)
RESERVED_NAMES = frozenset(
    {_COUNT, "axis", "axes", "keepdims", "result_strides", *FUSED_OPTIONS, *_KERNEL_ARGUMENTS}
    | {each.name for each in _SHARED_OPTIONS}
)


class _AnyProblem(Validation):
    def checks(self) -> Checks:
        yield from ()


def _limits_of_kernels(pd: Validation, reduces: bool) -> Checks:
    for name in pd.problem.outputs:
        if name in pd.problem.table:
            yield pd.expect_type(name, RESULT_TYPES)
    yield pd.expect_device_types()
    yield pd.expect_plain()
    for_elements = AttrMask.NONE if reduces else AttrMask.POST_OPS | AttrMask.DROPOUT
    yield pd.expect_attributes(AttrMask.PRE_OPS | AttrMask.SCALES | for_elements)


class _OutsideProblem(RowProblem):
    formula: RowFormula

    def _passes(self) -> Iterator[Pass]:
        *further, output = (name for name in self.outputs if name in self.table)
        by_row = [name for name in further if self.table[name].extents is Extents.PER_ROW]
        count = Recipe(numbers={_COUNT: float(prod(self.dims[axis] for axis in self.axes))})
        yield self._rows(
            self.formula,
            self._tensors(self.inputs),
            self._tensors([output]),
            before=[self._logits, *[NOTHING] * (len(self.inputs) - 1)],
            after=self._epilogue + count,
            element_outputs=self._tensors([name for name in further if name not in by_row]),
            row_outputs=self._tensors(by_row),
        )

    def _tensors(self, names: Sequence[str]) -> Tensors:
        per_row = [name for name in names if self.table[name].extents is Extents.PER_ROW]
        return {name: (self._per_row if name in per_row else self._named)(name)[name] for name in names}


def add_row_primitive(
    name: str,
    formula: RowFormula,
    validation: type[Validation] | None = None,
    *,
    operands: Sequence[Operand] | None = None,
    numbers: Mapping[str, float] | None = None,
) -> Callable[..., Any]:
    """Make a primitive that runs `formula` on every engine, and return its function.

    `operands` is its operand table: the inputs in the order that the formula takes them, any further outputs, and last
    the main output. By default there is one input, `src`, and one output, `dst`. `numbers` has the default of each
    number that comes with a call. The function takes the inputs and `axis`, and then by keyword the further outputs,
    the numbers and the options of `log_softmax`. What no kernel could run is declined after `validation`'s checks.
    """
    check_name("the primitive", name, [*PRIMITIVE_KINDS, "primitive"])
    validation = _AnyProblem if validation is None else validation
    if not (isinstance(validation, type) and issubclass(validation, Validation)) or validation.__abstractmethods__:
        raise InvalidArgumentError(f"validation is {validation!r} but must be a Validation class with checks")
    reduces, defaults = getattr(formula, "reduces", False), dict(numbers or {})
    result = Operand("dst", Extents.PER_ROW if reduces else Extents.SAME, is_output=True)
    table = tuple((Operand("src", may_be_output=not reduces), result) if operands is None else operands)
    _check_table(table, result.extents, defaults)

    inputs, further = [each for each in table if not each.is_output], [each for each in table[:-1] if each.is_output]
    by_element, by_row = ([each.name for each in further if each.extents is kind] for kind in _OUTPUT_EXTENTS)
    keyed = OutsideFormula(formula, len(inputs), [*defaults, _COUNT], by_element, by_row)

    class Checked(validation):  # type: ignore[valid-type,misc]
        kernels = Kernels.REDUCTION if reduces else Kernels.ROWS

        def checks(self) -> Checks:
            yield from super().checks()
            yield from _limits_of_kernels(self, reduces)

    class Problem(_OutsideProblem):
        kind, validations, forward_operands, numbers = name, (Checked,), table, tuple(defaults)
        formula = cast("RowFormula", keyed)

    def function() -> None: ...

    function.__name__ = function.__qualname__ = name
    function.__doc__ = formula.__doc__
    function.__module__ = type(formula).__module__  # where pickle looks for the name
    vars(function)["__signature__"] = _signature(inputs, further, defaults, reduces)
    made = runs(FunctionOperation(Problem, {}))(function)
    PRIMITIVES[name] = Problem
    _let_filters_match(name)
    return made


def _let_filters_match(name: str) -> None:
    with settings.state.lock:
        settings.COMPONENTS += [name] * (name not in settings.COMPONENTS)
        if settings.state.base.components is not None:  # the environment's filter was read before the name existed
            settings.state.base = settings.from_environment()
            settings.state.refresh()


def _check_table(table: Sequence[Operand], result: Extents, numbers: Mapping[str, float]) -> None:
    if len(table) < 2 or not all(isinstance(each, Operand) for each in table):
        raise InvalidArgumentError("operands must be a list of Operand, with an input first and the main output last")
    taken = set(RESERVED_NAMES)
    for name in (*(each.name for each in table), *numbers):
        check_name("an operand or a number", name, taken)
        taken.add(name)
    first, *_, last = table
    rules = {
        "the first is an input of Extents.SAME": not first.is_output and first.extents is Extents.SAME,
        f"the last is a required output of {result}": last.is_output
        and not last.is_optional
        and last.extents is result,
        "no input is optional": not any(each.is_optional and not each.is_output for each in table),
        "none has Extents.OWN": all(each.extents in (*_OUTPUT_EXTENTS, Extents.BROADCAST) for each in table),
        "an output has the main one's extents or Extents.PER_ROW": all(
            each.extents in (result, Extents.PER_ROW) for each in table if each.is_output
        ),
        "only an input of Extents.SAME may be the output": all(
            not each.is_output and each.extents is result is Extents.SAME for each in table if each.may_be_output
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            raise InvalidArgumentError(f"bad operand table: it must hold that {rule}")


def _signature(
    inputs: Sequence[Operand], further: Sequence[Operand], numbers: Mapping[str, float], reduces: bool
) -> inspect.Signature:
    parameter = inspect.Parameter
    keywords: dict[str, object] = {"keepdims": False} if reduces else {}
    keywords |= {each.name: None if each.is_optional else parameter.empty for each in further}
    keywords |= {name: real_number(name, default) for name, default in numbers.items()}
    return inspect.Signature(
        [
            *(parameter(each.name, parameter.POSITIONAL_OR_KEYWORD) for each in inputs),
            parameter("axis", parameter.POSITIONAL_OR_KEYWORD, default=-1),
            *(parameter(name, parameter.KEYWORD_ONLY, default=default) for name, default in keywords.items()),
            *_SHARED_OPTIONS,
        ]
    )
