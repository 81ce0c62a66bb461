"""primlet beside other libraries, and without what it needs. `.ci/check-install` tests the archives."""

import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from primlet.engines import _launcher
from tests.support.optional import absent
from tests.support.processes import run_script
from tests.support.public import PACKAGE

LAUNCHER = "engines/_launcher.abi3.so"
PRIMLET_LAST = ("dpnp", "scipy.special", "torch", "primlet")
ORDERS = [
    order if order == PRIMLET_LAST else pytest.param(order, marks=pytest.mark.full)
    for order in itertools.permutations(PRIMLET_LAST)
]
SIDE_BY_SIDE = """
    import importlib, os, sys
    os.environ.pop("OCL_ICD_FILENAMES", None)  # inherited from the tests' own primlet
    for name in sys.argv[1:]:
        importlib.import_module(name)
    import dpnp, numpy as np, primlet as pl, scipy.special, torch

    x = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    results = [
        pl.softmax(x),
        torch.softmax(torch.from_numpy(x), -1),
        pl.softmax(torch.from_numpy(x)),
        dpnp.asnumpy(pl.softmax(dpnp.asarray(x))),
    ]
    for result in results:
        np.testing.assert_allclose(result, scipy.special.softmax(x.astype(float), -1), rtol=1e-5)
    print(len({line.split()[-1] for line in open("/proc/self/maps") if "/libgomp" in line}))
"""


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("order", ORDERS, ids="-".join)
def test_it_works_beside_torch_scipy_and_dpnp_with_one_openmp_runtime(engine, order):
    for peer in ("torch", "dpnp"):
        if importlib.util.find_spec(peer) is None:
            absent(peer)
    assert run_script(SIDE_BY_SIDE, *order) == "1\n"


@pytest.fixture
def copy(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "primlet")
    shutil.copy(_launcher.__file__, package / LAUNCHER)  # an editable install keeps it elsewhere
    return package


def import_error_of(package):
    command = [sys.executable, "-S", "-c", "import primlet"]  # without site, no editable install finds the original
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, cwd=package.parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr.splitlines()[-1]


def test_without_the_launcher_the_import_says_how_to_build_it(copy):
    (copy / LAUNCHER).unlink()
    assert import_error_of(copy).endswith("pip install -e .")


def test_without_libgomp_the_import_says_what_to_install(copy):
    code = (copy / LAUNCHER).read_bytes()
    if b"libgomp.so.1" not in code:
        pytest.skip("this build does not use libgomp")
    (copy / LAUNCHER).write_bytes(code.replace(b"libgomp.so.1", b"libgomp.so.X"))
    assert "apt install libgomp1" in import_error_of(copy)


def test_ctest_has_every_test_file(tmp_path):
    if not shutil.which("cmake"):
        absent("cmake")
    tests = Path(__file__).parent
    configure = ["cmake", "-S", tests.parent, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}"]
    subprocess.run(configure, check=True, capture_output=True)
    listed = json.loads(subprocess.check_output(["ctest", "--show-only=json-v1"], cwd=tmp_path))["tests"]
    assert {tests / each["name"] for each in listed} == set(tests.rglob("test_*.py"))
