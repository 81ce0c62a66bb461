"""The torch tensors that a kernel must not be given, because it works on their memory behind torch's back."""

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from primlet.core.arrays.kind import tracing_error
from primlet.core.errors import InvalidArgumentError, a_type

_is_tracing = _C._is_tracing


def is_watched() -> bool:
    """Whether a tracer or forward-mode autograd may be at work. It is quick, and errs towards yes."""
    return _python_dispatch._is_in_torch_dispatch_mode or forward_ad._current_level >= 0 or _is_tracing()


def require_usable(tensor: Tensor) -> None:
    if is_watched():
        _require_unwatched(tensor)
    _require_memory(tensor)


def require_no_graph(tensor: Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InvalidArgumentError(
            "the tensor is tracked by autograd, and this call would cut its graph; "
            "use primlet.torch if it has this function, pass tensor.detach(), or call under torch.no_grad()"
        )


def require_real_result(tensor: Tensor) -> None:
    try:
        if type(tensor) is Tensor and tensor.data_ptr():
            return
    except RuntimeError:
        pass
    if not _has_real_storage(tensor):
        raise InvalidArgumentError(
            "under FakeTensorMode or torch.func, torch allocates a result with no memory; use primlet.torch"
        )


def _require_unwatched(tensor: Tensor) -> None:
    """Within an operator's own kernel, as in `primlet.torch`, torch has set its tracers and tangents aside."""
    if _is_tracing() or _is_recording_fx():
        raise tracing_error()
    may_be_dual = forward_ad._current_level >= 0 and _is_strided(tensor)
    if may_be_dual and forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
        raise InvalidArgumentError(
            "the tensor is a forward-mode dual, and this call would drop its tangent; use reverse mode with "
            "primlet.torch, or pass tensor.detach()"
        )


def _require_memory(tensor: Tensor) -> None:
    """Each of its elements lies in a storage that exists, and holds the element's value."""
    if not _is_strided(tensor) or tensor.is_neg():
        raise InvalidArgumentError(
            "the tensor is sparse, nested or lazily negated; call to_dense(), to_padded_tensor() or resolve_neg() first"
        )
    if not (tensor.is_cpu or tensor.is_cuda or tensor.is_xpu):
        raise InvalidArgumentError(
            f"the tensor is on {tensor.device}, whose memory no engine serves; move it to the CPU"
        )
    if not _has_real_storage(tensor):
        what = "a placeholder, as under torch.func," if type(tensor) is Tensor else a_type(tensor)
        raise InvalidArgumentError(
            f"the tensor is {what} with no memory of its own; use primlet.torch, or pass a plain tensor, such as a "
            "DTensor's full_tensor() or to_local()"
        )
    require_whole_storage(tensor)


def require_whole_storage(tensor: Tensor, name: str = "the tensor") -> None:
    last = tensor.storage_offset() + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride()))
    held, needed = tensor.untyped_storage().nbytes(), (last + 1) * tensor.itemsize
    if held < needed and tensor.numel():
        raise InvalidArgumentError(
            f"the memory of {name} was freed or shrunk, as FSDP does: its storage has {held} bytes but its elements "
            f"need {needed}; restore or gather it first"
        )


def _is_strided(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _has_real_storage(tensor: Tensor) -> bool:
    try:
        storage = tensor.untyped_storage()
        return storage.device.type != "meta" and bool(storage.data_ptr() or not storage.nbytes())
    except RuntimeError:  # how torch guards a wrapper's storage
        return False


def _is_recording_fx() -> bool:
    key = _C._TorchDispatchModeKey.PROXY
    before_dispatch = torch._ops._get_dispatch_mode_pre_dispatch(key)  # type: ignore[no-untyped-call]
    return before_dispatch is not None or _C._get_dispatch_mode(key) is not None
