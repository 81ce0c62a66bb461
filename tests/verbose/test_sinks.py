"""Standard output, with its header, and the logger."""

import logging
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from importlib import metadata
from unittest import mock

import numpy as np
import pytest

import primlet as pl
from primlet.engines.cpu.isa import host_levels
from primlet.engines.cpu.runtime import CpuRuntime
from primlet.primitives.binding import Binding

X = np.zeros((4, 16), np.float32)
DESC = pl.MemoryDesc.of(X)
TEMPLATE = (
    "operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,problem_desc,exec_time"
)


def run_python(code, **variables):
    """It exits without flushing, so only lines that were flushed one by one are seen."""
    script = f"import os, numpy as np, primlet as pl; x = np.zeros((4, 16), 'f4'); {code}; os._exit(0)"
    environment = {**os.environ, "PYTHONUNBUFFERED": "", **variables}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)


def test_the_header_comes_once_before_the_first_line_and_without_timestamps():
    done = run_python(
        "pl.softmax(x); pl.softmax(x)", DNNL_VERBOSE="1,loud,filter=softmax|^binary", DNNL_VERBOSE_TIMESTAMP="1"
    )
    patterns = [
        re.escape(f"info,primlet v{metadata.version('primlet')}"),
        r"info,cpu,runtime:\w+,nthr:\d+",
        "info,cpu,isa:.+",
        "info,gpu,runtime:none",
        "info,cpu,engine,.*name:cpu,.+",
        f"primitive,info,template:timestamp,{TEMPLATE}",
        "common,info,filter format is enabled, hit components: binary,softmax",
        *[r"\d{13}\.\d{6},primitive,exec,.+"] * 2,
    ]
    assert re.fullmatch("".join(f"onednn_verbose,v1,{each}\n" for each in patterns), done.stdout), done.stdout
    assert done.stderr.count("UserWarning: DNNL_VERBOSE: ignoring unknown 'loud'") == 1


def test_the_header_gives_the_threads_and_the_instruction_set_in_use():
    weakest = host_levels()[0].name
    done = run_python("pl.set_num_threads(1); pl.softmax(x)", PRIMLET_VERBOSE="1", PRIMLET_MAX_CPU_ISA=weakest)
    assert f",nthr:1\nprimlet_verbose,v1,info,cpu,isa:{weakest}\n" in done.stdout


def test_there_is_no_header_without_a_line():
    assert run_python("pl.softmax(x)", PRIMLET_VERBOSE="check").stdout == ""


@pytest.mark.engines("sycl")
def test_a_device_opened_after_the_header_is_named_before_its_first_line(engine):
    done = run_python(f"pl.softmax(x); pl.softmax(x, engine={engine.name!r})", PRIMLET_VERBOSE="1")
    *header, _, announcement, execution = done.stdout.splitlines()
    assert header[-1] == f"primlet_verbose,v1,primitive,info,template:{TEMPLATE}"
    assert announcement.endswith(
        f"runtime:SYCL,name:{engine.name},compiler:{engine.device.compiler},device:{engine.device.name}"
    )
    assert execution.startswith(
        f"primlet_verbose,v1,primitive,exec,{engine.device.label},softmax,{engine.device.compiler}:"
    )


def test_repeated_calls_are_traced_inside_a_block_and_only_there(engine, printed):
    primitive, out = pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, DESC, DESC)), np.empty_like(X)
    counts = []
    for tokens in ("none", "profile_exec", "none", "profile_exec"):
        with pl.tracing(tokens):
            for _ in range(2):
                pl.softmax(X, engine=engine)
                primitive(X, out)
        counts.append(len(printed()))
    assert counts == [0, 4, 0, 4]


class PiecewiseStream:
    """Lets other threads run in the middle of each write."""

    def __init__(self):
        self.pieces = []

    def write(self, text):
        for piece in re.findall("[^,]*,?", text):
            self.pieces.append(piece)
            time.sleep(0)

    def flush(self):
        pass


def test_lines_from_several_threads_never_interleave():
    stream = PiecewiseStream()
    with redirect_stdout(stream), pl.tracing("profile_exec"), ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: pl.softmax(X), range(80)))
    lines = [line.rsplit(",", 1)[0] for line in "".join(stream.pieces).splitlines() if ",info," not in line]
    assert lines == lines[:1] * 80
    assert lines[0].startswith("primlet_verbose,v1,primitive,exec,")


def test_the_logger_gets_structured_records_while_nothing_is_printed(caplog, printed):
    pl.softmax_backward(X, X, impl="ref")
    with caplog.at_level(logging.DEBUG, "primlet"):
        pl.softmax_backward(X, X, impl="ref")
        with pytest.raises(pl.InvalidArgumentError):
            pl.softmax(X, axis=2)
    assert printed() == []
    assert {(each.name, each.levelno) for each in caplog.records} == {("primlet", logging.DEBUG)}
    rejection, creation, execution, check = caplog.records
    assert [each.event for each in caplog.records] == ["create:dispatch", "create:cache_hit", "exec", "create:check"]
    assert (rejection.reason, rejection.detail) == ("bad propagation kind", "this is backward_data")
    for record in (creation, execution):
        assert (record.engine, record.implementation, record.problem_desc) == ("cpu", "ref:any", "4x16")
        assert record.getMessage().endswith(f",{record.milliseconds:g}")
    assert (check.primitive, check.reason) == ("softmax", "bad axis")


def test_a_record_has_the_text_of_its_line(caplog, printed):
    with caplog.at_level(logging.DEBUG, "primlet"), pl.tracing():
        pl.softmax(X)
    assert printed() == [f"primlet_verbose,v1,{message}" for message in caplog.messages] != []


def test_the_logger_is_silent_above_debug(caplog):
    with caplog.at_level(logging.INFO, "primlet"), pl.tracing():
        pl.softmax(X)
    assert caplog.records == []


def test_an_application_at_debug_hears_nothing_and_keeps_the_quick_path(caplog):
    primitive, out = pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", DESC, DESC)), np.empty_like(X)
    with caplog.at_level(logging.DEBUG):
        with pl.tracing(), pytest.raises(pl.InvalidArgumentError):
            pl.softmax(X, axis=2)
        pl.softmax(X), primitive(X, out)
        with mock.patch.object(Binding, "run", side_effect=AssertionError):
            pl.softmax(X), primitive(X, out)
        assert caplog.records == []
        with caplog.at_level(logging.DEBUG, "primlet"):
            primitive(X, out)
    assert [record.event for record in caplog.records] == ["exec"]


def test_a_device_that_is_opened_again_and_again_waits_to_be_named_once(capsys):
    for _ in range(3):
        CpuRuntime()
    with pl.tracing("profile_exec"):
        pl.softmax(X)
    assert capsys.readouterr().out.count(f"device:{CpuRuntime().device.name}\n") == 1
