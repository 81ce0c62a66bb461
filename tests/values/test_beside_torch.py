"""The public functions and `primlet.torch` beside torch's own, on infinities, NaN, signed zeros and large offsets."""

import numpy as np
import pytest
from numpy import inf, nan

import primlet as pl
from tests.support.optional import import_peer
from tests.support.results import result_of

torch = import_peer("torch")
pt, functional = import_peer("primlet.torch"), torch.nn.functional

EDGES = np.array([0.0, -0.0, inf, -inf, nan, 1e30, -1e30, 1e-30, 100, -100], "f4")
VALUES = np.r_[EDGES, np.random.default_rng(0).normal(0, 3, 50).astype("f4")]
ACTIVATIONS = {  # by name and parameters
    ("relu",): torch.relu,
    ("relu", 0.25): lambda x: functional.leaky_relu(x, 0.25),
    ("elu", 1.5): lambda x: functional.elu(x, 1.5),
    ("clip", -1, 6): lambda x: x.clamp(-1, 6),
    ("threshold", 0.5, -3): lambda x: functional.threshold(x, 0.5, -3),
    ("hardsigmoid", 1 / 6, 0.5): functional.hardsigmoid,
    ("soft_relu", 2): lambda x: functional.softplus(x, 2),
    ("logistic",): torch.sigmoid,
    **{("pow", 1, beta): lambda x, beta=beta: x**beta for beta in (0, 1, -3, 2.5)},
    **{(name,): getattr(torch, name) for name in ("abs", "exp", "log", "sqrt", "square", "tanh", "round")},
}
GATED = {  # where torch multiplies an infinity by 0, these have their limits
    ("swish", 1): functional.silu,
    ("mish",): functional.mish,
    ("gelu_erf",): functional.gelu,
    ("gelu_tanh",): lambda x: functional.gelu(x, approximate="tanh"),
    ("hardswish", 1 / 6, 0.5): functional.hardswish,
}


def wide(values):
    return torch.from_numpy(values).double()


def assert_close(actual, expected, floor=2.0**-120):
    np.testing.assert_allclose(actual, expected.detach().float().numpy(), rtol=2e-5, atol=floor)


def expected_of(key):
    expected = (ACTIVATIONS | GATED)[key](wide(VALUES))
    return torch.where(wide(VALUES).isinf(), wide(VALUES).relu(), expected) if key in GATED else expected


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("key", ACTIVATIONS | GATED, ids=str)
def test_an_eltwise_function(engine, key):
    """In the tail of a gelu, torch's own formula cancels even in float64."""
    actual = result_of(engine, pl.eltwise, VALUES, key[0], **dict(zip(("alpha", "beta"), key[1:])))
    assert_close(actual, expected_of(key), 1e-14 if key[0].startswith("gelu") else 2.0**-120)


@pytest.mark.parametrize("key", [("clip", -1, 6), ("threshold", 0.5, -3), ("swish", 1), ("pow", 1, 0)], ids=str)
def test_its_differentiable_form(key):
    for _ in range(2):
        actual = pt.eltwise(torch.from_numpy(VALUES), key[0], **dict(zip(("alpha", "beta"), key[1:])))
        assert_close(actual.numpy(), expected_of(key))


def test_autograd_gives_zero_for_the_root_of_a_rectified_value():
    ours, theirs = (torch.tensor([-1.0, 0.0, 4.0], requires_grad=True) for _ in range(2))
    pt.eltwise(pt.eltwise(ours, "relu"), "sqrt").sum().backward()
    theirs.relu().sqrt().sum().backward()
    assert ours.grad.tolist() == theirs.grad.tolist() == [0, 0, 0.25]


def test_an_integer_tensor_stays_exact():
    x = torch.tensor([2**60 + 1, 2**60 + 5, -(2**63)])
    for high in 2**60 + 3, 2**60 + 2:
        assert torch.equal(pt.eltwise(x, "clip", alpha=0, beta=high), x.clamp(0, high))


def test_a_negative_zero_after_a_positive_one():
    for zero in 0.0, -0.0, 0.0:
        assert pt.threshold(torch.ones(1), 2, zero).signbit().item() == np.signbit(zero)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_narrower_type(dtype):
    x, dtype = torch.from_numpy(np.r_[VALUES, 30 * VALUES]), getattr(torch, dtype)
    held = x.clamp(-448, 448) if dtype is torch.float8_e4m3fn else x  # torch 2.11 does not saturate it yet
    np.testing.assert_array_equal(pl.reorder(x, dtype=dtype).float(), held.to(dtype).float())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_python_factor(dtype):
    x = torch.from_numpy(VALUES / 1000).to(getattr(torch, dtype))
    for number in 65536.0, 0.1, -0.0, 3, inf:
        torch.testing.assert_close(pl.binary(x, number, "mul"), x * number, rtol=0, atol=0, equal_nan=True)


def hard_rows():
    """Each offset on its own, and with one edge value in the row."""
    random = np.random.default_rng(0)
    rows = np.array([0, 3e7, -1e9])[:, None, None] + random.normal(0, 4, (3, 6, 19))
    rows[:, 1:, 3] = [inf, -inf, nan, -0.0, -inf]
    rows[:, -1] = -inf
    return rows.reshape(-1, 19).astype("f4")


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_hard_rows(engine, name):
    x = hard_rows()
    expected = getattr(torch, name)(wide(x), -1)
    assert_close(result_of(engine, getattr(pl, name), x), expected, 2.0**-120 if name == "softmax" else 64 * 2.0**-23)


def test_their_loss(engine):
    x = hard_rows()
    labels = np.random.default_rng(0).choice([0, 3, 18, -100], len(x))
    expected = functional.cross_entropy(wide(x), torch.from_numpy(labels), reduction="none")
    assert_close(result_of(engine, pl.cross_entropy, x, labels, reduction="none"), expected, 64 * 2.0**-23)
