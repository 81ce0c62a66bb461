"""A primitive of your own, on any engine: x / sqrt(sum(x^2) + eps) along an axis, and each row's norm if asked.

Usage: python examples/l2_normalize.py [engine]
"""

import sys

import numpy as np

import primlet as pl
from primlet import extend
from primlet.extend import Extents, Operand


class Squares(extend.Sums):
    def terms(self, math, row, x):
        return (x * x,)


class Normalize(extend.RowFormula):
    statistic = Squares()

    def factors(self, math, row, totals):
        norm = math.sqrt(totals[0] + row.call["eps"])
        return 1.0 / norm, norm

    def result(self, math, row, x):
        return x * row.factors[0]

    def row_outputs(self, math, row):
        return {"norm": row.factors[1]}


class NormalizeForward(extend.Validation):
    def checks(self):
        yield self.expect_type("src", ["f64", "f32", "bf16", "f16"])
        yield self.expect_plain()
        yield self.expect_attributes(pl.AttrMask.SCALES | pl.AttrMask.POST_OPS)


OPERANDS = (
    Operand("src", may_be_output=True),
    Operand("norm", Extents.PER_ROW, is_output=True, is_optional=True),
    Operand("dst", is_output=True),
)
l2_normalize = extend.add_row_primitive(
    "l2_normalize", Normalize(), NormalizeForward, operands=OPERANDS, numbers={"eps": 1e-12}
)

if __name__ == "__main__":
    engine = sys.argv[1] if sys.argv[1:] else "cpu"
    x, norm = np.random.default_rng(0).standard_normal((8, 1000), np.float32), np.empty(8, np.float32)
    with pl.tracing("dispatch,profile"):
        y = l2_normalize(x, norm=norm, engine=engine)
        np.testing.assert_allclose(norm, np.linalg.norm(x, axis=-1), rtol=1e-6)
        np.testing.assert_allclose(y, x / norm[:, None], rtol=1e-6)
        print(pl.explain(l2_normalize, x.astype(np.int32), engine=engine))
