"""How every kernel describes its operands. Extents and strides are run-time arguments, under these names."""

from enum import StrEnum
from typing import NamedTuple

from primlet.core.data_types import DataType


class Access(StrEnum):
    """How the elements of one vector's run, or of one pack on a GPU, lie in an operand."""

    PACKED = "packed"  # side by side, and on a GPU aligned: one wide access
    UNIFORM = "uniform"  # all in one place
    STRIDED = "strided"
    CROSSED = "crossed"  # strided, but side by side in the other direction, so that registers can transpose them
    GUARDED = "guarded"  # on a GPU: strided, in an operand that lacks the others' padding
    BLOCKED = "blocked"  # on a CPU: side by side, in blocks that are a stride apart
    INTERLEAVED = "interleaved"  # on a CPU: a few columns with no gaps, which move and are sorted like short rows
    DENSE = "dense"  # on a CPU: in short rows with no gaps, which move as whole vectors and are sorted in registers


class Operand(NamedTuple):
    name: str
    dtype: DataType
    access: Access


def extent_name(dim: int) -> str:
    """The batch's dimensions come first, and then those of the axis."""
    return f"dims[{dim}]"


def stride_name(operand: str, dim: int) -> str:
    """In bytes on a CPU, and in elements on a GPU."""
    return f"{operand}.dims[{dim}]"
