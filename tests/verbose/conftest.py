"""Verbose settings as a new process would read them, and the lines that they print."""

import os

import pytest

from primlet.verbose.settings import from_environment, state


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """Call it with variables to start afresh from those. Each test begins with none set."""

    def start(**variables):
        for name in [name for name in os.environ if "_VERBOSE" in name]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        state.base = from_environment()
        state.refresh()

    before = state.base
    start()
    yield start
    state.base = before
    state.refresh()


@pytest.fixture
def printed(capsys):
    """Call it for the lines since the last call, without the header's."""
    return lambda: [line for line in capsys.readouterr().out.splitlines() if ",info," not in line]
