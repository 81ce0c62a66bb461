"""The reference, against published values and other libraries."""

import numpy as np
import pytest
import scipy.special

from primlet.cli.case import ELTWISE_ALGS, USE_DST, Dropout
from primlet.cli.checking import philox
from primlet.cli.checking.activations import activation, derivative
from primlet.cli.checking.reference import epilogue
from primlet.cli.checking.rounding import rounded
from primlet.cli.reading.jobs import read_jobs

POINTS = np.array([-7.3, -2.1, -0.9, -0.2, 0.3, 0.6, 1.1, 2.7, 6.2])
ALPHA, BETA = 0.25, 0.5
KNOWN_VALUES = {
    "relu": [-0.375, 0.375, 2.25],
    "elu": [-0.1942174599629, 0.375, 2.25],
    "tanh": [-0.9051482536449, 0.3583573983508, 0.9780261147388],
    "logistic": [0.1824255238064, 0.5926665999541, 0.9046505351009],
    "exp": [0.2231301601484, 1.454991414618, 9.487735836359],
    "log": [np.nan, -0.9808292530117, 0.8109302162163],
    "sqrt": [np.nan, 0.6123724356958, 1.5],
    "abs": [1.5, 0.375, 2.25],
    "square": [2.25, 0.140625, 5.0625],
    "round": [-2, 0, 2],
    "linear": [0.125, 0.59375, 1.0625],
    "clip": [0.25, 0.375, 0.5],
    "clip_v2": [0.25, 0.375, 0.5],
    "pow": [np.nan, 0.1530931089239, 0.375],
    "soft_relu": [2.092493056559, 2.964481645107, 4.05374912638],
    "swish": [-0.6110001000689, 0.1962826308511, 1.433319287581],
    "mish": [-0.2980997421668, 0.2682685597144, 2.209456757663],
    "gelu_erf": [-0.1002108019033, 0.2423136625023, 2.222494936526],
    "gelu_tanh": [-0.1004284230198, 0.2423077668915, 2.222798670103],
    "hardsigmoid": [0.125, 0.59375, 1],
    "hardswish": [-0.1875, 0.22265625, 2.25],
}
"""At -1.5, 0.375 and 2.25, from torch 2.13 in float64."""


def reference(words, **inputs):
    case = read_jobs(words.split()).jobs[0].case
    return epilogue(case, case.reference(inputs)[case.output_name], {}, None)


def test_onednns_published_row():
    words = "--softmax --ddt=u8 --attr-scales=src:common:8+dst:common:0.25 --attr-post-ops=linear:0.5:2 1x4"
    values = reference(words, src=np.array([1.0, 2, 3, 4]).reshape(1, 4, 1))
    assert rounded(values, "u8").ravel().tolist() == [9, 9, 12, 18]


@pytest.mark.parametrize(
    ("alg", "peer"), [("SOFTMAX", scipy.special.softmax), ("LOGSOFTMAX", scipy.special.log_softmax)]
)
def test_softmax_agrees_with_scipy_and_its_gradient_with_a_difference_quotient(alg, peer):
    x, dy, direction = np.random.default_rng(0).normal(size=(3, 2, 5, 3))
    y = reference(f"--softmax --alg={alg} --sdt=f64 2x5x3", src=x)
    np.testing.assert_allclose(y, peer(x, axis=1), rtol=1e-14)
    dx = reference(f"--softmax --alg={alg} --sdt=f64 --dir=BWD_D 2x5x3", dst=y, diff_dst=dy)
    quotient = (peer(x + 1e-6 * direction, axis=1) - peer(x - 1e-6 * direction, axis=1)) / 2e-6
    np.testing.assert_allclose(np.sum(dx * direction), np.sum(dy * quotient), rtol=1e-7)


@pytest.mark.parametrize("alg", [alg for alg in ELTWISE_ALGS if not alg.endswith(USE_DST)])
def test_each_activation_gives_the_known_answers(alg):
    with np.errstate(invalid="ignore"):
        values = activation(alg, np.array([-1.5, 0.375, 2.25]), ALPHA, BETA)
    np.testing.assert_allclose(values, KNOWN_VALUES[alg], rtol=1e-12)


@pytest.mark.parametrize("alg", [alg for alg in ELTWISE_ALGS if alg != "round"])
def test_each_derivative_agrees_with_a_difference_quotient(alg):
    s = np.abs(POINTS) if alg.startswith(("sqrt", "log", "pow")) else POINTS
    quotient = (activation(alg, s + 1e-6, ALPHA, BETA) - activation(alg, s - 1e-6, ALPHA, BETA)) / 2e-6
    data = activation(alg, s, ALPHA, BETA) if alg.endswith(USE_DST) else s
    np.testing.assert_allclose(derivative(alg, data, ALPHA, BETA), quotient, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "values", "stored"),
    [
        ("s8", [2.5, 3.5, -300, np.nan], [2, 4, -128, 0]),
        ("s32", [3e9, -np.inf], [2**31 - 1, -(2**31)]),
        ("f16", [65519, 65520], [65504, np.inf]),
        ("f8_e4m3", [464, 465], [448, 448]),
    ],
)
def test_rounding(dtype, values, stored):
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(rounded(np.array(values), dtype), stored)


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_the_known_answers(counter, key, words):
    assert philox.philox(counter, key) == words


def test_dropout_keeps_an_element_whose_word_is_above_the_probability():
    assert philox.kept(Dropout(0.65), np.arange(4)).tolist() == [False, True, True, False]
