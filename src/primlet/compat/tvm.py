"""The softmax functions of TVM's cuDNN contrib module."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from primlet.compat._front import FLOAT_TYPES, I32_LIMIT, Front, Operand, is_row_major
from primlet.core.algorithms import SoftmaxAlg
from primlet.core.attr import Attr
from primlet.core.errors import EngineError, InvalidArgumentError, UnimplementedError, shown
from primlet.pd.kinds.softmax import SoftmaxProblem
from primlet.pd.problem import Problem

__all__ = ["TVMError", "log_softmax_forward", "register", "softmax_forward"]


class TVMError(InvalidArgumentError, RuntimeError):
    """A failed check. As in TVM, it is a `RuntimeError`."""


def _translate(operands: Sequence[Operand], alg: SoftmaxAlg, axis: Any) -> Problem:
    x, y = operands
    rank = len(x.shape)
    if not isinstance(axis, numbers.Integral) or not -rank <= int(axis) < rank:
        raise TVMError(
            f"axis is {shown(axis)} but must be an integer from {-rank} to {rank - 1}, as x has shape {x.shape}"
        )
    axis = int(axis) % rank
    if (y.shape, y.desc.dtype) != (x.shape, x.desc.dtype):
        raise TVMError(f"y is {y.desc.dtype} {y.shape} but must have x's type and shape, {x.desc.dtype} {x.shape}")
    if x.desc.dtype not in FLOAT_TYPES:
        raise TVMError(f"x is {x.desc.dtype} but must be one of {', '.join(FLOAT_TYPES)}")
    for name, _, desc in operands:
        if not is_row_major(desc):
            raise TVMError(f"{name} is {desc} but must be contiguous; copy it first")
    folded = prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]), 1
    if max(folded) >= I32_LIMIT:
        raise TVMError(f"x's shape {x.shape} folds to {folded}, whose extents must fit in 32 bits; use pl.softmax")
    return SoftmaxProblem.forward({"src": x.desc, "dst": y.desc}, Attr(), axes=axis, alg=alg)


_FRONT = Front({"x": "src", "y": "dst"}, ("alg", "axis"), _translate)
_ACCURATE, _LOG = SoftmaxAlg.ACCURATE, SoftmaxAlg.LOG


def _run(alg: SoftmaxAlg, x: Any, y: Any, axis: int, engine: Any, stream: Any) -> None:
    try:
        _FRONT.run(x, y, alg, axis, engine, stream)
    except InvalidArgumentError as error:
        raise TVMError(str(error)) from None


def softmax_forward(x: Any, y: Any, axis: int, *, engine: Any = None, stream: Any = None) -> None:
    """y = softmax(x) along `axis`, for contiguous tensors of one shape and type."""
    _run(_ACCURATE, x, y, axis, engine, stream)


def log_softmax_forward(x: Any, y: Any, axis: int, *, engine: Any = None, stream: Any = None) -> None:
    """y = log_softmax(x) along `axis`, for contiguous tensors of one shape and type."""
    _run(_LOG, x, y, axis, engine, stream)


def register(*, engine: Any = None, stream: Any = None) -> None:
    """Put both under their global names in apache-tvm-ffi, in place of any that are there.

    The names are "tvm.contrib.cudnn.softmax.forward" and "tvm.contrib.cudnn.log_softmax.forward". Without `stream`, a
    call runs on TVM's current stream for the device of x.
    """
    try:
        import tvm_ffi
    except ImportError as error:
        raise UnimplementedError("register() needs TVM's runtime; pip install apache-tvm-ffi") from error

    def packed(function: Callable[..., None]) -> Callable[[Any, Any, int], None]:
        def call(x: Any, y: Any, axis: int) -> None:
            current = tvm_ffi.get_raw_stream(x.device) if isinstance(x, tvm_ffi.Tensor) else 0
            function(x, y, axis, engine=engine, stream=(current or None) if stream is None else stream)

        return call

    for kind in TVMError, UnimplementedError, EngineError:  # any other class comes back as a bare RuntimeError
        tvm_ffi.register_error(f"primlet.{kind.__name__}", kind)
    for name, function in ("softmax", softmax_forward), ("log_softmax", log_softmax_forward):
        tvm_ffi.register_global_func(f"tvm.contrib.cudnn.{name}.forward", packed(function), override=True)
