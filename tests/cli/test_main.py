"""What every subcommand shares."""

import os
import subprocess
import sys

import pytest

from primlet.cli.drivers.registry import DRIVERS
from primlet.cli.main import COMMANDS
from primlet.cli.reading.options import FILTERS, GLOBALS
from primlet.cli.running.workload import Workload

NAMES = [command.__name__.rpartition(".")[2] for command in COMMANDS]
LISTING = [sys.executable, "-m", "primlet", "benchdnn", "--softmax", "--mode=L"]


@pytest.mark.parametrize("name", NAMES)
def test_each_command_is_listed_and_has_its_own_help(primlet, name):
    assert f"\n    {name}" in primlet("--help").out
    done = primlet(f"{name} --help")
    assert (done.status, done.out.startswith(f"usage: primlet {name}")) == (0, True)


def test_benchdnns_help_has_every_option(primlet):
    text = primlet("benchdnn --softmax -h").out
    for option in (*(option for driver in DRIVERS.values() for option in driver.options), *FILTERS, *GLOBALS):
        assert f"  --{option.name}={option.default} " in text


@pytest.mark.parametrize("words", ["frobnicate", "info --all", "cache purge", "replay", "replay a --max-ms-per-prb=x"])
def test_a_bad_command_line_gives_the_usage_and_status_2(primlet, words):
    done = primlet(words)
    assert (done.status, done.out, done.err.startswith("usage: primlet")) == (2, "", True)


def test_ctrl_c_ends_quietly(primlet, monkeypatch):
    def interrupt(workload):
        raise KeyboardInterrupt

    monkeypatch.setattr(Workload, "run", interrupt)
    assert primlet("benchdnn --softmax --impl=ref 4x20") == (130, "", "")


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*LISTING, "4x20"], stdout=writer, stderr=subprocess.PIPE, timeout=100)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_name_need_not_fit_the_outputs_encoding():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*LISTING, "4x20_ncafé"], env=environment, capture_output=True, check=True, timeout=100)
    assert rb"4x20_ncaf\xe9" in done.stdout
