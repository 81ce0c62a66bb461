"""oneDNN-style primitives for Python: describe an operation, see which implementation takes it and why, and run it."""

import importlib

import lazy_loader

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

# The stub beside this file lists the public names. Those not imported above load on first use, which keeps
# `import primlet` quick. They load through `once`, or a child forked within an import would wait for it for ever.
_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_load, _import = _once()(_find), _once()(importlib.import_module)


def __getattr__(name: str) -> object:
    if name == "__version__":  # at the top, this import would add half to the time that importing primlet takes
        return _import("importlib.metadata").version("primlet")
    if name not in __all__:  # without waiting for a compile, as `once` would
        raise AttributeError(f"module 'primlet' has no attribute {name!r}")
    return _load(name)
