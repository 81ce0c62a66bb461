"""MIOpen's softmax. An array stands for a tensor's descriptor and its pointer, and `stream` for the handle."""

from collections.abc import Sequence
from typing import Any, ClassVar

from primlet.compat._blending import BlendedSoftmax, SoftmaxAlgorithm, SoftmaxMode
from primlet.compat._front import Operand, check_gradient_layout, check_same, check_type
from primlet.core.data_types import DataType
from primlet.core.errors import Error, InvalidArgumentError, UnimplementedError

__all__ = [
    "BadParmError",
    "MiopenError",
    "NotImplementedStatusError",
    "SoftmaxAlgorithm",
    "SoftmaxDescriptor",
    "SoftmaxMode",
    "softmax_backward",
    "softmax_backward_v2",
    "softmax_forward",
    "softmax_forward_v2",
]

_ACCURATE, _CHANNEL = SoftmaxAlgorithm.ACCURATE, SoftmaxMode.CHANNEL


class MiopenError(Error):
    """A status other than success. `status` is its number."""

    status: ClassVar[int]


class BadParmError(MiopenError, InvalidArgumentError):
    """miopenStatusBadParm."""

    status = 3


class NotImplementedStatusError(MiopenError, UnimplementedError):
    """miopenStatusNotImplemented."""

    status = 6


class SoftmaxDescriptor:
    """A plain record, which no call takes. It starts as (1, 0, ACCURATE, CHANNEL)."""

    def __init__(self) -> None:
        self.set(1.0, 0.0, _ACCURATE, _CHANNEL)

    def set(self, alpha: float, beta: float, algorithm: SoftmaxAlgorithm, mode: SoftmaxMode) -> None:
        """Store the four, unchecked."""
        self._values = alpha, beta, algorithm, mode

    def get(self) -> tuple[float, float, SoftmaxAlgorithm, SoftmaxMode]:
        """(alpha, beta, algorithm, mode)"""
        return self._values


def _check(operands: Sequence[Operand]) -> None:
    check_same(operands, lambda each: each.desc.dtype, "Tensor types do not match.")
    check_same(operands, lambda each: each.shape, "Tensor dimension lengths do not match.")
    check_gradient_layout(operands)
    name, shape, _ = operands[0]
    if len(shape) != 4:
        raise InvalidArgumentError(f"{name} has shape {shape} but must be (N, C, H, W); reshape it")
    check_type(operands[0], (DataType.F32, DataType.F16, DataType.BF16))


_run = BlendedSoftmax(_check, BadParmError, NotImplementedStatusError).run


def softmax_forward(alpha: float, x: Any, beta: float, y: Any, *, engine: Any = None, stream: Any = None) -> None:
    """`softmax_forward_v2` with ACCURATE and CHANNEL."""
    _run(_ACCURATE, _CHANNEL, alpha, beta, (x, y), engine, stream)


def softmax_backward(
    alpha: float, y: Any, dy: Any, beta: float, dx: Any, *, engine: Any = None, stream: Any = None
) -> None:
    """`softmax_backward_v2` with ACCURATE and CHANNEL."""
    _run(_ACCURATE, _CHANNEL, alpha, beta, (y, dy, dx), engine, stream)


def softmax_forward_v2(
    alpha: float,
    x: Any,
    beta: float,
    y: Any,
    algorithm: SoftmaxAlgorithm,
    mode: SoftmaxMode,
    *,
    engine: Any = None,
    stream: Any = None,
) -> None:
    """y = alpha * softmax(x) + beta * y, on (N, C, H, W) tensors. If `beta` is 0, y is not read."""
    _run(algorithm, mode, alpha, beta, (x, y), engine, stream)


def softmax_backward_v2(
    alpha: float,
    y: Any,
    dy: Any,
    beta: float,
    dx: Any,
    algorithm: SoftmaxAlgorithm,
    mode: SoftmaxMode,
    *,
    engine: Any = None,
    stream: Any = None,
) -> None:
    """dx = alpha * gradient + beta * dx, from `y` as it is given. If `beta` is 0, dx is not read."""
    _run(algorithm, mode, alpha, beta, (y, dy, dx), engine, stream)
