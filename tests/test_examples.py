"""The examples, run as a reader would run them."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)


def test_quickstart_names_its_device_and_shows_the_verbose_lines(engine):
    done = run_example("quickstart.py", engine.name)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"Running on {engine.name}: {engine.device.name}\n")
    for event in ("create:cache_miss", "exec"):
        pattern = rf",primitive,{event},.*,(forward_training|backward_data),.*attr-scales:.* attr-post-ops:"
        assert re.findall(pattern, done.stdout) == ["forward_training", "backward_data"]
    if engine.device.engine == "sycl":
        assert re.search(
            rf",create:dispatch,.*,{engine.device.compiler}:rows,.*,unsupported src tensor layout: axis", done.stdout
        )
    assert done.stdout.endswith("  accepts\n")


def test_a_primitive_from_outside_runs_with_its_checks_and_verbose_lines(engine):
    done = run_example("l2_normalize.py", engine.name)
    assert done.returncode == 0, done.stderr
    assert re.search(r",primitive,exec,\S+,l2_normalize,\w+:rows,forward_inference,src:f32.* norm:f32", done.stdout)
    assert re.search(
        r",create:dispatch,l2_normalize,.*,unsupported datatype: src is s32 .*,l2_normalize.py:", done.stdout
    )
    assert done.stdout.endswith("no implementation accepts\n")
    assert len((EXAMPLES / "l2_normalize.py").read_text().splitlines()) < 60


def test_quickstart_explains_an_unknown_engine_without_a_traceback():
    done = run_example("quickstart.py", "abacus")
    assert done.returncode == 1
    assert done.stderr.startswith("there is no engine named 'abacus'")


@pytest.mark.full
@pytest.mark.engines("cpu", "cuda")
def test_distilgpt2_keeps_its_text_and_samples_with_our_kernel(engine, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    monkeypatch.setenv("PRIMLET_VERBOSE", "profile_exec")
    done = run_example("distilgpt2.py", engine.name, "--tokens", "4")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": yes\n") == 3
    assert {"layer_normalization", "sample"} <= set(re.findall(r",primitive,exec,[^,]+,(\w+),", done.stdout))


@pytest.mark.full
@pytest.mark.engines("cpu", "cuda")
def test_finetuning_gives_torchs_losses_and_gradients(engine, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    monkeypatch.setenv("PRIMLET_VERBOSE", "profile_exec")
    done = run_example("finetune.py", engine.name)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = re.findall(r"torch (\S+)  primlet (\S+)  gradients differ by (\S+)", done.stdout)
    theirs, ours, differences = ([float(each) for each in column] for column in zip(*rows))
    assert ours == pytest.approx(theirs, rel=1e-5)
    assert ours[-1] < 0.9 * ours[0]
    assert max(differences) < 3e-3
    kinds = re.findall(r",primitive,exec,[^,]+,(\w+),(?:jit|cuda):(?!ref)", done.stdout)
    steps, layers, directions = 4, 30, 2
    calls = {"layer_normalization": 2 * layers + 1, "gated": layers, "cross_entropy": 1}
    assert {kind: Counter(kinds)[kind] / (steps * directions) for kind in calls} == calls


@pytest.mark.full
@pytest.mark.engines("cpu", "cuda")
def test_sampling_gives_each_request_its_own_text_in_any_batch(engine):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    done = run_example("sample.py", engine.name)
    assert done.returncode == 0, done.stdout + done.stderr
    texts = re.findall(r": .The lighthouse keeper(.+)", done.stdout)
    assert len(set(texts)) == 4
    assert "4 of 4 requests" in done.stdout
