"""The eltwise functions under torch's names."""

from unittest import mock

import numpy as np
import pytest

import primlet as pl
from primlet import extend
from primlet.core.post_ops import TORCH_NAMES
from primlet.kernels.formulas.eltwise import ELTWISE
from tests.support.optional import import_peer

torch = import_peer("torch")

X = np.r_[0.0, -0.0, 6.0, np.random.default_rng(0).uniform(-4, 8, 40)].astype("f4")  # the kinks come first


@pytest.mark.parametrize(
    ("name", "alpha"), [*((name, None) for name in TORCH_NAMES), ("softplus", 2.5), ("leaky_relu", 0.3)]
)
def test_it_is_torchs_function_and_gradient(name, alpha):
    x = torch.from_numpy(X).double().requires_grad_()
    y = getattr(torch.nn.functional, name)(x, *[alpha] * (alpha is not None))
    y.backward(torch.full_like(y, 3))
    np.testing.assert_allclose(pl.eltwise(X, name, alpha=alpha), y.detach(), rtol=2e-6)
    np.testing.assert_allclose(pl.eltwise_backward(X, 3.0, name, alpha=alpha), x.grad, rtol=2e-5)
    np.testing.assert_allclose(pl.binary(X, 1, "mul", post_ops=[pl.EltwiseOp(name, alpha)]), y.detach(), rtol=2e-6)


def test_a_primitive_has_onednns_name():
    desc = pl.MemoryDesc.of(X)
    assert "alg:swish alpha:1 " in str(pl.EltwiseForward.pd("cpu", desc, desc, "silu"))
    assert pl.EltwiseOp("leaky_relu") == pl.EltwiseOp("relu", 0.01)


def test_relu6_keeps_integers():
    y = pl.eltwise(np.array([-(2**62), 3, 2**62]), "relu6")
    assert (y.dtype, y.tolist()) == (np.int64, [0, 3, 6])


@pytest.mark.parametrize(
    ("name", "parameter", "advice"),
    [("silu", "alpha", "it has no parameters"), ("relu6", "beta", "it has no"), ("softplus", "beta", "pass .* alpha")],
)
def test_a_parameter_that_it_does_not_take_is_refused(name, parameter, advice):
    with pytest.raises(pl.InvalidArgumentError, match=f"^{name} does not take {parameter}=2.0; {advice}"):
        pl.eltwise(X, name, **{parameter: 2})


def test_an_activation_from_outside_may_take_the_name():
    with mock.patch.dict(TORCH_NAMES), mock.patch.dict(ELTWISE):
        extend.add_activation("relu6", lambda math, s, alpha: s * alpha)
        np.testing.assert_array_equal(pl.eltwise(X, "relu6", alpha=2), 2 * X)
