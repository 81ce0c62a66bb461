"""`reduce` beside NumPy, and what it and `Reduction` refuse and print."""

import pickle
import re

import numpy as np
import pytest

import primlet as pl
from primlet import MemoryDesc
from tests.support.devices import ARC_A, described
from tests.support.results import result_of

IN_NUMPY = {"max": np.max, "min": np.min, "sum": np.sum, "mul": np.prod, "mean": np.mean}
X = np.random.default_rng(0).integers(-9, 9, (3, 4, 1, 5)).astype("f4")


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, -1, 2, (3, 0), ()], ids=str)
def test_any_axes(engine, axis, keepdims):
    y = result_of(engine, pl.reduce, X, "sum", axis, keepdims=keepdims)
    expected = X.sum(axis, keepdims=keepdims)
    assert y.tolist() == expected.tolist() or (axis is None and y.tolist() == [expected])  # a Memory is never 0-d


@pytest.mark.parametrize("view", [X.T, X[::-1, ::2], np.broadcast_to(X, (3, 4, 6, 5))], ids=["T", "steps", "broadcast"])
def test_any_strides(view):
    np.testing.assert_array_equal(pl.reduce(view, "max", (0, 2)), view.max((0, 2)))


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u2", "i4", "u8", "?"])
@pytest.mark.parametrize("alg", IN_NUMPY)
def test_types_and_values_are_numpys(alg, dtype):
    x = np.array([[1, 0, 3, 2], [5, 7, 1, 3]], dtype)
    np.testing.assert_array_equal(pl.reduce(x, alg, 1, impl="ref"), IN_NUMPY[alg](x, 1), strict=True)


def test_onednns_example_and_a_norm_of_integers():
    x = np.array([1, -2, 2, 0])
    for values in x, x.astype("f4"):
        y = pl.reduce(values, "norm_lp_sum", p=2, eps=7)
        assert (type(y), y) == (type(np.linalg.norm(values)), 4)


def test_a_number_a_list_and_an_array_without_dimensions():
    assert [pl.reduce(each, "sum") for each in (2.5, [[1, 2], [3, 4]], np.array(3.0))] == [2.5, 10, 3]
    assert pl.reduce(np.array(-3.0), "norm_lp_max", keepdims=True, p=1).shape == ()


@pytest.mark.parametrize(
    ("alg", "dtype", "options", "expected"),
    [
        ("sum", "f4", {"post_ops": [pl.BinaryOp("add", np.arange(3, dtype="f4"))]}, [0, 1, 2]),
        ("mul", "f4", {}, 1),
        ("mul", "i8", {"post_ops": [pl.BinaryOp("add", 2**60)]}, 2**60 + 1),
        ("mean", "f4", {}, np.nan),
        ("norm_lp_sum", "f4", {"p": 2, "eps": 4}, 2),
        ("norm_lp_max", "f4", {"p": 2.5}, 0),
    ],
)
def test_rows_without_elements(engine, alg, dtype, options, expected):
    y = pl.reduce(np.zeros((2, 0, 3), dtype), alg, 1, engine=engine, **options)
    np.testing.assert_array_equal(y, np.full((2, 3), expected, dtype), strict=True)


def test_no_rows():
    assert pl.reduce(np.zeros((0, 3)), "max", 1).shape == (0,)


@pytest.mark.parametrize("keepdims", [False, True])
def test_post_ops_broadcast_to_the_result(keepdims):
    total = X.sum(1, keepdims=keepdims)
    for operand in 2.0, np.arange(5, dtype="f4"), total[..., :1], total[::-1]:
        out, chain = np.ones_like(total), [pl.BinaryOp("sub", operand), pl.SumOp(3)]
        assert pl.reduce(X, "sum", 1, keepdims=keepdims, post_ops=chain, out=out) is out
        np.testing.assert_array_equal(out, total - operand + 3)


def test_a_post_op_that_makes_fractions_gives_a_float():
    y = pl.reduce(np.array([2**40, 1]), "sum", post_ops=[pl.BinaryOp("mul", 0.5)])
    assert (type(y), y) == (np.float64, 2**39 + 0.5)


def test_new_parameters_reach_a_cached_call():
    x = np.array([3.0, 4.0])
    for p, eps in (1.5, 1), (1.25, 1), (1.25, 2):
        np.testing.assert_allclose(pl.reduce(x, "norm_lp_power_p_sum", p=p, eps=eps), (x**p).sum() + eps, rtol=1e-14)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, "prod"), {}, "^bad algorithm: 'prod' is not one of max, min, sum, mul"),
        ((X, None), {}, "^bad algorithm"),
        ((X, "sum", 4), {}, "^bad axis"),
        ((X, "sum", (1, -3)), {}, "^bad axis: .* twice"),
        ((X, "sum"), {"p": 2}, "^sum takes neither p nor eps"),
        ((X, "max"), {"eps": 1}, "^max takes neither p nor eps"),
        *(((X, "norm_lp_sum"), {"p": p}, "^bad param: p: .* 1 or more") for p in (None, 0.5, np.inf, np.nan)),
        ((X, "norm_lp_sum"), {"p": "2"}, "^p is"),
        ((X, "norm_lp_sum"), {"p": 2, "eps": -1}, "^bad param: eps"),
        ((X[:, :0], "min", 1), {}, "^bad dimension src:1: .* no min of no elements"),
        ((X, "sum", 1), {"out": np.zeros((3, 5), "f4")}, r"shape \(3, 5\)"),
        ((X, "sum", 1), {"out": X[:, 0]}, "overlaps"),
        ((X, "sum", 1), {"post_ops": [pl.BinaryOp("add", X)]}, "bin_po src1"),
        ((X, "sum", 1), {"post_ops": [pl.SumOp()]}, "needs out="),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        pl.reduce(*arguments, **options)


def test_the_primitive_finds_its_axes_and_layout_and_survives_pickling():
    x = np.ascontiguousarray(X[:, :, 0].transpose(0, 2, 1)).transpose(0, 2, 1)
    pd = pl.Reduction.pd("cpu", MemoryDesc.of(x), MemoryDesc((1, 4, 5), "f32", "any"), "reduction_max", p=0)
    y = np.full((1, 5, 4), np.nan, "f4").transpose(0, 2, 1)
    assert pd.dst.same_layout(MemoryDesc.of(y))
    pickle.loads(pickle.dumps(pl.Reduction(pd)))(x, y)
    np.testing.assert_array_equal(y, x.max(0, keepdims=True))


def test_the_primitives_checks_come_in_onednns_order():
    """Each step mends the fault that the last one found."""
    given = {"src": MemoryDesc((2, 3), "s8", "any"), "dst": MemoryDesc((2,), "f32"), "alg": "norm", "p": 0}
    for reason, mended in [
        ("unsupported format tag for src", {"src": MemoryDesc((2, 3), "s8")}),
        ("bad algorithm", {"alg": "norm_lp_max"}),
        ("bad param: p", {"p": 1}),
        ("invalid datatype for src", {"src": MemoryDesc((2, 3), "f32")}),
        ("tensors src and dst have inconsistent number of dimensions (2) and (1)", {"dst": MemoryDesc((2, 2), "f32")}),
        ("dimension src:1 is inconsistent with dst:1", {"dst": MemoryDesc((2, 3), "f32")}),
        ("dimension src:-1 is inconsistent with dst:-1", {"dst": MemoryDesc((2, 1), "f32")}),
    ]:
        with pytest.raises(pl.InvalidArgumentError, match=f"^{re.escape(reason)}:"):
            pl.Reduction.pd("cpu", **given)
        given |= mended
    assert pl.Reduction.pd("cpu", **given).impl_name == "jit:reduce"


@pytest.mark.parametrize(
    ("src", "dst_type", "attr", "reason"),
    [
        (MemoryDesc((2, 16), "f64", "aB8b"), "f32", pl.Attr(scales=["src"]), "unsupported attribute"),
        (MemoryDesc((2, 16), "f64"), "f32", None, "unsupported datatype"),
        (MemoryDesc((2, 16), "f32"), "s64", None, "unsupported datatype"),
    ],
)
def test_what_the_implementations_decline(src, dst_type, attr, reason):
    with pytest.raises(pl.UnimplementedError, match=reason):
        pl.Reduction.pd(described(ARC_A), src, MemoryDesc((2, 1), dst_type), "sum", attr=attr)
