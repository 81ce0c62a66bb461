"""What users saved with a release, or with an older oneDNN, opens whole. `stored/make.py` says how it was made."""

import json
import re
import shutil
from pathlib import Path

import pytest

import primlet as pl

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def release(tmp_path):
    """A copy of its files, in the folder where the command runs."""
    return shutil.copytree(STORED / "ecc17bd", tmp_path, dirs_exist_ok=True)


def test_a_bench_report_gives_the_same_table_and_loses_nothing(primlet, release):
    assert primlet("bench --load bench.json --json again.json") == (0, (release / "bench.txt").read_text(), "")
    assert json.loads((release / "again.json").read_text()) == json.loads((release / "bench.json").read_text())


def from_the_log(table):
    """Each row of a replay without the cells that depend on this machine: our time, the speed-up and the runner."""
    *rows, others = table.splitlines()[1:]
    return [re.sub(r"\S+ +\S+x +(cpu \S+ +)?", "", row, count=1).split() for row in rows], others


def test_a_log_gives_the_same_table(primlet, release):
    done = primlet("replay --max-ms-per-prb=0 verbose.log")
    assert (done.status, done.err) == (0, "")
    assert from_the_log(done.out) == from_the_log((release / "replay.txt").read_text())


def test_a_log_runs_the_very_problems_that_it_records(primlet, release):
    def problems(text):
        return set(re.findall(",exec,cpu,(softmax|eltwise),[^,]*,(.*),", text))

    with pl.tracing("profile_exec"):
        done = primlet("replay --max-ms-per-prb=0 verbose.log")
    assert problems(done.out) == problems((release / "verbose.log").read_text()) != set()


IN_EVERY_VERSION = (
    "relu backward 2x3x8 f32:abc alpha:0.25",
    "tanh_use_dst_for_bwd backward 2x3x8 f32:abc",
    "soft_relu training 2x3x8 f32:abc alpha:1",
    "relu training 2x3x8 f32:abc +add +mul +max",
)
BEFORE_3 = (
    "clip backward 2x3x8 f32:abc beta:6",
    "softmax_accurate backward 2x19x4x3 f32:aBcd16b axis:1",
    "softmax_log training 2x3x8 f32:abc axis:2",
)
FROM_2_2 = ("soft_relu training 2x3x8 f32:abc alpha:-1", "hardswish training 2x3x8 f32:abc alpha:0.166667 beta:0.5")
QUANTISED = "softmax_accurate inference 2x3x8 f32:abc>u8:abc axis:2"
PROBLEMS = {
    "2.0": BEFORE_3,
    "2.3": (*BEFORE_3, *FROM_2_2),
    "2.5": (*BEFORE_3, *FROM_2_2),
    "2.6": (*BEFORE_3, *FROM_2_2, f"{QUANTISED} +dst_scale"),
    "3.0": ("softmax_log backward 2x19x4x3 f32:aBcd16b axis:1", f"{QUANTISED} +src_scale +dst_scale"),
}


@pytest.mark.parametrize("version", PROBLEMS)
def test_every_execution_of_an_older_onednn_is_replayed(primlet, tmp_path, version):
    log = Path(shutil.copy(STORED / "onednn" / f"{version}.log", tmp_path / "log")).read_text()
    done = primlet("replay --max-ms-per-prb=0 log")
    assert (done.status, done.err) == (0, "")
    *rows, total, others = done.lines
    assert int(total.split()[0]) == log.count(",exec,") - 1
    assert others.endswith("(reorder 1)")
    assert {row.split(maxsplit=6)[-1] for row in rows} >= {*IN_EVERY_VERSION, *PROBLEMS[version]}
