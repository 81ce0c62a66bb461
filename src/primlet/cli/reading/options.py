"""The options of benchdnn that belong to no driver, and the help for all of them."""

import functools
import sys

from primlet.cli.drivers.common_options import ATTRIBUTES, Option
from primlet.cli.drivers.registry import DRIVERS
from primlet.cli.grammar import fields
from primlet.cli.running.descriptors import engine_named

MAX_PROCESSES = 256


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
    sections = {
        f"for --{name}, as comma lists": [each for each in driver.options if each not in ATTRIBUTES]
        for name, driver in DRIVERS.items()
    } | {
        "for every driver, as comma lists": ATTRIBUTES,
        "filters": FILTERS,
        "global, which --reset leaves alone": GLOBALS,
    }
    lines = [
        "An option holds until it is changed; the defaults are shown. --NAME= restores one, and --reset all.",
        "--batch=FILE reads more options and problems. A problem is a shape and a name, if any: 2x19x17_nNAME.",
        "For --reduction and --binary it is two shapes: 2x19x17:2x1x17.",
    ]
    for heading, options in sections.items():
        lines += ["", f"{heading}:", *(f"  {f'--{each.name}={each.default}':29} {each.help}" for each in options)]
    return "\n".join(lines)
