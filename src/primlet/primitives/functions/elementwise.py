"""Eltwise, binary and reorder."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from primlet.core.arguments import is_one_of, real_number
from primlet.core.arrays.kind import ArrayInfo
from primlet.core.arrays.registry import is_array
from primlet.core.data_types import DataType
from primlet.core.dropout import Dropout
from primlet.core.errors import InvalidArgumentError
from primlet.core.memory_desc import MemoryDesc
from primlet.core.post_ops import EltwiseOp, PostOp
from primlet.engines.engine import Engine
from primlet.kernels.formulas.binary import COMPARISONS
from primlet.pd.integers import makes_fractions
from primlet.pd.kinds.binary import BinaryProblem
from primlet.pd.kinds.eltwise import EltwiseProblem, data_name
from primlet.pd.kinds.reorder import ReorderProblem, crossing_of
from primlet.primitives.functions.operation import Descs, FunctionOperation, with_rank
from primlet.primitives.functions.promotion import float_for
from primlet.primitives.request import Arguments, Request, Shape
from primlet.primitives.signatures import runs


class _Eltwise(FunctionOperation):
    number_operands = ("diff_dst",)

    def request(self, arguments: Arguments) -> Request:
        """A function such as `threshold` has its own names for alpha and beta, and requires them."""
        given = {name: arguments.pop(name) for name in ("alg", "alpha", "beta") if name in arguments}
        given |= {name: real_number(own, given[name]) for name in given if (own := self.spelled(name)) != name}
        function = EltwiseOp(**self.fixed | given)
        data = "src" if self.is_forward else data_name(function)
        arguments = {data if name == "src" else name: value for name, value in arguments.items()}
        return super().request(arguments | {"function": function})

    def inputs(self, options: Arguments) -> Sequence[str]:
        return ["src"] if self.is_forward else [data_name(options["function"]), "diff_dst"]

    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        dtype = inputs[0].dtype
        needs_float = self.is_forward and not dtype.is_float and makes_fractions(options["function"])
        return float_for(dtype) if needs_float else dtype

    def problem_options(self, options: Arguments, descs: Descs, infos: Mapping[str, ArrayInfo]) -> Arguments:
        return {"function": options["function"]}


class _Binary(FunctionOperation):
    number_operands, conditions = ("src0", "src1"), ("src2",)

    def model(self, inputs: Sequence[str], values: Arguments) -> str:
        """The first, unless that is a list or a number beside an array."""
        return "src0" if is_array(values["src0"]) or not is_array(values["src1"]) else "src1"

    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        if is_one_of(options["alg"], ["div", "binary_div"]) and not any(desc.dtype.is_float for desc in inputs):
            return DataType.F64
        try:
            return DataType.of(np.result_type(*(desc.dtype.numpy for desc in inputs)))
        except np.exceptions.DTypePromotionError:  # such as bf16 with f16, which NumPy does not relate
            return DataType.F32

    def result_shape(self, shapes: Mapping[str, Shape], options: Arguments) -> Shape:
        sources = [shape for name, shape in shapes.items() if name in self.table and name != self.output]
        try:
            return np.broadcast_shapes(*sources)
        except ValueError:
            raise InvalidArgumentError(f"the shapes {' and '.join(map(str, sources))} do not broadcast") from None

    def result_tag(self, inputs: Sequence[MemoryDesc], dims: Shape, options: Arguments) -> str | None:
        return next((desc.tag for desc in inputs if desc.dims == dims and 0 not in desc.strides), None)

    def aligned(self, descs: Descs, dims: Shape, options: Arguments) -> Descs:
        """The primitive wants one of the two to fill each dimension, which a condition alone may do here."""
        descs = {name: desc if name == self.output else with_rank(desc, len(dims)) for name, desc in descs.items()}
        first, second = descs["src0"], descs["src1"]
        is_filled = all(extent in pair for extent, *pair in zip(dims, first.dims, second.dims))
        return descs if is_filled else descs | {"src0": first.broadcast_to(dims) or first}

    def list_type(self, name: str, value: Any, model: DataType, options: Arguments) -> DataType | None:
        """As in NumPy, a Python number yields to an array of its own kind. A comparison rounds it to that type."""
        if model.is_integer and type(value) is int:
            limits = np.iinfo(model.numpy)
            return model if limits.min <= value <= limits.max else None
        is_compared = isinstance(alg := options["alg"], str) and alg.removeprefix("binary_") in COMPARISONS
        return model if model.has_infinity and is_compared else super().list_type(name, value, model, options)


class _Reorder(FunctionOperation):
    crosses_engines = True

    def result_tag(self, inputs: Sequence[MemoryDesc], dims: Shape, options: Arguments) -> str | None:
        return inputs[0].tag if is_one_of(options["tag"], ["any"]) else options["tag"]

    def problem_options(self, options: Arguments, descs: Descs, infos: Mapping[str, ArrayInfo]) -> Arguments:
        dst, tag = descs["dst"], options["tag"]
        layout = self.result_tag([descs["src"]], dst.dims, options)
        if tag is not None and not dst.same_layout(MemoryDesc(dst.dims, dst.dtype, layout)):
            raise InvalidArgumentError(f"out is {dst} but the tag is {tag!r}; leave out the tag, or pass such an out")
        source, target = (Engine(infos.get(name, infos["src"]).place).device for name in ("src", "dst"))
        return {"crossing": crossing_of(source, target)}


_X, _X_AND_DY = {"x": "src"}, {"x": "src", "dy": "diff_dst"}
ELTWISE, ELTWISE_BACKWARD = _Eltwise(EltwiseProblem, _X), _Eltwise(EltwiseProblem, _X_AND_DY, is_forward=False)


@runs(ELTWISE)
def eltwise(
    x: Any,
    alg: str,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    dropout: Dropout | None = None,
    post_ops: Iterable[PostOp] = (),
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The function named `alg`, such as "gelu_tanh", of each element; then `dropout` and `post_ops`.

    A function that uses `alpha` or `beta` requires it, except relu. torch's silu, gelu, sigmoid, softplus, leaky_relu
    and relu6 have torch's defaults; `alpha` is the beta of softplus and the slope of leaky_relu. Integers take only
    relu, linear and the clips, and give a float if a step can make a fraction. `out` may be `x`, and the last five
    options are those of `softmax`.
    """


@runs(ELTWISE_BACKWARD)
def eltwise_backward(
    x: Any,
    dy: Any,
    alg: str,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by x. For an `alg` that ends in "_use_dst_for_bwd", pass the forward result as `x`.

    `dy` broadcasts to the shape of `x`, and `out` may be either.
    """


@runs(_Eltwise(EltwiseProblem, _X | {"t": "alpha", "v": "beta"}, alg="threshold"))
def threshold(
    x: Any,
    t: float,
    v: float,
    *,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """`v` where x <= `t`, and x elsewhere. As in torch, NaN passes through."""


@runs(_Eltwise(EltwiseProblem, _X_AND_DY | {"t": "alpha"}, is_forward=False, alg="threshold", beta=0.0))
def threshold_backward(
    x: Any,
    dy: Any,
    t: float,
    *,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """0 where x <= `t`, and `dy` elsewhere."""


@runs(_Eltwise(EltwiseProblem, _X | {"n": "alpha"}, alg="powi"))
def powi(
    x: Any,
    n: int,
    *,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """x to the integer power `n`, by squaring and multiplying. Each `n` has a kernel of its own."""


@runs(_Eltwise(EltwiseProblem, _X_AND_DY | {"n": "alpha"}, is_forward=False, alg="powi"))
def powi_backward(
    x: Any,
    dy: Any,
    n: int,
    *,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """n * powi(x, n - 1) * dy, and exactly 0 if `n` is 0."""


@runs(_Binary(BinaryProblem, {"a": "src0", "b": "src1", "condition": "src2"}))
def binary(
    a: Any,
    b: Any,
    alg: str,
    *,
    condition: Any = None,
    post_ops: Iterable[PostOp] = (),
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """`alg`, such as "add", "max" or "ge", of each pair of elements. Shapes and types combine as in NumPy.

    A comparison gives 1 or 0, and "select" takes `a` where `condition` is not 0 and `b` elsewhere. Integers are exact,
    and saturate. Their "div" gives f64, or the nearest integer if `out` or `dtype` asks for one. `out` may be an input.
    """


@runs(_Reorder(ReorderProblem, _X))
def reorder(
    x: Any,
    tag: str | None = None,
    *,
    result_scale: float | None = None,
    dst_scale: float | None = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """A copy in the layout `tag`, by default row-major, times `result_scale` and divided by `dst_scale`.

    The shape stays the same. A blocked tag gives a `Memory`. `out` may lie on another engine than `x`. With the same
    type and no scales, the copy is bit for bit.
    """
