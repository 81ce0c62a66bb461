"""The lines of oneDNN's versions before 3, as its `verbose.cpp` and `verbose.hpp` of those years print them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from primlet.cli.reading.logs import read_log

DATA = "data_f32::blocked:ab:f0 diff_undef::undef::f0"
BOTH = "src:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"
TYPE, AXIS, PARAMETERS = "f32 data", "softmax along axis 1", "0 for eltwise's alpha and beta"


def softmax(descs=BOTH, alg="accurate", axis=1, dims="4x6", prop_kind="forward_training", attributes=""):
    return f"softmax,any,{prop_kind},{descs},{attributes},alg:softmax_{alg} axis:{axis},{dims}"


def eltwise(function, tag="ab", dims="4x6", attributes=""):
    return f"eltwise,any,forward_training,data:f32::blocked:{tag}::f0,{attributes},alg:eltwise_{function},{dims}"


LINES = {
    "0.x, eltwise": (
        "mkldnn_verbose,exec,eltwise,jit:avx2,forward_training,fdata:nChw8c fdiff:undef,alg:eltwise_relu,mb1ic9ih5iw4",
        eltwise("relu", "aBcd8b", "1x9x5x4"),
        {TYPE, PARAMETERS},
    ),
    "0.x, softmax": (
        "mkldnn_verbose,exec,softmax,ref:any,forward_training,fdata:nc fdiff:undef,,mb4ic6",
        softmax(),
        {TYPE, AXIS},
    ),
    "0.x, a vector": (
        "mkldnn_verbose,exec,softmax,ref:any,forward_training,fdata:x fdiff:undef,,x6",
        softmax(BOTH.replace("ab", "a"), axis=0, dims="6"),
        {TYPE, AXIS},
    ),
    "0.x, an unnamed layout": (
        "mkldnn_verbose,exec,eltwise,ref:any,forward_training,fdata:blocked fdiff:undef,alg:eltwise_abs,mb4ic6",
        eltwise("abs", "abx"),
        {TYPE, PARAMETERS, "row-major data"},
    ),
    "no engine": (
        f"mkldnn_verbose,exec,eltwise,jit:avx2,forward_training,{DATA},alg:eltwise_gelu,4x6",
        eltwise("gelu_tanh"),
        {PARAMETERS},
    ),
    "no axis": (f"mkldnn_verbose,exec,cpu,softmax,ref:any,forward_training,{DATA},,4x6", softmax(), {AXIS}),
    "no attributes": (
        f"dnnl_verbose,exec,cpu,softmax,ref:any,forward_training,{DATA},axis:0,4x6",
        softmax(axis=0),
        set(),
    ),
    "logsoftmax as a primitive": (
        f"dnnl_verbose,1798219073562.349121,exec,cpu,logsoftmax,ref:any,forward_training,{DATA},,axis:1,4x6",
        softmax(alg="log"),
        set(),
    ),
    "a gradient": (
        "dnnl_verbose,exec,cpu,softmax,ref:any,backward_data,data_f32::blocked:ab:f0 diff_bf16::blocked:ba:f0,,"
        "alg:logsoftmax axis:1,4x6",
        softmax(
            "src:bf16::blocked:ba::f0 dst:f32::blocked:ab::f0 diff_dst:bf16::blocked:ba::f0",
            "log",
            prop_kind="backward_data",
        ),
        set(),
    ),
    "quoted attributes": (
        f"dnnl_verbose,exec,cpu,softmax,ref:any,forward_training,{DATA},"
        "scratchpad_mode:user;oscale:0:255;post_ops:'sum:2;eltwise_clip:0:1e+06;';,alg:softmax axis:1,4x6",
        softmax(attributes="attr-scales:dst:0:f32 attr-post-ops:sum:2+eltwise_clip:0:1e+06"),
        set(),
    ),
    "0.x, reorder": (
        "mkldnn_verbose,exec,reorder,jit:uni,undef,in:f32_nchw out:s8_nChw8c,num:1,2x16x7x7",
        "reorder,any,undef,src:f32::blocked:abcd::f0 dst:s8::blocked:aBcd8b::f0,,,2x16x7x7",
        set(),
    ),
    "binary with dst's shape": (
        "dnnl_verbose,exec,cpu,binary,ref:any,undef,src_f32::blocked:ab:f0 src_f32::blocked:ab:f0 "
        "dst_f32::blocked:ab:f0,,alg:binary_add,4x6:1x6 4x6",
        f"binary,any,undef,src:f32::blocked:ab::f0 {BOTH},,alg:binary_add,4x6:1x6",
        set(),
    ),
    "layer norm": (
        "dnnl_verbose,exec,cpu,layer_normalization,ref:any,forward_inference,data_f32::blocked:ab:f0 "
        "stats_undef::undef::f0,,flags:S,4x6",
        f"layer_normalization,any,forward_inference,{BOTH},,flags:CH,4x6",
        set(),
    ),
    "its gradient": (
        "dnnl_verbose,exec,cpu,layer_normalization,ref:any,backward,data_f32::blocked:ab:f0 stats_f32::blocked:a:f0 "
        "diff_f32::blocked:ab:f0,,flags:G,4x6",
        f"layer_normalization,any,backward,{BOTH} stats:f32::blocked:a::f0 diff_src:f32::blocked:ab::f0,,flags:G,4x6",
        set(),
    ),
    "soft_relu_v2": (
        f"onednn_verbose,exec,cpu,eltwise,ref:any,forward_training,{DATA},,alg:eltwise_soft_relu_v2 alpha:2 beta:0,4x6",
        eltwise("soft_relu alpha:2"),
        set(),
    ),
}


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "log").write_text(text)
        return read_log(str(tmp_path / "log"))

    return run


@pytest.mark.parametrize(("old", "new", "assumptions"), LINES.values(), ids=LINES)
def test_an_older_line_is_the_same_problem_as_its_newer_spelling(read, old, new, assumptions):
    log, expected = read(f"{old},0.5\n"), read(f"onednn_verbose,v1,primitive,exec,cpu,{new},0.5\n")
    assert len(expected.problems) == 1
    assert (log.problems, log.assumptions, log.errors) == (expected.problems, assumptions, [])


def test_a_line_of_version_3_keeps_its_parameters(read):
    ((_, case, _),) = read(f"primlet_verbose,v1,primitive,exec,cpu,{eltwise('hardswish alpha:0 beta:1')},1\n").problems
    assert (case.alpha, case.beta) == (0, 1)


def test_other_primitives_are_counted(read):
    log = read(
        "mkldnn_verbose,exec,sum,simple:any,undef,in:f32_nchw out:f32_nchw,num:2,2x16x7x7,1\n"
        "mkldnn_verbose,exec,cpu,inner_product,gemm:jit,forward_inference,src_f32::blocked:ab:f0,,mb2ic3oc4,2\n"
    )
    assert (log.other_calls, log.other_milliseconds, log.errors) == ({"sum": 1, "inner_product": 1}, 3, [])


def test_a_layout_of_version_0_that_has_no_alias_is_named(read):
    log = read("mkldnn_verbose,exec,reorder,jit:uni,undef,in:f32_oihw out:f32_OIhw8i8o,num:1,8x8x3x3,1\n")
    assert [problem.lacks for problem in log.problems] == [("format v0_OIhw8i8o",)]


def test_a_line_without_its_shape_blames_the_version(read):
    descs = "data_undef::undef::f0 diff_f32::blocked:abc:f0"
    (error,) = read(f"dnnl_verbose,exec,cpu,eltwise,jit:avx2,backward_data,{descs},,alg:eltwise_exp,,1\n").errors
    assert "oneDNN 2.2 logs no shape" in error


@pytest.mark.parametrize("name", LINES)
def test_a_line_cut_anywhere_before_its_time_is_an_error(read, name):
    line = LINES[name][0] + ","
    for length in range(line.index("exec,") + len("exec,"), len(line) + 1):
        log = read(line[:length])
        assert (len(log.errors), log.problems) == (1, {}), line[:length]


@settings(max_examples=200)
@given(
    st.sampled_from([old.partition("exec,")[2] for old, *_ in LINES.values()]),
    st.integers(0, 200),
    st.integers(0, 9),
    st.text(":,;'+x_ 019a", max_size=3),
)
def test_any_damage_to_a_line_is_read_or_reported(read, info, start, length, text):
    log = read(f"dnnl_verbose,exec,{info[:start]}{text}{info[start + length :]},1\n")
    assert len(log.problems) + log.other_calls.total() + len(log.errors) == 1
