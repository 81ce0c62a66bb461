"""The base of the validation classes, and the checks that their lists are made of."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable
from types import GeneratorType
from typing import Any, ClassVar, NamedTuple, TypeAlias

from primlet.core.attr import AttrMask
from primlet.core.data_types import DataType
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import InvalidArgumentError, shown
from primlet.core.once import cached_property
from primlet.pd.problem import Problem
from primlet.verbose.events import source_of
from primlet.verbose.reasons import Reason

MAX_GPU_EXTENT = 2**31 - 1
ALL_TYPES = tuple(DataType)
FLOAT_TYPES = tuple(dtype for dtype in DataType if dtype.is_float)
NUMBER_TYPES = tuple(dtype for dtype in DataType if dtype is not DataType.BOOLEAN)
RESULT_TYPES = (*FLOAT_TYPES, DataType.S8, DataType.U8)
GRADIENT_TYPES = tuple(dtype for dtype in FLOAT_TYPES if dtype.size > 1)


class Fault(NamedTuple):
    """A check that failed: oneDNN's text, and the offending values."""

    reason: str
    detail: str


Checks: TypeAlias = Generator[Fault | None, None, None]
"""None for each check that holds. The first fault ends the walk, so a check may rely on the earlier ones."""


def expect(holds: object, reason: str, detail: str) -> Fault | None:
    """One check of a list: a condition, oneDNN's text for its failure, and the values behind it."""
    return None if holds else Fault(reason, detail)


def first_of(faults: Iterable[Fault | None]) -> Fault | None:
    return next((each for each in faults if each is not None), None)


class CheckList(ABC):
    """It reads a problem and a device, which may be only described. It compiles nothing."""

    def __init__(self, problem: Problem, device: DeviceInfo) -> None:
        self.problem, self.device, self.attr, self.tensors = problem, device, problem.attr, problem.tensors

    @abstractmethod
    def checks(self) -> Checks:
        """Yield each check, in order."""

    @cached_property
    def verdict(self) -> tuple[str, str, str, int] | None:
        """The first fault, with the file and line of the list that has its check."""
        walk = self.checks()
        if (fault := first_of(walk)) is None:
            return None
        if not isinstance(fault, Fault):
            raise InvalidArgumentError(f"a check is {shown(fault)}, but must be expect(condition, reason, detail)")
        innermost: Any = walk
        while isinstance(innermost.gi_yieldfrom, GeneratorType):
            innermost = innermost.gi_yieldfrom
        return str(fault.reason), fault.detail, *source_of(innermost.gi_frame)

    def expect_forward(self) -> Fault | None:
        """The propagation kind is one of the forward ones."""
        return expect(self.problem.is_forward, Reason.PROP_KIND, f"this is {self.problem.prop_kind}")

    def expect_backward(self) -> Fault | None:
        """The propagation kind is backward."""
        return expect(not self.problem.is_forward, Reason.PROP_KIND, f"this is {self.problem.prop_kind}")

    def expect_type(self, name: str, allowed: Collection[DataType]) -> Fault | None:
        """An operand has one of these types, which the device has too. An absent one passes."""
        desc = self.tensors.get(name)
        if desc and desc.dtype not in allowed:
            return Fault(Reason.DATA_TYPE, f"{name} is {desc.dtype} but must be one of {', '.join(allowed)}")
        return self.expect_device_type(name)

    def expect_types(self, names: Iterable[str], allowed: Collection[DataType]) -> Fault | None:
        """The same for each of several operands."""
        return first_of(self.expect_type(name, allowed) for name in names)

    def expect_device_type(self, name: str, reason: str = Reason.DATA_TYPE) -> Fault | None:
        """The device has an operand's type. An absent one passes."""
        if not self.device.has_f64 and name in self.tensors and self.tensors[name].dtype is DataType.F64:
            return Fault(reason, f"{name} is f64, which {self.device.name} lacks; use f32")
        return None

    def expect_device_types(self) -> Fault | None:
        """The device has the type of every operand, and that of the arithmetic."""
        if self.device.has_f64:
            return None
        detail = f"beside a float, u32 and 64-bit integers are computed in f64, which {self.device.name} lacks; use s32"
        own = first_of(map(self.expect_device_type, self.tensors))
        return own or expect(not self.problem.needs_f64, Reason.DATA_TYPE, detail)

    def expect_plain(self, *names: str, reason: str = Reason.FORMAT_KIND) -> Fault | None:
        """These operands have no blocks, or without names, none has. `{}` in the reason takes the name."""
        for name, desc in self.tensors.items():
            if desc.blocks and (name in names or not names):
                return Fault(reason.format(name), f"{name} is {desc.tag}, which is blocked; reorder it first")
        return None

    def expect_32_bit_extents(self, reason: str) -> Fault | None:
        """No extent is over 2^31 - 1."""
        dims = self.problem.dims
        return expect(max(dims) <= MAX_GPU_EXTENT, reason, f"{dims} has an extent over {MAX_GPU_EXTENT}")

    def expect_attributes(self, allowed: AttrMask) -> Fault | None:
        """No other attribute is set. Whether batch invariance can be kept is for a strategy to say."""
        others = self.attr.mask & ~(allowed | AttrMask.LOOSE_ACCUMULATION | AttrMask.BATCH_INVARIANT)
        return Fault(Reason.ATTR, f"{others.name} is set") if others else None


class Kernels(enum.Enum):
    """A list of strategies, which each engine has in its own `strategies.py`."""

    ELEMENTWISE = enum.auto()
    ROWS = enum.auto()
    ROWS_AND_BLOCKS = enum.auto()
    BLOCKS = enum.auto()
    REDUCTION = enum.auto()
    SAMPLING = enum.auto()


class Validation(CheckList):
    """What one direction of a primitive takes: propagation kind, data types, formats and attribute mask."""

    kernels: ClassVar[Kernels] = Kernels.ROWS
    """The strategies that can run what it accepts."""
    serves_cpu: ClassVar[bool] = True
    serves_gpus: ClassVar[bool] = True
    """All engines but `cpu`, which run the GPU kernels."""
