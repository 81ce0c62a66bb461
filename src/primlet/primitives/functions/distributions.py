"""Log-probabilities, entropy and the KL divergence, forward and backward."""

from collections.abc import Mapping, Sequence
from typing import Any

from primlet.core.arguments import checked_flag
from primlet.core.arrays.registry import exporter_to
from primlet.core.data_types import DataType
from primlet.core.memory_desc import MemoryDesc
from primlet.engines.engine import runtime_of
from primlet.engines.memory import Memory
from primlet.pd.checks import Axis
from primlet.pd.kinds.entropy import EntropyProblem
from primlet.pd.kinds.kl_divergence import KlDivergenceProblem
from primlet.pd.kinds.log_probs import LogProbsProblem
from primlet.pd.rows import without_axes
from primlet.primitives.allocation import allocated
from primlet.primitives.functions import promotion
from primlet.primitives.functions.operation import Descs, FunctionOperation, broadcast_to_rows
from primlet.primitives.request import Arguments, Request, Shape, shape_of
from primlet.primitives.signatures import runs


class _Loss(FunctionOperation):
    number_operands = "diff_dst", "diff_entropy"

    def logits(self, inputs: Sequence[MemoryDesc], options: Arguments) -> Sequence[MemoryDesc]:
        """Those that decide the result's type."""
        return inputs[:1]

    def result_type(self, inputs: Sequence[MemoryDesc], options: Arguments) -> DataType:
        """A loss in 16 bits would be too coarse for the ratio of two policies. A gradient has its logits' type."""
        types = [promotion.float_for(each.dtype) for each in self.logits(inputs, options)]
        if not self.is_forward:
            return types[0]
        return DataType.F64 if DataType.F64 in types else DataType.F32

    def aligned(self, descs: Descs, dims: Shape, options: Arguments) -> Descs:
        per_row = descs.keys() & {"diff_entropy" if "labels" in descs else "diff_dst"}
        return descs | {name: broadcast_to_rows(descs[name], dims, options["axes"]) for name in per_row}


class _LogProbs(_Loss):
    def list_type(self, name: str, value: Any, model: DataType, options: Arguments) -> DataType | None:
        return None if name == "labels" else super().list_type(name, value, model, options)

    def result_shape(self, shapes: Mapping[str, Shape], options: Arguments) -> Shape:
        return shapes["labels" if self.is_forward else "src"]

    def aligned(self, descs: Descs, dims: Shape, options: Arguments) -> Descs:
        if not self.is_forward:
            descs = descs | {"diff_dst": descs["diff_dst"].broadcast_to(descs["labels"].dims) or descs["diff_dst"]}
        return super().aligned(descs, dims, options)


class _KlDivergence(_Loss):
    def logits(self, inputs: Sequence[MemoryDesc], options: Arguments) -> Sequence[MemoryDesc]:
        return inputs if self.is_forward else inputs[str(options.get("by")) != "p" :][:1]


_NAMES = {"logits": "src", "p_logits": "src_p", "q_logits": "src_q", "d_result": "diff_dst"}
_NAMES |= {"entropy_out": "entropy", "d_entropy": "diff_entropy"}
LOG_PROBS, LOG_PROBS_BACKWARD = (_LogProbs(LogProbsProblem, _NAMES, is_forward=each) for each in (True, False))
ENTROPY, ENTROPY_BACKWARD = (_Loss(EntropyProblem, _NAMES, is_forward=each) for each in (True, False))
KL, KL_BACKWARD = (_KlDivergence(KlDivergenceProblem, _NAMES, is_forward=each) for each in (True, False))


@runs(LOG_PROBS)
def _log_probs(
    logits: Any,
    labels: Any,
    axis: int,
    temperature: Any,
    softcap: float | None,
    mask: Any,
    out: Any,
    dtype: Any,
    engine: Any,
    impl: str | None,
    stream: Any,
    entropy_out: Any,
) -> Any: ...


def log_probs(
    logits: Any,
    labels: Any,
    axis: int = -1,
    *,
    temperature: Any = None,
    softcap: float | None = None,
    mask: Any = None,
    return_entropy: bool = False,
    entropy_out: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """log_softmax(z) at the integer `labels`, in one read of the logits. A label of -100 gives 0.

    `labels` lacks the axis, or has any number of entries on it. The result has its shape, and is f32 or f64.
    z = softcap * tanh(logits / softcap) / temperature, or -inf where `mask` is false. Unlike in `softmax`, the
    temperature comes last. `return_entropy` gives (log_probs, entropy), and `entropy_out` takes the entropy.
    """
    given = logits, labels, axis, temperature, softcap, mask, out, dtype, engine, impl, stream
    if not checked_flag("return_entropy", return_entropy):
        return _log_probs(*given, entropy_out)
    if entropy_out is not None:
        return _log_probs(*given, entropy_out), entropy_out
    entropy = _new_entropy(vars(_log_probs)["_request_of"](*given, None))
    result, export = _log_probs(*given, entropy), exporter_to(logits)
    return result, export(entropy) if export and not isinstance(entropy, Memory) else entropy


def _new_entropy(request: Request) -> Any:
    """The call cache makes only the main output."""
    engine, problem, _ = LOG_PROBS.resolve(request)
    logits, stream = request.arrays["src"], request.options["stream"]
    shape = without_axes(shape_of(logits), vars(problem)["axes"])
    desc = MemoryDesc(shape or (1,), problem.tensors["dst"].dtype)
    return allocated(logits, shape, desc, None if stream is None else runtime_of(engine).native_stream(stream))[0]


def _request_of_log_probs(logits: Any, labels: Any, axis: int = -1, **options: Any) -> Any:
    given = {**log_probs.__kwdefaults__, **options, "logits": logits, "labels": labels, "axis": axis}  # type: ignore[dict-item]
    del given["return_entropy"]
    return vars(_log_probs)["_request_of"](**given)


vars(log_probs)["_request_of"] = _request_of_log_probs


@runs(LOG_PROBS_BACKWARD)
def log_probs_backward(
    logits: Any,
    labels: Any,
    d_result: Any,
    axis: int = -1,
    *,
    d_entropy: Any = None,
    temperature: Any = None,
    softcap: float | None = None,
    mask: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by `logits`, given that of the log-probabilities and perhaps `d_entropy`, that of the entropy.

    Each is a number, or an array that broadcasts to its result. `out` may be `logits`.
    """


@runs(ENTROPY)
def entropy(
    logits: Any,
    axis: Axis = -1,
    *,
    temperature: Any = None,
    softcap: float | None = None,
    mask: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """-sum(q * ln q) along `axis`, where q = softmax(z), in f32 or f64. z is that of `log_probs`, and 0 ln 0 is 0."""


@runs(ENTROPY_BACKWARD)
def entropy_backward(
    logits: Any,
    d_result: Any,
    axis: Axis = -1,
    *,
    temperature: Any = None,
    softcap: float | None = None,
    mask: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by `logits`. `d_result` is a number, or broadcasts to the entropy. `out` may be `logits`."""


@runs(KL)
def kl_divergence(
    p_logits: Any,
    q_logits: Any,
    axis: Axis = -1,
    *,
    temperature: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """sum(p * (ln p - ln q)) along `axis`, in f32 or f64, where p and q are the softmaxes of logits / temperature.

    It stays accurate as q approaches p. It is +inf if q has a logit of -inf where p has none.
    """


@runs(KL_BACKWARD)
def kl_divergence_backward(
    p_logits: Any,
    q_logits: Any,
    d_result: Any,
    axis: Axis = -1,
    *,
    by: str = "q",
    diff_p: Any = None,
    temperature: Any = None,
    out: Any = None,
    dtype: Any = None,
    engine: Any = None,
    impl: str | None = None,
    stream: Any = None,
) -> Any:
    """The gradient by `q_logits`, or with by="p" that by `p_logits`. For both, pass an array as `diff_p`.

    `d_result` is a number, or broadcasts to the divergence. `out` may be either of the logits, and `diff_p` neither.
    """
