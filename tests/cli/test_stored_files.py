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
    """Each problem's row without the cells that depend on this machine: our time, the speed-up and the runner."""
    return [re.sub(r"\S+ +\S+x +cpu \S+ +", "", row, count=1).split() for row in table.splitlines() if "x  cpu " in row]


def test_a_log_gives_the_same_rows_and_those_of_its_binary_and_reorder(primlet, release):
    done = primlet("replay --max-ms-per-prb=0 verbose.log")
    assert (done.status, done.err) == (0, "")
    same = [row for row in from_the_log(done.out) if row[2] not in ("binary_add", "reorder")]
    assert same == from_the_log((release / "replay.txt").read_text()) != []
    assert done.lines[-2].endswith("(logsumexp 2, cross_entropy 2)")
    assert done.lines[-1].startswith("Replayed: 18 of 22 calls")


def test_a_log_runs_the_very_problems_that_it_records(primlet, release):
    def problems(text):
        return set(re.findall(",exec,cpu,(softmax|eltwise|binary|reorder),[^,]*,(.*),", text))

    with pl.tracing("profile_exec"):
        done = primlet("replay --max-ms-per-prb=0 verbose.log")
    assert problems(done.out) == problems((release / "verbose.log").read_text()) != set()


IN_EVERY_VERSION = (
    "reorder 2x3x8 f32:abc>f32:acb",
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
    *rows, total, share = done.lines
    assert int(total.split()[0]) == log.count(",exec,")
    assert share.endswith("100.0% of the logged time")
    assert {row.split(maxsplit=6)[-1] for row in rows} >= {*IN_EVERY_VERSION, *PROBLEMS[version]}


def without_what_was_any(text):
    """A log's problems. Ours show no scratchpad and no `any`, and need no shift to find its gradient."""
    text = re.sub(r"attr-scratchpad:user|(?<=\d:)[a0](?=p?:blocked)| shift:\S+(?=.* diff_src)", "", text)
    return set(re.findall(",exec,cpu,([a-z_]+),[^,]*,(.*),", text))


def test_onednns_lines_run_as_logged_or_say_why_not(primlet):
    log = STORED / "onednn" / "3.13.log"
    with pl.tracing("profile_exec"):
        done = primlet(f"replay --max-ms-per-prb=0 {log}")
    reasons = re.findall(r"\(not run: (.*)\)", done.out)
    ran, logged = without_what_was_any(done.out), without_what_was_any(log.read_text())
    assert (done.status, done.err, ran - logged, len(logged - ran)) == (1, "", set(), len(reasons))
    assert {kind for kind, _ in ran} == {"reorder", "binary", "reduction", "layer_normalization"}
    for cause in ("compensation", "zero points", "with gaps", "the mask of dst is 2", "'s4'"):
        assert sum(cause in reason for reason in reasons) == 1
    assert len(reasons) <= 7


@pytest.mark.full
def test_every_reorder_of_a_resnet_is_replayed(primlet):
    done = primlet(f"replay --max-ms-per-prb=0 {STORED / 'onednn' / 'resnet18.log'}")
    assert (done.status, done.err) == (0, "")
    assert done.lines[-1] == "Replayed: 59 of 79 calls, 37.906 of 129.165 ms, which is 29.3% of the logged time"
