"""Each kind of line, against those that oneDNN prints."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import primlet as pl
from primlet import MemoryDesc
from primlet.verbose import events
from primlet.verbose.formats import format_attr, format_md
from tests.support.devices import ARC_A, described
from tests.support.processes import run_script

PREFIX = "onednn_verbose,v1,"
X = np.zeros((4, 16), np.float32)
DESC = MemoryDesc.of(X)


@pytest.fixture
def lines(environment, printed):
    """Call it for each new line of one event, as the text between the prefix and the last field, and that field."""
    environment(ONEDNN_VERBOSE="all")

    def of_event(event):
        everything = printed()
        assert all(line.startswith(PREFIX) for line in everything)
        return [line.removeprefix(PREFIX).rsplit(",", 1) for line in everything if line.split(",")[3].startswith(event)]

    return of_event


def is_time(text):
    return text == f"{float(text):g}" and float(text) >= 0


def source_line(place):
    file, line = place.split(":")
    return (Path(pl.__file__).parents[1] / file).read_text().splitlines()[int(line) - 1]


def test_creation_is_a_miss_and_then_a_hit(lines):
    dims = (2, 19, 4, 3)
    chain = [
        pl.BinaryOp("add", MemoryDesc((1, 19, 1, 1), "f32", "any")),
        pl.EltwiseOp("linear", 0.5, 2),
        pl.BinaryOp("mul", MemoryDesc(dims, "f32", "nchw")),
    ]
    src, dst = MemoryDesc(dims, "f32", "nhwc"), MemoryDesc(dims, "u8", "any")
    attr = pl.Attr(scales=("dst", "src"), post_ops=chain)
    pd = pl.SoftmaxForward.pd("cpu", src, dst, 1, "softmax_log", attr=attr, impl="ref")
    assert lines("create:cache") == []

    capacity = pl.get_primitive_cache_capacity()
    pl.set_primitive_cache_capacity(0)
    pl.set_primitive_cache_capacity(capacity)
    for event in ("cache_miss", "cache_hit"):
        pl.SoftmaxForward(pd)
        ((text, time),) = lines("create:cache")
        assert text == (
            f"primitive,create:{event},cpu,softmax,ref:any,forward_training,"
            "src:f32::blocked:acdb::f0 dst:u8:a:blocked:acdb::f0,attr-scales:src0:0:f32+dst:0:f32 "
            "attr-post-ops:binary_add:f32:2:any+eltwise_linear:0.5:2+binary_mul:f32:15:abcd,"
            "alg:softmax_log axis:1,2x19x4x3"
        )
        assert is_time(time)


def test_a_forward_execution_shows_gaps_as_strides(lines):
    x = np.zeros((2, 8), np.float32)[:, :3]
    pd = pl.SoftmaxForward.pd("cpu", MemoryDesc.of(x), MemoryDesc((2, 3), "f32", "any"), impl="ref")
    pl.SoftmaxForward(pd)(x, pl.Memory(pd.dst))
    ((text, time),) = lines("exec")
    assert text == (
        "primitive,exec,cpu,softmax,ref:any,forward_training,src:f32::blocked:ab:8x1:f0 dst:f32:a:blocked:ab::f0,,"
        "alg:softmax_accurate axis:1,2x3"
    )
    assert is_time(time)


def test_a_backward_execution_calls_diff_src_src(lines):
    y = np.zeros((96, 100), np.float32)
    pd = pl.SoftmaxBackward.pd(
        "cpu", MemoryDesc(y.shape, "f16", "any"), MemoryDesc(y.shape, "f32", "any"), MemoryDesc.of(y), impl="ref"
    )
    pl.SoftmaxBackward(pd)(y, y, pl.Memory(pd.diff_src))
    assert [text for text, _ in lines("exec")] == [
        "primitive,exec,cpu,softmax,ref:any,backward_data,"
        "src:f16:a:blocked:ab::f0 dst:f32::blocked:ab::f0 diff_dst:f32:a:blocked:ab::f0,,"
        "alg:softmax_accurate axis:1,96x100"
    ]


def test_a_rejection_shows_any_unresolved(lines):
    with suppress(pl.UnimplementedError):
        pl.SoftmaxForward.pd("cpu", MemoryDesc((96, 100), "f32"), MemoryDesc((96, 100), "s32", "any"), impl="ref")
    (text, place), (other_direction, _) = lines("create:dispatch")
    assert text == (
        "primitive,create:dispatch,softmax,cpu,softmax,ref:any,forward_training,"
        "src:f32::blocked:ab::f0 dst:s32:a:any:any::f0,,alg:softmax_accurate axis:1,96x100,"
        "unsupported datatype: dst is s32 but must be one of f64 f32 bf16 f16 f8_e5m2 f8_e4m3 s8 u8"
    )
    assert 'expect_type("dst", RESULT_TYPES)' in source_line(place)
    assert other_direction.endswith(",bad propagation kind: this is forward_training")


@pytest.mark.parametrize(("index", "label"), [(None, "gpu"), (1, "gpu:1")])
def test_the_engine_has_an_index_only_among_several_of_its_kind(lines, index, label):
    pd = pl.SoftmaxForward.pd(described(replace(ARC_A, index=index)), DESC, DESC, axis=0)
    shown = [text.split(",")[3:6] for text, _ in lines("create:dispatch")]
    assert shown == [[label, "softmax", each.impl_name] for each in pd.rejections] != []


@pytest.mark.parametrize(
    ("call", "expected", "check"),
    [
        (lambda: pl.softmax(X, 2), "primitive,create:check,softmax,bad axis", "Reason.AXIS"),
        (
            lambda: pl.softmax(X, post_ops=[pl.BinaryOp("add", X[None])]),
            "primitive,create:check,primitive,"
            "tensors dst and bin_po src1 have inconsistent number of dimensions (2) and (3)",
            "Reason.RANKS",
        ),
        (lambda: MemoryDesc((2, -1), "f32"), "common,create:check,memory,bad dimension dims:1", "bad dimension"),
        (
            lambda: pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", DESC, DESC))(None, X),
            "primitive,exec:check,primitive,bad number of inputs (expected 1 got 0)",
            "is missing",
        ),
    ],
)
def test_a_failed_check_is_one_line_with_its_place(lines, call, expected, check):
    with pytest.raises(pl.InvalidArgumentError):
        call()
    ((text, place),) = lines(expected.split(",")[1])
    assert text == expected
    assert check in source_line(place)


def test_an_unused_argument_is_only_logged(lines):
    out = np.empty_like(X)
    pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", DESC, DESC))(X, out, dst_scale=2.0, post_op_args={3: X})
    assert [text for text, _ in lines("exec:check")] == [
        f"primitive,exec:check,primitive,unused primitive execution argument ({name})"
        for name in ("dst_scale", "post_op_args[3]")
    ]
    np.testing.assert_array_equal(out, 1 / 16)


@pytest.mark.parametrize("event", ["error", "warning"])
def test_a_message_with_line_breaks_stays_one_line(lines, event):
    getattr(events, event)("softmax", "first\nsecond")
    ((text, place),) = lines(event)
    assert text == rf"primitive,{event},softmax,first\nsecond"
    assert re.fullmatch(r"test_lines\.py:\d+", place)


@pytest.mark.parametrize(
    ("desc", "text"),
    [
        (MemoryDesc((2, 19, 4, 3), "f32", "nChw16c"), "f32:p:blocked:aBcd16b:"),
        (MemoryDesc((2, 32, 4, 3), "bf16", "nChw16c"), "bf16::blocked:aBcd16b:"),
        (MemoryDesc((2, 3), "s8", "aB4b", offset0=1), "s8:p0:blocked:aB4b:"),
        (MemoryDesc((2, 3), "f32", strides=(1, 0)), "f32::blocked:ba:1x0"),
        (MemoryDesc((2, 3), "f32", strides=(3, -1)), "f32::blocked:ab:3x-1"),
        (MemoryDesc((2, 3), "f8_e4m3", "any"), "f8_e4m3:a:any:any:"),
    ],
)
def test_memory_descriptors(desc, text):
    assert format_md("src", desc, desc) == f"src:{text}:f0"


@pytest.mark.parametrize(
    ("op", "text"),
    [
        (pl.EltwiseOp("relu"), "eltwise_relu"),
        (pl.EltwiseOp("relu", 0.25), "eltwise_relu:0.25"),
        (pl.EltwiseOp("linear", 1 / 3, 0), "eltwise_linear:0.333333"),
        (pl.EltwiseOp("clip", 0, 1e6), "eltwise_clip:0:1e+06"),
        (pl.SumOp(), "sum"),
        (pl.SumOp(0), "sum:0"),
        (pl.SumOp(zero_point=np.int8(3)), "sum:1:3"),
        (pl.SumOp(dtype=np.int8), "sum:1:0:s8"),
        (pl.PreluOp(MemoryDesc((1, 3, 4), "f32")), "prelu:6"),
        (pl.BinaryOp("max", MemoryDesc((1, 1), "u8")), "binary_max:u8:0"),
        (pl.BinaryOp("add", MemoryDesc((2, 1), "f32", strides=(4, 1))), "binary_add:f32:1"),
        (pl.BinaryOp("add", MemoryDesc((2, 3), "f32", "ba")), "binary_add:f32:3:ba"),
        (pl.BinaryOp("add", MemoryDesc((2, 3), "f32", strides=(8, 1))), "binary_add:f32:3:ab:8x1"),
        (pl.BinaryOp("add", MemoryDesc((2, 3), "f32", "any")), "binary_add:f32:3:any"),
    ],
)
def test_post_ops_drop_their_trailing_defaults(op, text):
    assert format_attr(pl.Attr(post_ops=[op])) == f"attr-post-ops:{text}"


def test_attributes_come_in_onednns_order():
    attr = pl.Attr(post_ops=[pl.SumOp()], scales="dst", accumulation_mode="any")
    assert format_attr(attr) == "attr-acc-mode:any attr-scales:dst:0:f32 attr-post-ops:sum"


@pytest.mark.parametrize("axis", [0, (0, 1), ()])
def test_profile_lines_have_the_fields_that_onednns_converter_needs(lines, axis):
    chain = [pl.BinaryOp("select", X[::-1], condition=X[0] > 0), pl.SumOp(1e7), pl.PreluOp(0.5), pl.EltwiseOp("exp")]
    pl.softmax_backward(X, X[0], axis, out=np.zeros_like(X), post_ops=chain, dst_scale=2, impl="ref")
    profiled = [text.split(",")[1:] for text, _ in lines(("create:cache", "exec"))]
    assert [len(fields) for fields in profiled] == [9, 9]
    for *_, descriptors, attributes, auxiliary, dims in profiled:
        assert [len(each.split(":")) for each in descriptors.split()] == [7, 7, 7]
        assert [each.split(":")[0] for each in attributes.split()] == ["attr-scales", "attr-post-ops"]
        assert [len(each.split(":")) for each in auxiliary.split()] == [2, 2]
        assert dims == "4x16"


def test_an_execution_names_the_kind_of_device_that_really_ran_it(lines, engine):
    pl.softmax(X, engine=engine)
    ((text, time),) = lines("exec")
    name = pl.explain(pl.softmax, X, engine=engine).impl_name
    label, primitive, implementation = text.split(",")[2:5]
    assert (label.split(":")[0], primitive, implementation) == (engine.device.kind, "softmax", name)
    assert is_time(time)


def test_an_empty_execution_is_reported_too(lines, engine):
    pl.softmax(X[:0], engine=engine)
    ((text, time),) = lines("exec")
    assert (text.split(",")[-1], time) == ("0x16", "0")


def test_a_refused_descriptor_is_reported_before_any_primitive_is_loaded():
    script = """
        import contextlib, primlet
        with contextlib.suppress(ValueError):
            primlet.MemoryDesc((2, -1), "f32")
    """
    assert ",common,create:check,memory,bad dimension dims:1," in run_script(script, PRIMLET_VERBOSE="check")
