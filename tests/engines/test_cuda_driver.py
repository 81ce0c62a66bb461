"""What the cuda engine says of a driver that it cannot use. A stand-in answers, so no GPU is needed."""

import pytest

import primlet as pl
from primlet.engines.cuda import devices
from tests.support.optional import import_peer


@pytest.fixture
def driver_for(monkeypatch):
    cu = import_peer("cuda.bindings.driver")
    success = cu.CUresult.CUDA_SUCCESS

    def pretend(version):
        monkeypatch.setattr(cu, "cuInit", lambda flags: (success,))
        monkeypatch.setattr(cu, "cuDriverGetVersion", lambda: (success, version))
        monkeypatch.setattr(cu, "cuDeviceGetCount", lambda: (success, 3))

    return pretend


@pytest.mark.parametrize(("version", "named"), [(11080, "11.8"), (12000, "12.0")])
def test_a_driver_that_is_too_old_is_named_with_the_remedy(driver_for, version, named):
    driver_for(version)
    with pytest.raises(pl.EngineError, match=rf"driver is for CUDA {named}, .* needs 12\.1 .* install driver 530"):
        devices.device_count.__wrapped__()


@pytest.mark.parametrize("version", [12010, 13000])
def test_drivers_for_cuda_12_and_13_serve(driver_for, version):
    driver_for(version)
    assert devices.device_count.__wrapped__() == 3


@pytest.mark.parametrize(("capability", "cluster_size"), [((9, 0), 16), ((12, 0), 8), ((7, 0), None)])
def test_a_gpu_is_described_by_its_attributes_unless_it_is_too_old(monkeypatch, capability, cluster_size):
    cu = import_peer("cuda.bindings.driver")
    success = cu.CUresult.CUDA_SUCCESS
    values = dict(zip(["COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR"], capability))
    values |= {"MULTIPROCESSOR_COUNT": 132, "WARP_SIZE": 32, "MAX_THREADS_PER_BLOCK": 1024, "CLUSTER_LAUNCH": 1}
    answers = {getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"): value for name, value in values.items()}
    monkeypatch.setattr(devices, "device_count", lambda: 1)
    monkeypatch.setattr(cu, "cuDeviceGetName", lambda length, index: (success, b"Stand-in\0  "))
    monkeypatch.setattr(cu, "cuDeviceGetAttribute", lambda attribute, index: (success, answers[attribute]))
    if cluster_size is None:
        with pytest.raises(pl.EngineError, match=r"Stand-in has compute capability \(7, 0\)"):
            devices.describe(0)
    else:
        device = devices.describe(0)
        assert (device.name, device.compute_units, device.max_cluster_size) == ("Stand-in", 132, cluster_size)
