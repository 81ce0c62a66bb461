"""A gated activation."""

from primlet.pd.elementwise import ElementwiseProblem


class GatedProblem(ElementwiseProblem):
    kind = "gated"
