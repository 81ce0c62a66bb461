"""The values that benchdnn's options and oneDNN's verbose lines are made of. Each parser takes any text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from primlet.cli.case import BINARY_ALGS, ELTWISE_ALGS, EVERY_DIM, USE_DST, Dropout, Scale, Step, Tensor, tag_at_rank
from primlet.core.errors import InvalidArgumentError
from primlet.core.format_tags import ALIASES, MAX_RANK, parse_tag

Value = TypeVar("Value")

ABSENT_TYPES = ("f4_e2m1", "f4_e3m0", "e8m0", "s4", "u4")
"""oneDNN has these and primlet does not."""

_TYPES = ("f64", "f32", "bf16", "f16", "f8_e5m2", "f8_e4m3", "s32", "s8", "u8", *ABSENT_TYPES)
_MASKS = {
    "common": 0,
    "per_dim_0": 1,
    "per_oc": 2,
    "per_dim_1": 2,
    "per_dim_01": 3,
    "per_dim_2": 4,
    "per_dim_3": 8,
    "per_tensor": EVERY_DIM,
}
_ELTWISE_NAMES = {alg.replace(USE_DST, "_dst"): alg for alg in ELTWISE_ALGS} | {"srelu": "soft_relu"}
_WHOLE = "[0-9]{1,20}"
_LONGEST_QUOTE = 80


def quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def refusal(text: str, expected: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{quoted(text)} is not {expected}")


def named(values: Mapping[str, Value], spelling: Callable[[str], str] = str) -> Callable[[str], Value]:
    """A parser of the names in `values`. It first brings the text to their `spelling`, such as lower case."""

    def parse(text: str) -> Value:
        if (name := spelling(text)) not in values:
            raise refusal(name, f"one of {', '.join(values)}")
        return values[name]

    return parse


def one_of(names: Iterable[str], spelling: Callable[[str], str] = str) -> Callable[[str], str]:
    return named({name: name for name in names}, spelling)


def _short_eltwise_name(text: str) -> str:
    return text.lower().removeprefix("eltwise_").replace(USE_DST, "_dst")


data_type = one_of(_TYPES)
accumulation_mode = one_of(("strict", "relaxed", "any", "f32", "s32", "f16"))
boolean = named({"true": True, "false": False, "1": True, "0": False}, str.lower)
eltwise_alg = named(_ELTWISE_NAMES, _short_eltwise_name)


def whole(text: str) -> int:
    if not re.fullmatch(_WHOLE, text):
        raise refusal(text, "a whole number of 0 or more, with at most 20 digits")
    return int(text)


def integer(text: str) -> int:
    return -whole(text[1:]) if text.startswith("-") else whole(text)


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise refusal(text, "a number")
    return value


def single(text: str) -> float:
    """A number as oneDNN holds it, in f32."""
    with np.errstate(over="ignore"):
        return float(np.float32(number(text)))


def fraction(text: str) -> float:
    if not 0 <= number(text) <= 1:
        raise refusal(text, "a number from 0 to 1")
    return number(text)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise refusal(text, f"a regular expression: {error}") from None


def extents(text: str) -> tuple[int, ...]:
    if not re.fullmatch(f"{_WHOLE}(x{_WHOLE})*", text):
        raise refusal(text, "a shape such as 2x19x17")
    return tuple(map(int, text.split("x")))


def shapes(text: str, form: str) -> list[tuple[int, ...]]:
    """Two shapes. As in benchdnn, and unlike in NumPy, a shorter second one gains 1s at its end."""
    first, second = map(extents, parts(text, form, None, None))
    return [first, second + (1,) * (len(first) - len(second))]


def tag(text: str) -> str:
    """A tag in benchdnn's form, with an alias spelled out."""
    text = ALIASES.get(text, text)
    if text != "any":
        match = re.fullmatch("([a-lA-Lx]+)([0-9]+[a-l])*", text)
        if not match:
            raise refusal(text, "a tag such as abx, axb, nhwc, aBx16b or any")
        parse_tag(tag_at_rank(text, MAX_RANK), MAX_RANK if "x" in text else len(match[1]))
    return text


def mask(text: str) -> int:
    return whole(text) if text[:1].isdigit() else named(_MASKS, str.lower)(text)


def parts(text: str, form: str, *defaults: str | None, separator: str = ":") -> list[str]:
    """One part for each default, which fills in for it at the end. A part whose default is None is required."""
    given = text.split(separator)
    missing = defaults[len(given) :]
    if len(given) > len(defaults) or None in missing:
        raise refusal(text, f"of the form {form}")
    return given + [str(default) for default in missing]


def items(text: str) -> list[str]:
    """What `+` joins. The sign of an exponent, as in 1e+06, joins nothing."""
    return re.split(r"\+(?![0-9.])", text) if text else []


def keyed(text: str) -> dict[str, str]:
    """Words of the form NAME:VALUE."""
    return {name: value for name, _, value in (entry.partition(":") for entry in text.split())}


def scales(text: str) -> tuple[Scale, ...]:
    argument = named({"src": "src", "src0": "src", "src1": "src1", "dst": "dst"})
    given = (parts(item, "ARG:MASK:VALUE", None, None, "1") for item in items(text))
    parsed = (Scale(argument(name), mask(dims), single(value)) for name, dims, value in given)
    return tuple({scale.argument: scale for scale in parsed}.values())  # an argument's last one counts


def post_ops(text: str) -> tuple[Step, ...]:
    return tuple(map(post_op, items(text)))


def post_op(text: str) -> Step:
    name = text.partition(":")[0].lower().removeprefix("binary_")
    if name == "select":
        form = "select:DT[.MASK[.TAG]][:MASK[.TAG]]"
        _, other, condition = parts(text, form, None, None, "per_tensor")
        operand = _operand(*parts(other, form, None, "common", "any", separator="."))
        return Step(name, tensors=(operand, _operand("s8", *parts(condition, form, None, "any", separator="."))))
    if name in BINARY_ALGS:
        return Step(name, tensors=(_operand(*parts(text, f"{name}:DT[:MASK[:TAG]]", None, None, "common", "any")[1:]),))
    if name == "prelu":
        return Step(name, tensors=(_operand("f32", parts(text, "prelu[:MASK]", None, "common")[1], "any"),))
    if name == "sum":
        _, scale, zero_point, dtype = parts(text, "sum[:SCALE[:ZERO_POINT[:DT]]]", None, "1", "0", "undef")
        return Step(name, (single(scale), integer(zero_point)), () if dtype == "undef" else (Tensor(data_type(dtype)),))
    if _short_eltwise_name(name) not in _ELTWISE_NAMES:
        raise refusal(name, f"a post-op: {', '.join((*_ELTWISE_NAMES, *BINARY_ALGS, 'sum', 'prelu'))}")
    _, alpha, beta = parts(text, f"{name}[:ALPHA[:BETA]]", None, "0", "0")
    return Step(eltwise_alg(name), (single(alpha), single(beta)))


def _operand(dtype: str, dims: str, layout: str) -> Tensor:
    return Tensor(data_type(dtype), tag(layout), mask(dims))


def dropout(text: str) -> Dropout | None:
    if not text:
        return None
    form = "P[:KEY[:TAG[:OFFSET[:HOST_SCALARS]]]]"
    p, seed, layout, offset, host_scalars = parts(text, form, None, "0", "any", "0", "false")
    fraction(p), boolean(host_scalars)  # our scalars are always on the host
    return Dropout(single(p), integer(seed), layout if layout == "undef" else tag(layout), integer(offset))


def fpmath(text: str) -> tuple[str, bool]:
    mode, for_integers = parts(text, "MODE[:true]", None, "false")
    return one_of(("strict", "bf16", "f16", "tf32", "any"))(mode), boolean(for_integers)
