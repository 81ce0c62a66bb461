"""Inputs and exact results for the softmax of the MIOpen and cuDNN fronts."""

import primlet as pl
from primlet.compat.cudnn import SoftmaxAlgorithm, SoftmaxMode
from tests.support import oracle
from tests.support.samples import Mode


def _alg(algorithm):
    return oracle.LOG if algorithm == SoftmaxAlgorithm.LOG else oracle.ACCURATE


def _axis(mode, rank):
    return 1 if mode == SoftmaxMode.CHANNEL else tuple(range(1, rank))


def inputs_for(shape, algorithm, mode, backward, dtype="f32"):
    """They are small enough for FAST to meet ACCURATE's bounds."""
    return Mode(_alg(algorithm), not backward).inputs(shape, _axis(mode, len(shape)), dtype)


def assert_blended(actual, algorithm, mode, alpha, inputs, beta, old):
    blend = {"src_scale": alpha, "post_ops": [pl.SumOp(beta)], "old": old}
    oracle.assert_softmax(actual, *inputs, axis=_axis(mode, actual.ndim), alg=_alg(algorithm), **blend)
