"""torch for XPU, made to send its work to a SYCL queue of ours."""

from __future__ import annotations

import contextlib
import importlib.util
from typing import Any

import primlet as pl
from primlet.core.arrays.xpu import SYCL_RUNTIME_YEAR


def stream_on(queue: Any) -> Any:
    """An in-order queue as torch's stream, or None if torch lacks its device. The caller keeps `queue` alive."""
    if not importlib.util.find_spec("torch"):
        return None
    try:
        import torch
    except (ImportError, OSError) as error:  # as when it was built for another SYCL runtime than dpctl has loaded
        raise pl.EngineError(f"torch is installed but does not load ({error})") from error
    if not torch.xpu.is_available():
        return None
    if not str(torch.version.xpu).startswith(SYCL_RUNTIME_YEAR):
        raise pl.EngineError(
            f"this torch was built for SYCL runtime {torch.version.xpu}, and could crash on a queue of dpctl's "
            f"{SYCL_RUNTIME_YEAR} runtime; install torch 2.13 or later for XPU"
        )
    for index in range(torch.xpu.device_count()):  # torch numbers the devices in its own way
        with contextlib.suppress(RuntimeError):  # the queue's device or context is not that of this index
            return torch.xpu.get_stream_from_external(queue.addressof_ref(), index)
    return None
