"""The sampler, and the distribution that it draws from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from primlet.core.arrays.registry import adopt, is_array
from primlet.core.data_types import DataType
from primlet.core.errors import InvalidArgumentError
from primlet.core.fused_options import ANY_INTEGER
from primlet.core.memory_desc import MemoryDesc
from primlet.kernels.formulas.integers import as_s64
from primlet.pd.kinds.sample import SampleProblem
from primlet.pd.kinds.sampling_probabilities import SamplingProbabilitiesProblem
from primlet.pd.sampling import OPTIONS, arithmetic_for
from primlet.primitives.functions.operation import FunctionOperation
from primlet.primitives.request import Arguments, Request, Shape
from primlet.primitives.signatures import runs

_NEUTRAL = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}


class _Sampling(FunctionOperation):
    def request(self, arguments: Arguments) -> Request:
        request = super().request(arguments)
        request.options["shared"] = tuple(name for name in OPTIONS if name in request.values.keys() - request.arrays)
        return request

    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        return arithmetic_for(inputs[0].dtype)

    def as_operand(self, name: str, value: Any, model: DataType, result: DataType) -> Any:
        value = _without_none(name, value) if name in OPTIONS else value
        if is_array(value) or name not in OPTIONS or not OPTIONS[name].integers:
            return super().as_operand(name, value, model, arithmetic_for(model))
        integers = adopt(_signed(value) if OPTIONS[name] is ANY_INTEGER else value)
        return integers if integers.size else integers.astype(np.int64)  # NumPy takes an empty list for floats

    def _is_operand(self, name: str, value: Any) -> bool:
        if name in OPTIONS:
            return is_array(value) or isinstance(value, list | tuple)
        return super()._is_operand(name, value)


class _Sample(_Sampling):
    def request(self, arguments: Arguments) -> Request:
        """Tokens have no gradient to lose, so tensors that autograd tracks are welcome."""
        if type(arguments.get("seed")).__name__ in ("Generator", "RandomState"):  # torch's or NumPy's
            raise InvalidArgumentError("bad parameter seed: it is a generator; pass an integer drawn from it")
        tracked = (name for name, value in arguments.items() if getattr(value, "requires_grad", False))
        return super().request(arguments | {name: arguments[name].detach() for name in tracked})

    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        return DataType.S64

    def result_tag(self, inputs: Sequence[MemoryDesc], dims: Shape, options: Arguments) -> str | None:
        return None


def _without_none(name: str, value: Any) -> Any:
    """In a list, None stands for a request that does not want the filter."""
    if isinstance(value, list | tuple):
        return [_without_none(name, each) for each in value]
    if value is None and name not in _NEUTRAL:
        raise InvalidArgumentError(f"bad parameter {name}: an entry is None, but each row needs an integer")
    return _NEUTRAL[name] if value is None else value


def _signed(value: Any) -> Any:
    """The same 64 bits in each entry. NumPy would take a list with both 1 and 2^63 for floats."""
    if isinstance(value, list | tuple):
        return [_signed(each) for each in value]
    number = int(value) if isinstance(value, np.integer) else value
    return as_s64(number) if isinstance(number, int) and 2**63 <= number < 2**64 else number


@runs(_Sample(SampleProblem, {"logits": "src"}))
def sample(
    logits: Any,
    axis: int = -1,
    *,
    seed: Any,
    offset: Any = 0,
    temperature: Any = 1.0,
    top_k: Any = None,
    top_p: Any = None,
    min_p: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """Draw one token from each row of `logits`, and return their indices as s64.

    `softcap`, `bias` and `mask` apply first, and then `temperature`, `top_k`, `top_p` and `min_p`, in that order. Every
    filter keeps all ties. Temperature 0 takes the first of the largest logits, and `top_k=0` is no filter.

    Those four options, `seed` and `offset` are each a number, or an array with one entry for each row. The same seed
    and offset give the same draw, so change `offset` for each step. With a seed for each row, no token depends on the
    rest of the batch. A row gives -1 if it holds NaN, has no candidate, or has an option out of range in an array.
    """


@runs(_Sampling(SamplingProbabilitiesProblem, {"logits": "src"}))
def sampling_probabilities(
    logits: Any,
    axis: int = -1,
    *,
    temperature: Any = 1.0,
    top_k: Any = None,
    top_p: Any = None,
    min_p: Any = None,
    softcap: float | None = None,
    bias: Any = None,
    mask: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The probability with which `sample` draws each token, given the same options. It is f32 for 16-bit logits.

    A row for which `sample` gives -1 is NaN throughout.
    """
