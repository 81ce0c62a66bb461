"""Lists of checks from another package, which name operands and types as a caller does."""

import dataclasses
from collections.abc import Collection
from typing import Any

from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, shown
from primlet.core.fused_options import FUSED_OPTIONS
from primlet.pd import validation
from primlet.pd.problem import Problem
from primlet.pd.validation import CheckList, Fault
from primlet.verbose.reasons import Reason

_COMMON_FIELDS = {field.name for field in dataclasses.fields(Problem)}


class OutsideChecks(CheckList):
    """What a validation class and an implementation share."""

    @property
    def options(self) -> dict[str, Any]:
        """What defines the problem besides its tensors and attributes, such as `axes` and `alg`."""
        names = (field.name for field in dataclasses.fields(self.problem))
        return {name: getattr(self.problem, name) for name in names if name not in _COMMON_FIELDS}

    def expect_type(self, name: str, allowed: Any) -> Fault | None:
        """An operand has this type or one of these, which the device has too. An absent one passes."""
        is_several = isinstance(allowed, Collection) and not isinstance(allowed, str)
        return super().expect_type(name, [DataType.of(each) for each in (allowed if is_several else [allowed])])


class Validation(OutsideChecks, validation.Validation):
    """Which problems a row primitive takes. Its method `checks` yields each check in order."""

    def expect_type(self, name: str, allowed: Any) -> Fault | None:
        """An operand has this type or one of these, which the device has too. An absent one passes."""
        self._require_operands(name)
        return super().expect_type(name, allowed)

    def expect_plain(self, *names: str, reason: str = Reason.FORMAT_KIND) -> Fault | None:
        """These operands have no blocks, or without names, none has."""
        self._require_operands(*names)
        return super().expect_plain(*names, reason=reason)

    def _require_operands(self, *names: str) -> None:
        """A check of a misspelt name would always pass."""
        table = self.problem.table
        for name in names:
            if name not in (*table, *self.tensors, *FUSED_OPTIONS):
                raise InvalidArgumentError(f"a check names {shown(name)}, but the operands are {', '.join(table)}")
