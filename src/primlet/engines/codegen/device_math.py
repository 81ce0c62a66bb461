"""The part of `primlet.core.ops.DeviceMath` that is the same on every target."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import ClassVar

from llvmlite import ir

from primlet.core.data_types import DataType
from primlet.engines.codegen.memory import TracedPointer, local_array
from primlet.engines.codegen.scopes import require_plain_with, variables_unchanged
from primlet.engines.codegen.values import Traced, TracedMath


class DeviceTracedMath(TracedMath):
    pointer_type: ClassVar[type[TracedPointer]] = TracedPointer
    factor_type = DataType.U32

    def argument(self, node: ir.Value, dtype: DataType | None) -> Traced | TracedPointer:
        """A kernel's number of that type, or without one its pointer."""
        return self.pointer_type(self, node, origin=node) if dtype is None else Traced(self, node, dtype)

    def local_memory(self, byte_count: int) -> TracedPointer:
        start = local_array(self.builder, DataType.U32, -(-byte_count // 4))
        return self.pointer_type(self, start, origin=start)

    def issue_loads(self, count: int) -> None:
        """A CPU runs ahead of its loads by itself."""

    def when(self, condition: Traced) -> AbstractContextManager[None]:
        require_plain_with(caller := sys._getframe(1))
        return self._when(condition, caller)

    @contextmanager
    def _when(self, condition: Traced, caller: FrameType) -> Iterator[None]:
        with variables_unchanged(caller), super().when(condition):
            yield
