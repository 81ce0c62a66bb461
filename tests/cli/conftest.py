"""The command, run in this process."""

from typing import NamedTuple

import pytest

from primlet.cli.main import main


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()


@pytest.fixture
def primlet(capsys, tmp_path, monkeypatch):
    """Takes a command line, split at spaces. It runs in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(words):
        try:
            status = main(words.split(" "))
        except SystemExit as stop:
            status = stop.code
        return Done(status, *capsys.readouterr())

    return run
