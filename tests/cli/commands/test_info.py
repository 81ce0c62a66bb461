"""`primlet info` and `primlet cache`."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from primlet.cli.commands import info
from primlet.engines.engine import sycl_queue
from tests.support.processes import run_script


def test_info_names_each_engine_its_device_the_versions_and_the_cache(primlet, engine):
    done = primlet("info")
    assert re.search(f"^{engine.name} +ready +{re.escape(engine.device.name)}", done.out, re.MULTILINE)
    assert f"numpy {np.__version__}" in done.out
    assert primlet("cache").lines[0] in done.lines


@pytest.mark.engines("sycl")
def test_info_names_a_sycl_devices_driver_and_compiler(primlet, engine):
    (line,) = (line for line in primlet("info").lines if line.startswith(f"{engine.name} "))
    driver = sycl_queue(engine).sycl_device.driver_version
    assert line.endswith(f" driver {driver}, compiler: {engine.device.compiler}")


def test_info_gives_an_intel_gpus_memory_and_backend():
    backend = SimpleNamespace(name="level_zero")
    gpu = SimpleNamespace(is_gpu=True, global_mem_size=12 << 30, backend=backend, driver_version="1.6.3")
    assert list(info._sycl_facts(gpu)) == ["12 GiB of memory", "Level Zero driver 1.6.3"]


def test_info_says_what_to_install_for_a_missing_engine():
    out = run_script(
        """
        import sys
        sys.modules["dpctl"] = sys.modules["cuda"] = None
        from primlet.cli.main import main
        sys.exit(main(["info"]))
        """
    )
    assert re.search(r"^cuda +missing .*pip install '\.\[cuda\]'$", out, re.MULTILINE)
    assert re.search(r"^sycl +missing +the sycl engine needs", out, re.MULTILINE)


def test_cache_counts_the_kernels_and_clears_them(primlet, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLET_CACHE_DIR", str(tmp_path / "[kernels]"))
    run_script("import primlet; primlet.softmax([1.0, 2.0])")
    folder, usage = primlet("cache").lines
    assert folder == f"kernel cache: {tmp_path / '[kernels]'}"
    assert re.fullmatch(r"1 kernels, [0-9.]+ (bytes|KiB) of 256 MiB", usage)
    assert primlet("cache clear").lines == ["removed 1 kernels", folder, "0 kernels, 0 bytes of 256 MiB"]


def test_cache_says_why_it_is_unusable(primlet, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLET_CACHE_DIR", str(tmp_path))
    tmp_path.chmod(0o777)
    assert "new kernels are not kept: others can write" in primlet("cache").out
