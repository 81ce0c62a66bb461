"""What the C launcher hands to the CUDA driver. Python functions stand in for the driver's, so no GPU is needed."""

import ctypes
import struct
from ctypes import CFUNCTYPE, POINTER, c_int, c_void_p
from math import inf
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import primlet as pl
from primlet.core.arrays.host import NumpyKind
from primlet.engines import _launcher
from primlet.engines.engine import runtime_of
from primlet.primitives.binding import Binding
from tests.support.devices import H100, described
from tests.support.optional import import_peer
from tests.support.runner import plan_of

OURS, ANOTHER, GREEN, STREAM = 0x1000, 0x2000, 0x2800, 0x3000
PARAMETERS = "QiQfdq"  # an address, a fixed length, an address, and three scalars
INVALID_VALUE = 1


class Driver:
    def __init__(self, context, launch_status=0, parameters=PARAMETERS):
        self.cu = import_peer("cuda.bindings.driver")
        self.contexts, self.launches, self.launch_status, self.parameters = [context], [], launch_status, parameters
        self.functions = [
            CFUNCTYPE(c_int, POINTER(c_void_p))(self.current_context),
            CFUNCTYPE(c_int, c_void_p)(lambda context: self.contexts.append(context) or 0),
            CFUNCTYPE(c_int, c_void_p)(lambda result: self.contexts.pop() and 0),
            CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(c_void_p), c_void_p)(self.launch),
        ]
        self.addresses = [ctypes.cast(each, c_void_p).value for each in self.functions]

    def current_context(self, result):
        result[0] = self.contexts[-1]
        return 0

    def launch(self, address, function, pointers, extra):
        seen = self.cu.CUlaunchConfig(address)  # NVIDIA's own layout reads what ours wrote
        values = [struct.unpack_from(each, ctypes.string_at(at, 8))[0] for each, at in zip(self.parameters, pointers)]
        self.launches.append((self.contexts[-1], int(seen.hStream), function, seen.gridDimX, seen.numAttrs, values))
        return self.launch_status

    def job(self):
        """Two kernels, 101 and 102, with 1 and 2 blocks and attributes."""
        configurations = [self.cu.CUlaunchConfig() for _ in range(2)]
        for count, each in enumerate(configurations, 1):
            each.gridDimX = each.numAttrs = count
        from primlet.engines.cuda.launcher import CudaJob

        first, second = (each.getPtr() for each in configurations)
        return CudaJob(
            b"QQfdq",
            struct.pack("5H", 2, 0, 3, 4, 5),
            struct.pack("6q", 0, 77, 0, 0, 0, 0),
            struct.pack("10P", *self.addresses, OURS, 2, first, 101, second, 102),
            lambda: self.contexts[-1] == GREEN,
            configurations,
        )


@pytest.mark.parametrize("context", [OURS, ANOTHER, None])
def test_each_kernel_gets_its_arguments_in_our_context_and_the_thread_keeps_its_own(context):
    driver = Driver(context)
    assert _launcher.run_job(driver.job(), STREAM, (2**63 + 16, 32), (0.25, 0.1, -(2**63))) == 0
    values = [32, 77, 2**63 + 16, 0.25, 0.1, -(2**63)]
    assert driver.launches == [(OURS, STREAM, 101, 1, 1, values), (OURS, STREAM, 102, 2, 2, values)]
    assert driver.contexts == [context]


def test_a_green_context_that_is_current_stays_so_for_the_launch():
    driver = Driver(GREEN)
    assert _launcher.run_job(driver.job(), 0, (16, 32), (0.25, 0.1, 1)) == 0
    assert [launch[:2] for launch in driver.launches] == [(GREEN, 0)] * 2


def test_the_values_of_a_real_plan_reach_their_parameters(monkeypatch):
    desc = pl.MemoryDesc((2, 1 << 20), "f32")
    attr = pl.Attr(scales=("src", "dst"), post_ops=[pl.EltwiseOp("linear", 0.5, 1e300)])
    plan = plan_of(pl.SoftmaxForward.pd(described(H100), desc, desc, attr=attr, impl=":long"))
    formats = {name: dtype.numpy.char if dtype else "Q" for name, dtype in plan.launches[0].kernel.parameters}
    driver = Driver(OURS, parameters=formats.values())
    from primlet.engines.cuda import launcher

    entry_points = dict(
        zip(("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuLaunchKernelEx"), driver.addresses)
    )
    monkeypatch.setattr(launcher, "entry_point", entry_points.get)
    context = SimpleNamespace(
        handle=OURS, capability=(9, 0), load_kernel=lambda spec: 101, has_green_context_current=None
    )
    assert _launcher.run_job(launcher._job(context, plan), STREAM, (16, 32), (0.25, 4.0, 48)) == 0

    given = {"src": 16, "dst": 32, "src_scale": 0.25, "dst_scale": 4.0, "scratch": 48, "post_ops[0].beta": inf}
    values = [(plan.arguments | given)[name] for name in formats]
    assert driver.launches == [(OURS, STREAM, 101, each.groups, 1, values) for each in plan.launches]


def test_a_refused_launch_is_reported_and_is_the_last():
    driver = Driver(ANOTHER, launch_status=INVALID_VALUE)
    assert _launcher.run_job(driver.job(), STREAM, (16, 32), (0.25, 0.1, 1)) == INVALID_VALUE
    assert (len(driver.launches), driver.contexts) == (1, [ANOTHER])


@pytest.mark.parametrize(("scalars", "error"), [((0.25, 0.1), IndexError), ((0.25, "0.1", 1), TypeError)])
def test_nothing_is_launched_with_a_missing_or_unreadable_scalar(scalars, error):
    driver = Driver(OURS)
    with pytest.raises(error):
        _launcher.run_job(driver.job(), STREAM, (16, 32), scalars)
    assert driver.launches == []


@pytest.mark.parametrize("classes", [64, 32000], ids=["plain", "with scratch and clusters"])
@pytest.mark.parametrize("is_backward", [False, True])
def test_a_repeated_loss_hands_the_driver_what_its_first_call_did(monkeypatch, classes, is_backward):
    """The described GPU takes the host's arrays as its own, and nothing runs."""
    driver, engine, formats, workspace = Driver(OURS), described(H100), [], np.empty(1 << 16, np.uint8)
    from primlet.engines.cuda import launcher, streams

    def load_kernel(spec):
        formats.append([dtype.numpy.char if dtype else "Q" for _, dtype in spec.parameters])
        return len(formats)

    def launch(address, function, *rest):
        driver.parameters = formats[function - 1]
        return driver.launch(address, function, *rest)

    launch = type(driver.functions[-1])(launch)
    addresses = [*driver.addresses[:-1], ctypes.cast(launch, c_void_p).value]
    context = SimpleNamespace(handle=OURS, capability=(9, 0), load_kernel=load_kernel, has_green_context_current=None)
    monkeypatch.setattr(launcher, "entry_point", dict(zip(launcher._ENTRY_POINTS, addresses)).get)
    monkeypatch.setattr(launcher, "is_green", lambda stream: False)
    monkeypatch.setattr(streams, "DEFAULT_STREAM", STREAM)
    monkeypatch.setattr(runtime_of(engine), "compile", lambda plan: launcher.CudaExecutable(context, plan))
    monkeypatch.setattr(runtime_of(engine), "reaches", lambda place: True)
    monkeypatch.setattr(NumpyKind, "allocator", lambda self, like, shape, *_: lambda: workspace[: shape[0]])
    x, labels = np.zeros((8, classes), np.float32), np.zeros(8, np.int64)
    options = {
        "temperature": 0.5,
        "out": np.empty_like(x) if is_backward else np.empty((), np.float32),
        "engine": engine,
    }
    function, arguments = (pl.cross_entropy_backward, [3]) if is_backward else (pl.cross_entropy, [])

    function(x, labels, *arguments, **options)
    first, driver.launches = driver.launches, []
    with mock.patch.object(Binding, "run", side_effect=AssertionError):
        function(x, labels, *arguments, **options)
    assert driver.launches == first
    assert len(first) == len(formats) > 1
    assert all(stream == STREAM and 0.5 in values for _, stream, *_, values in first)
    driver.launch_status = INVALID_VALUE
    with pytest.raises(pl.EngineError, match="CUDA_ERROR_INVALID_VALUE"):
        function(x, labels, *arguments, **options)
