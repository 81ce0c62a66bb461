"""The layout checks of the strategies that work on rows."""

from __future__ import annotations

from primlet.pd.geometry import Geometry
from primlet.pd.implementation import Checks, Implementation
from primlet.verbose.reasons import Reason


class RowStrategy(Implementation):
    @property
    def geometry(self) -> Geometry:
        """Valid once the checks have found every tensor plain."""
        return self.work.geometry

    @property
    def first_input(self) -> str:
        return self.work.inputs[0]

    def check_one_axis(self, geometry: Geometry) -> Checks:
        detail = f"the strides do not let axes {self.work.axes} merge into one"
        yield len(geometry.axis) == 1, Reason.LAYOUT.format(self.first_input), detail

    def check_contiguous_axis(self) -> Checks:
        stride = self.geometry.axis[0].strides[self.first_input]
        yield stride == 1, Reason.LAYOUT.format(self.first_input), f"axis stride is {stride} but must be 1"

    def check_contiguous_batch(self) -> Checks:
        stride = self.geometry.batch[-1].strides[self.first_input]
        yield stride == 1, Reason.LAYOUT.format(self.first_input), "no other dimension has stride 1"
