"""Reading verbose logs."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from primlet.cli.case import Scale, Step, Tensor, operands
from primlet.cli.drivers.softmax import SoftmaxCase
from primlet.cli.reading.logs import CallTotals, LoggedProblem, read_log
from tests.support.saved_files import SAVED_FORMS

PLAIN = (
    "cpu,softmax,jit:avx2,forward_training,src:f32::blocked:ab::f0 dst:f32:a:blocked:ab::f0,,alg:softmax_log axis:1,8x9"
)
FUSED = (
    "gpu:1,softmax,ref:any,forward_inference,src:f16::blocked:ab:16x1:f0 dst:u8:ap:blocked:aB8b::f0,"
    "attr-scratchpad:user attr-scales:src0:0:f32+dst:0:f32 attr-post-ops:binary_add:f32:2+eltwise_clip:0:1e+06"
    "+binary_mul:s8:3:ba attr-novel:1,alg:softmax_accurate axis:0 novel:2,8x9"
)
GRADIENT = (
    "cpu,eltwise,ref:any,backward_data,data:f32::blocked:ba::f0 diff:f32:a:blocked:ab::f0,,"
    "alg:eltwise_relu alpha:0.25 beta:0,96x100"
)
MATMUL = "cpu,matmul,brg:avx2,undef,src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0,,,8x9:9x8"
NORM = (
    "cpu,layer_normalization,jit:uni,backward,src:f32::blocked:ab::f0 dst:f32::blocked:ab::f0 stats:f32::blocked:a::f0 "
    "diff_src:f32::blocked:ab::f0,,flags:CM axis:1,8x9"
)
REDUCTION = "cpu,reduction,ref:any,undef,src:s8::blocked:ab::f0 dst:f32::blocked:ab::f0,,alg:reduction_max p:0,8x9:8x1"
BINARY = (
    f"cpu,binary,ref:any,undef,{'src:f32::blocked:ab::f0 ' * 3}dst:f32::blocked:ab::f0,,alg:binary_select,8x9:1x9:8x9"
)
REORDER = "cpu,reorder,simple:any,undef,src:f32::blocked:abcd::f0 dst:f32:p:blocked:aBcd16b::f0,,,2x19x4x3"
CLEAN = f"""epoch 1, loss 0.5
onednn_verbose,v1,info,cpu,runtime:OpenMP,nthr:2
primlet_verbose,v1,info,gpu,engine,runtime:SYCL,name:sycl:gpu,compiler:dpex,device:Intel(R) Arc(TM) B580 Graphics
onednn_verbose,v1,primitive,create:cache_miss,{PLAIN},7
onednn_verbose,v1,primitive,exec:check,primitive,unused primitive execution argument (1),a.cpp:1
onednn_verbose,v1,graph,exec,cpu,100002,sdp,a;b,,in0_f32:0:strided:undef:1x2,fpm:strict,dnnl_backend,3
onednn_verbose,v1,primitive,exec,{PLAIN},0.5
onednn_verbose,v1,primitive,exec,{MATMUL},4
onednn_verbose,v1,primitive,exec,{FUSED},1e-02
onednn_verbose,v1,primitive,exec,{GRADIENT},2
"""
PLAIN_CASE = SoftmaxCase(
    dims=(8, 9),
    operands=operands(src=Tensor("f32", "ab"), dst=Tensor("f32", "ab")),
    prop_kind="forward_training",
    axes=(1,),
    alg="softmax_log",
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content):
        (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log("log")

    return run


def test_only_executions_count_and_other_primitives_are_no_errors(read):
    log = read(CLEAN)
    assert list(log.problems.values()) == [CallTotals(1, 0.5), CallTotals(1, 0.01), CallTotals(1, 2)]
    assert (log.other_calls, log.other_milliseconds, log.errors) == ({"matmul": 1}, 4, [])


def test_layouts_and_attributes_are_kept_and_unknown_ones_ignored(read):
    _, (kind, fused, _), (_, gradient, _) = read(CLEAN).problems
    assert (kind, fused.input, fused.output) == ("gpu", Tensor("f16", "ab", strides=(16, 1)), Tensor("u8", "aB8b"))
    assert fused.attr.scales == (Scale("src", 0, 0.5), Scale("dst", 0, 0.5))
    assert fused.attr.post_ops == (
        Step("add", tensors=(Tensor("f32", "abx", 2),)),
        Step("clip", (0, 1e6)),
        Step("mul", tensors=(Tensor("s8", "ba", 3),)),
    )
    assert (gradient.alg, gradient.alpha, [each.tag for each in gradient.every_tensor]) == (
        "relu",
        0.25,
        ["ba", "ab", "ab"],
    )


@pytest.mark.parametrize(
    ("old", "new", "lacks"),
    [
        ("", "", ()),
        ("aBcd16b::f0", "aBcd16b::f3:s8m1:sa0.5", ("compensation beside int8 weights",)),
        ("aBcd16b::f0", "aBcd16b:999x192x48x16:f0", ("blocked layout with gaps",)),
        ("blocked:aBcd16b", "rnn_packed:undef", ("format rnn_packed",)),
        ("aBcd16b", "abcd", ("padding without blocks",)),
        (",,,", ",attr-zero-points:dst:0:s32,,", ("zero points",)),
        (",,,", ",attr-rounding-mode:dst:stochastic,,", ("stochastic rounding",)),
        (",,,", ",attr-scratchpad:user rnn_data_qparams:2:1;,,", ("quantisation for RNNs",)),
    ],
)
def test_what_primlet_cannot_describe_is_named(read, old, new, lacks):
    log = read(f"onednn_verbose,v1,primitive,exec,{REORDER.replace(old, new)},1\n")
    assert ([problem.lacks for problem in log.problems], log.unknown_attributes, log.errors) == ([lacks], set(), [])


def test_every_spelling_of_a_line_is_the_same_problem(read):
    version_0 = PLAIN.replace("src:", "src_").replace("dst:", "dst_")
    lines = [
        f"primlet_verbose,v1,primitive,exec,{PLAIN},1",
        f"onednn_verbose,v1,1798219073562.349121,primitive,exec,{PLAIN.replace('jit:avx2', 'ref:any')},1",
        f"[rank 0] INFO onednn_verbose,v1,primitive,exec,{PLAIN},1",
        f"\x1b[1;32monednn_verbose\x1b[m\x1b[K,v1,primitive,exec,{PLAIN},1\x1b[0m",
        f"onednn_verbose,primitive,exec,{version_0},1",
        f"onednn_verbose,exec,{version_0.replace('::f0', ':f0')},1",
        f"onednn_verbose,v1,primitive,exec,{PLAIN}",
    ]
    assert read("\n".join(lines) + "\n").problems == {LoggedProblem("cpu", PLAIN_CASE): CallTotals(7, 6)}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_gives_the_clean_files_result(read, form):
    assert read(SAVED_FORMS[form](CLEAN)) == read(CLEAN)


@pytest.mark.parametrize("appended", [CLEAN.encode("utf-16"), CLEAN.encode("utf-16-be"), gzip.compress(b"", mtime=0)])
def test_a_line_with_a_nul_is_an_error_and_the_text_before_it_is_kept(read, appended):
    log = read(CLEAN.encode() + appended)
    assert log.problems == read(CLEAN).problems
    assert log.errors[0].startswith("log:11: the line holds a NUL")


@pytest.mark.parametrize("start", ["", " "])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_8_after_utf_16_is_an_error_though_it_holds_no_nul(read, encoding, start):
    log = read(f"\ufeff{CLEAN}上传完成\n".encode(encoding) + (start + CLEAN).encode())
    assert log.problems == read(CLEAN).problems
    assert log.errors == ["log:12: the file begins as UTF-16 and goes on here as UTF-8; save all of it as UTF-8"]


def test_a_line_cut_anywhere_before_its_time_is_an_error_and_never_another_problem(read):
    for length in range(len(FUSED) + 2):
        log = read(f"{CLEAN}onednn_verbose,v1,primitive,exec,{(FUSED + ',')[:length]}")
        (error,) = log.errors
        assert error.startswith("log:11: ")
        assert error.endswith("is it cut off?")
        assert log.problems == read(CLEAN).problems


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("8x9", "8x*", "is not a shape"),
        (",0.5", ",fast", "'fast' is not a number"),
        (",0.5", ",0.5step 1, 250", "has other output run into it?"),
        (",0.5", ",-1", "is not a time"),
        (" axis:1", "", "is not of the form alg:NAME axis:N"),
        (" dst:f32:a:blocked:ab::f0", "", "describes src, dst"),
        ("src:f32::blocked:ab::f0", "src", "is not a memory descriptor"),
        (",,", ",attr-post-ops:dw:k3s1p1,", "'dw' is not a post-op"),
    ],
)
def test_a_damaged_line_is_an_error_with_its_file_line_and_cause(read, old, new, cause):
    (error,) = read(f"\nonednn_verbose,v1,primitive,exec,{PLAIN},0.5\n".replace(old, new)).errors
    assert error.startswith("log:2: ")
    assert cause in error


@settings(max_examples=300)
@given(
    st.sampled_from([PLAIN, FUSED, GRADIENT, NORM, REDUCTION, BINARY, REORDER]),
    st.lists(
        st.tuples(st.integers(0, 300), st.integers(0, 9), st.text(":,+x-_ 019a", max_size=3) | st.text(max_size=2))
    ),
)
def test_any_damage_to_a_line_is_read_or_reported(read, info, edits):
    for start, length, text in edits[:3]:
        info = info[:start] + text + info[start + length :]
    log = read(f"onednn_verbose,v1,primitive,exec,{info},1\n")
    assert len(log.problems) + log.other_calls.total() + len(log.errors) == 1
