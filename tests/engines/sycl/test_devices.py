"""Finding devices, among fakes."""

import os
import sys
from types import SimpleNamespace

import pytest

import primlet as pl
from primlet.engines import engine as engines
from primlet.engines.sycl import devices


def fake(name, backend, kind, vendor="Intel(R) Corporation", driver_version="1.15.39122"):
    return SimpleNamespace(
        name=name,
        driver_version=driver_version,
        backend=SimpleNamespace(name=backend),
        device_type=SimpleNamespace(name=kind),
        sycl_platform=SimpleNamespace(vendor=vendor),
        is_gpu=kind == "gpu",
        has_aspect_fp64=False,
        max_compute_units=512,
        sub_group_sizes=[8, 16, 32],
        max_work_group_size=1024,
        local_mem_size=65536,
    )


CPU = fake("Xeon", "opencl", "cpu")
FIRST, SECOND = fake("Arc", "level_zero", "gpu"), fake("Iris", "level_zero", "gpu")
FIRST_AGAIN = fake("Arc", "opencl", "gpu")
FOREIGN = [fake("GeForce", "opencl", "gpu", "NVIDIA Corporation"), fake("pthread", "opencl", "cpu", "The pocl project")]


@pytest.fixture(autouse=True)
def every_fake_has_the_extension(monkeypatch):
    monkeypatch.setattr(devices, "_converts_to_bf16", lambda device: True)


@pytest.fixture
def uncached_names(monkeypatch):
    monkeypatch.setattr(engines, "_named_runtime", engines._named_runtime.__wrapped__)


@pytest.mark.parametrize(
    ("found", "listed"),
    [
        ([CPU, FIRST_AGAIN, FIRST, SECOND], [FIRST, SECOND, CPU]),
        ([CPU, FIRST_AGAIN], [FIRST_AGAIN, CPU]),
        ([*FOREIGN, CPU], [CPU]),
        ([], []),
    ],
    ids=["Level Zero hides OpenCL", "OpenCL alone", "other vendors", "nothing"],
)
def test_each_intel_gpu_is_listed_once_and_before_the_cpu(monkeypatch, found, listed):
    monkeypatch.setattr(devices, "_found_devices", lambda: found)
    assert devices.usable_devices() == listed


@pytest.mark.parametrize(
    ("kind", "index", "chosen"), [(None, 0, FIRST), ("gpu", 1, SECOND), ("cpu", 0, CPU), (None, 2, CPU)]
)
def test_a_name_selects_by_kind_and_number(monkeypatch, kind, index, chosen):
    monkeypatch.setattr(devices, "_found_devices", lambda: [FIRST, SECOND, CPU])
    assert devices.named(kind, index) is chosen


def test_only_devices_with_siblings_are_numbered():
    listed = [FIRST, SECOND, CPU]
    assert [devices.describe(each, listed).label for each in listed] == ["gpu:0", "gpu:1", "cpu"]
    info = devices.describe(FIRST, [FIRST, CPU])
    assert (info.label, info.name, info.has_f64, info.sub_group_sizes) == ("gpu", "Arc", False, (8, 16, 32))


@pytest.mark.usefixtures("uncached_names")
def test_asking_for_a_gpu_never_gives_the_cpu(monkeypatch):
    monkeypatch.setattr(devices, "usable_devices", lambda: [CPU])
    with pytest.raises(pl.EngineError, match=r"no SYCL gpu number 0 \(found: Xeon\)") as raised:
        pl.Engine("sycl:gpu")
    for advice in ("libze1", "libze-intel-gpu1", "intel-opencl-icd", "23.43", "/dev/dri/renderD*"):
        assert advice in str(raised.value)


@pytest.mark.parametrize("twins", [[FIRST_AGAIN], [FIRST_AGAIN, fake("Iris", "opencl", "gpu")]], ids=len)
def test_a_gpu_under_opencl_has_a_name_of_its_own_beside_level_zero(monkeypatch, twins):
    monkeypatch.setattr(devices, "_found_devices", lambda: [*twins, CPU, FIRST])
    assert devices.identify(FIRST)[0] == "sycl:gpu"
    assert devices.identify(twins[-1])[0] == "sycl:opencl:gpu" + ":1" * (len(twins) > 1)
    assert devices.named("opencl:gpu", len(twins) - 1) is twins[-1]
    monkeypatch.setattr(devices, "_found_devices", lambda: [FIRST_AGAIN, CPU])
    assert devices.identify(FIRST_AGAIN)[0] == "sycl:gpu"


def test_only_a_gpu_is_asked_whether_it_rounds_to_bf16():
    assert [devices.describe(each, []).has_bf16_rounding for each in (FIRST, CPU)] == [True, False]


@pytest.mark.parametrize(
    ("kind", "version", "has_them"),
    [
        *(("gpu", version, True) for version in ("1.3.30049", "1.6.33276+22", "24.26.30049.6", "1.15.39122")),
        *(("gpu", version, False) for version in ("1.3.27642", "23.43.027642", "1.3.0", "1.3", "")),
        ("cpu", "2026.22.40000.0", False),
    ],
)
def test_cache_hints_go_only_to_a_gpu_driver_that_knows_them(kind, version, has_them):
    assert devices.describe(fake("Arc", "opencl", kind, driver_version=version), []).has_cache_controls is has_them


@pytest.mark.engines("sycl")
def test_the_driver_says_which_extensions_it_has(queue):
    from primlet.core.arrays.sycl_abi import has_extension

    assert has_extension(queue.sycl_device, "cl_intel_required_subgroup_size")
    assert not has_extension(queue.sycl_device, "cl_primlet_absent")


def test_a_missing_package_is_named_with_the_remedy_and_the_cpu_stays(monkeypatch):
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(devices.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(devices, "_found_devices", devices._found_devices.__wrapped__)
    monkeypatch.setitem(sys.modules, "dpctl", None)
    for call in (devices.usable_devices, lambda: pl.softmax(SimpleNamespace(__sycl_usm_array_interface__={}))):
        with pytest.raises(pl.EngineError, match=r"needs dpctl.*\[sycl\]"):
            call()
    assert [each.name for each in pl.list_engines() if each.device.engine != "cuda"] == ["cpu"]


@pytest.mark.parametrize("preset", [None, "/opt/intel/oneapi/libintelocl.so"])
@pytest.mark.parametrize("is_in_prefix", [True, False], ids=["venv", "--user"])
def test_the_cpu_runtime_is_exposed_unless_the_shell_has_its_own(monkeypatch, tmp_path, preset, is_in_prefix):
    runtime = tmp_path / "lib" / "libintelocl.so"
    runtime.parent.mkdir()
    runtime.touch()
    path = [] if is_in_prefix else ["", str(tmp_path / "lib" / "python3.13" / "site-packages")]
    prefix = tmp_path if is_in_prefix else tmp_path / "system"
    monkeypatch.setattr(devices, "sys", SimpleNamespace(prefix=str(prefix), path=path))
    monkeypatch.setattr(os, "environ", {"OCL_ICD_FILENAMES": preset} if preset else {})
    devices.expose_cpu_device()
    assert os.environ["OCL_ICD_FILENAMES"] == (preset or str(runtime))


@pytest.mark.engines("sycl")
@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    ("device", "options"),
    [
        (FIRST, "-ze-opt-greater-than-4GB-buffer-required"),
        (FIRST_AGAIN, "-cl-intel-greater-than-4GB-buffer-required"),
        (CPU, ""),
    ],
)
def test_a_gpu_builds_with_64_bit_offsets(device, options):
    from primlet.engines.sycl.programs import build_options

    assert build_options(device) == options
