"""The disk cache keeps an outside formula's kernels, and never serves them to a formula that has changed."""

import numpy as np
import pytest

from primlet import extend
from tests.support.processes import run_script

SCRIPT = """
    import sys, numpy as np, primlet as pl
    from primlet import extend
    from primlet.engines import disk_cache

    FACTOR = float(sys.argv[1])

    def helper(x):
        return FACTOR * x

    class Share(extend.RowFormula):
        def result(self, math, row, x):
            return helper(x) / row.factors[0]

    extend.add_activation("multiple", lambda math, s: helper(s))
    share, x = extend.add_row_primitive("share", Share()), np.ones(4, np.float32)
    print(share(x, engine=sys.argv[2])[0], pl.eltwise(x, "multiple", engine=sys.argv[2])[0], disk_cache.usage().entries)
"""


def test_a_constant_behind_a_helper_is_part_of_the_key(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLET_CACHE_DIR", str(tmp_path / "kernels"))
    printed = [run_script(SCRIPT, factor, engine.name).split() for factor in "232"]
    assert printed == [["0.5", "2.0", "2"], ["0.75", "3.0", "4"], ["0.5", "2.0", "4"]]


@pytest.mark.engines("sycl", "cuda")
def test_an_override_of_added_is_part_of_the_key(engine):
    def total(factor):
        class Terms(extend.Sums):
            def added(self, math, row, totals, terms, x):
                return (math.fma(factor, x, totals[0]),)

        class Total(extend.RowFormula):
            reduces, statistic = True, Terms()

            def result(self, math, row):
                return row.factors[0]

        return extend.add_row_primitive("total", Total())(np.ones((2, 64), np.float32), engine=engine)[0]

    assert [total(2.0), total(1.0)] == [128, 64]  # a slip, and then its repair


def test_a_filter_from_the_environment_can_name_an_outside_primitive(monkeypatch):
    monkeypatch.setenv("PRIMLET_VERBOSE", "profile_exec,filter=share")
    executed = [line.split(",")[5] for line in run_script(SCRIPT, "2", "cpu").splitlines() if ",exec," in line]
    assert executed == ["share"]
