"""Whether the driver works as the tests assume, asked without primlet. `.ci/check-intel-driver` runs this first."""

import os
import sys

os.environ |= {"CreateMultipleRootDevices": "2", "ZE_ENABLE_VALIDATION_LAYER": "1"}

import dpctl
import dpctl.memory

DEVICE_IDS = {"dg2": "0x4f80", "pvc": "0x0bd5", "bmg": "0xe202", "lnl": "0x6420"}

expected = DEVICE_IDS[os.environ["INTEL_FAMILY"]]
gpus = dpctl.get_devices(backend="level_zero")
if [expected in gpu.name for gpu in gpus] != [True, True]:
    sys.exit(f"the driver lists {[gpu.name for gpu in gpus]}, not two devices {expected}")
dpctl.memory.MemoryUSMDevice(1 << 24, queue=dpctl.SyclQueue(gpus[0])).memset()
with open("/proc/self/maps") as maps:
    loaded = maps.read()
for library in ("libigc", "libze_validation_layer"):
    if library not in loaded:
        sys.exit(f"{library} was not loaded")
