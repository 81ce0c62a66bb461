"""The promise of 8 ulp, for the CPU's compiled kernels. Each instruction set builds the formulas in its own way."""

import numpy as np
import pytest

from benchmarks.accuracy import FUNCTIONS, worst_errors
from tests.support.arguments import samples
from tests.support.functions import WELL_CONDITIONED, ulp_errors

TRANSCENDENTAL = ("elu", "tanh", "logistic", "exp", "log", "pow", "soft_relu", "swish", "mish", "gelu_erf", "gelu_tanh")


@pytest.mark.engines("cpu")
@pytest.mark.every_isa
@pytest.mark.parametrize(("name", "parameters"), [each for each in FUNCTIONS if each[0] in TRANSCENDENTAL], ids=str)
def test_a_function_is_within_8_ulp_where_it_is_well_conditioned(engine, name, parameters):
    worst = worst_errors(name, parameters, samples(np.float32), engine=engine, impl="jit")
    assert 0 < worst.well_conditioned <= WELL_CONDITIONED


@pytest.mark.parametrize(
    ("actual", "exact", "ulps"),
    [
        (1 + 2.0**-22, 1, 2),
        (1, 1 - 2.0**-25, 0.5),
        (0, 2.0**-148, 2),
        (np.inf, 1e300, 0),
        (np.inf, np.finfo(np.float32).max, 1),
        (np.nan, np.nan, 0),
        (np.nan, 1, np.inf),
        (1, np.nan, np.inf),
    ],
)
def test_how_errors_are_counted(actual, exact, ulps):
    assert ulp_errors(np.float32([actual]), np.float64([exact])) == ulps
