"""The norms' primitives and functions: what they take, and what they refuse. tests/kernels holds their bounds."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import primlet as pl
from primlet import MemoryDesc
from tests.primitives.test_bad_input import refused, sevens

X, DY = np.array([[1, 2, 3, 4]], "f4"), np.array([[1, 0, 0, 0]], "f4")
DESC = MemoryDesc.of(X)
LAYER = {"mean": [2.5], "variance": [1.25], "dst": [[-1.341641, -0.4472136, 0.4472136, 1.341641]]}
RMS = {"variance": [7.5], "dst": [[0.3651484, 0.7302967, 1.095445, 1.460593]]}
GRADIENTS = {
    "": [[0.2683282, -0.3577709, -0.0894427, 0.1788854]],
    "M": [[0.3529768, -0.0243432, -0.0365148, -0.0486864]],
}


def forward(engine="cpu", desc=DESC, **options):
    return pl.LayerNormForward(pl.LayerNormForward.pd(engine, desc, desc, **options))


def backward(engine="cpu", desc=DESC, **options):
    return pl.LayerNormBackward(pl.LayerNormBackward.pd(engine, desc, desc, desc, **options))


def floats(*values):
    return np.array(values, "f4")


@pytest.mark.parametrize(("flags", "expected"), [("", LAYER), ("M", RMS)], ids=["layer", "RMS"])
def test_backward_runs_on_the_statistics_of_forward(engine, flags, expected):
    """The values are oneDNN's, but for the RMS gradient, where it has a term too many."""
    outputs, dx = {name: sevens(np.shape(each)) for name, each in expected.items()}, sevens(X.shape)
    forward(engine, eps=0, flags=flags)(X, **outputs)
    for name, values in expected.items():
        assert_allclose(outputs[name], values, rtol=1e-6, err_msg=name)
    del outputs["dst"]
    backward(engine, eps=0, flags=flags, prop_kind="backward_data")(X, DY, dx, **outputs)
    assert_allclose(dx, GRADIENTS[flags], rtol=5e-6)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("prop_kind", ["forward_training", "forward_inference"])
def test_global_statistics_are_read_and_count_as_constants(engine, prop_kind):
    given = {"mean": floats(1), "variance": floats(3), "weight": floats(2, 4, 6, 8)}
    for array in given.values():
        array.flags.writeable = False
    y, dx, gradients = sevens(X.shape), sevens(X.shape), {"diff_weight": sevens(4), "diff_bias": sevens(4)}
    forward(engine, eps=1, flags="GCH", prop_kind=prop_kind)(X, y, bias=X[0], **given)
    backward(engine, eps=1, flags="GCH")(X, X, dx, **given, **gradients)
    expected = [1, 4, 9, 16], [1, 4, 9, 16], [0, 1, 3, 6], [1, 2, 3, 4]
    assert_allclose([y[0], dx[0], *gradients.values()], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("letters", "names"),
    [
        ("MHCG", ["use_global_stats", "use_scale", "use_shift", "rms_norm"]),
        ("M", "rms_norm"),
        ("CH", ("C", "use_shift")),
    ],
)
@pytest.mark.parametrize("create", [forward, backward])
def test_flags_are_letters_or_names(create, letters, names):
    assert repr(create(flags=letters, impl="ref")) == repr(create(flags=names, impl="ref")) != repr(create(impl="ref"))


def test_a_descriptor_implies_its_flag_and_a_flag_alone_means_f32():
    pd = forward(flags="H", weight=MemoryDesc((4,), "f16"), impl="ref").desc
    assert (pd.tensor("weight").dtype, pd.tensor("bias")) == ("f16", MemoryDesc((4,), "f32"))


@pytest.mark.parametrize(
    ("create", "options", "names", "message"),
    [
        (forward, {}, ["mean"], "variance"),
        (forward, {"flags": "M"}, ["mean", "variance"], "mean"),
        (forward, {"prop_kind": "forward_inference"}, ["variance"], "variance"),
        (forward, {"prop_kind": "forward_inference", "flags": "G"}, [], "mean"),
        (forward, {"flags": "MC"}, ["variance"], "weight"),
        (backward, {}, [], "mean"),
        (backward, {"flags": "MH"}, ["variance"], "diff_bias"),
        (backward, {"flags": "MH", "prop_kind": "backward_data"}, ["variance", "diff_bias"], "diff_bias"),
    ],
)
def test_a_call_has_exactly_the_operands_that_its_flags_name(create, options, names, message):
    out, operands = sevens(X.shape), {name: sevens(4 if "bias" in name else 1) for name in names}
    with refused(f"^bad (number of .*|parameter ){message}", out):
        create(**options, impl="ref")(*[X] * (1 + (create is backward)), out, **operands)


def test_the_primitives_survive_pickling():
    y, dx, variance, ones = sevens(X.shape), sevens(X.shape), sevens(1), np.ones(4, "f4")
    options = {"eps": 0, "flags": "CM", "weight_offset": 1}
    first, second = pickle.loads(pickle.dumps([forward(**options), backward(**options, prop_kind="backward_data")]))
    first(X, y, weight=ones, variance=variance)
    second(X, DY, dx, weight=ones, variance=variance)
    assert_allclose([y / 2, dx / 2], [RMS["dst"], GRADIENTS["M"]], rtol=5e-6)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (0, 0)], ids=str)
def test_an_empty_tensor_zeroes_the_statistics_and_the_weights_gradients(engine, shape):
    x, desc, weight = np.zeros(shape, "f4"), MemoryDesc(shape, "f32"), sevens(shape[1])
    stats = {name: sevens(shape[0]) for name in ("mean", "variance")}
    gradients, again = ({name: sevens(shape[1]) for name in ("diff_weight", "diff_bias")} for _ in range(2))
    forward(engine, desc)(x, x, **stats)
    backward(engine, desc, flags="CH")(x, x, x, weight=weight, **stats, **gradients)
    assert pl.layer_norm_backward(x, x, **again, engine=engine).shape == pl.rms_norm(x, engine=engine).shape == shape
    assert_array_equal(np.concatenate([*stats.values(), *gradients.values(), *again.values()]), 0)


@pytest.mark.parametrize(("dtype", "result"), [(None, "f8"), ("i4", "f8"), ("u1", "f4")])
def test_lists_and_integers_give_floats(dtype, result):
    x = [[1, 2, 3, 4]] if dtype is None else X.astype(dtype)
    found = [pl.layer_norm(x, eps=0), pl.rms_norm(x, weight=[1.0] * 4, eps=0), pl.layer_norm_backward(x, DY, eps=0)]
    assert [each.dtype for each in found] == [result] * 3
    assert_allclose(found, [LAYER["dst"], RMS["dst"], GRADIENTS[""]], rtol=5e-6)


@pytest.mark.parametrize("x", [-3.0, np.float64(-3), np.array(-3.0)], ids=lambda x: type(x).__name__)
def test_a_number_is_a_row_of_one(x):
    found = pl.layer_norm(x, bias=np.array(5.0)), pl.rms_norm(x, eps=7), pl.rms_norm_backward(x, x, eps=7)
    assert [np.shape(each) for each in found] == [()] * 3
    assert_allclose(found, [5, -3 / 4, -3 * 7 / 64], rtol=1e-14)


def test_each_eps_and_offset_reaches_a_cached_call(engine):
    for eps, offset in (1.5, 1), (1.5, 1), (8.5, 1), (8.5, 2), (1.5, 1):
        y = pl.rms_norm(X, weight=X[0], weight_offset=offset, eps=eps, engine=engine)
        assert_allclose(y, (X + offset) * X / np.sqrt(7.5 + eps), rtol=1e-6)


def read_only(array):
    array.flags.writeable = False
    return array


def sound_call(function):
    """With every operand that it takes. All are sevens, so any write shows."""
    if function is pl.layer_norm:
        wholes, vectors = ("x", "residual", "residual_out", "out"), ("weight", "bias")
    else:
        wholes, vectors = ("x", "dy", "d_residual", "out"), ("weight", "diff_weight", "diff_bias")
    return {name: sevens((3, 4)) for name in wholes} | {name: sevens(4) for name in vectors}


IN_BOTH_DIRECTIONS = [
    ("axis", 2, "^bad axis: it is 2"),
    ("axis", 0, r"weight has shape \(4,\) but must have the extents of the axes: \(3,\)"),
    ("weight", sevens((3, 4)), r"weight has shape \(3, 4\)"),
    ("weight", sevens(1), r"weight has shape \(1,\)"),
    ("weight", sevens(4, "i1"), "weight is s8 but must be one of"),
    ("weight", sevens(4, complex), "unsupported datatype"),
    *(("eps", eps, "^bad parameter eps: .* finite in f32 and not negative") for eps in (-1, np.nan, np.inf, 1e39)),
    *(("eps", eps, "^eps is .* but must be a real number") for eps in (None, "1e-5", sevens(3))),
    ("out", sevens((4, 3)), r"shape \(4, 3\)"),
    ("out", read_only(sevens((3, 4))), "read-only"),
    ("out", lambda given: given["x"][::-1], "overlaps src"),
    ("weight", lambda given: given["out"][1], "overlaps weight"),
]
FORWARD = [
    ("bias", sevens(5), r"bias has shape \(5,\)"),
    ("residual", sevens((3, 5)), "inconsistent with residual:1"),
    ("residual", None, "so pass residual="),
    ("residual_out", sevens((3, 4), "f2"), "src and residual_out have inconsistent datatypes"),
    ("residual_out", sevens((1, 4)), "inconsistent with residual_out:0"),
    ("residual_out", read_only(sevens((3, 4))), "residual_out: the output is read-only"),
    ("residual_out", [[7.0] * 4] * 3, "residual_out is a list"),
    ("residual_out", lambda given: given["out"], "overlaps"),
    ("residual_out", lambda given: given["residual"][::-1], "overlaps residual"),
]
BACKWARD = [
    ("dy", sevens((3, 5)), "inconsistent with diff_dst:1"),
    ("d_residual", sevens((2, 4)), "inconsistent with diff_residual:0"),
    ("diff_weight", sevens(3), r"diff_weight has shape \(3,\)"),
    ("diff_weight", sevens(4, "i4"), "diff_weight is s32 but must be one of"),
    ("diff_weight", [7.0] * 4, "diff_weight is a list"),
    ("diff_bias", read_only(sevens(4)), "diff_bias: the output is read-only"),
    ("diff_weight", lambda given: given["weight"], "diff_weight: it overlaps weight"),
    ("diff_weight", lambda given: given["diff_bias"], "diff_weight: it overlaps diff_bias"),
    ("diff_bias", lambda given: given["dy"][2], "diff_bias: it overlaps diff_dst"),
    ("diff_bias", lambda given: given["out"][0], "diff_bias: it overlaps diff_src"),
]


@pytest.mark.parametrize(
    ("function", "name", "value", "message"),
    [
        *((pl.layer_norm, *fault) for fault in IN_BOTH_DIRECTIONS + FORWARD),
        *((pl.layer_norm_backward, *fault) for fault in IN_BOTH_DIRECTIONS + BACKWARD),
    ],
    ids=lambda value: getattr(value, "__name__", value if isinstance(value, str) and value.isidentifier() else ""),
)
def test_a_function_refuses_even_after_a_sound_call_like_it(engine, function, name, value, message):
    function(**sound_call(function), engine=engine)
    given = sound_call(function)
    with pytest.raises((pl.InvalidArgumentError, pl.UnimplementedError), match=message):
        function(**given | {name: value(given) if callable(value) else value}, engine=engine)
    assert [name for name, array in given.items() if (array != 7).any()] == []


def test_the_statistics_must_be_apart(engine):
    out = sevens(X.shape)
    with refused("mean: it overlaps variance", out):
        forward(engine, eps=0)(X, out, mean=(both := sevens(1)), variance=both)
    with refused("variance: it overlaps dst", out):
        forward(engine, eps=0)(X, out, mean=both, variance=out[0, 3:])
