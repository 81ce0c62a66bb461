"""`primlet replay` from end to end."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import pytest

import primlet as pl
from primlet.cli.running.workload import Latency, Workload
from tests.support import onednn
from tests.support.processes import run_script


def line(dims, milliseconds, dtype="f32", engine="cpu"):
    descs = f"src:{dtype}::blocked:ab::f0 dst:f32:a:blocked:ab::f0"
    info = f"{engine},softmax,jit:avx2,forward_inference,{descs},,alg:softmax_accurate axis:1,{dims}"
    return f"onednn_verbose,v1,primitive,exec,{info},{milliseconds}\n"


@pytest.fixture
def replay(primlet, tmp_path):
    def run(text, options="--max-ms-per-prb=0"):
        (tmp_path / "log").write_text(text)
        return primlet(f"replay {options} log")

    return run


def test_calls_and_both_times_are_printed_largest_first(replay, monkeypatch):
    monkeypatch.setattr(Workload, "timed", lambda workload, budget_ms: Latency(0.25, 0.5))
    other = "onednn_verbose,v1,primitive,exec,cpu,matmul,brg:avx2,undef,src:f32::blocked:ab::f0,,,8x9:9x8,7\n"
    done = replay(line("4x20", 2) + line("8x20", 1) * 3 + other * 2)
    assert [" ".join(each.split()) for each in done.lines] == [
        "calls logged ms our ms speed-up ran on problem",
        "3 3.000 1.500 2.00x cpu jit:rows softmax_accurate inference 8x20 f32:ab axis:1",
        "1 2.000 0.500 4.00x cpu jit:rows softmax_accurate inference 4x20 f32:ab axis:1",
        "4 5.000 2.000 2.50x total of those that ran",
        "Other primitives: 2 calls, 14.000 ms logged (matmul 2)",
        "Replayed: 4 of 6 calls, 5.000 of 19.000 ms, which is 26.3% of the logged time",
    ]
    assert (done.status, done.err) == (0, "")


def test_our_own_log_replays_the_same_problems(replay):
    log = run_script(
        """
        import numpy as np, primlet as pl
        x = np.random.default_rng(0).random((2, 6, 20), np.float32)
        chain = [pl.BinaryOp("mul", x[:1]), pl.BinaryOp("select", x, condition=x > 0.5), pl.PreluOp(x[:1, :, :1])]
        pl.softmax(x[:, ::2, ::-1], axis=1, dtype="u8", dst_scale=0.01)
        pl.softmax(x, axis=(1, 2), post_ops=[*chain, pl.SumOp(2.0)], out=x.copy())
        pl.softmax(x, scale=2, temperature=x[..., :1], softcap=9, bias=x[:1], mask=x > 0.5, causal=True)
        pl.log_softmax(x, dropout=pl.Dropout(0.5, 1, mask_out=np.empty(x.shape, np.uint8)))
        pl.softmax_backward(x, x.copy(), x=x.copy(), softcap=9)
        pl.eltwise(x.T, "swish", alpha=1.5, post_ops=[pl.EltwiseOp("powi", 2)])
        pl.eltwise_backward(x, x.copy(), "exp_use_dst_for_bwd")
        pl.powi(x, 3)
        pl.binary(x, 2.0, "mul")
        pl.binary(x[:, :1], x[:1], "select", condition=x[0, 0] > 0.5)
        pl.reorder(x.T, dtype="s8", dst_scale=0.5)
        pl.reduce(x, "norm_lp_sum", (0, 2), p=2, eps=1, post_ops=[pl.BinaryOp("add", x[0, :, 0].copy())])
        pl.reduce(x[:1], "max", 0)
        pl.reduce(x.astype(np.int32), "norm_lp_sum", 1, p=2)
        w, dw = x[0].astype(np.float16), x[0].copy()
        pl.layer_norm(x, (1, 2), weight=w, bias=dw[None], residual=x, residual_out=x.copy())
        pl.rms_norm(x, 1, weight=w[:, 0], weight_offset=1, dtype="s8", dst_scale=0.1)
        pl.layer_norm_backward(x, x, (1, 2), weight=w, diff_weight=dw, diff_bias=w.copy(), d_residual=x)
        pl.rms_norm_backward(x, x, diff_weight=dw[0])
        """,
        PRIMLET_VERBOSE="1",
    )
    with pl.tracing("profile_exec"):
        done = replay(log)

    def problems(text):
        return set(re.findall(",exec,(.*),", text))

    assert done.status == 0, done.out + done.err
    assert len(problems(log)) == 18
    assert problems(done.out) == problems(log)


def test_a_log_from_onednn_itself(replay):
    onednn.tags()  # which skips or fails here if oneDNN is absent
    script = """
        import sys
        sys.path.append(sys.argv[1])
        import numpy as np, primlet as pl
        from tests.support import onednn
        x = np.ones((2, 6, 20), np.float32)
        for _ in range(3):
            onednn.softmax(x[..., :9], np.uint8, 1, src_scale=2, post_ops=[pl.BinaryOp("add", x[:1, :, :9].copy())])
        onednn.softmax_backward(x, x, 2)
        onednn.reordered(x, "acb")
        """
    done = replay(run_script(script, str(Path(__file__).parents[3]), ONEDNN_VERBOSE="2", PRIMLET_VERBOSE="0"))
    assert done.status == 0, done.out + done.err
    assert re.search(r"^ +3 .* training 2x6x9 f32:120x20x1>u8:abc axis:1 \+src_scale \+add$", done.out, re.MULTILINE)
    assert re.search(r"^ +1 .* backward 2x6x20 f32:abc axis:2$", done.out, re.MULTILINE)
    assert re.search(r"^ +1 .* reorder 2x6x20 f32:abc>f32:acb$", done.out, re.MULTILINE)


def test_what_cannot_be_read_or_run_is_reported_beside_the_rest(replay):
    done = replay(line("4x20", 3) + line("4x20", 2, "f4_e2m1") + line("10000000x10000000", 1) + line("4x20", 1)[:70])
    assert done.status == 1
    assert re.fullmatch(r"primlet: log:4: .* is it cut off\?\n", done.err)
    assert "jit:rows" in done.lines[1]
    assert "not run: unsupported datatype" in done.lines[2]
    assert "not run: it needs" in done.lines[3]
    assert done.lines[-2:] == [
        "Not run, for the reasons above: 2 calls, 3.000 ms logged",
        "Replayed: 1 of 3 calls, 3.000 of 6.000 ms, which is 50.0% of the logged time",
    ]


def test_an_unknown_attribute_is_named(replay):
    done = replay(line("4x20", 1).replace(",,", ",attr-novel:1 attr-scratchpad:user,"))
    assert (done.status, done.err) == (
        0,
        "primlet: the replay leaves out attributes that it does not know: attr-novel\n",
    )


def test_a_log_without_times_has_no_share(replay):
    assert replay(line("4x20", 0)).lines[-1] == "Replayed: 1 of 1 calls, 0.000 of 0.000 ms"


@pytest.mark.parametrize("crossing", ["cpu2gpu", "gpu2cpu", "gpu2gpu"])
def test_a_reorder_between_engines_crosses_here_too_or_does_not_run(replay, engine, crossing):
    info = f"{crossing},reorder,ocl:any,undef,src:f32::blocked:ab::f0 dst:f32::blocked:ba::f0,,,4x20"
    with pl.tracing("profile_exec"):
        done = replay(f"onednn_verbose,v1,primitive,exec,{info},1\n", f"--engine={engine.name} --max-ms-per-prb=0")
    runs = engine.name != "cpu" and crossing != "gpu2gpu"
    assert (done.status, "not run" in done.out) == (int(not runs), not runs)
    assert (f",exec,{crossing.replace('gpu', engine.device.kind)},reorder" in done.out) == runs


def test_gpu_lines_run_on_the_cpu_without_a_gpu_and_it_says_so(replay, monkeypatch):
    monkeypatch.setattr(pl, "list_engines", lambda: [pl.Engine("cpu")])
    done = replay(line("4x20", 1, engine="gpu:0"))
    assert "there is no GPU here" in done.err
    assert "cpu jit:rows" in done.out


def test_the_engine_can_be_chosen(replay, engine):
    assert f" {engine.name} " in replay(line("4x20", 1), f"--engine={engine.name} --max-ms-per-prb=0").lines[1]


def test_a_logs_text_is_never_markup(replay):
    done = replay(
        line("4x20", 1).replace("softmax_accurate", "[/b]\x1b[2J") + line("4", 1).replace(",softmax,", ",[i]\a,")
    )
    assert r"[/b]\x1b[2J inference" in done.out
    assert r"([i]\x07 1)" in done.out
    assert "\x1b" not in done.out + done.err


def test_a_missing_log_and_one_without_executions_are_refused(primlet, replay):
    assert primlet("replay absent") == (2, "", "primlet: cannot read absent: No such file or directory\n")
    assert "record it with ONEDNN_VERBOSE=1" in replay("loss 0.5\n").err


def test_a_compressed_log_is_refused_without_advice_to_record_it_again(primlet, tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(line("4x20", 1).encode(), mtime=0))
    done = primlet("replay log.gz")
    assert done.status == 2
    assert done.err.startswith("primlet: log.gz:1: the line holds a NUL")
    assert done.err.endswith("log.gz holds no execution that can be read\n")


def test_what_an_old_version_did_not_log_is_named(replay):
    done = replay("mkldnn_verbose,exec,softmax,ref:any,forward_inference,fdata:nc fdiff:undef,,mb4ic20,1\n")
    assert done.status == 0
    assert done.err.endswith("the replay assumes f32 data; softmax along axis 1\n")
    assert done.lines[1].endswith("softmax_accurate inference 4x20 f32:ab axis:1")


def test_the_log_can_come_through_a_pipe():
    command = [sys.executable, "-m", "primlet", "replay", "--max-ms-per-prb=0", "-"]
    done = subprocess.run(command, input=line("4x20", 1), capture_output=True, text=True, check=True, timeout=100)
    assert "4x20" in done.stdout
