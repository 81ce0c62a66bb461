"""What MIOpen's and cuDNN's softmax have in common: output = alpha * result + beta * output."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, TypeVar

from primlet.compat._front import Front, Operand
from primlet.core.algorithms import SoftmaxAlg
from primlet.core.arguments import real_number
from primlet.core.attr import Attr
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError, UnimplementedError, shown
from primlet.core.post_ops import SumOp
from primlet.pd.kinds.softmax import SoftmaxProblem
from primlet.pd.problem import Problem
from primlet.primitives.scalars import checked_number

_Member = TypeVar("_Member", bound=IntEnum)


class SoftmaxAlgorithm(IntEnum):
    """FAST does not subtract the maximum, so f32 inputs above about 88.7 overflow. Its gradient is ACCURATE's."""

    FAST = 0
    ACCURATE = 1
    LOG = 2


class SoftmaxMode(IntEnum):
    """On an (N, C, H, W) tensor, INSTANCE has a row for each n, and CHANNEL one for each (n, h, w)."""

    INSTANCE = 0
    CHANNEL = 1


_ALGS = dict(zip(SoftmaxAlgorithm, (SoftmaxAlg.FAST, SoftmaxAlg.ACCURATE, SoftmaxAlg.LOG)))


class BlendedSoftmax:
    """One library's softmax. `check` makes its checks on the tensors, and the two classes are its error kinds."""

    def __init__(
        self,
        check: Callable[[Sequence[Operand]], None],
        invalid: type[InvalidArgumentError],
        unimplemented: type[UnimplementedError],
    ) -> None:
        self._check, self._invalid, self._unimplemented = check, invalid, unimplemented
        directions = {"x": "src", "y": "dst"}, {"y": "dst", "dy": "diff_dst", "dx": "diff_src"}
        parameters = "algorithm", "mode", "alpha", "is_scaled", "beta"
        self._fronts = {len(tensors): Front(tensors, parameters, self._translate) for tensors in directions}

    def run(
        self, algorithm: Any, mode: Any, alpha: Any, beta: Any, arrays: tuple[Any, ...], engine: Any, stream: Any
    ) -> None:
        """`arrays` are (x, y), or (y, dy, dx)."""
        front = self._fronts[len(arrays)]
        try:
            if type(alpha) is not float:
                alpha = real_number("alpha", alpha)
            if type(beta) is not float:
                beta = real_number("beta", beta)
            is_scaled = alpha != 1.0
            front.run(*arrays, algorithm, mode, alpha if is_scaled else None, is_scaled, beta, engine, stream)
        except (InvalidArgumentError, UnimplementedError) as error:
            missing = [name for name, each in zip(front.tensors, arrays) if each is None]
            if missing:  # upstream checks that first
                raise self._invalid(f"{missing[0]} is None but must be an array or a Memory") from None
            if isinstance(error, UnimplementedError):
                raise self._unimplemented(str(error), error.rejections) from None
            raise self._invalid(str(error)) from None

    def _translate(
        self, operands: Sequence[Operand], algorithm: Any, mode: Any, is_scaled: bool, beta: float
    ) -> Problem:
        alg, mode = _ALGS[_member("algorithm", algorithm, SoftmaxAlgorithm)], _member("mode", mode, SoftmaxMode)
        self._check(operands)
        *inputs, output = (operand.desc for operand in operands)
        real = DataType.F64 if output.dtype is DataType.F64 else DataType.F32
        beta = float(real.numpy.type(checked_number("beta", beta, real)))  # what rounds to 0 must not read the output
        attr = Attr(scales=["src"] * is_scaled, post_ops=[SumOp(beta)] if beta else [])
        axis = 1 if mode is SoftmaxMode.CHANNEL else tuple(range(1, output.rank))
        if len(inputs) == 1:
            return SoftmaxProblem.forward({"src": inputs[0], "dst": output}, attr, axes=axis, alg=alg)
        y, dy = inputs
        return SoftmaxProblem.backward({"dst": y, "diff_dst": dy, "diff_src": output}, attr, axes=axis, alg=alg)


def _member(name: str, value: Any, enum: type[_Member]) -> _Member:
    try:
        return enum(value)
    except ValueError:
        members = ", ".join(f"{member.name} ({member.value})" for member in enum)
        raise InvalidArgumentError(f"{name} is {shown(value)} but must be a {enum.__name__}: {members}") from None
