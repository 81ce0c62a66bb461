"""What each primitive takes, on any engine: propagation kind, data types, formats and attribute mask."""

from __future__ import annotations

from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.pd.implementation import Checks, Implementation
from primlet.pd.problems.logsumexp import LogsumexpProblem
from primlet.verbose.reasons import Reason

ALL_TYPES = tuple(DataType)
FLOAT_TYPES = tuple(dtype for dtype in DataType if dtype.is_float)
RESULT_TYPES = (*FLOAT_TYPES, DataType.S8, DataType.U8)
GRADIENT_TYPES = tuple(dtype for dtype in FLOAT_TYPES if dtype.size > 1)

SOFTMAX_BACKWARD_ATTRIBUTES = AttrMask.SCALES | AttrMask.POST_OPS | AttrMask.PRE_OPS
SOFTMAX_FORWARD_ATTRIBUTES = SOFTMAX_BACKWARD_ATTRIBUTES | AttrMask.DROPOUT


class Direction(Implementation):
    def check_gradient_type(self) -> Checks:
        dst, diff_dst = (self.problem.tensors[name].dtype for name in ("dst", "diff_dst"))
        is_held = diff_dst is dst or (diff_dst is DataType.F32 and dst.size < diff_dst.size)  # as a Python number is
        yield is_held, Reason.DATA_TYPES.format("dst", "diff_dst"), f"they are {dst} and {diff_dst}; cast one"

    def check_all_plain(self) -> Checks:
        for name, desc in self.problem.tensors.items():
            yield desc.is_plain, Reason.FORMAT_KIND, f"{name} is {desc.tag}, which is blocked; reorder it first"

    def check_f64(self) -> Checks:
        for name in self.problem.tensors:
            yield from self.check_type(name, ALL_TYPES)
        detail = f"beside a float, u32 and 64-bit integers are computed in f64, which {self.device.name} lacks; use s32"
        yield self.device.has_f64 or not self.problem.needs_f64, Reason.DATA_TYPE, detail


class SoftmaxForward(Direction):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=True)
        yield from self.check_type("dst", RESULT_TYPES)
        yield from self.check_attr_mask(SOFTMAX_FORWARD_ATTRIBUTES)


class SoftmaxBackward(Direction):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=False)
        for name in ("dst", "diff_src", "diff_bias"):
            yield from self.check_type(name, GRADIENT_TYPES)
        yield from self.check_gradient_type()
        yield from self.check_attr_mask(SOFTMAX_BACKWARD_ATTRIBUTES)


class EltwiseForward(Direction):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=True)
        yield from self.check_f64()
        yield from self.check_attr_mask(AttrMask.POST_OPS | AttrMask.DROPOUT)


class EltwiseBackward(Direction):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=False)
        for name in ("src", "dst", "diff_dst", "diff_src"):
            yield from self.check_type(name, FLOAT_TYPES)
        yield from self.check_f64()
        yield from self.check_attr_mask(AttrMask.POST_OPS)


class Binary(Direction):
    def direction_checks(self) -> Checks:
        yield from self.check_f64()
        yield from self.check_attr_mask(AttrMask.SCALES | AttrMask.POST_OPS)


class Reorder(Direction):
    def direction_checks(self) -> Checks:
        yield from self.check_f64()
        yield from self.check_attr_mask(AttrMask.SCALES)


class LogsumexpForward(Direction):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=True)
        yield from self.check_type("dst", FLOAT_TYPES)
        yield from self.check_f64()
        yield from self.check_all_plain()
        yield from self.check_attr_mask(AttrMask.PRE_OPS)


class _LogsumexpBackward(Direction):
    problem: LogsumexpProblem

    def check_operands(self) -> Checks:
        yield from self.check_direction(forward=False)
        for name in ("dst", "diff_dst", "diff_src"):
            yield from self.check_type(name, GRADIENT_TYPES)
        yield from self.check_f64()
        yield from self.check_all_plain()
        yield from self.check_attr_mask(AttrMask.PRE_OPS)


class LogsumexpBackward(_LogsumexpBackward):
    def direction_checks(self) -> Checks:
        yield from self.check_operands()
        yield self.problem.is_softmax, Reason.LAYOUT.format("src"), "it does not hold whole rows along axes that merge"


class LogsumexpBackwardByElement(_LogsumexpBackward):
    def direction_checks(self) -> Checks:
        yield from self.check_operands()
        yield not self.problem.is_softmax, Reason.LAYOUT.format("src"), "a softmax kernel takes its rows in one pass"


class _CrossEntropy(Direction):
    def check_operands(self, attributes: AttrMask) -> Checks:
        for name in ("dst", "diff_dst", "diff_src"):
            yield from self.check_type(name, GRADIENT_TYPES)
        yield from self.check_f64()
        yield from self.check_all_plain()
        yield from self.check_attr_mask(attributes)
        pre_ops = self.attr.pre_ops
        detail = "cross-entropy takes the pre-ops scale, temperature and softcap, and no other"
        yield not (pre_ops.bias or pre_ops.mask or pre_ops.causal), Reason.ATTR, detail


class CrossEntropyForward(_CrossEntropy):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=True)
        yield from self.check_operands(AttrMask.PRE_OPS)


class CrossEntropyBackward(_CrossEntropy):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=False)
        yield from self.check_operands(AttrMask.PRE_OPS | AttrMask.SCALES)
        yield "dst" not in self.attr.scales, Reason.SCALES, "only 'src' takes a scale, which multiplies the gradient"
