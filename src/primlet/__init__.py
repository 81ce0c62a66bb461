"""oneDNN-style primitives for Python: describe an operation, see which implementation takes it and why, and run it."""

import importlib
import typing

from primlet.core.attr import Attr, AttrMask
from primlet.core.device_info import DeviceInfo
from primlet.core.dropout import Dropout
from primlet.core.errors import EngineError, Error, InvalidArgumentError, Rejection, UnimplementedError
from primlet.core.fused_options import PreOps
from primlet.core.memory_desc import MemoryDesc
from primlet.core.once import once as _once
from primlet.core.post_ops import BinaryOp, EltwiseOp, PreluOp, SumOp
from primlet.engines.cpu.runtime import get_num_threads, set_num_threads
from primlet.engines.engine import Engine, list_engines
from primlet.engines.memory import Memory
from primlet.verbose.settings import set_verbose, tracing

# The primitives load on first use, which keeps `import primlet` quick. Their modules are searched in this order.
_HOMES = (
    "pd.primitive_desc",
    "primitives.compiled",
    "primitives.functions.softmax",
    "primitives.softmax",
    "primitives.explain",
    "primitives.functions.elementwise",
    "primitives.elementwise",
    "primitives.functions.losses",
    "primitives.losses",
)

if typing.TYPE_CHECKING:
    from primlet.pd.primitive_desc import PrimitiveDesc
    from primlet.primitives.compiled import get_primitive_cache_capacity, set_primitive_cache_capacity
    from primlet.primitives.elementwise import Binary, EltwiseBackward, EltwiseForward, Reorder
    from primlet.primitives.explain import Report, explain
    from primlet.primitives.functions.elementwise import (
        binary,
        eltwise,
        eltwise_backward,
        powi,
        powi_backward,
        reorder,
        threshold,
        threshold_backward,
    )
    from primlet.primitives.functions.losses import cross_entropy, cross_entropy_backward, logsumexp, logsumexp_backward
    from primlet.primitives.functions.softmax import log_softmax, log_softmax_backward, softmax, softmax_backward
    from primlet.primitives.losses import CrossEntropyBackward, CrossEntropyForward, LogsumexpBackward, LogsumexpForward
    from primlet.primitives.softmax import SoftmaxBackward, SoftmaxForward

    __version__: str
else:
    _import = _once()(importlib.import_module)  # a child forked within an import would wait for it for ever

    def __getattr__(name: str) -> object:
        if name == "__version__":  # at the top, this import would add half to the time that importing primlet takes
            return _import("importlib.metadata").version("primlet")
        for home in _HOMES if name in __all__ else ():
            value = getattr(_import(f"primlet.{home}"), name, None)
            if callable(value):
                return globals().setdefault(name, value)
        raise AttributeError(f"module 'primlet' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Attr",
    "AttrMask",
    "Binary",
    "BinaryOp",
    "CrossEntropyBackward",
    "CrossEntropyForward",
    "DeviceInfo",
    "Dropout",
    "EltwiseBackward",
    "EltwiseForward",
    "EltwiseOp",
    "Engine",
    "EngineError",
    "Error",
    "InvalidArgumentError",
    "LogsumexpBackward",
    "LogsumexpForward",
    "Memory",
    "MemoryDesc",
    "PreOps",
    "PreluOp",
    "PrimitiveDesc",
    "Rejection",
    "Reorder",
    "Report",
    "SoftmaxBackward",
    "SoftmaxForward",
    "SumOp",
    "UnimplementedError",
    "binary",
    "cross_entropy",
    "cross_entropy_backward",
    "eltwise",
    "eltwise_backward",
    "explain",
    "get_num_threads",
    "get_primitive_cache_capacity",
    "list_engines",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "logsumexp_backward",
    "powi",
    "powi_backward",
    "reorder",
    "set_num_threads",
    "set_primitive_cache_capacity",
    "set_verbose",
    "softmax",
    "softmax_backward",
    "threshold",
    "threshold_backward",
    "tracing",
]
