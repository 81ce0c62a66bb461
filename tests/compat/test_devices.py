"""Each front on arrays that lie on a device, with `stream=`. Every call is made twice, as the second skips checks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest

from primlet.compat import baracuda, cudnn, migraphx, miopen, tvm
from primlet.engines.engine import runtime_of
from tests.support import oracle
from tests.support.optional import import_peer
from tests.support.samples import noise

X = noise((2, 5, 12, 1))
ACCURATE, CHANNEL = cudnn.SoftmaxAlgorithm.ACCURATE, cudnn.SoftmaxMode.CHANNEL
SOFTMAXES = {
    "miopen": lambda x, y, stream: miopen.softmax_forward(1, x, 0, y, stream=stream),
    "cudnn": lambda x, y, stream: cudnn.softmax_forward(ACCURATE, CHANNEL, 1, x, 0, y, stream=stream),
    "tvm": lambda x, y, stream: tvm.softmax_forward(x, y, 1, stream=stream),
    "migraphx": lambda x, y, stream: migraphx.softmax(y, x, stream=stream),
}


class Library(NamedTuple):
    upload: Callable[[np.ndarray], Any]
    download: Callable[[Any], np.ndarray]
    stream: Any
    wait: Callable[[], Any]

    def results(self, call, x):
        for _ in range(2):
            source, target = self.upload(x), self.upload(np.full_like(x, np.nan))
            self.wait()  # on cuda, the order of two streams is the caller's business
            call(source, target, self.stream)
            self.wait()
            yield self.download(target)


def libraries_of(engine):
    if engine.device.engine == "sycl":
        dpctl, dpnp, queue = import_peer("dpctl"), import_peer("dpnp"), runtime_of(engine).queue
        side = dpctl.SyclQueue(queue.sycl_context, queue.sycl_device)
        yield Library(lambda x: dpnp.asarray(x, sycl_queue=queue), dpnp.asnumpy, side, engine.wait)
        return
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    with torch.cuda.device(engine.name):
        yield Library(lambda x: torch.from_numpy(x).cuda(), lambda y: y.cpu().numpy(), torch.cuda.Stream(), engine.wait)
        yield Library(cupy.asarray, cupy.asnumpy, cupy.cuda.Stream(non_blocking=True), engine.wait)


@pytest.mark.engines("sycl", "cuda")
@pytest.mark.parametrize("call", SOFTMAXES.values(), ids=SOFTMAXES)
def test_a_softmax_runs_where_its_arrays_lie_and_never_reads_its_output(engine, call):
    for library in libraries_of(engine):
        for y in library.results(call, X):
            oracle.assert_softmax(y, X, axis=1)


@pytest.mark.engines("sycl", "cuda")
def test_a_plan_takes_a_device_array_and_a_view_of_one(engine):
    x = noise(100)
    plan = baracuda.UnaryParamPlan.select(baracuda.UnaryParamDescriptor(baracuda.UnaryKind.POWI, (100,), "f32", (2, 0)))

    def call(source, target, stream):
        plan.run(source, baracuda.TensorView(target, (100,), (1,)), stream=stream)

    for library in libraries_of(engine):
        for y in library.results(call, x):
            np.testing.assert_array_equal(y, x * x)


@pytest.mark.engines("cuda")
def test_tvms_global_function_takes_tensors_on_the_gpu(engine):
    ffi = import_peer("tvm_ffi")
    tvm.register()

    def call(x, y, stream):
        x, y = ffi.from_dlpack(x), ffi.from_dlpack(y)
        with ffi.use_raw_stream(x.device, runtime_of(engine).native_stream(stream)):
            ffi.get_global_func("tvm.contrib.cudnn.softmax.forward")(x, y, 1)

    for library in libraries_of(engine):
        for y in library.results(call, X):
            oracle.assert_softmax(y, X, axis=1)
