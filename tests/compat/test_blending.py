"""The softmax that the MIOpen and cuDNN fronts share, through each of them."""

import logging

import numpy as np
import pytest

import primlet as pl
from primlet.compat import cudnn, miopen
from primlet.compat.cudnn import SoftmaxAlgorithm, SoftmaxMode
from tests.support import oracle
from tests.support.blending import assert_blended, inputs_for
from tests.support.samples import noise

FAST, ACCURATE, LOG = SoftmaxAlgorithm
INSTANCE, CHANNEL = SoftmaxMode
SHAPE = (2, 5, 3, 4)


def through_miopen(algorithm, mode, alpha, inputs, beta, output, **options):
    function = miopen.softmax_backward_v2 if len(inputs) == 2 else miopen.softmax_forward_v2
    function(alpha, *inputs, beta, output, algorithm, mode, **options)


def through_cudnn(algorithm, mode, alpha, inputs, beta, output, **options):
    function = cudnn.softmax_backward if len(inputs) == 2 else cudnn.softmax_forward
    function(algorithm, mode, alpha, *inputs, beta, output, **options)


@pytest.fixture(params=[(through_miopen, miopen.BadParmError), (through_cudnn, cudnn.BadParamError)], ids=["mi", "cu"])
def library(request):
    return request.param


@pytest.fixture
def front(library):
    return library[0]


def nans(shape=SHAPE, dtype="f4"):
    return np.full(shape, np.nan, dtype)


def test_the_enums_have_upstreams_values():
    assert (FAST, ACCURATE, LOG, INSTANCE, CHANNEL) == (0, 1, 2, 0, 1)
    assert (miopen.SoftmaxAlgorithm, miopen.SoftmaxMode) == (SoftmaxAlgorithm, SoftmaxMode)


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("mode", SoftmaxMode, ids=lambda each: each.name)
@pytest.mark.parametrize("algorithm", SoftmaxAlgorithm, ids=lambda each: each.name)
def test_every_algorithm_and_mode_blends_with_factors_that_change(front, algorithm, mode, backward):
    inputs, old = inputs_for(SHAPE, algorithm, mode, backward), noise(SHAPE, seed=5)
    for alpha, beta in (0.7, -1.5), (-3, -1.5), (0, np.float32(2)):
        output = old.copy()
        front(algorithm, mode, alpha, inputs, beta, output)
        assert_blended(output, algorithm, mode, alpha, inputs, beta, old)


@pytest.mark.parametrize(("algorithm", "mode", "backward"), [(FAST, INSTANCE, False), (LOG, CHANNEL, True)])
def test_blending_is_one_fused_kernel_on_the_engine_that_is_named(front, engine, caplog, algorithm, mode, backward):
    inputs, old = inputs_for(SHAPE, algorithm, mode, backward), noise(SHAPE, seed=5)
    front(algorithm, mode, 2, inputs, 0.5, old.copy(), engine=engine)
    with caplog.at_level(logging.DEBUG, "primlet"):
        front(algorithm, mode, 2, inputs, 0.5, output := old.copy(), engine=engine)
    assert_blended(output, algorithm, mode, 2, inputs, 0.5, old)
    (line,) = [record.getMessage() for record in caplog.records if record.event == "exec"]
    assert f",{engine.device.compiler}:" in line
    assert "ref:" not in line


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("beta", [0, -0.0, 1e-60])
def test_a_beta_that_is_zero_in_f32_never_reads_the_output(front, beta, backward):
    inputs = inputs_for(SHAPE, ACCURATE, CHANNEL, backward)
    for alpha in 1, 2.5:
        front(ACCURATE, CHANNEL, alpha, inputs, beta, output := nans())
        oracle.assert_softmax(output, *inputs, axis=1, src_scale=alpha)


def test_only_fast_overflows_because_it_skips_the_maximum(front, engine):
    x = np.full(SHAPE, 90, "f4")
    front(FAST, INSTANCE, 2, [x], 0.5, fast := np.zeros_like(x), engine=engine)
    front(ACCURATE, INSTANCE, 2, [x], 0.5, accurate := np.zeros_like(x), engine=engine)
    assert np.isnan(fast).all()
    oracle.assert_softmax(accurate, x, axis=(1, 2, 3), src_scale=2)


@pytest.mark.parametrize("mode", SoftmaxMode, ids=lambda each: each.name)
def test_every_stride_is_honoured_and_gaps_stay(front, mode):
    x, whole = noise((2, 3, 8, 5)).transpose(0, 3, 1, 2)[..., ::2], nans((2, 5, 3, 12))
    front(ACCURATE, mode, 1, [x], 0, whole[..., ::3])
    assert_blended(whole[..., ::3], ACCURATE, mode, 1, [x], 0, None)
    assert np.isnan(whole).sum() == 2 * x.size


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_narrow_floats_are_summed_in_f32(front, dtype):
    x = noise((1, 5000, 1, 1), dtype, spread=0.01)
    front(ACCURATE, INSTANCE, 1, [x], 0, y := nans(x.shape, x.dtype))
    oracle.assert_softmax(y, x, axis=1)


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_the_output_may_be_the_last_input(front, backward):
    inputs = inputs_for(SHAPE, ACCURATE, CHANNEL, backward)
    output = inputs[-1].copy()
    front(ACCURATE, CHANNEL, 2, [*inputs[:-1], output], 3, output)
    assert_blended(output, ACCURATE, CHANNEL, 2, inputs, 3, inputs[-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": [None], "alpha": None}, "x is None"),
        ({"inputs": [noise(SHAPE), None]}, "dy is None"),
        ({"output": None}, "y is None"),
        ({"inputs": [[1.0]]}, "x is a list"),
        ({"alpha": None}, "alpha is None"),
        ({"beta": None}, "beta is None"),
        ({"alpha": np.ones(2)}, "alpha is an array"),
        ({"alpha": np.nan}, "alpha: it is nan"),
        ({"alpha": 1e39}, "alpha: .* in f32 must be finite"),
        ({"beta": np.inf}, "beta: it is inf"),
        ({"algorithm": 3}, "algorithm is 3"),
        ({"algorithm": [1]}, r"algorithm is \[1\]"),
        ({"mode": "CHANNEL"}, "mode is 'CHANNEL'"),
        ({"inputs": [noise(SHAPE, "f16")]}, "x has f16, y has f32"),
        ({"inputs": [noise((1, 5, 3, 4))]}, r"x has \(1, 5, 3, 4\), y has \(2, 5, 3, 4\)"),
        ({"inputs": [noise(SHAPE), np.asfortranarray(noise(SHAPE))]}, "y and dy must have the same strides"),
        ({"inputs": [noise((2, 5))], "output": nans((2, 5))}, r"x has shape \(2, 5\)"),
        ({"output": np.broadcast_to(nans(), SHAPE)}, "read-only"),
        ({"stream": 5}, "no streams"),
    ],
)
def test_a_bad_call_after_a_good_one_has_status_3_and_writes_nothing(library, change, message):
    front, error = library
    call = {"algorithm": ACCURATE, "mode": CHANNEL, "alpha": 2.0, "inputs": [noise(SHAPE)], "beta": 0.0}
    front(**call, output=nans())
    with pytest.raises(error, match=message) as caught:
        front(**call | {"output": (output := nans())} | change)
    assert caught.value.status == 3
    assert isinstance(caught.value, pl.InvalidArgumentError)
    assert np.isnan(output).all()


def test_an_output_that_overlaps_the_input_is_refused(library):
    (front, error), whole = library, noise((3, *SHAPE[1:]))
    front(ACCURATE, CHANNEL, 1, [whole[:2]], 0, nans())
    with pytest.raises(error, match="overlaps"):
        front(ACCURATE, CHANNEL, 1, [whole[:2]], 0, whole[1:])
