"""Every length, and tensors whose offsets pass 32 bits."""

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle
from tests.support.runner import EVERY, check, descriptor, plan_of, with_successors
from tests.support.samples import BACKWARD, FORWARD, noise
from tests.support.schedules import dense_descriptor, longest_resident_row

pytestmark = pytest.mark.full


@pytest.mark.engines("cpu")
@pytest.mark.parametrize("mode", [FORWARD, BACKWARD], ids=str)
def test_every_length(engine, mode):
    for length in range(1, 4098):
        check(engine, EVERY, *mode.inputs((2, length), seed=length))


@pytest.mark.parametrize(("mode", "impl"), [(FORWARD, ":rows"), (BACKWARD, ":rows"), (FORWARD, ":columns")], ids=str)
def test_the_shortest_and_longest_row_of_each_kernel(engine, mode, impl):
    if engine.device.engine == "cpu":
        pytest.skip("it runs every length")
    shapes_by_kernel = {}
    for length in range(2, min(longest_resident_row(engine, mode), 4096) + 1):
        shape = (19, length) if impl == ":rows" else (2, length, 12)
        kernel = plan_of(dense_descriptor(engine, impl, shape, mode)).launches[0].kernel
        shapes_by_kernel.setdefault(kernel, []).append(shape)
    for shapes in shapes_by_kernel.values():
        for shape in {shapes[0], shapes[-1]}:
            check(engine, impl, *mode.inputs(shape, 1), axis=1)


class HugeTensor:
    """f16 rows that repeat with an odd period, so that an offset which wraps around lands on other values."""

    LENGTH, PERIOD = 1024, 16411

    def __init__(self, engine, rows):
        self.engine, self.rows = engine, rows
        self.x = noise((self.PERIOD, self.LENGTH), "f16")
        try:
            self.memory = pl.Memory(pl.MemoryDesc((rows, self.LENGTH), "f16"), engine)
        except pl.EngineError as error:
            pytest.skip(str(error))

    def chunks(self):
        for start in range(0, self.rows, self.PERIOD):
            desc = pl.MemoryDesc((min(self.PERIOD, self.rows - start), self.LENGTH), "f16", offset0=start * self.LENGTH)
            yield pl.Memory(desc, self.engine, buffer=self.memory)

    def fill(self):
        for chunk in self.chunks():
            chunk.copy_from(self.x[: chunk.desc.dims[0]])

    def assert_softmax(self):
        first = next(self.chunks()).numpy()
        oracle.assert_softmax(first, self.x)
        for index, chunk in enumerate(self.chunks()):
            bits = chunk.numpy().view(np.uint16)
            assert np.array_equal(bits, first[: len(bits)].view(np.uint16)), f"chunk {index} differs"


@pytest.mark.parametrize("power", [31, 32])
def test_a_tensor_of_more_elements_than_two_to_the_power(engine, power):
    if power == 32 and engine.device.kind != "gpu":
        pytest.skip("8 GB is for GPUs")
    rows = 2**power // HugeTensor.LENGTH + 1
    desc = pl.MemoryDesc((rows, HugeTensor.LENGTH), "f16")
    pds = [pd for pd in with_successors(descriptor(engine, EVERY, [desc], desc)) if pd.impl_name != "ref:any"]
    if not pds:
        pytest.skip("NumPy would take minutes")
    tensor = HugeTensor(engine, rows)
    for pd in pds if engine.device.kind == "gpu" else pds[:1]:
        tensor.fill()
        pl.SoftmaxForward(pd)(tensor.memory, tensor.memory)
        tensor.assert_softmax()
