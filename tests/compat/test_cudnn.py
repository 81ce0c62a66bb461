"""The cuDNN front's own rules, and on an NVIDIA GPU, its results beside the real cuDNN's."""

import numpy as np
import pytest

import primlet as pl
from primlet.bench.peers.cudnn import nchw_softmax
from primlet.compat import cudnn
from primlet.compat.cudnn import SoftmaxAlgorithm, SoftmaxMode
from tests.support.blending import assert_blended, inputs_for
from tests.support.optional import import_peer
from tests.support.samples import noise

ACCURATE, (INSTANCE, CHANNEL) = SoftmaxAlgorithm.ACCURATE, SoftmaxMode
SHAPE = (3, 7, 5, 4)


def beside_cudnn(engine, algorithm, mode, alpha, inputs, beta, old):
    """Ours is held to the exact result first, so a failure says which of the two is off."""
    torch, backward = import_peer("torch"), len(inputs) == 2
    with torch.cuda.device(engine.name):
        *operands, ours, theirs = (torch.from_numpy(each).cuda() for each in (*inputs, old, old))
        front = cudnn.softmax_backward if backward else cudnn.softmax_forward
        front(algorithm, mode, alpha, *operands, beta, ours)
        nchw_softmax(SHAPE, "f32", algorithm, mode, alpha, beta, backward=backward)(*operands, theirs)
        torch.cuda.synchronize()
    ours, theirs = ours.cpu().numpy(), theirs.cpu().numpy()
    assert_blended(ours, algorithm, mode, alpha, inputs, beta, old)
    # cuDNN states no accuracy. Blends and gradients cancel, so the absolute part is for terms of up to about 30.
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5 if beta or backward else 0, equal_nan=False)


@pytest.mark.engines("cuda")
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("mode", SoftmaxMode, ids=lambda each: each.name)
@pytest.mark.parametrize("algorithm", SoftmaxAlgorithm, ids=lambda each: each.name)
def test_every_algorithm_and_mode_blends_as_the_real_cudnn_does(engine, algorithm, mode, backward):
    inputs = inputs_for(SHAPE, algorithm, mode, backward)
    for alpha, beta in (0.75, -1.5), (-2.0, 0.25):
        beside_cudnn(engine, algorithm, mode, alpha, inputs, beta, noise(SHAPE, seed=5, spread=0.1))


@pytest.mark.engines("cuda")
@pytest.mark.parametrize(("mode", "backward"), [(CHANNEL, False), (INSTANCE, True)])
def test_neither_we_nor_the_real_cudnn_read_the_output_if_beta_is_0(engine, mode, backward):
    inputs = inputs_for(SHAPE, ACCURATE, mode, backward)
    beside_cudnn(engine, ACCURATE, mode, 1.0, inputs, 0.0, np.full(SHAPE, np.nan, "f4"))


def test_f64_tensors_get_f64_factors():
    x, old = noise(SHAPE, "f64"), noise(SHAPE, "f64", seed=5)
    for alpha, beta in (0.1, 1 / 3), (1e300, 1e299):
        cudnn.softmax_forward(ACCURATE, CHANNEL, alpha, x, beta, y := old.copy())
        assert_blended(y, ACCURATE, CHANNEL, alpha, [x], beta, old)


@pytest.mark.parametrize("mode", SoftmaxMode, ids=lambda each: each.name)
@pytest.mark.parametrize(
    "x", [noise((2, 3, 4, 3, 2)).T, noise((3, 4, 2, 3, 1, 2))[:, ::2]], ids=["rank 5, reversed", "rank 6, gaps in C"]
)
def test_rank_5_takes_any_layout_and_higher_ranks_packed_spatial_dimensions(x, mode):
    cudnn.softmax_forward(ACCURATE, mode, 1, x, 0, y := np.full(x.shape, np.nan, "f4"))
    assert_blended(y, ACCURATE, mode, 1, [x], 0, None)


@pytest.mark.parametrize(
    ("x", "message"), [(noise((2,) * 6).T, "spatial dimensions must be packed"), (noise(SHAPE, "s8"), "x is s8")]
)
def test_what_cudnn_does_not_support_has_status_9(x, message):
    with pytest.raises(cudnn.NotSupportedError, match=message) as caught:
        cudnn.softmax_forward(ACCURATE, CHANNEL, 1, x, 0, x.copy())
    assert caught.value.status == 9
    assert isinstance(caught.value, pl.UnimplementedError)
