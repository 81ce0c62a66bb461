"""Formulas from outside, on every schedule of every engine."""

import pickle

import numpy as np
import pytest

import primlet as pl
from primlet import extend
from primlet.extend import Extents, Operand
from primlet.extend.row_primitives import RESERVED_NAMES
from tests.extend import formulas
from tests.support.devices import ARC_B, H100, configured_as, described
from tests.support.optional import require_compiler
from tests.support.row_calls import descriptor_of
from tests.support.runner import with_successors
from tests.support.samples import FORWARD, noise
from tests.support.schedules import SCHEDULES, site_of

each_schedule = pytest.mark.parametrize("schedule", SCHEDULES)
each_way = pytest.mark.parametrize("is_rebased", [False, True], ids=["two sweeps", "rebased"])


def check(engine, impl, function, arguments, expected, tolerances, **options):
    """Each implementation that accepts, into outputs that start as NaN. A tolerance is a share of the largest value."""

    def outputs():
        return {name: np.full(value.shape, np.nan, np.float32) for name, value in expected.items()}

    for pd in with_successors(descriptor_of(engine, impl, function, *arguments, **outputs(), **options)):
        function(*arguments, **(found := outputs()), **options, engine=engine, impl=pd.impl_name)
        for name, value in expected.items():
            error = abs(found[name] - value).max() / abs(value).max()
            assert error < tolerances.get(name, 2e-6), (pd.impl_name, name)


def check_standardise(engine, impl, shape, is_rebased, offset=0.0, axis=1):
    x, per_row = (
        noise(shape) / 4 + np.float32(offset),
        [1 if dim in np.atleast_1d(axis) else n for dim, n in enumerate(shape)],
    )
    weight, shift = noise([n // m for n, m in zip(shape, per_row)], seed=1), noise(per_row, seed=2)
    expected, function = formulas.standardised(x, weight, shift, axis, 0.25), formulas.add_standardise(is_rebased)
    check(engine, impl, function, (x, weight, shift, axis), expected, {"mean": 2e-5}, eps=0.25)


@each_schedule
@each_way
@pytest.mark.full_on_gpus
def test_a_variance_stays_exact_far_from_zero(engine, schedule, is_rebased):
    site = site_of(engine, schedule, FORWARD)
    check_standardise(site.engine, site.impl, site.shape, is_rebased, offset=1e4)


@each_way
@pytest.mark.parametrize("shape", [(1, 1), (50, 3), (33, 8), (5, 300), (3, 20011), (2, 3, 37)], ids=str)
@pytest.mark.full_on_gpus
def test_short_rows_and_rows_over_several_sub_groups(engine, shape, is_rebased):
    if shape == (1, 1):
        y = formulas.add_standardise(is_rebased)(np.float32([[5]]), 2.0, np.float32([7]), engine=engine)
        assert y == [[7]]
    else:
        check_standardise(engine, None, shape, is_rebased, offset=3.0)


@pytest.mark.engines("sycl")
def test_a_negated_factor_outlives_a_barrier(engine):
    class LessTheTotal(extend.RowFormula):
        def result(self, math, row, x):
            return math.fma(x, x, -row.factors[0])

    site = site_of(engine, "columns-streamed", FORWARD)
    x, function = noise(site.shape), extend.add_row_primitive("less_the_total", LessTheTotal())
    expected = np.float64(x) ** 2 - x.sum(1, np.float64, keepdims=True)
    check(site.engine, site.impl, function, (x, 1), {"out": expected}, {})


@each_way
@pytest.mark.full_on_gpus
def test_axes_that_do_not_merge(engine, is_rebased):
    check_standardise(engine, None, (5, 6, 70), is_rebased, offset=3.0, axis=(0, 2))


@each_schedule
@pytest.mark.full_on_gpus
def test_a_reduction_with_a_merge_of_its_own(engine, schedule):
    site = site_of(engine, schedule, FORWARD)
    x, y = noise(site.shape) + 100, noise(site.shape, seed=1)  # so that a padding of 0 would show
    check(site.engine, site.impl, formulas.add_spread(), (x, y, 1), formulas.spread(x, y, 1), {}, keepdims=True)


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("shape", [(3, 2000), (2, 40001)], ids=str)
def test_numba_dpex_compiles_two_sweeps_with_an_intel_gpus_plans(engine, shape):
    require_compiler("dpex")
    check_standardise(configured_as(engine, ARC_B, "dpex"), ":rows" if shape[0] == 3 else ":long", shape, False, 3.0)


def test_rows_without_elements_get_their_own_outputs(engine):
    x, least, variance = np.zeros((3, 0), np.float32), np.zeros(3, np.float32), np.zeros(3, np.float32)
    assert np.isnan(formulas.add_spread()(x, x, least=least, engine=engine)).all()
    formulas.add_standardise(True)(x, 1.0, np.zeros(3, np.float32), variance=variance, engine=engine)
    assert (least.tolist(), np.isnan(variance).tolist()) == ([np.inf] * 3, [True] * 3)


def test_the_fused_options_apply_and_a_call_can_run_in_place(engine):
    x, shift = noise((9, 77)), np.zeros((9, 1), np.float32)
    expected = np.maximum(3 * formulas.standardised(x / 2, 1, shift, 1, 1e-5)["out"], 0) / 4
    options = {"scale": 0.5, "result_scale": 3.0, "post_ops": [pl.EltwiseOp("relu")], "dst_scale": 4.0}
    assert formulas.add_standardise(True)(x, 1.0, shift, out=x, engine=engine, **options) is x
    np.testing.assert_allclose(x, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["centred", "mean"])
def test_a_further_output_is_never_written_into_a_read_only_array_or_an_input(name):
    x, function = noise((4, 8)), formulas.add_standardise(True)
    output = np.zeros((4, 8 if name == "centred" else 1), np.float32)
    function(x, 1.0, x[:, :1].copy(), **{name: output})  # so that the call cache knows such a call
    output.flags.writeable = False
    with pytest.raises(pl.InvalidArgumentError, match="read-only"):
        function(x, 1.0, x[:, :1].copy(), **{name: output})
    with pytest.raises(pl.InvalidArgumentError, match="overlaps src"):
        function(x, 1.0, x[:, :1].copy(), **{name: x[:, : output.shape[1]]})


def test_what_no_kernel_could_run_is_declined_without_a_check_of_its_own():
    x, function = pl.Memory(pl.MemoryDesc((4, 16), "f32", "aB8b")), formulas.add_spread()
    with pytest.raises(pl.UnimplementedError, match="x is aB8b, which is blocked"):
        function(x, x)
    with pytest.raises(pl.UnimplementedError, match="POST_OPS is set"):
        function(x.numpy(), x.numpy(), post_ops=[pl.EltwiseOp("relu")])


@pytest.mark.parametrize("device", [pl.Engine("cpu").device, ARC_B, H100], ids=lambda device: device.engine)
def test_every_name_that_kernels_use_is_reserved(device):
    names, own = set(), {"src", "weight", "shift", "dst", "eps", "x", "y"}
    for shape, axis in ((4, 3), 1), ((2, 1 << 23), 1), ((3000, 64), 0):
        x, shift = np.empty(shape, np.float32), np.empty(shape[1 - axis], np.float32)
        for function, arguments in (formulas.add_standardise(False), (x, x, shift)), (formulas.add_spread(), (x, x)):
            plans = descriptor_of(described(device), None, function, *arguments, axis)._implementation.plans(
                aligned=True
            )
            names |= {name for plan in plans for launch in plan.launches for name, _ in launch.kernel.parameters}
    assert set(filter(str.isidentifier, names)) - own <= RESERVED_NAMES


class Scaled(extend.RowFormula):
    def result(self, math, row, x):
        return x / row.factors[0]


def test_the_function_pickles_by_its_name_in_the_formulas_module(monkeypatch):
    function = extend.add_row_primitive("scaled", Scaled())
    monkeypatch.setitem(globals(), "scaled", function)
    assert pickle.loads(pickle.dumps(function)) is function


def variant(**members):
    return type("Variant", (Scaled,), members)()


def checked_by(check):
    class Checks(extend.Validation):
        def checks(self):
            yield check(self)

    return extend.add_row_primitive("scaled", Scaled(), Checks)


@pytest.mark.parametrize(
    ("allowed", "taken"), [("bf16", ["bf16"]), (np.float32, ["f32"]), (["bfloat16", np.float32], ["f32", "bf16"])]
)
def test_a_check_takes_types_as_a_call_does(allowed, taken):
    function = checked_by(lambda self: self.expect_type("src", allowed))
    inputs = {each: pl.Memory(pl.MemoryDesc((2, 4), each)) for each in ("f16", "f32", "bf16")}
    assert [dtype for dtype, x in inputs.items() if pl.explain(function, x).impl_name] == taken


def test_a_check_can_read_the_axes():
    function = checked_by(lambda self: extend.expect(self.options["axes"] == (1,), extend.Reason.AXIS, "not last"))
    assert [bool(pl.explain(function, noise((2, 4)), axis).impl_name) for axis in (0, -1)] == [False, True]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda self: False, "a check is False, but must be expect"),
        (lambda self: self.expect_type("x", ["f16"]), "names 'x', but the operands are src, dst"),
        (lambda self: self.expect_plain("x"), "names 'x'"),
        (lambda self: self.expect_type("src", ["real"]), "'real' is not one of"),
    ],
)
def test_a_mistaken_check_is_an_error(check, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        checked_by(check)(noise((2, 4)))


class Positives(extend.Sums):
    def terms(self, math, row, x):
        return (x > 0,)


SRC, DST = Operand("src"), Operand("dst", is_output=True)
REFUSED = {
    "is taken": {"name": "softmax"},
    "a name must match": {"name": "a,b"},
    "instance of a RowFormula": {"formula": Scaled},
    "cannot branch on a value": {"formula": variant(result=lambda self, math, row, x: x if x > 0 else -x)},
    "one value": {"formula": variant(result=lambda self, math, row, x: None)},
    r"reads row.call\['eps'\]": {"formula": variant(result=lambda self, math, row, x: row.call["eps"])},
    "terms must give a tuple of size 1": {"operands": [SRC, Operand("other"), DST]},
    "an item of terms is a condition": {"formula": variant(statistic=Positives())},
    "its result is a condition": {"formula": variant(result=lambda self, math, row, x: x > 0)},
    "its output above is a condition": {
        "formula": variant(element_outputs=lambda self, math, row, x: {"above": x > 0}),
        "operands": [SRC, Operand("above", is_output=True), DST],
    },
    "added must give a tuple": {"formula": variant(statistic=type("Odd", (extend.Sums,), {"added": lambda *_: 0})())},
    "its padding is a str": {"formula": variant(padding="0")},
    "must give a dictionary": {"formula": variant(row_outputs=lambda self, math, row: None)},
    "derive another merge": {"formula": variant(statistic=type("Odd", (extend.Sums,), {"merged": max})())},
    "row_outputs must give": {"operands": [SRC, Operand("norm", Extents.PER_ROW, is_output=True), DST]},
    "the last is a required output": {"operands": [SRC, Operand("dst")]},
    "no input is optional": {"operands": [SRC, Operand("other", is_optional=True), DST]},
    "'length', which is taken": {"numbers": {"length": 1.0}},
    "'bias', which is taken": {"operands": [Operand("bias"), DST]},
    "eps is 'small'": {"numbers": {"eps": "small"}},
    "Validation class with checks": {"validation": extend.Validation},
}


@pytest.mark.parametrize(("message", "changes"), REFUSED.items(), ids=REFUSED)
def test_a_bad_definition_is_refused_with_its_cause(message, changes):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        extend.add_row_primitive(**{"name": "scaled", "formula": Scaled()} | changes)
