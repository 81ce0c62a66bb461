"""The `exec` lines of oneDNN's versions before 3, upgraded to the form of version 3."""

import re

from primlet.cli.drivers.registry import REPLAYED
from primlet.cli.drivers.softmax import SOFTMAX_NAMES
from primlet.cli.grammar import fields
from primlet.core.errors import InvalidArgumentError
from primlet.core.format_tags import ALIASES
from primlet.verbose.formats import Info

_ENGINE = re.compile("cpu|gpu")
_ATTRIBUTES = Info._fields.index("attributes")
_KEYED = re.compile("$|[a-z_]+:")

SOFTMAX_KINDS = ("softmax", "softmax_v2", "logsoftmax")
"""Each name that the primitive has had."""


def with_every_field(values: list[str]) -> list[str]:
    """Version 0 logged no engine, and version 1.0 no attributes."""
    if len(values) > 1 and not _ENGINE.match(values[0]):
        values = ["cpu", *values]
    if len(values) == len(Info._fields) and not _KEYED.match(values[-2]):  # a shape, where `auxiliary` belongs
        values = [*values[:_ATTRIBUTES], "", *values[_ATTRIBUTES:]]
    return values


def upgraded(info: Info, assumptions: list[str]) -> Info:
    """Lines of version 3, and of primitives that are not replayed, keep their meaning.

    `assumptions` gains what stands in for the parts of the problem that its version did not log.
    """
    if info.primitive not in (*REPLAYED, *SOFTMAX_KINDS):
        return info
    if info.memory_descriptors.startswith("data_undef") and not info.problem_desc:
        raise InvalidArgumentError("oneDNN 2.2 logs no shape for a gradient from dst; record it with another version")
    if info.memory_descriptors.startswith("fdata:"):
        info = _from_version_0(info, assumptions)
    info = info._replace(attributes=_attributes(info.attributes))
    upgrade = _UPGRADES.get(info.primitive)
    return upgrade(info, assumptions) if upgrade else info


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
    auxiliary["alg"] = SOFTMAX_NAMES.get(alg, alg)
    # Before 2.6, `data` described both src and dst, and `diff` both of their gradients.
    data = r"dst_\1" if info.prop_kind.startswith("backward") else r"src_\1 dst_\1"
    tensors = re.sub(r"\bdata_(\S+)", data, info.memory_descriptors)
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


def _reorder(info: Info, assumptions: list[str]) -> Info:
    """Version 0 wrote a tensor as `in:f32_nChw8c`. A layout that has no alias here stays a format kind of its own."""

    def described(old: re.Match[str]) -> str:
        layout = f"blocked:{ALIASES[old[3]]}" if old[3] in ALIASES else f"v0_{old[3]}:"
        return f"{'src' if old[1] == 'in' else 'dst'}_{old[2]}::{layout}:f0"

    return info._replace(memory_descriptors=re.sub(r"\b(in|out):([a-z0-9]+)_(\w+)", described, info.memory_descriptors))


def _binary(info: Info, assumptions: list[str]) -> Info:
    """dst's shape once followed those of the sources."""
    return info._replace(problem_desc=info.problem_desc.partition(" ")[0])


def _layer_normalization(info: Info, assumptions: list[str]) -> Info:
    """`data` described src and dst, `diff` both of their gradients, and the flag S stood for C and H."""
    tensors = re.sub(r"\bdiff_(?!src|dst|scale|shift)(\S+)", r"dst_\1 diff_src_\1", info.memory_descriptors)
    tensors = re.sub(r"\bdata_(\S+)", r"src_\1" if info.prop_kind.startswith("backward") else r"src_\1 dst_\1", tensors)
    return info._replace(memory_descriptors=tensors, auxiliary=info.auxiliary.replace("S", "CH"))


def _spelled(auxiliary: dict[str, str]) -> str:
    return " ".join(f"{name}:{value}" for name, value in auxiliary.items())


_UPGRADES = dict.fromkeys(SOFTMAX_KINDS, _softmax) | {
    "eltwise": _eltwise,
    "reorder": _reorder,
    "binary": _binary,
    "layer_normalization": _layer_normalization,
}
