"""The variants of baracuda's error type. Each is also the primlet error of that meaning."""

from primlet.core.errors import EngineError, Error, InvalidArgumentError, UnimplementedError
from primlet.verbose.reasons import Reason


class BaracudaError(Error):
    """The base of the variants."""


class Unsupported(BaracudaError, UnimplementedError):
    """The problem is sound, but the plan has no kernel for it."""


class InvalidProblem(BaracudaError, InvalidArgumentError):
    """The descriptor or the operands are wrong."""


class MisalignedOperand(BaracudaError, InvalidArgumentError):
    """An operand on a device does not start at a multiple of its element's size."""


class Driver(BaracudaError, EngineError):
    """The device is absent, or it failed."""


class _TooSmall(BaracudaError, InvalidArgumentError):
    def __init__(self, needed: int, got: int) -> None:
        super().__init__(needed, got)
        self.needed, self.got = needed, got


class BufferTooSmall(_TooSmall):
    """A view reaches past its buffer. `needed` and `got` count elements."""

    def __str__(self) -> str:
        return f"a buffer has {self.got} elements but its view needs {self.needed}"


class WorkspaceTooSmall(_TooSmall):
    """`needed` and `got` count bytes. Only `check_status` raises it, as these plans need no workspace."""

    def __str__(self) -> str:
        return f"the workspace is too small: it has {self.got} bytes and needs {self.needed}"


class CutlassInternal(BaracudaError, EngineError):
    """A kernel returned a `code` that has no variant of its own. Only `check_status` raises it."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code

    def __str__(self) -> str:
        return f"a kernel returned the status {self.code}"


def check_status(code: int) -> None:
    """Raise the variant for a status of one of baracuda's own kernels, unless it is 0."""
    if code == 4:
        raise WorkspaceTooSmall(0, 0)
    if variant := {1: MisalignedOperand, 2: InvalidProblem, 3: Unsupported}.get(code):
        raise variant(f"a kernel returned the status {code}")
    if code:
        raise CutlassInternal(code)


def as_variant(error: Error) -> BaracudaError:
    if isinstance(error, BaracudaError):
        return error
    if isinstance(error, UnimplementedError):
        return Unsupported(str(error), error.rejections)
    if isinstance(error, EngineError):
        return Driver(str(error))
    is_misaligned = str(error).startswith(Reason.PARAMETER.format("address"))
    return (MisalignedOperand if is_misaligned else InvalidProblem)(str(error))
