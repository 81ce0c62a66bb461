"""Made-up figures."""

import pytest

from primlet.bench.report import Report
from primlet.bench.softmax import Softmax
from primlet.bench.timing import Timing


@pytest.fixture
def report():
    """Each case moves 8 MB. The peer declines the first."""
    timings = [
        Timing(Softmax((100_000, 10)), "jit:rows", {"primlet": 1e-3, "copy": 5e-4}),
        Timing(Softmax((1000, 1000)), "jit:rows", {"primlet": 4e-4, "copy": 5e-4, "torch": 2e-3}),
    ]
    return Report(r"cpu on $\unknown{$ [red]", {"primlet": "1.0", "torch": "2.0"}, "forward", "f32", timings)
