"""ONNX Runtime's operators on NumPy arrays. The one-node model is encoded here, so the onnx package is not needed."""

from collections.abc import Callable, Sequence
from typing import Any

import onnxruntime

# From onnx.proto.
_TYPES = {"float32": 1, "float16": 10, "float64": 11}
_IR_VERSION, _INTEGER_ATTRIBUTE = 8, 2
_OPSETS = {"Softmax": 13, "LayerNormalization": 17, "RMSNormalization": 23}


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


def _typed(name: str, array: Any) -> bytes:
    shape = b"".join(_message({1: _message({1: extent})}) for extent in array.shape)
    return _message({1: name.encode(), 2: _message({1: _message({1: _TYPES[array.dtype.name], 2: shape})})})


def _model(name: str, inputs: dict[str, Any], output: Any, attributes: dict[str, int]) -> bytes:
    node = b"".join(_message({1: each.encode()}) for each in inputs) + _message({2: b"y", 4: name.encode()})
    for key, value in attributes.items():
        node += _message({5: _message({1: key.encode(), 3: value, 20: _INTEGER_ATTRIBUTE})})
    graph = _message({1: node, 2: b"benchmark", 12: _typed("y", output)})
    graph += b"".join(_message({11: _typed(*each)}) for each in inputs.items())
    return _message({1: _IR_VERSION, 7: graph, 8: _message({2: _OPSETS[name]})})


def operator(name: str, arrays: Sequence[Any], output: Any, threads: int, **attributes: int) -> Callable[[], Any]:
    """A call that is prepared in full, and writes to `output`."""
    inputs = {f"x{place}": array for place, array in enumerate(arrays)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its workers would otherwise spin for far longer than the pause between contenders.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(_model(name, inputs, output, attributes), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for key, array in inputs.items():
        binding.bind_input(key, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    binding.bind_output("y", "cpu", 0, output.dtype, output.shape, output.ctypes.data)
    return lambda: session.run_with_iobinding(binding)
