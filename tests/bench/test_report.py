"""Saved figures come back as they were, or are refused with the cause."""

import json
import re
from pathlib import Path

import pytest

from primlet.bench.report import Report, cells


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_survives_json(report, encoding):
    assert Report.from_json(report.to_json().replace("\n", "\r\n").encode(encoding)) == report


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("bench 1", "bench 2", "'primlet bench 2' is not 'primlet bench 1'"),
        ('"f32"', '"f33"', "'f33' is not 'f32' or"),
        ('"copy"', '"kopy"', "'copy' is missing"),
        ("0.002", "0", "0 is not a number from"),
        ("0.002", "NaN", "nan is not a number from"),
        ("100000", '"many"', "'many' is not a number from"),
        ("jit:rows", r"\u001b[2J", "is not a line of text"),
        ('"points": [', '"points": [3, ', "not in their places"),
        ('"points": [', '"points": [], "others": [', "it has no points"),
        ("\n}", "", "Expecting ',' delimiter: line"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(report, old, new, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        Report.from_json(report.to_json().replace(old, new).encode())


@pytest.mark.parametrize("name", ["bandwidth-cpu.json", "bandwidth-h100.json"])
def test_the_published_figures_load_whole(name):
    saved = (Path(__file__).parents[2] / "docs" / "images" / name).read_bytes()
    assert json.loads(Report.from_json(saved).to_json()) == json.loads(saved)


def test_the_table_compares_with_the_copy_and_the_best_peer(report):
    assert cells(report) == [
        ["row length", "primlet", "copy", "torch", "of copy", "vs best"],
        ["10", "8.0", "16.0", "-", "50%", "-"],
        ["1000", "20.0", "16.0", "4.0", "125%", "5.00x"],
    ]
