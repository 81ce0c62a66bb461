"""The functions and primitives for log-probabilities, entropy, KL and soft targets: arguments, checks and lines."""

import re
import tracemalloc

import numpy as np
import pytest
from scipy import special

import primlet as pl
from primlet import MemoryDesc
from tests.support.devices import ARC_A, described
from tests.support.number_types import numpy_type
from tests.support.samples import noise

X, OTHER = noise((37, 77)), noise((37, 77), seed=1)
LABELS, ROWS = np.arange(37), noise(37, seed=2)
LOG_Q, TARGETS = special.log_softmax(X.astype(float), -1), special.softmax(OTHER, -1)
ENTROPY = -(np.exp(LOG_Q) * LOG_Q).sum(-1)


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_the_result_has_the_shape_of_the_labels():
    several = np.stack([LABELS, LABELS[::-1]], -1)
    for labels in LABELS, LABELS[:, None], several, several[:, :0]:
        found, entropy = pl.log_probs(X, labels, return_entropy=True)
        index = labels if labels.ndim == 2 else labels[:, None]
        assert_close(found, np.take_along_axis(LOG_Q, index, -1).reshape(labels.shape))
        assert_close(entropy, ENTROPY)
    assert not pl.log_probs_backward(X, several[:, :0], 1.0).any()


def test_lists_numbers_and_a_single_row():
    options = {"impl": "ref"}
    assert_close(pl.log_probs([0.0, 0.0], 1, mask=True, **options), np.log(0.5))
    assert_close(pl.log_probs([0, 0], [1, -100, 0], **options), np.log([0.5, 1, 0.5]))
    assert_close(pl.log_probs([0.0, 0.0], 1, return_entropy=True, **options), np.log([0.5, 2]))
    assert_close(pl.log_probs_backward([0.0, 0.0], 1, 2, d_entropy=3, **options), [-1, 1])
    assert_close(pl.kl_divergence([0.0, -np.inf], [0.0, 0.0], **options), np.log(2))
    assert_close(pl.cross_entropy([[0.0, 0.0]], [[0.25, 0.75]], **options), np.log(2))


def test_entropy_and_divergence_over_several_axes():
    x, other = X[:4, :6].reshape(2, 2, 6), OTHER[:4, :6].reshape(2, 2, 6)
    p, q = (special.softmax(each, (0, 2)) for each in (x, other))
    assert_close(pl.entropy(x, (0, 2), impl="ref"), special.entr(p).sum((0, 2)))
    assert_close(pl.kl_divergence_backward(x, other, [1, 2], (0, 2), impl="ref"), (q - p) * [[1], [2]])


@pytest.mark.parametrize(("dtype", "result"), [("bf16", "f32"), ("f16", "f32"), ("f64", "f64"), ("s8", "f32")])
def test_a_loss_is_never_narrower_than_f32_and_a_gradient_has_its_logits_type(dtype, result):
    def type_of(function, *arguments, **options):
        return re.search(r"(?:dst|diff_src):(\w+)$", pl.explain(function, *arguments, **options).problem)[1]

    x, own = X.astype(numpy_type(dtype)), result if dtype == "s8" else dtype
    assert {type_of(pl.log_probs, x, LABELS), type_of(pl.entropy, x), type_of(pl.kl_divergence, X, x)} == {result}
    assert type_of(pl.kl_divergence_backward, X, x, 1.0) == type_of(pl.log_probs_backward, x, LABELS, 1.0) == own
    assert type_of(pl.kl_divergence_backward, X, x, 1.0, by="p") == "f32"
    assert type_of(pl.cross_entropy, x, TARGETS) == result
    assert type_of(pl.cross_entropy, x, TARGETS.astype(numpy_type(own))) == own


def test_the_temperature_comes_after_the_cap():
    log_q = special.log_softmax(2 * np.tanh(X / 2) / 0.5, -1)
    assert_close(pl.log_probs(X, LABELS, temperature=0.5, softcap=2.0, impl="ref"), log_q[LABELS, LABELS])


CALLS = {
    pl.LogProbsForward: (pl.log_probs, [X, LABELS]),
    pl.LogProbsBackward: (pl.log_probs_backward, [X, LABELS, ROWS]),
    pl.EntropyForward: (pl.entropy, [X]),
    pl.EntropyBackward: (pl.entropy_backward, [X, ROWS]),
    pl.KlDivergenceForward: (pl.kl_divergence, [X, OTHER]),
    pl.KlDivergenceBackward: (pl.kl_divergence_backward, [X, OTHER, ROWS]),
    pl.SoftCrossEntropyForward: (pl.cross_entropy, [X, TARGETS]),
    pl.SoftCrossEntropyBackward: (pl.cross_entropy_backward, [X, TARGETS, ROWS[:1]]),
}
each_primitive = pytest.mark.parametrize("primitive", CALLS, ids=lambda each: each.__name__)


def pd_of(primitive, engine="cpu", *, dtype="f32", tag=None, **options):
    """The output has `dtype`, and the first input has `tag`."""
    first, *others = CALLS[primitive][1]
    inputs = [MemoryDesc(first.shape, "f32", tag), *map(MemoryDesc.of, others)]
    if primitive.__name__.endswith("Backward"):
        return primitive.pd(engine, MemoryDesc(X.shape, dtype), inputs[-1], *inputs[:-1], **options)
    shape = (1,) if primitive is pl.SoftCrossEntropyForward else ROWS.shape
    return primitive.pd(engine, *inputs, MemoryDesc(shape, dtype), **options)


@each_primitive
def test_a_primitive_gives_what_its_function_does(primitive):
    function, inputs = CALLS[primitive]
    expected = np.atleast_1d(function(*inputs, temperature=2.0, impl="ref"))
    out, attr = np.full_like(expected, np.nan), pl.Attr(pre_ops=pl.PreOps(temperature=True))
    primitive(pd_of(primitive, attr=attr, impl="ref"))(*inputs, out, temperature=2.0)
    np.testing.assert_array_equal(out, expected)


@each_primitive
@pytest.mark.parametrize(
    ("options", "detail"),
    [
        ({"dtype": "s8"}, "is s8"),
        ({"dtype": "f64"}, "is f64"),
        ({"tag": "aB8b"}, "is aB8b, which is blocked"),
        ({"attr": pl.Attr(scales=("dst",))}, "SCALES is set"),
        ({"attr": pl.Attr(pre_ops=pl.PreOps(causal=True))}, "causal is set"),
    ],
)
def test_each_check_cites_its_own_validation_class(primitive, options, detail):
    with pytest.raises(pl.UnimplementedError) as caught:
        pd_of(primitive, described(ARC_A), **options)
    rejection = next(each for each in caught.value.rejections if detail in each.detail)
    assert rejection.file.endswith(f"{primitive._kind}.py")


def test_verbose_lines(capsys):
    with pl.tracing("profile_exec"):
        pl.log_probs(X, LABELS, return_entropy=True, impl="ref")
        pl.kl_divergence_backward(X, OTHER, ROWS, by="p", temperature=2.0, impl="ref")
        pl.cross_entropy(X, TARGETS, impl="ref")
    lines = [line.split(",") for line in capsys.readouterr().out.splitlines() if ",exec,cpu," in line]
    assert [(each[5], re.findall(r"(\w+):[fs]\d\d:", each[8]), each[10]) for each in lines] == [
        ("log_probs", ["src", "labels", "entropy", "dst"], "axis:1"),
        ("kl_divergence", ["src_p", "src_q", "diff_dst", "diff_src"], "axis:1 by:p"),
        ("soft_cross_entropy", ["src", "labels", "dst"], "label_smoothing:0 z_loss:0 reduction:mean axis:1"),
    ]


@pytest.mark.parametrize("primitive", [pl.LogProbsForward, pl.KlDivergenceForward, pl.SoftCrossEntropyBackward])
def test_a_repeat_runs_no_checks_in_python_and_takes_no_memory_of_the_logits_size(primitive, monkeypatch):
    function, inputs = CALLS[primitive]
    out = np.array(function(*inputs))
    function(*inputs, out=out)
    monkeypatch.setattr("primlet.primitives.functions.operation.FunctionOperation.request", None)
    tracemalloc.start()
    try:
        function(*inputs, out=out)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()


def test_a_repeat_still_checks_the_labels_and_tells_probabilities_from_them():
    pl.log_probs(X, LABELS)
    with pytest.raises(pl.InvalidArgumentError, match="a label is 77 but must be from 0 to 76"):
        pl.log_probs(X, LABELS + 41)
    one_class, zeros = X[:, :1].copy(), np.zeros((37, 1), np.int32)
    for labels, kind in (zeros, "cross_entropy"), (zeros.view(np.float32), "soft_cross_entropy"):
        assert pl.explain(pl.cross_entropy, one_class, labels).problem.split()[0] == kind


BAD_CALLS = {
    "they are f32 but must be integers": lambda: pl.log_probs(X, ROWS),
    r"labels has shape \(36,\)": lambda: pl.log_probs(X, LABELS[1:]),
    "must lie along one axis": lambda: pl.log_probs(X, LABELS, (0, 1)),
    "have no classes": lambda: pl.log_probs(X[:, :0], LABELS),
    "diff_dst has shape .* but must have the labels'": lambda: pl.log_probs_backward(X, LABELS, ROWS[1:]),
    "return_entropy is 'yes'": lambda: pl.log_probs(X, LABELS, return_entropy="yes"),
    "one element for each row": lambda: pl.entropy_backward(X, ROWS[1:]),
    "must be an integer from -2 to 1": lambda: pl.entropy_backward(X, ROWS, 2),
    r"src_q has shape \(1, 77\)": lambda: pl.kl_divergence(X, OTHER[:1]),
    "must be 'p' or 'q'": lambda: pl.kl_divergence_backward(X, OTHER, 1.0, by="both"),
    "for both gradients": lambda: pl.kl_divergence_backward(X, OTHER, 1.0, by="p", diff_p=X.copy()),
    "it overlaps src_p": lambda: pl.kl_divergence_backward(X, OTHER, 1.0, diff_p=X),
    "or have the logits' shape": lambda: pl.cross_entropy(X, TARGETS[:1]),
    "one element for each class": lambda: pl.cross_entropy(X, TARGETS, weight=ROWS),
    "only labels that are probabilities": lambda: pl.cross_entropy_backward(X, LABELS, 1.0, diff_labels=X.copy()),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_names_its_cause(message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        BAD_CALLS[message]()
