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
