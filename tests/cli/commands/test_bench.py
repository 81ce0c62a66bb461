"""`primlet bench`, on small tensors."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from primlet.bench import clocks, host_clock, sycl_clock, sycl_stopwatch
from primlet.bench.softmax import Softmax
from tests.support.optional import import_peer

SMALL = "bench --lengths=200,16 --elements=3000 --rounds=1"
ALONE = " ".join([SMALL, *(f"--without={name}" for name in host_clock.PEERS)])


@pytest.fixture(autouse=True)
def _short_turns(monkeypatch):
    monkeypatch.setattr(host_clock, "BATCH_SECONDS", 0)
    monkeypatch.setattr(host_clock, "SPIN_SECONDS", 0)


@pytest.fixture
def _as_intel_gpu(monkeypatch):
    """Whichever SYCL device is tested gets the device's clock, with little to rotate over."""
    monkeypatch.setattr(clocks, "is_sycl_gpu", lambda engine: True)
    monkeypatch.setattr(sycl_clock, "set_count", lambda case, device: 2)
    monkeypatch.setattr(sycl_stopwatch, "BALLAST_BYTES", 1 << 22)


@pytest.fixture
def refusal(primlet, monkeypatch):
    """The message for a command line that must be refused before anything is measured or written."""

    def run(words):
        monkeypatch.setattr(clocks, "measure", lambda *arguments: pytest.fail("it measured"))
        before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        done = primlet(f"bench {words}")
        assert (done.status, done.out) == (2, "")
        assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
        return done.err

    return run


def test_the_table_has_the_installed_peers_and_the_saved_figures(primlet):
    torch, _ = import_peer("torch"), import_peer("scipy")
    done = primlet(f"{SMALL} --json figures.json")
    saved = json.loads(Path("figures.json").read_text())
    assert (done.status, done.err, saved["versions"]["torch"]) == (0, "", torch.__version__)
    assert [(point["rows"], point["row_length"]) for point in saved["points"]] == [(188, 16), (15, 200)]
    for line, point in zip(done.lines[2:4], saved["points"], strict=True):
        assert {"primlet", "copy", "torch", "SciPy"} <= point["seconds"].keys()
        assert done.lines[1].split()[2:-4] == list(point["seconds"])
        length, *bandwidths, _, _ = line.split()
        expected = [2 * 4 * point["rows"] * int(length) / seconds / 1e9 for seconds in point["seconds"].values()]
        assert (bandwidths, point["implementation"]) == ([f"{each:.1f}" for each in expected], "jit:rows")


def test_it_needs_no_peer(primlet):
    done = primlet(f"{ALONE} --dtype=bf16 --backward")
    assert (done.status, done.lines[0].startswith("Softmax backward, bf16")) == (0, True)
    assert "no peer is installed" in done.out


@pytest.mark.full_on_gpus
def test_it_runs_on_the_engine_asked_for(primlet, engine):
    done = primlet(f"{SMALL} --engine={engine.name}")
    assert (done.status, f"{engine.name} on {engine.device.name}" in done.lines[0]) == (0, True)


@pytest.mark.engines("sycl")
@pytest.mark.usefixtures("_as_intel_gpu")
def test_the_devices_clock_gives_a_report_that_names_the_device_and_the_compiler(primlet, engine):
    measured = primlet(f"{ALONE} --lengths=200 --engine={engine.name} --json figures.json")
    assert (measured.status, measured.err) == (0, "")
    assert measured.lines[0].endswith(f"{engine.name} on {engine.device.name}, compiler: {engine.device.compiler}")
    assert primlet("bench --load figures.json") == measured


@pytest.mark.engines("sycl")
@pytest.mark.usefixtures("_as_intel_gpu")
def test_a_device_that_gives_no_timestamps_gets_no_figures(primlet, engine, monkeypatch):
    monkeypatch.setattr(sycl_stopwatch, "timestamp", lambda event: 0)
    done = primlet(f"{ALONE} --lengths=200 --engine={engine.name} --json figures.json")
    assert (done.status, done.out, Path("figures.json").exists()) == (1, "", False)
    assert "gave the timestamps 0 and 0" in done.err


@pytest.mark.engines("sycl")
@pytest.mark.usefixtures("_as_intel_gpu")
def test_tensors_too_large_for_the_device_are_refused_before_measuring(refusal, engine):
    message = refusal(f"--engine={engine.name} --elements={1 << 42}")
    assert f"16,384.00 GiB in one allocation, and {engine.device.name} allows" in message
    assert "--elements makes the tensors smaller" in message


@pytest.mark.engines("sycl")
@pytest.mark.usefixtures("_as_intel_gpu")
def test_the_host_must_have_room_for_what_an_integrated_gpu_takes_from_it(refusal, engine, monkeypatch):
    monkeypatch.setattr("primlet.bench.host_memory.available_host_memory", lambda: sycl_stopwatch.BALLAST_BYTES)
    assert "and 4 MiB is available" in refusal(f"--engine={engine.name} --elements=1000 --lengths=10")


def test_saved_figures_give_the_same_table_and_both_kinds_of_plot(primlet):
    import_peer("matplotlib")
    measured = primlet(f"{ALONE} --backward --json figures.json --plot first.svg")
    assert primlet("bench --load figures.json --plot again.svg --plot again.PNG") == measured
    assert Path("again.svg").read_bytes() == Path("first.svg").read_bytes()
    assert ElementTree.parse("again.svg").getroot().tag.endswith("svg")
    assert Path("again.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("seconds", "is_noisy"), [(1.2, False), (2.0, True)])
def test_an_unsteady_copy_is_pointed_out(primlet, monkeypatch, seconds, is_noisy):
    times = iter([1.0, seconds])
    monkeypatch.setattr(host_clock, "interleaved", lambda *arguments: {"primlet": 1.0, "copy": next(times)})
    assert ("Is something else using this machine?" in primlet(ALONE).out) == is_noisy


def test_a_wrong_kernel_gets_no_figures(primlet, monkeypatch):
    monkeypatch.setattr(Softmax, "ours", lambda *arguments: (lambda x, y: y.fill(1 / x.shape[1]), "jit:rows"))
    done = primlet(f"{ALONE} --json figures.json")
    assert (done.status, done.out, Path("figures.json").exists()) == (1, "", False)
    assert "primlet is wrong for forward f32 188x16" in done.err
    assert "'pytest --engine cpu' shows which kernels are wrong" in done.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--json absent/figures.json", "cannot write absent/figures.json: No such file"),
        ("--json kept.json --plot folder.png", "cannot write folder.png: Is a directory"),
        ("--plot kept.json/plot.svg", "Not a directory"),
        (f"--json {'x' * 300}", "File name too long"),
        ("--plot plot.gif", "must end in .png or .svg"),
        ("--plot both.png --json both.png", "both name both.png"),
        ("--engine abacus", "no engine named 'abacus'"),
        ("--elements 100000000000000", "of memory, and"),
        ("--lengths 8,0", "'0' is not a whole number of 1 or more"),
        ("--without jax", "invalid choice: 'jax'"),
        ("--load absent.json", "cannot read absent.json: No such file"),
        ("--load kept.json", "kept.json is not what 'primlet bench --json' saves: 'format' is missing"),
        ("--load kept.json --dtype f16", "leave out --dtype"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_request_is_refused_before_measuring(refusal, words, cause):
    Path("kept.json").write_text("{}")
    Path("folder.png").mkdir()
    assert cause in refusal(words)


def test_a_plot_without_matplotlib_says_what_to_install(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    monkeypatch.delitem(sys.modules, "primlet.bench.plot", raising=False)
    assert "pip install '.[plot]'" in refusal("--json figures.json --plot plot.png")
