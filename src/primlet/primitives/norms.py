"""The layer norm primitives, which with a flag are RMS norm too."""

from collections.abc import Iterable, Mapping
from typing import Any

from primlet.core.algorithms import PropKind
from primlet.core.arguments import is_one_of, listed
from primlet.core.attr import Attr
from primlet.core.errors import shown
from primlet.core.memory_desc import MemoryDesc
from primlet.pd.checks import Axis, check_descriptors, checked_axes, require
from primlet.pd.kinds.layer_normalization import LayerNormProblem
from primlet.pd.primitive_desc import PrimitiveDesc
from primlet.pd.rows import without_axes
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive
from primlet.verbose.reasons import Reason

_KIND = LayerNormProblem.kind
_LETTERS = {"use_global_stats": "G", "use_scale": "C", "use_shift": "H", "rms_norm": "M"}


class LayerNormForward(Primitive):
    """dst = weight * (src - mean) / sqrt(variance + eps) + bias, then scales, post-ops and one rounding."""

    _kind = _KIND

    @staticmethod
    def pd(
        engine: Any,
        src: MemoryDesc,
        dst: MemoryDesc,
        axis: Axis = -1,
        *,
        eps: float = 1e-5,
        flags: str | Iterable[str] = "",
        stats: MemoryDesc | None = None,
        weight: MemoryDesc | None = None,
        bias: MemoryDesc | None = None,
        weight_offset: float = 0.0,
        residual: MemoryDesc | None = None,
        residual_out: MemoryDesc | None = None,
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation.

        `flags` has oneDNN's letters or names: G or "use_global_stats", C or "use_scale", H or "use_shift", and M or
        "rms_norm". `weight` and `bias` describe the scale and the shift, and imply their flags; the flags alone give
        f32. `stats` describes the mean and the variance, by default as f32 in the order of `src`. They are inputs with
        G, and otherwise outputs of "forward_training". With M there is no mean, and the variance is the mean square.
        """
        tensors, options = _from_flags(src, axis, flags, stats, weight, bias)
        if is_one_of(prop_kind, [PropKind.FORWARD_INFERENCE]) and not options["uses_global_stats"]:
            tensors |= {"mean": None, "variance": None}
        tensors |= {"residual": residual, "residual_out": residual_out, "dst": dst}
        problem = LayerNormProblem.forward(tensors, attr, prop_kind, eps=eps, weight_offset=weight_offset, **options)
        return PrimitiveDesc._first(engine, problem, impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        dst: Any,
        *,
        weight: Any = None,
        bias: Any = None,
        mean: Any = None,
        variance: Any = None,
        residual: Any = None,
        residual_out: Any = None,
        src_scale: float | None = None,
        dst_scale: float | None = None,
        post_op_args: Mapping[int, Any] | None = None,
        stream: Any = None,
    ) -> None:
        """Run on arrays laid out as the descriptors say. `dst` and `residual_out` may each be `src` or `residual`."""


class LayerNormBackward(Primitive):
    """The gradients, from the forward input and its statistics."""

    _kind, _is_forward = _KIND, False

    @staticmethod
    def pd(
        engine: Any,
        diff_src: MemoryDesc,
        diff_dst: MemoryDesc,
        src: MemoryDesc,
        axis: Axis = -1,
        *,
        eps: float = 1e-5,
        flags: str | Iterable[str] = "",
        stats: MemoryDesc | None = None,
        weight: MemoryDesc | None = None,
        bias: MemoryDesc | None = None,
        weight_offset: float = 0.0,
        prop_kind: str = "backward",
        hint_fwd_pd: PrimitiveDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
    ) -> PrimitiveDesc:
        """Check a problem and find its implementation. The options are those of the forward primitive.

        "backward" also gives the gradients of the weight and the bias, with their descriptors, and "backward_data" does
        not. With the flag G the statistics count as constants. `hint_fwd_pd` is for code ported from oneDNN.
        """
        kinds = PropKind.BACKWARD, PropKind.BACKWARD_DATA
        detail = f"it is {shown(prop_kind)} but must be {' or '.join(kinds)}"
        require(_KIND, is_one_of(prop_kind, kinds), Reason.PROP_KIND, detail)
        tensors, options = _from_flags(src, axis, flags, stats, weight, bias)
        tensors |= {"diff_dst": diff_dst, "diff_src": diff_src}
        if prop_kind == PropKind.BACKWARD:
            tensors |= {"diff_weight": tensors["weight"], "diff_bias": tensors["bias"]}
        options |= {"prop_kind": PropKind(prop_kind), "eps": eps, "weight_offset": weight_offset}
        return PrimitiveDesc._first(engine, LayerNormProblem.backward(tensors, attr, **options), impl)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        mean: Any = None,
        variance: Any = None,
        weight: Any = None,
        diff_weight: Any = None,
        diff_bias: Any = None,
        stream: Any = None,
    ) -> None:
        """Run as (x, dy, dx). `diff_src` may be either input."""


def _from_flags(
    src: MemoryDesc,
    axis: Axis,
    flags: Any,
    stats: MemoryDesc | None,
    weight: MemoryDesc | None,
    bias: MemoryDesc | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The operands and the problem's options that oneDNN's flags stand for."""
    check_descriptors(_KIND, {"src": src})
    axes, letters = checked_axes(_KIND, axis, src.rank), _letters_of(flags)
    vector = MemoryDesc([src.dims[dim] for dim in axes] or [1], "f32")
    if stats is None:
        stats = MemoryDesc(without_axes(src.dims, axes) or [1], "f64" if src.dtype == "f64" else "f32", "any")
    tensors = {"src": src, "mean": None if "M" in letters else stats, "variance": stats}
    tensors["weight"] = vector if weight is None and "C" in letters else weight
    tensors["bias"] = vector if bias is None and "H" in letters else bias
    return tensors, {"axes": axes, "is_rms": "M" in letters, "uses_global_stats": "G" in letters}


def _letters_of(flags: Any) -> set[str]:
    names = ([flags] if flags in _LETTERS else list(flags)) if isinstance(flags, str) else listed(flags)
    are_known = names is not None and all(is_one_of(name, [*_LETTERS, *_LETTERS.values()]) for name in names)
    detail = f"they are {shown(flags)} but must be letters of GCHM, or a list of {', '.join(_LETTERS)}"
    require(_KIND, are_known, Reason.FLAGS, detail)
    return {_LETTERS.get(name, name) for name in names or ()}
