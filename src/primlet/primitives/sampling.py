"""The sampler's primitives."""

from collections.abc import Mapping
from typing import Any

from primlet.core.attr import Attr
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.kinds.sample import SampleProblem
from primlet.pd.kinds.sampling_probabilities import SamplingProbabilitiesProblem
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.pd.sampling import SamplingProblem
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive


class Sample(Primitive):
    """dst = a token drawn from each row of the logits src. The options are those of `sample`."""

    _kind = "sample"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        dst: MemoryDesc,
        axis: int = -1,
        *,
        seed: bool | MemoryDesc = True,
        offset: bool | MemoryDesc = True,
        temperature: bool | MemoryDesc = False,
        top_k: bool | MemoryDesc = False,
        top_p: bool | MemoryDesc = False,
        min_p: bool | MemoryDesc = False,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. `dst` has extent 1 on the axis, or lacks it.

        An option is True if each call gives it as a number, and a descriptor if it gives an array.
        """
        filters = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        problem = _problem(SampleProblem, src, dst, axis, filters | {"seed": seed, "offset": offset}, attr)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        dst: Any,
        *,
        seed: Any,
        offset: Any = 0,
        temperature: Any = None,
        top_k: Any = None,
        top_p: Any = None,
        min_p: Any = None,
        softcap: float | None = None,
        bias: Any = None,
        mask: Any = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say."""


class SamplingProbabilities(Primitive):
    """dst = the probability with which `Sample` draws each token of src."""

    _kind = "sampling_probabilities"

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        dst: MemoryDesc,
        axis: int = -1,
        *,
        temperature: bool | MemoryDesc = False,
        top_k: bool | MemoryDesc = False,
        top_p: bool | MemoryDesc = False,
        min_p: bool | MemoryDesc = False,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. The options are as for `Sample.pd`."""
        filters = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        return PrimitiveDesc._first(engine, _problem(SamplingProbabilitiesProblem, src, dst, axis, filters, attr), impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        dst: Any,
        *,
        temperature: Any = None,
        top_k: Any = None,
        top_p: Any = None,
        min_p: Any = None,
        softcap: float | None = None,
        bias: Any = None,
        mask: Any = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say."""


def _problem(
    kind: type[SamplingProblem],
    src: MemoryDesc,
    dst: MemoryDesc,
    axis: int,
    options: Mapping[str, bool | MemoryDesc],
    attr: Attr | None,
) -> SamplingProblem:
    arrays = {name: value for name, value in options.items() if not isinstance(value, bool)}
    shared = tuple(name for name, value in options.items() if value is True)
    return kind.forward({"src": src, **arrays, "dst": dst}, attr, axes=axis, shared=shared)
