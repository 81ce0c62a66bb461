"""Softmax on the `cpu` engine."""

from __future__ import annotations

from primlet.core.plan import KernelSpec, Launch, Plan
from primlet.kernels.formulas.epilogue import epilogue_of
from primlet.kernels.ref.blocks import Layouts
from primlet.kernels.ref.softmax import RefSoftmax, softmax
from primlet.pd.implementation import Checks
from primlet.pd.softmax import GRADIENT_TYPES, RESULT_TYPES, SoftmaxPd


class _Ref(SoftmaxPd):
    """NumPy, for every layout."""

    name = "ref:any"

    def plan(self, *, aligned: bool) -> Plan:
        problem = self.problem
        epilogue, numbers = epilogue_of(self.attr, problem.output, problem.tensors[problem.output].dtype)
        layouts = Layouts(problem.dims, problem.axes, tuple(problem.tensors.items()))
        constants = RefSoftmax(problem.alg, problem.inputs, problem.output, layouts, epilogue)
        launch = Launch(KernelSpec(softmax, constants, problem.real, parameters=()))
        return Plan((launch,), tuple(problem.tensors), problem.scalars, numbers)


class RefForward(_Ref):
    def checks(self) -> Checks:
        yield from self.check_direction(forward=True)
        yield from self.check_type("dst", RESULT_TYPES)
        yield from self.check_attr_mask()


class RefBackward(_Ref):
    def checks(self) -> Checks:
        yield from self.check_direction(forward=False)
        yield from self.check_type("dst", GRADIENT_TYPES)
        yield from self.check_type("diff_src", GRADIENT_TYPES)
        yield from self.check_gradient_type()
        yield from self.check_attr_mask()
