"""oneDNN's reductions."""

from primlet.pd.rows import RowProblem


class ReductionProblem(RowProblem):
    kind = "reduction"
