"""cuDNN's softmax. An array stands for a tensor's descriptor and its pointer, and `stream` for the handle."""

from collections.abc import Sequence
from typing import Any, ClassVar

from primlet.compat._blending import BlendedSoftmax, SoftmaxAlgorithm, SoftmaxMode
from primlet.compat._front import FLOAT_TYPES, Operand, check_gradient_layout, check_same, check_type, is_row_major
from primlet.core.errors import Error, InvalidArgumentError, UnimplementedError

__all__ = [
    "BadParamError",
    "CudnnError",
    "NotSupportedError",
    "SoftmaxAlgorithm",
    "SoftmaxMode",
    "softmax_backward",
    "softmax_forward",
]


class CudnnError(Error):
    """A status other than success. `status` is its number in cuDNN 7."""

    status: ClassVar[int]


class BadParamError(CudnnError, InvalidArgumentError):
    """CUDNN_STATUS_BAD_PARAM."""

    status = 3


class NotSupportedError(CudnnError, UnimplementedError):
    """CUDNN_STATUS_NOT_SUPPORTED."""

    status = 9


def _check(operands: Sequence[Operand]) -> None:
    check_same(operands, lambda each: each.shape, "The tensors must have the same dimensions, but")
    check_same(operands, lambda each: each.desc.dtype, "The tensors must have the same type, but")
    check_gradient_layout(operands)
    for name, shape, desc in operands:
        if len(shape) < 4:
            raise InvalidArgumentError(f"{name} has shape {shape} but needs 4 dimensions or more; append extents of 1")
        if len(shape) > 5 and not is_row_major(desc, first_dim=2):
            raise UnimplementedError(
                f"{name} is {desc}, but above rank 5 the spatial dimensions must be packed; copy it first"
            )
    check_type(operands[0], FLOAT_TYPES)


_run = BlendedSoftmax(_check, BadParamError, NotSupportedError).run


def softmax_forward(
    algorithm: SoftmaxAlgorithm,
    mode: SoftmaxMode,
    alpha: float,
    x: Any,
    beta: float,
    y: Any,
    *,
    engine: Any = None,
    stream: Any = None,
) -> None:
    """y = alpha * softmax(x) + beta * y, on (N, C, H, W, ...) tensors. If `beta` is 0, y is not read."""
    _run(algorithm, mode, alpha, beta, (x, y), engine, stream)


def softmax_backward(
    algorithm: SoftmaxAlgorithm,
    mode: SoftmaxMode,
    alpha: float,
    y: Any,
    dy: Any,
    beta: float,
    dx: Any,
    *,
    engine: Any = None,
    stream: Any = None,
) -> None:
    """dx = alpha * gradient + beta * dx, from `y` as it is given. If `beta` is 0, dx is not read. It may be `dy`."""
    _run(algorithm, mode, alpha, beta, (y, dy, dx), engine, stream)
