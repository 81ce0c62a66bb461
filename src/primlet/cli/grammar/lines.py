"""The fields of one verbose line, version 1, for a driver to make its case of."""

import re
from collections.abc import Iterable

from primlet.cli.case import BINARY_ALGS, Attributes, Dropout, Scale, Step, Tensor
from primlet.cli.grammar import fields
from primlet.core.fused_options import PRE_OPS
from primlet.verbose.formats import Info

# Lines without "v1" join the name and the type with "_", and the oldest lines have no strides.
_TENSOR = re.compile(
    r"(?P<name>(?:diff_)?(?:src|dst|scale|shift|residual_out|residual)|diff|data|stats)[:_](?P<dtype>\w+)"
    r":(?P<properties>\w*):(?P<kind>\w+):(?P<tag>\w*)(?::(?P<strides>[-x0-9]*))?:(?:f(?P<flags>.*))?"
)
_PRE_OPS = fields.one_of(PRE_OPS)
_UNLOGGED_SCALE, _UNLOGGED_PROBABILITY = 0.5, 0.1
_WITHOUT_EFFECT = re.compile("scratchpad|fpmath|deterministic")
_ABSENT_ATTRIBUTES = {
    "zero.points": "zero points",
    "rounding.mode": "stochastic rounding",
    "qparams": "quantisation for RNNs",
    "^scales$": "reader for this old form of scales",
}


class Line:
    def __init__(self, info: Info) -> None:
        self.info, self.auxiliary = info, fields.keyed(info.auxiliary)
        self.lacks: list[str] = []
        """What it asks for that primlet cannot describe. Without that, the problem would be another one."""
        self.unknown_attributes: list[str] = []
        self.attr = self._attributes(fields.keyed(info.attributes))
        self._tensors: dict[str, list[Tensor]] = {}
        for text in info.memory_descriptors.split():
            if not (match := _TENSOR.fullmatch(text)):
                raise fields.refusal(text, "a memory descriptor such as src:f32::blocked:ab::f0")
            if match["kind"] != "undef":
                self._tensors.setdefault(match["name"], []).append(self._described(match))

    @property
    def dims(self) -> tuple[int, ...]:
        return fields.extents(self.info.problem_desc)

    @property
    def axes(self) -> tuple[int, ...]:
        text = self.auxiliary.get("axis", self.auxiliary.get("axes"))
        return () if text is None else tuple(map(fields.whole, text.split("+")))

    def prop_kind(self, known: Iterable[str]) -> str:
        return fields.one_of(known)(self.info.prop_kind)

    def alg(self, *, needs_axis: bool = False) -> str:
        if "alg" not in self.auxiliary or (needs_axis and not self.axes):
            raise fields.refusal(self.info.auxiliary, "of the form alg:NAME" + " axis:N" * needs_axis)
        return self.auxiliary["alg"]

    def number(self, name: str) -> float:
        return fields.single(self.auxiliary.get(name, "0"))

    def tensors(self, *names: str) -> list[Tensor]:
        """A name that is given twice stands for the first two descriptors of that name."""
        if any(len(self._tensors.get(name, ())) < names.count(name) for name in names):
            raise fields.refusal(self.info.memory_descriptors, f"a list that describes {', '.join(names)}")
        return [self._tensors[name][names[:place].count(name)] for place, name in enumerate(names)]

    def optional(self, name: str) -> Tensor | None:
        return self.tensors(name)[0] if name in self._tensors else None

    def _described(self, match: re.Match[str]) -> Tensor:
        if match["kind"] != "blocked":
            self.lacks.append(f"format {match['kind']}")
            return Tensor(match["dtype"], match["kind"])
        if match["flags"] not in (None, "0"):
            self.lacks.append("compensation beside int8 weights")
        if "o" in match["properties"] or ("p" in match["properties"] and match["tag"].islower()):
            self.lacks.append("padding without blocks")
        return self._tensor(match["dtype"], match["tag"], match["strides"])

    def _tensor(self, dtype: str, tag: str, strides: str | None) -> Tensor:
        if strides and not tag.islower():
            self.lacks.append("blocked layout with gaps")
        steps = strides.split("x") if strides else []
        return Tensor(dtype, fields.tag(tag), strides=tuple(map(fields.integer, steps)))

    def _attributes(self, logged: dict[str, str]) -> Attributes:
        attr = Attributes(
            pre_ops=tuple(map(self._pre_op, fields.items(logged.pop("attr-pre-ops", "")))),
            scales=tuple(map(_scale, fields.items(logged.pop("attr-scales", "")))),
            dropout=_dropout(logged.pop("attr-dropout", None)),
            post_ops=tuple(map(self._post_op, fields.items(logged.pop("attr-post-ops", "")))),
            accumulation_mode=fields.accumulation_mode(logged.pop("attr-acc-mode", "strict")),
            batch_invariant=logged.pop("attr-batch-invariant", None) is not None,
        )
        for name in logged:
            absent = [feature for pattern, feature in _ABSENT_ATTRIBUTES.items() if re.search(pattern, name)]
            self.lacks += absent
            if not absent and not _WITHOUT_EFFECT.search(name):
                self.unknown_attributes.append(name)
        return attr

    def _pre_op(self, text: str) -> Step:
        name, *operand = text.split(":")
        return Step(_PRE_OPS(name), tensors=(self._operand(*operand),) if operand else ())

    def _post_op(self, text: str) -> Step:
        name, *values = text.split(":")
        kind, _, alg = name.partition("_")
        if kind == "eltwise":  # ours has functions that benchdnn lacks
            return Step(alg, tuple(map(fields.single, (*values, "0", "0")[:2])))
        if kind == "binary" and alg in BINARY_ALGS:
            return Step(alg, tensors=(self._operand(*values), *[Tensor("s8")] * (alg == "select")))
        return fields.post_op(text)

    def _operand(self, dtype: str = "", mask: str = "", tag: str = "", strides: str = "", *_: str) -> Tensor:
        tag = tag if tag[:1].isalpha() else "abx"  # one that spans at most one dimension has none
        return self._tensor(dtype, tag, strides if "x" in strides else "")._replace(mask=fields.whole(mask))


def _scale(text: str) -> Scale:
    name, mask, *_ = (*text.split(":"), "0")
    return Scale(name.removesuffix("0"), fields.whole(mask), _UNLOGGED_SCALE)


def _dropout(text: str | None) -> Dropout | None:
    if text is None:
        return None
    tag = text.partition(":")[0]
    has_mask = tag not in ("", "undef", "s32", "s64")
    return Dropout(_UNLOGGED_PROBABILITY, mask_tag=fields.tag(tag) if has_mask else "undef")
