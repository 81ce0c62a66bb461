"""oneDNN-style primitives for Python: describe an operation, see which implementation takes it and why, and run it."""

from primlet.core.attr import Attr, AttrMask
from primlet.core.device_info import DeviceInfo
from primlet.core.errors import EngineError, Error, InvalidArgumentError, Rejection, UnimplementedError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import BinaryOp, EltwiseOp, PreluOp, SumOp
from primlet.engines.cpu.threads import get_num_threads, set_num_threads
from primlet.engines.engine import Engine, list_engines
from primlet.engines.memory import Memory
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.primitives.compiled import get_primitive_cache_capacity, set_primitive_cache_capacity
from primlet.primitives.explain import Report, explain
from primlet.primitives.functions import log_softmax, log_softmax_backward, softmax, softmax_backward
from primlet.primitives.softmax import SoftmaxBackward, SoftmaxForward
from primlet.verbose.settings import set_verbose, tracing

__all__ = [
    "Attr",
    "AttrMask",
    "BinaryOp",
    "DeviceInfo",
    "EltwiseOp",
    "Engine",
    "EngineError",
    "Error",
    "InvalidArgumentError",
    "Memory",
    "MemoryDesc",
    "PreluOp",
    "PrimitiveDesc",
    "Rejection",
    "Report",
    "SoftmaxBackward",
    "SoftmaxForward",
    "SumOp",
    "UnimplementedError",
    "explain",
    "get_num_threads",
    "get_primitive_cache_capacity",
    "list_engines",
    "log_softmax",
    "log_softmax_backward",
    "set_num_threads",
    "set_primitive_cache_capacity",
    "set_verbose",
    "softmax",
    "softmax_backward",
    "tracing",
]
