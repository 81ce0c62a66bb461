"""Walking the list: who is chosen, who declined, and who is next."""

from dataclasses import replace
from pathlib import Path

import pytest

import primlet as pl
from primlet import MemoryDesc
from tests.support.devices import ARC_A, INTEL_GPUS, described

ARC = described(ARC_A)
SMALL = MemoryDesc((8, 16), "f32")


def forward(engine, desc=SMALL, **options):
    return pl.SoftmaxForward.pd(engine, desc, desc, **options)


def backward(engine, desc=SMALL, **options):
    return pl.SoftmaxBackward.pd(engine, desc, desc, desc, **options)


def accepting(pd):
    return [] if pd is None else [pd.impl_name, *accepting(pd.next_impl())]


@pytest.mark.parametrize("create", [forward, backward])
@pytest.mark.parametrize("device", INTEL_GPUS, ids=lambda device: device.name)
@pytest.mark.parametrize(
    ("desc", "axis", "strategies"),
    [
        (MemoryDesc((64, 1000), "f32"), 1, ["rows", "long"]),
        (MemoryDesc((8, 262144), "bf16"), 1, ["long"]),
        (MemoryDesc((2, 19, 8, 8), "f32", "nchw"), 1, ["columns"]),
        (MemoryDesc((2, 19, 8, 8), "f32", "nhwc"), 1, ["rows", "long"]),
        (MemoryDesc((2, 19, 8, 8), "f32"), (2, 3), ["rows", "long"]),
        (MemoryDesc((2, 19, 8, 8), "f32"), (1, 3), ["rows", "long"]),
        (MemoryDesc((8, 16), "f32", strides=(32, 2)), 1, []),
    ],
)
def test_next_impl_visits_all_that_accept_best_first(create, device, desc, axis, strategies):
    names = [f"dpex:{strategy}" for strategy in (*strategies, "strided", "ref:any")]
    assert accepting(create(described(device), desc, axis=axis)) == names


@pytest.mark.parametrize("create", [forward, backward])
def test_the_reference_comes_last_on_every_engine(engine, create):
    assert accepting(create(engine))[-1].endswith("ref:any")


@pytest.mark.parametrize("device", INTEL_GPUS, ids=lambda device: device.name)
def test_fusing_never_drops_a_call_to_the_reference(device):
    row = MemoryDesc((1, 16), "f16")
    chain = [pl.EltwiseOp("gelu_erf"), pl.BinaryOp("select", row, condition=row), pl.SumOp(), pl.PreluOp(row)] * 8
    attr = pl.Attr(scales=("src", "dst"), post_ops=chain)
    assert [create(described(device), attr=attr).impl_name for create in (forward, backward)] == ["dpex:rows"] * 2


def test_rejections_are_those_before_the_chosen_one_in_both_directions():
    pd = forward(ARC, axis=0)
    assert [(each.impl_name, each.reason) for each in pd.rejections] == [
        ("dpex:rows", "unsupported src tensor layout"),
        ("dpex:rows", "bad propagation kind"),
        ("dpex:long", "unsupported src tensor layout"),
        ("dpex:long", "bad propagation kind"),
    ]
    assert forward(ARC).rejections == ()


def test_next_impl_adds_to_the_rejections_and_leaves_its_descriptor_alone():
    pd = forward(ARC, axis=0)
    before, following = pd.rejections, pd.next_impl()
    assert [each.impl_name for each in following.rejections] == [*(each.impl_name for each in before), "dpex:columns"]
    assert (pd.impl_name, pd.rejections, pd.next_impl().impl_name) == ("dpex:columns", before, following.impl_name)


def test_a_rejection_points_at_the_line_of_its_check():
    layout, direction = forward(ARC, axis=0).rejections[:2]
    with pytest.raises(pl.UnimplementedError) as caught:
        forward(ARC, MemoryDesc((8, 16), "f64"))
    for rejection, file, check in (
        (layout, "gpu/strategies.py", "yield self.expect_contiguous_axis()"),
        (direction, "kinds/softmax.py", "yield self.expect_backward()"),
        (caught.value.rejections[0], "kinds/softmax.py", 'yield self.expect_type("src", ALL_TYPES)'),
    ):
        source = (Path(pl.__file__).parents[1] / rejection.file).read_text()
        assert (rejection.file, source.splitlines()[rejection.line - 1].strip()) == (f"primlet/pd/{file}", check)


def test_different_refusals_cite_different_lines():
    rejections = pl.SoftmaxForward.pd("cpu", *[MemoryDesc((8, 8), "f32", "AB4a4b")] * 2).rejections
    own = [each for each in rejections if each.reason != "bad propagation kind"]
    assert len({(each.file, each.line) for each in own}) == len(own) == 4


def test_an_engine_without_a_tuning_table_borrows_none():
    with pytest.raises(pl.EngineError, match="the hip engine has no table"):
        forward(described(replace(ARC_A, engine="hip")))


@pytest.mark.parametrize(
    ("impl", "names"),
    [("long", ["dpex:long"]), ("dpex:ref:any", ["dpex:ref:any"]), ("o", ["dpex:rows", "dpex:long"])],
)
def test_impl_keeps_the_names_that_contain_it(impl, names):
    assert accepting(forward(ARC, impl=impl)) == names


@pytest.mark.parametrize("impl", ["jit", "ROWS", 0, ["rows"]])
def test_an_impl_that_names_nothing_is_refused_with_the_choices(impl):
    with pytest.raises(
        pl.InvalidArgumentError, match="dpex:rows, dpex:long, dpex:columns, dpex:strided, dpex:blocked, dpex:ref:any"
    ):
        forward(ARC, impl=impl)


def test_a_forced_implementation_that_declines_has_no_fallback():
    with pytest.raises(pl.UnimplementedError, match="dpex:rows: unsupported src tensor layout") as caught:
        forward(ARC, axis=0, impl="rows")
    assert {each.impl_name for each in caught.value.rejections} == {"dpex:rows"}


def test_when_all_decline_the_error_prints_the_reasons_of_its_own_direction():
    with pytest.raises(pl.UnimplementedError) as caught:
        forward(ARC, MemoryDesc((8, 16), "f64"))
    assert str(caught.value).splitlines() == [
        "no softmax implementation on Arc A770 takes this problem:",
        "  dpex:rows, dpex:long, dpex:columns, dpex:strided, dpex:blocked, dpex:ref:any: "
        "unsupported datatype (src is f64, which Arc A770 lacks; use f32)",
    ]
    assert len(caught.value.rejections) == 12


def test_a_descriptor_has_the_tensors_of_its_direction_only(engine):
    assert (forward(engine).engine, forward(engine).src, backward(engine).diff_src) == (engine, SMALL, SMALL)
    assert not hasattr(forward(engine), "diff_dst")
    assert not hasattr(backward(engine), "src")
    for name in ("diff_dst", ["src"]):
        with pytest.raises(pl.InvalidArgumentError, match="must be one of src, dst"):
            forward(engine).tensor(name)
