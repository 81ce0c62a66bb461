"""benchdnn's options: their names, defaults and meanings."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from primlet.cli.reading import fields
from primlet.cli.running.descriptors import engine_named

MAX_PROCESSES = 256


class Option(NamedTuple):
    name: str
    parse: Callable[[str], Any]
    default: str
    help: str


def _substrings(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.replace('"', "").split(",")))


def _process_count(text: str) -> int:
    if not 1 <= fields.whole(text) <= MAX_PROCESSES:
        raise fields.refusal(text, f"a count from 1 to {MAX_PROCESSES}")
    return int(text)


def _indices(text: str) -> range:
    start, stop = fields.parts(text, "START:STOP", None, None)
    return range(fields.whole(start or "0"), fields.whole(stop) if stop else sys.maxsize)


def _limit(text: str) -> int | None:
    return fields.whole(text) if text else None


_mode = fields.one_of(("C", "P", "CP", "L"), str.upper)
_DIRECTION = Option("dir", fields.direction, "FWD_D", "FWD_D (training), FWD_I (inference) or BWD_D")
_SHARED = (
    Option("mb", fields.whole, "0", "if not 0, the extent of dimension 0"),
    Option("attr-scales", fields.scales, "", "ARG:MASK:VALUE[+...], such as src:common:64+dst:common:0.5"),
    Option("attr-post-ops", fields.post_ops, "", "a chain, such as add:f32:per_oc+linear:0.5:2"),
    Option("attr-dropout", fields.dropout, "", "P[:KEY[:TAG[:OFFSET[:HOST_SCALARS]]]]"),
    Option("attr-acc-mode", fields.accumulation_mode, "strict", "strict, relaxed or any"),
    Option("attr-scratchpad", fields.one_of(("library", "user")), "library", "library or user; no effect"),
    Option("attr-fpmath", fields.fpmath, "strict", "MODE[:true]; no effect"),
    Option("attr-deterministic", fields.boolean, "false", "no effect, since results always repeat"),
    Option("inplace", fields.boolean, "false", "write the result over the input"),
)

LISTS = {
    "softmax": (
        _DIRECTION,
        Option("sdt", fields.data_type, "f32", "the type of src and diff_src"),
        Option("ddt", fields.data_type, "f32", "the type of dst and diff_dst"),
        Option("stag", fields.tag, "abx", "the layout of src"),
        Option("dtag", fields.tag, "any", "the layout of dst"),
        Option("alg", fields.softmax_alg, "SOFTMAX", "SOFTMAX, LOGSOFTMAX or SOFTMAX_INF_AS_ZERO"),
        Option("axis", fields.whole, "1", "the dimension that rows lie along"),
        *_SHARED,
    ),
    "eltwise": (
        _DIRECTION,
        Option("dt", fields.data_type, "f32", "the type of every tensor"),
        Option("tag", fields.tag, "abx", "the layout of every tensor"),
        Option("alg", fields.eltwise_alg, "relu", "the function; NAME_dst takes its gradient from dst"),
        Option("alpha", fields.single, "0", "the function's first parameter"),
        Option("beta", fields.single, "0", "its second"),
        *_SHARED,
    ),
}
"""Each takes a comma list. A problem runs over their product, with the last one innermost."""

FILTERS = (
    Option("match", fields.pattern, "", "keep the cases whose command line holds this regular expression"),
    Option("impl", _substrings, "", "use the first implementation whose name holds one of these"),
    Option("skip-impl", _substrings, "", "pass over the implementations whose names hold one of these"),
)

GLOBALS = (
    Option("engine", functools.cache(engine_named), "cpu", "cpu, gpu, sycl, sycl:gpu, cuda, cuda:1 and so on"),
    Option("mode", _mode, "C", "C checks results, P times, CP does both, L only lists"),
    Option("sample", fields.fraction, "1", "run this fraction of the cases, and count the rest as skipped"),
    Option("seed", fields.whole, "0", "which sample"),
    Option("max-elements", _limit, "", "count the cases with more elements as skipped"),
    Option("range", _indices, ":", "START:STOP; keep the cases with these indices"),
    Option("jobs", _process_count, "1", "spread the cases over this many processes; the output keeps its order"),
    Option("max-ms-per-prb", fields.whole, "200", "how long mode P repeats each case"),
    Option("allow-enum-tags-only", fields.boolean, "true", "no effect, since every tag is allowed"),
    Option("verbose", fields.whole, "0", "or -vN; from 1 on, name each case's implementation"),
)
"""`--reset` leaves these alone."""


def help_text() -> str:
    softmax, eltwise = LISTS.values()
    sections = {
        "for --softmax, as comma lists": [each for each in softmax if each not in eltwise],
        "for --eltwise, as comma lists": [each for each in eltwise if each not in softmax],
        "for both, as comma lists": [each for each in softmax if each in eltwise],
        "filters": FILTERS,
        "global, which --reset leaves alone": GLOBALS,
    }
    lines = [
        "An option holds until it is changed; the defaults are shown. --NAME= restores one, and --reset all.",
        "--batch=FILE reads more options and problems. A problem is a shape and a name, if any: 2x19x17_nNAME.",
    ]
    for heading, options in sections.items():
        lines += ["", f"{heading}:", *(f"  {f'--{each.name}={each.default}':29} {each.help}" for each in options)]
    return "\n".join(lines)
