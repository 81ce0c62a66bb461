"""The `exec` lines of oneDNN's versions before 3, upgraded to the form of version 3."""

import re

from primlet.cli.reading import fields
from primlet.core.errors import InvalidArgumentError
from primlet.core.format_tags import ALIASES
from primlet.verbose.formats import Info

_ENGINE = re.compile("cpu|gpu")
_ATTRIBUTES = Info._fields.index("attributes")
_KEYED = re.compile("$|[a-z_]+:")

REPLAYED_KINDS = ("softmax", "softmax_v2", "logsoftmax", "eltwise")
"""The primitives that are replayed, under each name that they have had."""


def with_every_field(values: list[str]) -> list[str]:
    """Version 0 logged no engine, and version 1.0 no attributes."""
    if len(values) > 1 and not _ENGINE.match(values[0]):
        values = ["cpu", *values]
    if len(values) == len(Info._fields) and not _KEYED.match(values[-2]):  # a shape, where `auxiliary` belongs
        values = [*values[:_ATTRIBUTES], "", *values[_ATTRIBUTES:]]
    return values


def upgraded(info: Info, assumptions: list[str]) -> Info:
    """Lines of version 3, and of other primitives than softmax and eltwise, keep their meaning.

    `assumptions` gains what stands in for the parts of the problem that its version did not log.
    """
    if info.primitive not in REPLAYED_KINDS:
        return info
    if info.memory_descriptors.startswith("data_undef") and not info.problem_desc:
        raise InvalidArgumentError("oneDNN 2.2 logs no shape for a gradient from dst; record it with another version")
    if info.memory_descriptors.startswith("fdata:"):
        info = _from_version_0(info, assumptions)
    info = info._replace(attributes=_attributes(info.attributes))
    return _eltwise(info, assumptions) if info.primitive == "eltwise" else _softmax(info, assumptions)


def _from_version_0(info: Info, assumptions: list[str]) -> Info:
    """It wrote a tensor as `fdata:nChw8c`, and a shape as `mb1ic512ih14iw14`."""
    assumptions.append("f32 data")
    tensors = []
    for name, layout in fields.keyed(info.memory_descriptors).items():
        if layout == "blocked":  # its name for any layout that had none
            assumptions.append("row-major data")
        tag = "abx" if layout == "blocked" else ALIASES.get(layout, layout)
        tensors += [] if layout == "undef" else [f"{name.removeprefix('f')}_f32::blocked:{tag}:f0"]
    shape = re.sub("i[cdhw]", "x", re.sub("^(mb|x)", "", info.problem_desc))
    return info._replace(memory_descriptors=" ".join(tensors), problem_desc=shape)


def _attributes(text: str) -> str:
    """Up to 2.2 they read as `oscale:0:255;post_ops:'sum;binary_add:f32:2;';`. Version 3 has no output scale."""
    text = re.sub("post_ops:'(.*?);?'", lambda chain: f"attr-post-ops:{chain[1].replace(';', '+')}", text)
    return re.sub("(?:attr-)?oscale:", "attr-scales:dst:", text).replace(";", " ")


def _softmax(info: Info, assumptions: list[str]) -> Info:
    auxiliary = fields.keyed(info.auxiliary)
    if not auxiliary:
        assumptions.append("softmax along axis 1")
        auxiliary["axis"] = "1" if "x" in info.problem_desc else "0"
    alg = auxiliary.get("alg", info.primitive.removesuffix("_v2"))
    auxiliary["alg"] = fields.SOFTMAX_NAMES.get(alg, alg)
    # Before 2.6, `data` described both src and dst, and `diff` both of their gradients.
    tensors = re.sub(r"\bdata_(\S+)", r"src_\1 dst_\1", info.memory_descriptors)
    tensors = re.sub(r"\bdiff_(?!src|dst)(\S+)", r"src_\1 diff_dst_\1", tensors)
    return info._replace(primitive="softmax", memory_descriptors=tensors, auxiliary=_spelled(auxiliary))


def _eltwise(info: Info, assumptions: list[str]) -> Info:
    auxiliary = fields.keyed(info.auxiliary)
    if "alpha" not in auxiliary:
        assumptions.append("0 for eltwise's alpha and beta")
    match auxiliary.get("alg", "").removeprefix("eltwise_"), auxiliary.get("alpha", "0"):
        case "bounded_relu", limit:
            auxiliary |= {"alg": "clip", "alpha": "0", "beta": limit}
        case "gelu", _:
            auxiliary |= {"alg": "gelu_tanh"}
        case "hardswish", "0":  # it had no parameters
            auxiliary |= {"alpha": str(1 / 6), "beta": "0.5"}
        case "logsigmoid", _:
            auxiliary |= {"alg": "soft_relu", "alpha": "-1"}
        case "soft_relu", "0":  # nor had this
            auxiliary |= {"alpha": "1"}
        case "soft_relu_v2", _:
            auxiliary |= {"alg": "soft_relu"}
    return info._replace(auxiliary=_spelled(auxiliary))


def _spelled(auxiliary: dict[str, str]) -> str:
    return " ".join(f"{name}:{value}" for name, value in auxiliary.items())
