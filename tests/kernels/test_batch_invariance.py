"""A row's result has the same bits alone and in any batch, wherever it lies."""

import contextlib

import numpy as np
import pytest

import primlet as pl
from primlet import extend
from primlet.pd.registry import PRIMITIVES
from primlet.pd.rows import RowProblem
from tests.extend import formulas
from tests.extend.conftest import nothing_stays_added  # noqa: F401
from tests.support import oracle
from tests.support.devices import ARC_B, H100, described
from tests.support.guarded import OTHER_BYTE, Guarded, shifted
from tests.support.optional import slow_on_gpus
from tests.support.processes import run_script
from tests.support.row_calls import backward_call, check_call, descriptor_of
from tests.support.samples import noise
from tests.support.views import within

# Each takes two arrays alike, labels, and `out`. The axis is 1.
CALLS = {
    "softmax": lambda x, _, labels, **out: pl.softmax(x, 1, **out),
    "softmax backward": lambda y, dy, labels, **out: pl.softmax_backward(y, dy, 1, **out),
    "softmax log with a bias": lambda x, bias, labels, **out: pl.log_softmax(x, 1, scale=0.7, bias=bias, **out),
    "sampling_probabilities": lambda x, _, labels, **out: pl.sampling_probabilities(x, 1, top_p=0.9, **out),
    "logsumexp": lambda x, _, labels, **out: pl.logsumexp(x, 1, **out),
    "cross_entropy": lambda x, _, labels, **out: pl.cross_entropy(
        x, labels, axis=1, reduction="none", label_smoothing=0.1, **out
    ),
    "cross_entropy backward": lambda x, _, labels, **out: pl.cross_entropy_backward(
        x, labels, 1.0, axis=1, reduction="sum", **out
    ),
}
NORMS_AND_REDUCTIONS = {
    "layer_normalization": lambda x, residual, labels, **out: pl.layer_norm(
        x, 1, weight=vector_for(x), bias=vector_for(x), residual=residual, **out
    ),
    "layer_normalization backward with the weight's gradient": lambda x, dy, labels, **out: pl.layer_norm_backward(
        x, dy, 1, weight=vector_for(x), diff_weight=vector_for(x), diff_bias=vector_for(x), **out
    ),
    "reduction": lambda x, _, labels, **out: pl.reduce(x, "sum", 1, **out),
    "layer_normalization RMS": lambda x, _, labels, **out: pl.rms_norm(x, 1, weight=vector_for(x), **out),
    "layer_normalization RMS backward with the weight's gradient": lambda x, dy, labels, **out: pl.rms_norm_backward(
        x, dy, 1, weight=vector_for(x), diff_weight=vector_for(x), **out
    ),
    "reduction to a norm": lambda x, _, labels, **out: pl.reduce(x, "norm_lp_sum", 1, p=2, **out),
    "layer_normalization backward": lambda x, dy, labels, **out: pl.layer_norm_backward(x, dy, 1, **out),
}
DISTRIBUTIONS = {
    "log_probs": lambda x, _, labels, **out: pl.log_probs(x, labels, 1, **out),
    "entropy": lambda x, _, labels, **out: pl.entropy(x, 1, **out),
    "kl_divergence": lambda p, q, labels, **out: pl.kl_divergence(p, q, 1, **out),
    "soft_cross_entropy": lambda x, targets, _, **out: pl.cross_entropy(x, targets, 1, reduction="none", **out),
}
THEIR_GRADIENTS = {
    "log_probs backward": lambda x, _, labels, **out: pl.log_probs_backward(x, labels, 1.0, 1, d_entropy=0.5, **out),
    "kl_divergence backward": lambda p, q, labels, **out: pl.kl_divergence_backward(p, q, 1.0, 1, **out),
}
EVERY_CALL = CALLS | NORMS_AND_REDUCTIONS | DISTRIBUTIONS | THEIR_GRADIENTS
REDUCING = ("logsumexp", "cross_entropy", "reduction", "reduction to a norm", *DISTRIBUTIONS)


def vector_for(x):
    return Guarded(noise(x.desc.dims[1], seed=2), x.engine).memory


@pytest.fixture
def invariant():
    pl.set_batch_invariant(True)
    yield
    pl.set_batch_invariant(False)


def results(engine, call, arrays, *, reduces):
    """In f32, which keeps every bit of the arithmetic."""
    shape = arrays[2].shape if reduces else arrays[0].shape
    out = Guarded(np.full(shape, np.nan, np.float32), engine, guard=OTHER_BYTE)
    call(*(Guarded(each, engine).memory for each in arrays), out=out.memory)
    found = out.result()
    assert not np.isnan(found).any()
    return found.view(np.uint32)


def assert_invariant(engine, call, shape, dtype, *, reduces=False, is_default=False):
    arrays = noise(shape, dtype), noise(shape, dtype, seed=1), np.zeros(np.delete(shape, 1), np.int64)
    whole = results(engine, call, arrays, reduces=reduces)
    parts = [(np.s_[:1], 0), (np.s_[-1:], 0), (np.s_[1:4], 0)] + [(np.s_[2:], 1)] * (not is_default)
    for rows, shift in parts:
        found = results(engine, call, [shifted(each[rows], shift) for each in arrays], reduces=reduces)
        np.testing.assert_array_equal(found, whole[rows], f"rows {rows}, {shift} elements into their buffer")
    if len(shape) > 2:  # one column keeps the axis's stride
        found = results(engine, call, [each[..., 1:2] for each in arrays], reduces=reduces)
        np.testing.assert_array_equal(found, whole[..., 1:2], "one column")
    elif not is_default:
        gapped = [within(each, (0, 3), (1, 1)) for each in arrays[:2]]
        np.testing.assert_array_equal(results(engine, call, [*gapped, arrays[2]], reduces=reduces), whole, "gaps")


def test_every_row_primitive_is_among_the_calls():
    kinds = {kind for kind, each in PRIMITIVES.items() if issubclass(each, RowProblem)}
    assert {name.split()[0] for name in EVERY_CALL} == kinds - {"sample"}  # which has its own test


SHAPES = [
    *((67, length) for length in (3, 8, 9, 21, 100, 192)),
    *((5, length) for length in (193, 1001, 4096, 50257)),
    (4, 300_000),
    *((19, length, columns) for length, columns in ((4, 3), (21, 2), (37, 12), (300, 5))),
    (4, 700, 40),
    (4, 9000, 35),
]


@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize(
    ("number", "shape"),
    [slow_on_gpus(*each) if each[0] in (5, 8, 10, 14, 16) else each for each in enumerate(SHAPES)],
    ids=str,
)
def test_alone_and_batched(tuned, number, shape):
    """The primitives and types take turns, to spare compiles."""
    name = list(CALLS)[number % len(CALLS)]
    assert_invariant(tuned, CALLS[name], shape, ("f32", "bf16")[number // 3 % 2], reduces=name in REDUCING)


@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        (slow_on_gpus if number > 2 else pytest.param)(name, SHAPES[place])
        for number, (name, place) in enumerate(zip(NORMS_AND_REDUCTIONS, (7, 4, 9, 3, 8, 13, 12), strict=True))
    ],
    ids=str,
)
def test_norms_and_reductions(tuned, name, shape):
    assert_invariant(tuned, EVERY_CALL[name], shape, "f32", reduces=name in REDUCING)


@pytest.mark.usefixtures("invariant")
@pytest.mark.full_on_gpus
@pytest.mark.parametrize("name", ["log_probs", "kl_divergence"])
def test_the_losses_of_reinforcement_learning(engine, name):
    assert_invariant(engine, EVERY_CALL[name], (5, 50257), "f32", reduces=True)


@pytest.mark.full
@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize("name", EVERY_CALL)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_call_on_every_shape(tuned, name, shape, dtype):
    assert_invariant(tuned, EVERY_CALL[name], shape, dtype, reduces=name in REDUCING)


@pytest.mark.usefixtures("invariant")
def test_so_many_long_rows_that_a_gpu_would_stop_splitting_them(engine):
    rows = 600 if engine.device.kind == "gpu" else 40
    assert_invariant(engine, CALLS["logsumexp"], (rows, 20_000), "bf16", reduces=True)


def tiling_of(pd):
    """Of the first pass, which is the one along the axis."""
    return pd._implementation.plans(aligned=True)[0].launches[0].kernel.constants.walk.tiling


def order_of_sums(device, function, *arguments, **options):
    tiling = tiling_of(descriptor_of(described(device), None, function, *arguments, **options))
    return tiling.team_size, tiling.lanes, tiling.packs, tiling.positions_per_pack, tiling.loops


@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize("device", [ARC_B, H100], ids=lambda device: device.name)
def test_a_broadcast_axis_is_summed_alike_in_any_batch(device):
    x = np.broadcast_to(noise((128, 1)), (128, 300))
    assert order_of_sums(device, pl.softmax, x[:1]) == order_of_sums(device, pl.softmax, x)


@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize("device", [ARC_B, H100], ids=lambda device: device.name)
@pytest.mark.parametrize("function", [pl.softmax_backward, pl.log_softmax_backward])
@pytest.mark.parametrize("length", [1000, 20_000])
def test_a_bias_is_shared_by_a_batch_of_one_too(device, function, length):
    y, dy, diff_bias = (noise((5, length)) for _ in range(3))
    alone = order_of_sums(device, function, y[:1], dy[:1], diff_bias=diff_bias[:1])
    assert order_of_sums(device, function, y, dy, diff_bias=diff_bias[:1]) == alone
    assert order_of_sums(device, function, y, dy, diff_bias=diff_bias) == alone


@pytest.mark.usefixtures("invariant")
def test_a_slab_smaller_than_a_pack_is_not_staged():
    """In place of an absent pack, an Intel GPU reads the tensor's first 16 bytes."""
    for batch, is_staged in (1, False), (64, True):
        pd = descriptor_of(described(ARC_B), None, pl.softmax, noise((batch, 2, 2), "bf16"), 1)
        assert tiling_of(pd).staged == is_staged


@pytest.mark.usefixtures("invariant")
def test_a_full_bias_gets_its_gradient(tuned):
    function, y, dy = backward_call(pl.softmax, noise((5, 37)), scale=0.7)
    impl = "jit" if tuned.device.engine == "cpu" else ":rows"
    check_call(tuned, impl, function, y, dy, in_place=1, scale=0.7, diff_bias=noise(y.shape))


class Moments(extend.Statistic):
    """Count, mean and squared deviations. Their merge rounds differently with its sides swapped."""

    size = 3

    def empty(self, math):
        return 0.0, 0.0, 0.0

    def terms(self, math, row, x):
        return 1.0, x, 0.0

    def merged(self, math, left, right):
        count, gap = left[0] + right[0], right[1] - left[1]
        share = right[0] / math.maximum(count, 1.0)
        return count, left[1] + gap * share, left[2] + right[2] + gap * gap * left[0] * share


class Variance(extend.RowFormula):
    reduces, statistic = True, Moments()

    def result(self, math, row):
        return row.factors[2] / row.factors[0]


@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize("shape", [(67, 21), (5, 1001), (19, 21, 3)], ids=str)
def test_primitives_from_other_packages_keep_it_too(tuned, shape):
    variance, spread = extend.add_row_primitive("variance", Variance()), formulas.add_spread()
    assert_invariant(tuned, lambda x, _, labels, **out: variance(x, 1, **out), shape, "f32", reduces=True)
    assert_invariant(tuned, lambda x, y, labels, **out: spread(x, y, 1, **out), shape, "f32", reduces=True)


@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize("axis", [1, 3])
def test_blocked_layouts(tuned, axis):
    def result(x):
        memory = pl.Memory(pl.MemoryDesc(x.shape, "f32", "aBcd16b"), tuned)
        memory.copy_from(x)
        return pl.softmax(memory, axis).numpy()

    x = noise((7, 19, 1, 3))
    oracle.assert_softmax(whole := result(x), x, axis=axis)
    np.testing.assert_array_equal(result(x[5:6]), whole[5:6])


@pytest.mark.every_isa
@pytest.mark.engines("cpu")
@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize("length", [5, 128])
def test_a_batch_in_blocks(tuned, length):
    def result(x):
        memory = pl.Memory(pl.MemoryDesc(x.shape, "f32", "Ab8a"), tuned)
        memory.copy_from(x)
        return pl.softmax(memory, 1).numpy()

    x = noise((131, length))
    oracle.assert_softmax(whole := result(x), x, axis=1)
    for rows in 3, 19:
        np.testing.assert_array_equal(result(x[:rows]), whole[:rows])


@pytest.mark.parametrize("length", [3, 24, 100, slow_on_gpus(1024)])
def test_dense_rows_need_no_attribute_where_it_costs_nothing(engine, length):
    assert_invariant(engine, CALLS["softmax"], (67, length), "f32", is_default=True)


@pytest.mark.usefixtures("invariant")
@pytest.mark.parametrize("shape", [(37, 21), (3, 50257), (2, 300_000), (5, 37, 3), (2, 9000, 35)], ids=str)
def test_the_results_are_right(tuned, shape):
    x = noise(shape)
    found = results(tuned, CALLS["softmax"], (x, x, np.zeros(1)), reduces=False)
    oracle.assert_softmax(found.view(np.float32), x, axis=1)


def test_the_reference_in_numpy_declines_and_says_why():
    desc, attr = pl.MemoryDesc((4, 9), "f32"), pl.Attr(batch_invariant=True)
    assert attr.mask == pl.AttrMask.BATCH_INVARIANT
    with pytest.raises(pl.UnimplementedError, match=r"ref:any: unsupported attribute \(BATCH_INVARIANT is set, but"):
        pl.SoftmaxForward.pd("cpu", desc, desc, attr=attr, impl="ref")
    assert pl.EltwiseForward.pd("cpu", desc, desc, "relu", attr=attr, impl="ref").impl_name == "ref:any"


def test_an_outside_implementation_takes_it_only_if_it_says_so():
    class Plain(extend.Implementation):
        name = "plain:any"

        def checks(self):
            yield from ()

        def execute(self, arrays, numbers, stream):
            raise AssertionError

    class Steady(Plain):
        name, attributes = "steady:any", pl.AttrMask.BATCH_INVARIANT

    for each in Steady, Plain:
        extend.add_implementation("softmax", each)
    desc = pl.MemoryDesc((4, 9), "f32")
    assert pl.SoftmaxForward.pd("cpu", desc, desc).impl_name == "plain:any"
    assert pl.SoftmaxForward.pd("cpu", desc, desc, attr=pl.Attr(batch_invariant=True)).impl_name == "steady:any"


def test_the_switch_reaches_a_call_that_has_been_made_before():
    x = noise((4, 9))
    pl.softmax(x, impl="ref")
    with contextlib.ExitStack() as stack:
        stack.callback(pl.set_batch_invariant, False)
        pl.set_batch_invariant(True)
        assert pl.get_batch_invariant()
        assert "batch-invariant" in str(pl.explain(pl.softmax, x))
        with pytest.raises(pl.UnimplementedError, match="BATCH_INVARIANT"):
            pl.softmax(x, impl="ref")
    oracle.assert_softmax(pl.softmax(x, impl="ref"), x)


@pytest.mark.parametrize("wrong", ["yes", None, 0.5])
def test_the_switch_and_the_attribute_are_flags(wrong):
    with pytest.raises(pl.InvalidArgumentError, match="must be True or False"):
        pl.set_batch_invariant(wrong)
    with pytest.raises(pl.InvalidArgumentError, match="must be True or False"):
        pl.Attr(batch_invariant=wrong)


@pytest.mark.parametrize(("value", "expected"), [("1", "True"), ("0", "False"), ("", "False")])
def test_the_environment_sets_the_switch(value, expected):
    program = "import primlet; print(primlet.get_batch_invariant())"
    assert run_script(program, PRIMLET_BATCH_INVARIANT=value).strip() == expected
