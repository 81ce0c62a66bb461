"""Adding an activation, a row primitive or an implementation to primlet, from another package."""

from primlet.core.ops import Math, Value
from primlet.extend.activations import add_activation
from primlet.extend.checks import Validation
from primlet.extend.functions import exp, log, tanh
from primlet.extend.implementations import Implementation, add_implementation
from primlet.extend.row_primitives import add_row_primitive
from primlet.kernels.formulas.rows import Numbers, Row, RowFormula, Statistic, Sums
from primlet.kernels.formulas.softmax import Peak
from primlet.pd.problem import Extents, Operand
from primlet.pd.validation import Checks, Fault, expect
from primlet.verbose.reasons import Reason

__all__ = [
    "Checks",
    "Extents",
    "Fault",
    "Implementation",
    "Math",
    "Numbers",
    "Operand",
    "Peak",
    "Reason",
    "Row",
    "RowFormula",
    "Statistic",
    "Sums",
    "Validation",
    "Value",
    "add_activation",
    "add_implementation",
    "add_row_primitive",
    "exp",
    "expect",
    "log",
    "tanh",
]
