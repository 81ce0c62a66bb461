"""`primlet benchdnn` from end to end."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from primlet.cli.case import BINARY_ALGS, ELTWISE_ALGS
from primlet.cli.running.workload import Workload
from tests.support.processes import run_script

CASE_LINE = re.compile(r"([0-9]+):([A-Z_]+)(?: \((.*)\))? \([0-9]+ ms\) __REPRO: (.*)")


def states(text):
    return [match[2] for match in map(CASE_LINE.fullmatch, text.splitlines()) if match]


def test_each_state_has_its_line_and_its_count(primlet):
    done = primlet(
        "benchdnn --softmax --impl=ref 4x20 --inplace=true --ddt=u8 4x20 --inplace= --alg=LOGSOFTMAX 4x20 --reset "
        "--attr-acc-mode=f16 4x20 --reset --axis=2 4x20"
    )
    assert states(done.out) == ["PASSED", "SKIPPED", "MISTRUSTED", "UNIMPLEMENTED", "INVALID_ARGUMENTS"]
    assert CASE_LINE.fullmatch(done.lines[1]).groups() == (
        *("1", "SKIPPED", "in place with two types"),
        "--softmax --ddt=u8 --inplace=true --impl=ref 4x20",
    )
    summary = "tests:5 passed:1 skipped:1 mistrusted:1 unimplemented:1 invalid_arguments:1 failed:2 listed:0"
    assert (done.lines[-1], done.status) == (summary, 1)


def test_skipped_and_mistrusted_cases_are_no_failures(primlet):
    done = primlet("benchdnn --softmax --impl=ref --max-elements=80 --alg=LOGSOFTMAX --ddt=u8 4x20 4x21")
    assert (states(done.out), done.status) == (["MISTRUSTED", "SKIPPED"], 0)


def test_the_engines_own_kernels_pass(primlet, engine):
    attributes = "--attr-post-ops=mul:s8:per_oc --attr-dropout=0.25:7:any:99"
    done = primlet(f"benchdnn --engine={engine.name} --softmax {attributes} --axis=0 3x19 --eltwise --alg=tanh 3x19")
    assert (len(states(done.out)), done.status) == (2, 0)
    words = "--lnorm --dir=FWD_D,BWD_DW --flags=CH 9x300 --reduction --alg=mean 9x300:9 --binary 3x19:3"
    assert states(primlet(f"benchdnn --engine={engine.name} {words}").out) == ["PASSED"] * 4


@pytest.mark.parametrize(
    "options",
    [
        "--softmax --dir=FWD_D,BWD_D --alg=SOFTMAX,LOGSOFTMAX --sdt=f64,bf16,f16 --ddt=f32,f16 --axis=0,1 130x19x3",
        "--softmax --alg=SOFTMAX_INF_AS_ZERO --sdt=s8,u8 --ddt=u8,f8_e4m3 --attr-scales=src:common:64 2x19x3",
        "--softmax --stag=aBx8b --dtag=any,abx --inplace=true,false --attr-post-ops=linear:1:1 2x19x3",
        "--softmax --attr-post-ops=select:f32.per_oc,div:u8:5+ge:bf16+gelu_erf,sub:f32:per_tensor:axb 2x19x3",
        "--softmax --attr-dropout=0.5:1,0.5:-1:undef,1:2:any:99999999999:true --axis=1,2 2x19x3",
        "--softmax --attr-dropout=0.5:1 --attr-post-ops=add:f32:5 3x300x400 0x3 3x0 --axis=0 70000",
        f"--eltwise --dir=FWD_I,BWD_D --dt=f32,f16 --alpha=0.25 --beta=1.5 --alg={','.join(ELTWISE_ALGS)} 9x50",
        "--eltwise --dt=s32,s8,u8 --alg=relu,linear,clip --alpha=-2 --beta=3 --tag=aBx16b --inplace=true 2x19x3",
        "--lnorm --dir=FWD_D,FWD_I,BWD_D,BWD_DW --dt=f32,f16 --flags=,G,CH,M,GCHM --tag=axb --stat_tag=any,ba 3x5x7",
        "--lnorm --dir=FWD_D,BWD_DW --flags=CH --ss_dt=bf16 --inplace=true --stat_tag=undef 300x301 0x3 3x0 7",
        "--lnorm --dt=u8:f32,bf16:s8 --attr-scales=src:common:64+dst:common:2 --attr-post-ops=add:f32:per_oc 9x40",
        "--reduction --alg=max,min,sum,mul,mean --sdt=f32,f16,u8 --ddt=f32,s8 --stag=axb 5x6x7x8:1x6x1x8",
        "--reduction --alg=norm_lp_max,norm_lp_power_p_sum --p=1,2 --eps=9 --attr-post-ops=,sum+add:f32:1 300x300:300",
        f"--binary --alg={','.join(BINARY_ALGS)} --sdt=f32:s8 --ddt=f32,u8 --attr-post-ops=sum 3x5x6:1x5",
        "--binary --attr-scales=src:common:0.5+src1:common:3 --inplace=true,false --strides=,16x1::16x1 4x9:4 1x9:4x1",
    ],
    ids=[
        "types",
        "quantised",
        "blocked",
        "post-ops",
        "dropout",
        "slabs",
        "functions",
        "integers",
        "norms",
        "norm edges",
        "quantised norms",
        "reductions",
        "lp norms",
        "binary",
        "binary scales",
    ],
)
def test_the_driver_agrees_with_the_librarys_reference(primlet, options):
    done = primlet(f"benchdnn {options.replace(' ', ' --impl=ref ', 1)}")
    assert done.status == 0, done.out
    assert {"PASSED", "MISTRUSTED"} & set(states(done.out))


def test_lines_from_onednns_verbose_converter_run(primlet):
    common = "--softmax --reset --allow-enum-tags-only=0 --engine=cpu --alg=softmax_log --axis=1 --sdt=f32"
    attributes = "--attr-post-ops=binary_add:f32:2+eltwise_linear:0.5:2.0 --attr-scales=src0:0:0.5+dst:0:0.5"
    done = primlet(
        f"benchdnn {common} --dir=FWD_I --ddt=s8 --stag=acdb --dtag=any {attributes} 2x19x17x13 "
        f"{common} --dir=BWD_D --ddt=f32 --stag=any --dtag=ab --attr-scratchpad=user --attr-fpmath=bf16:true 96x100"
    )
    assert states(done.out) == ["PASSED", "PASSED"]


def test_a_planted_wrong_kernel_fails():
    out = run_script(
        """
        import dataclasses
        from primlet.cli.main import main
        from primlet.kernels.formulas.eltwise import ELTWISE

        ELTWISE["square"] = dataclasses.replace(ELTWISE["square"], forward=lambda math, s: s * s * 1.001)
        words = "benchdnn -v1 --eltwise --alg=abs,square 9x20 --softmax --attr-post-ops=square 9x3"
        print("status", main(words.split()))
        """,
        PRIMLET_CACHE_LIMIT_MB="0",
    )
    assert states(out) == ["PASSED", "FAILED", "FAILED"]
    assert out.count("implementation: jit:") == 3
    assert out.endswith("failed:2 listed:0\nstatus 1\n")


def _nudge_one_value(workload):
    values = workload.output.numpy()
    values[-1, -1] *= 1 + 1e-5
    workload.output.copy_from(values)


def _spoil_the_padding(workload):
    values = workload.padded_output.numpy()
    values[-1, -1] = 1
    workload.padded_output.copy_from(values)


@pytest.mark.parametrize(
    ("options", "spoil", "shown"),
    [
        ("--dir=BWD_D 300x300", _nudge_one_value, r"\(errors:1 total:90000\).*\n\[299,299\] input:.* expected:.* got:"),
        ("--stag=aBx8b 2x19", _spoil_the_padding, "the padding is not zero"),
        ("--attr-dropout=0.5 2x19", lambda workload: workload.mask.copy_from(np.ones((2, 19))), "dropout mask errors"),
        ("2x19", lambda workload: 1 / 0, "ZeroDivisionError"),
    ],
    ids=["one value", "padding", "mask", "exception"],
)
def test_a_spoilt_result_fails_and_says_where(primlet, monkeypatch, options, spoil, shown):
    run = Workload.run
    monkeypatch.setattr(Workload, "run", lambda workload: (run(workload), spoil(workload)))
    done = primlet(f"benchdnn --softmax --impl=ref {options}")
    assert (states(done.out), done.status) == (["FAILED"], 1)
    assert re.search(shown, done.out)


@pytest.mark.parametrize(
    ("words", "name", "factor", "shown"),
    [
        ("--lnorm 3x5x40", "mean", 1 + 2**-23, r"mean errors:1 total:15\).*\n\[2,4,0\] expected:"),
        ("--lnorm --dt=bf16 --flags=M --attr-post-ops=relu 3x5x40", "variance", 1 + 2**-23, "variance errors:1 "),
        ("--lnorm --flags=CH 3x5x40", "dst", 1 + 2e-6, r"\(errors:1 total:600\).*\n\[2,4,39\] input:"),
        ("--lnorm --dir=BWD_D 3x5x40", "diff_src", 1.01, r"(?s)\(errors:.*\[2,4,39\]"),
        (
            "--lnorm --dir=BWD_DW --flags=CH 300x300",
            "diff_weight",
            1.01,
            r"diff_weight errors:1 total:300\).*\n\[0,299\]",
        ),
        ("--lnorm --dir=BWD_DW --flags=CH 300x300", "diff_bias", 1.01, "diff_bias errors:1 "),
        ("--reduction 5x6x7x8:1x6x1x8", "dst", 1 + 2**-21, r"\(errors:1 total:48\).*\n\[0,5,0,7\] expected:"),
        ("--reduction --alg=norm_lp_sum --p=2 5x6:5", "dst", 1 + 2**-20, r"\(errors:1 "),
        ("--binary --alg=DIV 5x6:5", "dst", 1 + 1e-5, r"\(errors:1 "),
    ],
)
def test_each_output_is_judged(primlet, monkeypatch, words, name, factor, shown):
    def spoil(memory):
        values = memory.numpy()
        values.flat[-1] *= factor
        memory.copy_from(values)

    run = Workload.run
    monkeypatch.setattr(Workload, "run", lambda workload: (run(workload), spoil(workload.operands[name])))
    done = primlet(f"benchdnn {words.replace(' ', ' --impl=ref ', 1)}")
    assert (states(done.out), done.status) == (["FAILED"], 1)
    assert re.search(shown, done.out)


@pytest.mark.parametrize(("direction", "state"), [("BWD_D", "PASSED"), ("FWD_I", "FAILED")])
def test_only_a_norms_gradient_may_pass_by_its_l2_error(primlet, monkeypatch, direction, state):
    run = Workload.run
    monkeypatch.setattr(Workload, "run", lambda workload: (run(workload), _nudge_one_value(workload)))
    assert states(primlet(f"benchdnn --lnorm --impl=ref --dir={direction} 300x300").out) == [state]


def test_onednns_rms_gradient_fails(primlet, monkeypatch):
    def run(workload):
        x, dy, variance = (workload.operands[name].numpy() for name in ("src", "diff_dst", "variance"))
        inverse = (variance[:, None] + 1 / 16) ** -0.5
        through_variance = x * inverse**2 * (dy * x).mean(axis=1, keepdims=True)
        workload.output.copy_from(inverse * (dy - extra_term * dy.mean(axis=1, keepdims=True) - through_variance))

    monkeypatch.setattr(Workload, "run", run)
    for extra_term, state in (0, "PASSED"), (1, "FAILED"):
        assert states(primlet("benchdnn --lnorm --impl=ref --dir=BWD_D --flags=M 9x32").out) == [state], extra_term


def test_a_sum_post_op_that_ignores_the_old_output_fails(primlet, monkeypatch):
    run = Workload.run
    monkeypatch.setattr(Workload, "run", lambda workload: (workload.output.copy_from(np.zeros((9, 1))), run(workload)))
    assert "FAILED (errors:9 total:9)" in primlet("benchdnn --reduction --impl=ref --attr-post-ops=sum 9x20:9").out


def test_fewer_than_ten_zeros_are_not_mistrusted(primlet):
    done = primlet("benchdnn --eltwise --impl=ref --alg=linear 9 10")
    assert states(done.out) == ["PASSED", "MISTRUSTED"]


@pytest.mark.parametrize("dtype", ["f32", "u8"])
def test_an_output_that_is_never_written_fails(primlet, monkeypatch, dtype):
    monkeypatch.setattr(Workload, "run", lambda workload: None)
    assert "FAILED (errors:80 total:80)" in primlet(f"benchdnn --softmax --impl=ref --ddt={dtype} 4x20").out


def test_impl_and_skip_impl_choose_by_substring(primlet):
    done = primlet("benchdnn -v1 --softmax 4x20 --skip-impl=jit 4x20 --impl=none,ref 4x20 --skip-impl=jit,ref 4x20")
    assert re.findall("implementation: (.*)", done.out) == ["jit:rows", "ref:any", "ref:any"]
    assert states(done.out)[-1] == "SKIPPED"


def test_mode_p_prints_times_and_mode_l_runs_nothing(primlet):
    *_, perf, _ = primlet("benchdnn --softmax --mode=P --max-ms-per-prb=1 4x20").lines
    start, fastest, median = perf.rsplit(",", 2)
    assert start == "perf,cpu,jit:rows,--softmax --mode=P 4x20"
    assert 0 < float(fastest) <= float(median)
    assert states(primlet("benchdnn --softmax --mode=L 99999999x99999999").out) == ["LISTED"]
    assert "would disturb" in primlet("benchdnn --softmax --mode=P --jobs=2 4x20").err


@pytest.mark.parametrize("mode", ["C", "P"])
def test_a_problem_larger_than_memory_is_refused_and_the_list_goes_on(primlet, mode):
    done = primlet(f"benchdnn --softmax --mode={mode} --max-ms-per-prb=1 10000000x10000000 4x20")
    assert (states(done.out), done.status) == (["FAILED", "PASSED"], 1)
    assert re.search(r"it needs .* TiB of memory, and .* is available", done.out)


def test_several_processes_print_what_one_does(primlet):
    words = "benchdnn --softmax --impl=ref --inplace=true,false --ddt=f32,u8 --axis=0,1,2 4x20 9x9 300x300"
    alone, spread = (re.sub("[0-9]+ ms", "", primlet(f"{words} --jobs={count}").out) for count in (1, 2))
    assert alone == spread
    assert alone.count("__REPRO") == 36


def test_a_worker_that_dies_ends_the_run_with_an_error(tmp_path):
    (tmp_path / "crashing.py").write_text(
        "import os, sys\n"
        "from primlet.cli.main import main\n"
        "from primlet.cli.running.workload import Workload\n"
        "Workload.run = lambda workload: os._exit(9)\n"
        "if __name__ == '__main__': sys.exit(main('benchdnn --softmax --impl=ref --jobs=2 4x20'.split()))\n"
    )
    done = subprocess.run([sys.executable, tmp_path / "crashing.py"], capture_output=True, text=True, timeout=100)
    assert done.returncode == 2
    assert "a worker process died at or after case 0" in done.stderr


def test_workers_end_with_a_killed_parent():
    many = ",".join(["0"] * 5000)
    command = [
        sys.executable,
        "-m",
        "primlet",
        "benchdnn",
        "--softmax",
        "--impl=ref",
        "--jobs=2",
        f"--mb={many}",
        "4x20",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline().startswith(b"0:PASSED")
        process.kill()
        process.communicate(timeout=60)  # the pipe stays open for as long as any worker lives


def test_an_error_anywhere_in_a_list_comes_before_any_case_runs(primlet, tmp_path):
    (tmp_path / "list").write_text("4x20\n--bogus=1\n")
    done = primlet("benchdnn --softmax --batch=list")
    assert (done.status, done.out) == (2, "")
    assert done.err.startswith("primlet: list:2: unknown option '--bogus'")


def test_an_absent_gpu_is_an_error_that_says_where_to_look(primlet):
    done = primlet("benchdnn --softmax --engine=gpu:99 4x20")
    assert done.status == 2
    assert "there is no gpu:99" in done.err
    assert "primlet info" in done.err


def test_on_a_terminal_there_is_a_progress_bar_and_names_stay_text():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "primlet", "benchdnn", "--softmax", "--impl=ref", "4x20_n[red]:cat:[/x]\x1b[7m"]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=theirs, stderr=theirs, env=environment, check=True, timeout=100)
    os.write(theirs, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert b"1/1" in shown
    assert rb"4x20_n[red]:cat:[/x]\x1b[7m" in shown
    assert b"\x1b[7m" not in shown


def test_s32_is_judged_beyond_the_digits_of_f32(primlet):
    done = primlet("benchdnn --eltwise --dir=FWD_I --dt=s32 --alg=linear --alpha=1 --beta=20000000 4x20")
    assert (states(done.out), done.status) == (["PASSED"], 0)
