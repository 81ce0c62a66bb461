"""Each kernel family on operands that end where their allocations do, alone and under compute-sanitizer."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import primlet as pl
from tests.support import oracle, row_oracle
from tests.support.maps import Binary, Eltwise, Reorder, expected_map
from tests.support.row_calls import ATTENTION, backward_call, labels_for, pre_ops_for
from tests.support.runner import descriptor
from tests.support.samples import BACKWARD, FORWARD, noise
from tests.support.schedules import SCHEDULES, site_of

pytestmark = pytest.mark.engines("cuda")

ROW_SHAPES = {"staged": (301, 21), "ragged": (9, 1001), "one group": (3, 4097), "cluster": (3, 50257)}


def at_end_of_allocation(engine, array, offset, tag=None):
    memory = pl.Memory(pl.MemoryDesc(array.shape, array.dtype, tag, offset0=offset), engine)
    memory.copy_from(array)
    return memory


@pytest.mark.parametrize("mode", [FORWARD, BACKWARD], ids=str)
@pytest.mark.parametrize("family", [*SCHEDULES, *ROW_SHAPES])
def test_exact_allocations(engine, family, mode):
    engine, impl, shape = (
        (engine, ":rows", ROW_SHAPES[family]) if family in ROW_SHAPES else site_of(engine, family, mode, "bf16")
    )
    inputs = mode.inputs(shape, 1, "bf16")
    interval = oracle.expected(inputs, 1, mode.alg, inputs[0].dtype)
    for offset in (0, 3):
        *sources, output = (
            at_end_of_allocation(engine, each, offset) for each in (*inputs, np.full_like(inputs[0], np.nan))
        )
        pd = descriptor(engine, impl, [each.desc for each in sources], output.desc, 1, mode.alg)
        (pl.SoftmaxForward if mode.is_forward else pl.SoftmaxBackward)(pd)(*sources, output)
        oracle.assert_within(output.numpy(), interval, pd.impl_name)


def attention(x):
    return pl.softmax, [x], pre_ops_for(x, ATTENTION)


def attention_backward(x):
    pre_ops = pre_ops_for(x, ATTENTION)
    function, *inputs = backward_call(pl.softmax, x, **pre_ops)
    return function, inputs, pre_ops | {"diff_bias": np.zeros_like(x[:1])}


def logsumexp(x):
    return pl.logsumexp, [x], pre_ops_for(x)


def loss(x):
    """A label far out of range would show as a stray read of the logits or of the weights."""
    labels = labels_for(x)
    labels[1] = 2**33
    options = {"weight": 1 + abs(noise(x.shape[-1])), "label_smoothing": 0.1, "reduction": "none"}
    return pl.cross_entropy, [x, labels], options


def loss_backward(x):
    _, inputs, options = loss(x)
    return pl.cross_entropy_backward, [*inputs, noise(len(x))], options


@pytest.mark.parametrize("call", [attention, attention_backward, logsumexp, loss, loss_backward])
@pytest.mark.parametrize(
    "shape",
    [(9, 1001), *(pytest.param(each, marks=pytest.mark.full) for each in [(301, 21), (3, 50257), (3, 600_001)])],
    ids=str,
)
def test_exact_allocations_for_fused_rows(engine, shape, call):
    function, inputs, options = call(noise(shape, "bf16"))
    types = dict.fromkeys(("out", "diff_bias"), inputs[0].dtype)
    intervals = row_oracle.expected(function, *inputs, types=types, **options)
    options |= {name: np.full(each.low.shape, -7, types[name]) for name, each in intervals.items()}
    placed = {name: at_end_of_allocation(engine, each, 0) for name, each in options.items() if np.ndim(each)}
    function(*(at_end_of_allocation(engine, each, 0) for each in inputs), **options | placed)
    for name, interval in intervals.items():
        oracle.assert_within(placed[name].numpy(), interval, name)


@pytest.mark.parametrize(
    ("operation", "shapes", "tag"),
    [
        (Eltwise(pl.EltwiseOp("relu")), [(4099,)], "a"),
        (Binary("add"), [(9, 104), (1, 104)], "ab"),
        (Reorder(), [(40, 72)], "ba"),
        (Reorder(), [(24, 19)], "aB16b"),
    ],
    ids=["tail", "broadcast", "transposition", "padding"],
)
def test_exact_allocations_of_a_map(engine, operation, shapes, tag):
    inputs = [noise(shape, "bf16", seed) for seed, shape in enumerate(shapes)]
    for offset in (0, 3):
        sources = [at_end_of_allocation(engine, each, offset) for each in inputs]
        output = at_end_of_allocation(engine, np.full_like(inputs[0], np.nan), offset, tag)
        pd = operation.pd(engine, *(each.desc for each in (*sources, output)), impl=":elementwise")
        operation.primitive(pd)(*sources, output)
        oracle.assert_within(output.numpy(), expected_map(operation, inputs, inputs[0]), pd.impl_name)


@pytest.mark.parametrize("length", [9001, 50257], ids=["one group", "cluster"])
def test_exact_allocations_of_the_sampler(engine, length):
    logits, options = noise((3, length), "bf16"), {"seed": 1, "top_k": np.array([50, 0, 3000]), "top_p": 0.9}
    placed = options | {"top_k": at_end_of_allocation(engine, options["top_k"], 0)}
    tokens = pl.sample(at_end_of_allocation(engine, logits, 0), **placed).numpy()
    np.testing.assert_array_equal(tokens, pl.sample(logits, **options, impl="ref"))


@pytest.mark.full
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(engine, tool):
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("compute-sanitizer is not on the PATH")
    selection = [__file__, "-k", "exact_allocations", "--full", "--engine", engine.name]
    tests = [sys.executable, "-m", "pytest", "-q", *selection]
    options = ["--tool", tool, "--target-processes", "application-only", "--error-exitcode", "9"]
    finished = subprocess.run([sanitizer, *options, *tests], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout[:4000]
    assert "ERROR SUMMARY: 0 errors" in finished.stdout or "SUMMARY: 0 hazards" in finished.stdout
