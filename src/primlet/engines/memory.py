"""`Memory`: a tensor of any type and layout on any engine."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from primlet.core.arrays import dlpack
from primlet.core.arrays.host import HostArray, digit_view, span_bytes
from primlet.core.arrays.kind import HOST, ArrayInfo, ArrayKind
from primlet.core.arrays.registry import adopt, describe, is_array, require_no_copy
from primlet.core.errors import InvalidArgumentError, a_type, shown
from primlet.core.memory_desc import MemoryDesc
from primlet.engines.engine import Engine, runtime_of


class Memory:
    """A tensor laid out as `desc` says. Functions and primitives take it like any array.

    Without `buffer` it gets new memory on `engine`, uninitialised but for zeros in the padding. A `buffer` is any
    dense array on that engine with room for `desc.offset0` elements and then the tensor; it is used without a copy.

    A copy or a pickle has memory of its own. `numpy.asarray` and `from_dlpack` share the memory where they can.
    """

    # `__dict__` is left to a subclass's or a caller's attributes, which a copy keeps.
    __slots__ = (
        *("_desc", "_runtime", "_buffer", "_buffer_info", "_root_kind", "_is_own", "_signature", "_offset", "_address"),
        *("_checked_signature", "__dict__", "__weakref__"),
    )

    def __init__(self, desc: MemoryDesc, engine: Any = "cpu", *, buffer: Any = None) -> None:
        if not isinstance(desc, MemoryDesc) or desc.format_kind != "blocked":
            raise InvalidArgumentError(f"desc is {shown(desc)} but must be a MemoryDesc with a layout, such as pd.dst")
        self._desc, self._runtime = desc, runtime_of(engine)
        skipped = desc.offset0 * desc.dtype.size
        self._buffer = self._runtime.allocate(skipped + desc.size) if buffer is None else self._checked(buffer)
        self._buffer_info = info = describe(self._buffer)
        self._root_kind: ArrayKind = self._buffer._root_kind if isinstance(self._buffer, Memory) else info.kind
        self._is_own: bool = buffer._is_own if isinstance(buffer, Memory) else buffer is None
        # As text, which hashes and compares faster than a descriptor.
        self._signature = f"{desc!r} {info.writable} {self._is_own}", self._runtime, info.place, self._root_kind
        self._offset = skipped - desc.span.start * desc.dtype.size  # negative strides reach back from the address
        self._address = None if self._root_kind.can_move else info.kind.address(self._buffer) + self._offset
        self._checked_signature: Hashable = None
        if buffer is None and desc.padded_dims != desc.dims:
            self.copy_from(np.broadcast_to(np.zeros((), desc.dtype.numpy), desc.dims))

    @property
    def desc(self) -> MemoryDesc:
        """The tensor's descriptor."""
        return self._desc

    @property
    def engine(self) -> Engine:
        """The engine that holds the data."""
        return Engine(self._runtime)

    def numpy(self) -> HostArray:
        """Wait for the work on this tensor, and return a copy on the host in its logical shape."""
        result = np.empty(self._desc.dims, self._desc.dtype.numpy)
        _copy_to_host(self, result)
        return result

    def copy_from(self, array: Any) -> None:
        """Fill the tensor from an array of its shape, and zero the padding. Another type is cast as by NumPy."""
        desc, values = self._desc, host_values(array)
        if (values.shape or (1,)) != desc.dims:
            raise InvalidArgumentError(f"the array's shape is {values.shape} but must be {desc.dims}")
        if not self._buffer_info.writable:
            raise InvalidArgumentError("the buffer is read-only; copy it first")
        if not desc.element_count:
            return
        if desc.padded_dims != desc.dims:
            padding = [(0, padded - extent) for extent, padded in zip(desc.dims, desc.padded_dims)]
            values = np.pad(values.reshape(desc.dims), padding)
        with _mapped(self, read=not desc.is_dense(with_padding=True), write=True) as view:
            view[...] = values.reshape(view.shape)
        if note_write := _KIND.writer(self):
            note_write(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if self._runtime.place == HOST and self._desc.is_plain:
            return np.array(dlpack.numpy_view(self._view(), _KIND.pin(self)), dtype, copy=copy)
        if copy is False:
            raise InvalidArgumentError(f"NumPy can see {self!r} only through a copy; leave copy=False out")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._buffer_info.place)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """It waits for the engine, so the tensor is ready on any stream."""
        if not self._desc.is_plain:
            raise BufferError(f"DLPack has no blocked layouts, such as {self._desc.tag}; reorder it to a plain one")
        if dlpack.needs_copy(view := self._view(), dl_device, copy):
            return export_copy(self, self._desc.dims, max_version, dl_device)
        if stream != dlpack.NO_STREAM:
            runtime_of(self._buffer_info.place).wait()
        return dlpack.export(view, _KIND.pin(self), max_version)

    def __getstate__(self) -> tuple[MemoryDesc, Engine, HostArray, dict[str, Any]]:
        return self._desc, self.engine, self.numpy(), vars(self)

    def __setstate__(self, state: tuple[MemoryDesc, Engine, HostArray, dict[str, Any]]) -> None:
        desc, engine, values, added = state
        vars(self).update(added)
        Memory.__init__(self, desc, engine)
        self.copy_from(values)

    def __repr__(self) -> str:
        return f"<Memory on {self._runtime.name}: {self._desc}>"

    def _view(self) -> dlpack.View:
        desc, writable = self._desc, _KIND.describe(self).writable
        return dlpack.View(_KIND.address(self), desc.dims, desc.strides, desc.dtype, self.__dlpack_device__(), writable)

    def _check_again(self) -> None:
        """torch can free, shrink or replace a buffer's memory at any time."""
        try:
            signature = self._buffer_info.kind.signature(self._buffer)
        except InvalidArgumentError:  # the check below says why, unless it is only that autograd tracks the buffer
            signature = None
        if signature is None or signature != self._checked_signature:
            self._checked(self._buffer)
            self._checked_signature = signature

    def _checked(self, buffer: Any) -> Any:
        if not is_array(buffer):
            raise InvalidArgumentError(f"buffer is {a_type(buffer)} but must be an array")
        require_no_copy("buffer", buffer)
        buffer = adopt(buffer)
        info, desc = describe(buffer), self._desc
        if not self._runtime.reaches(info.place):
            raise InvalidArgumentError(f"the buffer is on {runtime_of(info.place).name}, not on {self._runtime.name}")
        room = info.desc.element_count * info.desc.dtype.size
        if room and not (info.addressable and info.desc.packed().same_layout(info.desc)):
            raise InvalidArgumentError(f"the buffer has strides {info.desc.strides} but must be dense; copy it first")
        needed = (desc.offset0 + len(desc.span)) * desc.dtype.size
        if room < needed:
            raise InvalidArgumentError(f"the buffer has {room} bytes but {desc} needs {needed}")
        return buffer


class MemoryKind(ArrayKind):
    def signature(self, array: Memory) -> Hashable:
        if array._address is None:
            array._check_again()
        return array._signature

    def address(self, array: Memory) -> int:
        return array._address or array._buffer_info.kind.address(array._buffer) + array._offset

    def describe(self, array: Memory) -> ArrayInfo:
        if array._address is None:
            array._check_again()
        return ArrayInfo(self, array._desc, array._buffer_info.place, array._buffer_info.writable)

    def allocation(self, array: Memory) -> Any:
        return array._buffer_info.kind.allocation(array._buffer)

    def pin(self, array: Memory) -> Any:
        return array._root_kind.pin(_root(array))

    def current_stream(self, array: Memory) -> Callable[[], int] | None:
        return array._buffer_info.kind.current_stream(array._buffer)

    def writer(self, array: Memory) -> Callable[[Memory], None] | None:
        note_write = array._root_kind.writer(_root(array))
        return None if note_write is None else lambda memory: note_write(_root(memory))

    def allocator(self, like: Memory, shape: tuple[int, ...], desc: MemoryDesc, stream: Any) -> Callable[[], Memory]:
        return functools.partial(Memory, desc, like._runtime)


_KIND = MemoryKind()


def _root(array: Any) -> Any:
    """The array at the bottom, as a buffer may itself be a `Memory`."""
    return _root(array._buffer) if isinstance(array, Memory) else array


def export_copy(array: Any, shape: tuple[int, ...], max_version: Any, dl_device: Any) -> Any:
    """The DLPack capsule of a dense copy: on the host if `dl_device` says so, and else beside the array."""
    info = describe(array)
    copy = Memory(info.desc.packed(), HOST if dl_device and dl_device[0] == dlpack.HOST else info.place)
    copy.copy_from(array)
    view = copy._view()._replace(shape=shape, strides=copy.desc.strides[: len(shape)])
    return dlpack.export(view, copy, max_version, is_copy=True)


def _copy_to_host(memory: Memory, target: HostArray) -> None:
    desc = memory.desc
    if desc.element_count:
        with _mapped(memory, read=True, write=False) as view:
            target[...] = view.reshape(desc.padded_dims)[tuple(map(slice, desc.dims))]


def copy_into(array: Any, memory: Memory) -> None:
    """Fill any array from a `Memory` of the same descriptor."""
    info = describe(array)
    if isinstance(array, Memory):
        array.copy_from(memory)
    elif info.place == HOST:
        _copy_to_host(memory, host_values(array))
    elif info.desc.element_count:
        with _mapped(array, read=True, write=True) as view:
            view[...] = memory.numpy()


@contextmanager
def _mapped(array: Any, *, read: bool, write: bool) -> Iterator[HostArray]:
    info = describe(array)
    span, size = info.desc.span, info.desc.dtype.size
    start = info.kind.address(array) + span.start * size
    with runtime_of(info.place).mapped(start, len(span) * size, read=read, write=write) as image:
        yield digit_view(image, info.desc)


def host_values(array: Any) -> HostArray:
    """Any array as a NumPy one: a view if it is plain and on the host, else a copy."""
    array = adopt(array)
    info = describe(array)  # which refuses a type that no tensor can have
    if isinstance(array, np.ndarray):
        return array
    desc, address = info.desc, info.kind.address(array)
    if not desc.element_count:
        return np.empty(desc.dims, desc.dtype.numpy)
    if info.place == HOST and desc.is_plain:
        return digit_view(span_bytes(address, desc), desc)
    if isinstance(array, Memory):
        return array.numpy()
    with _mapped(array, read=True, write=False) as view:
        return view
