"""ONNX Runtime's softmax on NumPy arrays. The one-node model is encoded here, so the onnx package is not needed."""

from collections.abc import Callable
from typing import Any

import onnxruntime

# From onnx.proto.
_TYPES = {"float32": 1, "float16": 10, "float64": 11}
_IR_VERSION, _OPSET, _INTEGER_ATTRIBUTE = 8, 13, 2


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(fields: dict[int, int | bytes]) -> bytes:
    """Protocol Buffers' encoding, by field number."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields.items()
    )


def _model(x: Any, axis: int) -> bytes:
    attribute = _message({1: b"axis", 3: axis, 20: _INTEGER_ATTRIBUTE})
    node = _message({1: b"x", 2: b"y", 4: b"Softmax", 5: attribute})
    shape = b"".join(_message({1: _message({1: extent})}) for extent in x.shape)
    tensor = _message({1: _message({1: _TYPES[x.dtype.name], 2: shape})})
    graph = _message({1: node, 2: b"softmax", 11: _message({1: b"x", 2: tensor}), 12: _message({1: b"y", 2: tensor})})
    return _message({1: _IR_VERSION, 7: graph, 8: _message({2: _OPSET})})


def softmax(x: Any, output: Any, axis: int, threads: int) -> Callable[[], Any]:
    """A call that is prepared in full, and writes to `output`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its workers would otherwise spin for far longer than the pause between contenders.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(_model(x, axis), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, output.dtype, output.shape, output.ctypes.data)
    return lambda: session.run_with_iobinding(binding)
