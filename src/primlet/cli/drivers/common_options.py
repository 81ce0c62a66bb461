"""The options that several of benchdnn's drivers take."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from primlet.cli.case import Attributes
from primlet.cli.grammar import fields

Values: TypeAlias = Mapping[str, Any]
"""One value for each option, by name."""


class Option(NamedTuple):
    name: str
    parse: Callable[[str], Any]
    default: str
    help: str


DIRECTIONS = {"FWD_D": "forward_training", "FWD_I": "forward_inference", "BWD_D": "backward_data"}

DIRECTION = Option("dir", fields.named(DIRECTIONS), "FWD_D", "FWD_D (training), FWD_I (inference) or BWD_D")
MINIBATCH = Option("mb", fields.whole, "0", "if not 0, the extent of dimension 0")
IN_PLACE = Option("inplace", fields.boolean, "false", "write the result over the input")
ATTRIBUTES = (
    Option("attr-scales", fields.scales, "", "ARG:MASK:VALUE[+...], such as src:common:64+dst:common:0.5"),
    Option("attr-post-ops", fields.post_ops, "", "a chain, such as add:f32:per_oc+linear:0.5:2"),
    Option("attr-dropout", fields.dropout, "", "P[:KEY[:TAG[:OFFSET[:HOST_SCALARS]]]]"),
    Option("attr-acc-mode", fields.accumulation_mode, "strict", "strict, relaxed or any"),
    Option("attr-scratchpad", fields.one_of(("library", "user")), "library", "library or user; no effect"),
    Option("attr-fpmath", fields.fpmath, "strict", "MODE[:true]; no effect"),
    Option("attr-deterministic", fields.boolean, "false", "no effect, since results always repeat"),
)


def attributes_of(values: Values) -> Attributes:
    return Attributes(
        scales=values["attr-scales"],
        dropout=values["attr-dropout"],
        post_ops=values["attr-post-ops"],
        accumulation_mode=values["attr-acc-mode"],
    )


def with_minibatch(values: Values, dims: tuple[int, ...]) -> tuple[int, ...]:
    return (values["mb"] or dims[0], *dims[1:])


def type_pair(text: str) -> tuple[str, ...]:
    """One type stands for both."""
    first, second = fields.parts(text, "TYPE[:TYPE]", None, text)
    return fields.data_type(first), fields.data_type(second)


def tag_pair(text: str) -> tuple[str, ...]:
    return tuple(map(fields.tag, fields.parts(text, "TAG[:TAG]", None, "any")))
