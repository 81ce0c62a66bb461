"""What all softmax implementations share: the types that they take, and the checks on them."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.pd.geometry import Geometry, fold
from primlet.pd.implementation import Checks, Implementation
from primlet.pd.softmax_problem import SoftmaxProblem
from primlet.verbose.reasons import Reason

SOURCE_TYPES = tuple(DataType)
RESULT_TYPES = (*(dtype for dtype in DataType if dtype.is_float), DataType.S8, DataType.U8)
GRADIENT_TYPES = tuple(dtype for dtype in DataType if dtype.is_float and dtype.size > 1)
FUSED_ATTRIBUTES = AttrMask.SCALES | AttrMask.POST_OPS | AttrMask.LOOSE_ACCUMULATION


class SoftmaxPd(Implementation[SoftmaxProblem]):
    @cached_property
    def geometry(self) -> Geometry:
        """Valid once the checks have found every tensor plain."""
        return fold(self.problem.dims, self.problem.axes, self.problem.tensors)

    @property
    def first_input(self) -> str:
        return self.problem.inputs[0]

    def check_direction(self, *, forward: bool) -> Checks:
        yield self.problem.is_forward == forward, Reason.PROP_KIND, f"this is {self.problem.prop_kind}"

    def check_type(self, name: str, allowed: Collection[DataType]) -> Checks:
        dtype = self.problem.tensors[name].dtype
        yield dtype in allowed, Reason.DATA_TYPE, f"{name} is {dtype} but must be one of {', '.join(allowed)}"
        yield self.has_type(dtype), Reason.DATA_TYPE, f"{name} is f64, which {self.device.name} lacks; use f32"

    def check_gradient_type(self) -> Checks:
        dst, diff_dst = (self.problem.tensors[name].dtype for name in ("dst", "diff_dst"))
        yield dst is diff_dst, Reason.DATA_TYPES.format("dst", "diff_dst"), f"they are {dst} and {diff_dst}; cast one"

    def check_attr_mask(self) -> Checks:
        yield self.attr.only(FUSED_ATTRIBUTES), Reason.ATTR, f"{(self.attr.mask & ~FUSED_ATTRIBUTES).name} is set"

    def check_one_axis(self, geometry: Geometry) -> Checks:
        detail = f"the strides do not let axes {self.problem.axes} merge into one"
        yield len(geometry.axis) == 1, Reason.LAYOUT.format(self.first_input), detail

    def check_contiguous_axis(self) -> Checks:
        stride = self.geometry.axis[0].strides[self.first_input]
        yield stride == 1, Reason.LAYOUT.format(self.first_input), f"axis stride is {stride} but must be 1"

    def check_contiguous_batch(self) -> Checks:
        stride = self.geometry.batch[-1].strides[self.first_input]
        yield stride == 1, Reason.LAYOUT.format(self.first_input), "no other dimension has stride 1"

    def has_type(self, dtype: DataType) -> bool:
        return dtype is not DataType.F64 or self.device.has_f64
