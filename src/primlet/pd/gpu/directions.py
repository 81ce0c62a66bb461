"""Softmax's checks on the GPU engines: oneDNN's lists for its generic SYCL softmax, in their order."""

from __future__ import annotations

from primlet.core.attr import attr_tensors
from primlet.core.post_ops import chain_tensors
from primlet.pd import directions
from primlet.pd.directions import ALL_TYPES, GRADIENT_TYPES, RESULT_TYPES
from primlet.pd.implementation import Checks
from primlet.verbose.reasons import Reason

MAX_EXTENT = 2**31 - 1


class _Softmax(directions.Direction):
    def check_plain(self, name: str, reason: str) -> Checks:
        if desc := self.problem.tensors.get(name):
            yield desc.is_plain, reason, f"{name} is {desc.tag}; softmax on a GPU takes no blocks, so reorder it first"

    def check_attr_operands(self) -> Checks:
        """An `any` operand follows the output, whose own check comes later."""
        for name, desc in attr_tensors(self.attr).items():
            reason = Reason.POST_OPS if name in chain_tensors(self.attr.post_ops) else Reason.ATTR
            yield self.has_type(desc.dtype), reason, f"{name} is f64, which {self.device.name} lacks; use f32"
            yield (
                not desc.blocks,
                reason,
                f"{name} is {desc.tag}; softmax on a GPU takes no blocks, so reorder it first",
            )

    def check_extents(self, name: str) -> Checks:
        dims = self.problem.dims
        yield max(dims) <= MAX_EXTENT, Reason.OUT_OF_RANGE.format(name), f"{dims} has an extent over {MAX_EXTENT}"


class SoftmaxForward(_Softmax):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=True)
        yield from self.check_type("src", ALL_TYPES)
        yield from self.check_type("dst", RESULT_TYPES)
        yield from self.check_plain("src", Reason.FORMAT_KIND)
        yield from self.check_attr_mask(directions.SOFTMAX_FORWARD_ATTRIBUTES)
        yield from self.check_attr_operands()
        yield from self.check_plain("dst", Reason.TAG.format("src,dst"))
        yield from self.check_extents("src")


class SoftmaxBackward(_Softmax):
    def direction_checks(self) -> Checks:
        yield from self.check_direction(forward=False)
        for name in ("dst", "diff_src", "diff_bias"):
            yield from self.check_type(name, GRADIENT_TYPES)
        yield from self.check_type("src", ALL_TYPES)
        yield from self.check_plain("dst", Reason.FORMAT_KIND)
        yield from self.check_gradient_type()
        yield from self.check_attr_mask(directions.SOFTMAX_BACKWARD_ATTRIBUTES)
        yield from self.check_attr_operands()
        for name in ("diff_src", "diff_dst", "src", "diff_bias"):
            yield from self.check_plain(name, Reason.LAYOUT.format(name))
        yield from self.check_extents("diff_dst")
