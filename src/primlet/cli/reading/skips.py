"""The cases that benchdnn skips. They are decided here and not by asking the library, which could then hide a gap."""

from collections.abc import Mapping
from typing import Any

from primlet.cli.case import USE_DST, Case, tag_at_rank
from primlet.cli.reading.fields import ABSENT_TYPES


def skip_reason(case: Case, options: Mapping[str, Any]) -> str | None:
    absent = ABSENT_TYPES if options["engine"].device.has_f64 else (*ABSENT_TYPES, "f64")
    for tensor in case.tensors:
        if tensor.dtype in absent:
            return f"the engine has no {tensor.dtype}"
    if any(step.name in ("sum", "prelu") for step in case.post_ops):
        return "sum or prelu post-op"
    return _softmax_reason(case, options) if case.kind == "softmax" else _eltwise_reason(case)


def _softmax_reason(case: Case, options: Mapping[str, Any]) -> str | None:
    src_tag, dst_tag = (tag_at_rank(options[name], len(case.dims)) for name in ("stag", "dtag"))
    if case.in_place and options["sdt"] != options["ddt"]:
        return "in place with two types"
    if case.in_place and dst_tag not in ("any", src_tag):
        return "in place with two layouts"
    return None


def _eltwise_reason(case: Case) -> str | None:
    alg, dtype = case.alg, case.output.dtype
    if alg == "round" and (dtype != "f32" or not case.is_forward):
        return "round is forward and f32 only"
    if alg.startswith("clip") and case.beta < case.alpha:
        return "a clip needs alpha <= beta"
    if alg in ("relu" + USE_DST, "elu" + USE_DST) and case.alpha < 0:
        return "this gradient from dst needs alpha >= 0"
    if dtype in ("s32", "s8", "u8") and alg not in ("relu", "linear", "clip") and not alg.endswith(USE_DST):
        return "integers take only relu, linear and clip"
    if case.in_place and not case.is_forward and not alg.endswith(USE_DST):
        return "in place backward from src"
    return None
