"""What the MIOpen front has beyond the softmax that it shares with cuDNN's."""

import numpy as np
import pytest

import primlet as pl
from primlet.compat import miopen
from primlet.compat.miopen import SoftmaxAlgorithm, SoftmaxMode
from tests.support.blending import assert_blended, inputs_for
from tests.support.samples import noise

SHAPE = (2, 5, 3, 4)
DEFAULTS = SoftmaxAlgorithm.ACCURATE, SoftmaxMode.CHANNEL


@pytest.mark.parametrize("function", [miopen.softmax_forward, miopen.softmax_backward])
def test_the_plain_calls_mean_accurate_and_channel(function):
    *others, last = inputs_for(SHAPE, *DEFAULTS, function is miopen.softmax_backward)
    inputs, old = [*others, last + 100], noise(SHAPE, seed=5)  # where FAST would overflow
    function(2, *inputs, 3, output := old.copy())
    assert_blended(output, *DEFAULTS, 2, inputs, 3, old)


def test_the_descriptor_is_a_record_that_checks_nothing():
    desc = miopen.SoftmaxDescriptor()
    assert desc.get() == (1, 0, *DEFAULTS)
    desc.set(0.5, None, 7, SoftmaxMode.INSTANCE)
    assert desc.get() == (0.5, None, 7, SoftmaxMode.INSTANCE)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.empty((1, 1, 1, 1), "f2"), "Tensor types do not match."),
        (np.empty((1, 1, 1, 1), "f4"), "Tensor dimension lengths do not match."),
    ],
)
def test_types_are_compared_before_shapes_in_upstreams_words(y, message):
    with pytest.raises(miopen.BadParmError, match=f"^{message}"):
        miopen.softmax_forward(1, noise(SHAPE), 0, y)
    with pytest.raises(miopen.BadParmError, match=f"^{message}"):
        miopen.softmax_backward(1, noise(SHAPE), noise(SHAPE), 0, y)


def test_only_rank_4_is_taken():
    with pytest.raises(miopen.BadParmError, match=r"must be \(N, C, H, W\)"):
        miopen.softmax_forward(1, noise((*SHAPE, 2)), 0, noise((*SHAPE, 2)))


@pytest.mark.parametrize("dtype", ["f64", "s8"])
def test_another_type_has_status_6(dtype):
    with pytest.raises(miopen.NotImplementedStatusError, match=f"x is {dtype}") as caught:
        miopen.softmax_forward(1, noise(SHAPE, dtype), 0, noise(SHAPE, dtype))
    assert caught.value.status == 6
    assert isinstance(caught.value, pl.UnimplementedError)
