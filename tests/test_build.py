"""The version, and builds that must stop."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.optional import absent
from tests.support.processes import run_script

ROOT = Path(__file__).parents[1]


def test_the_version_is_the_projects_and_costs_nothing_until_it_is_asked_for():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    script = "import sys, primlet; print('importlib.metadata' in sys.modules, primlet.__version__)"
    assert run_script(script).split() == ["False", version]


@pytest.fixture
def error_of_configuring(tmp_path):
    if not shutil.which("cmake"):
        absent("cmake")

    def configure(*options):
        command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DPython_EXECUTABLE={sys.executable}", *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("CMake Error")) == (1, 1)
        return " ".join(done.stderr.split())

    return configure


def test_on_windows_the_build_stops_and_says_why(error_of_configuring):
    assert "does not run on Windows, so install it under WSL." in error_of_configuring("-DCMAKE_SYSTEM_NAME=Windows")


def test_on_free_threaded_python_the_build_stops_and_says_why(error_of_configuring, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "does not run on free-threaded Python, so use a build with the GIL." in error_of_configuring()
