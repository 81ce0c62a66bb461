"""The problem class of every kind of primitive, by the name that verbose lines give it."""

import importlib

from primlet.core.algorithms import PRIMITIVE_KINDS
from primlet.pd.problem import Problem


def _problem_of(kind: str) -> type[Problem]:
    members = vars(importlib.import_module(f"primlet.pd.kinds.{kind}")).values()
    return next(each for each in members if isinstance(each, type) and vars(each).get("kind") == kind)


PRIMITIVES = {kind: _problem_of(kind) for kind in PRIMITIVE_KINDS}
