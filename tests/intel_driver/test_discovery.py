"""What the driver says of each family, and set-ups that go wrong."""

import os
from dataclasses import replace

import pytest

import primlet as pl
from tests.support.devices import ARC_A, ARC_B, MAX
from tests.support.processes import run_script

DESCRIBED = {"dg2": ARC_A, "pvc": MAX, "bmg": ARC_B, "lnl": replace(ARC_B, compute_units=64)}
LIBRARIES = "root/usr/lib/x86_64-linux-gnu"
PRELUDE = """
import numpy as np, primlet as pl

def names():
    return [each.name for each in pl.list_engines() if each.device.engine == "sycl"]

def launch(engine):
    result = pl.softmax(pl.Memory(pl.MemoryDesc((64, 1024), "f32"), engine))
    result.engine.wait()
    return result.engine.name
"""


def test_the_gpu_is_as_the_other_tests_describe_it(engine, family):
    assert engine.device == replace(DESCRIBED[family], name=engine.device.name, compiler=engine.device.compiler)


def test_the_gpu_comes_first(engine):
    assert [each.name for each in pl.list_engines() if each.device.engine == "sycl"] == ["sycl:gpu", "sycl:cpu"]
    assert pl.Engine("sycl") == engine


def test_two_gpus_are_numbered_and_do_not_mix():
    script = """
print(*names(), launch("sycl:gpu:1"), launch("sycl:gpu"))
x, y = (pl.Memory(pl.MemoryDesc((64, 1024), "f32"), f"sycl:gpu:{index}") for index in (0, 1))
try:
    pl.softmax(x, out=y)
except pl.InvalidArgumentError as error:
    print(error)
"""
    listed, refusal = run_script(PRELUDE + script, CreateMultipleRootDevices="2").splitlines()
    assert listed == "sycl:gpu:0 sycl:gpu:1 sycl:cpu sycl:gpu:1 sycl:gpu:0"
    assert "runs on sycl:gpu:0 but dst is on sycl:gpu:1" in refusal


def test_the_gpu_under_opencl_is_not_listed_and_has_its_own_name(download):
    script = """
import dpctl
twin = pl.Engine(dpctl.SyclQueue("opencl:gpu"))
print(*names(), twin.name, launch(twin.name))
"""
    runtimes = f"{download / LIBRARIES}/intel-opencl/libigdrcl.so:{os.environ['OCL_ICD_FILENAMES']}"
    printed = run_script(PRELUDE + script, OCL_ICD_FILENAMES=runtimes)
    assert printed == "sycl:gpu sycl:cpu sycl:opencl:gpu sycl:opencl:gpu\n"


def test_debians_opencl_loader_does_not_hide_the_cpu_device(download):
    printed = run_script(PRELUDE + "print(*names())", LD_LIBRARY_PATH=str(download / "debian-opencl"))
    assert printed == "sycl:gpu sycl:cpu\n"


def test_a_gpu_that_does_not_open_says_so_and_leaves_the_cpu_device(family, download):
    if family not in ("bmg", "lnl"):
        pytest.skip("only SYCL's adapter for the newer families gives up without .ci/resident.c")
    script = """
from primlet.cli.main import main
print(*names(), pl.softmax(np.zeros(2, "f4"), engine="sycl:cpu"))
main(["info"])
"""
    unmended = str(download / LIBRARIES / "libze_intel_gpu.so.1")
    first, *info = run_script(PRELUDE + script, ZE_ENABLE_ALT_DRIVERS=unmended).splitlines()
    assert first == "sycl:cpu [0.5 0.5]"
    assert any("is listed but does not open" in line for line in info)
