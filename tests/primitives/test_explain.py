"""Asking why."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import primlet as pl
from primlet.engines.engine import runtime_of
from tests.support.devices import ARC_A, described
from tests.support.optional import import_peer

X = np.zeros((4, 16), np.float32)
LABELS = np.zeros(4, np.int32)
ARC = described(ARC_A)


def test_the_report_is_a_table_of_the_calls_own_direction():
    report = pl.explain(pl.softmax, X, axis=0, dtype="u8", dst_scale=0.5, engine=ARC)
    assert (report.engine, report.impl_name) == (ARC, "dpex:columns")
    assert [each.impl_name for each in report.rejections] == ["dpex:rows", "dpex:long"]
    assert str(report).splitlines() == [
        "softmax 4x16 axis:0 src:f32 dst:u8 scales:dst on sycl:gpu (Arc A770)",
        "  dpex:rows     unsupported src tensor layout: axis stride is 16 but must be 1",
        "  dpex:long     unsupported src tensor layout: axis stride is 16 but must be 1",
        "  dpex:columns  accepts",
    ]


@pytest.mark.parametrize(
    ("function", "arguments", "options", "problem"),
    [
        (pl.log_softmax, (X.T,), {}, "log_softmax 16x4 axis:1 src:f32:ba dst:f32:ba"),
        (pl.softmax, (X[::-1, ::2], (0, 1)), {}, "softmax 4x8 axes:0+1 src:f32:strides=-16x2 dst:f32"),
        (
            pl.softmax,
            (X,),
            {"inf_as_zero": True},
            "softmax 4x16 axis:1 alg:softmax_accurate_inf_as_zero src:f32 dst:f32",
        ),
        (
            pl.softmax,
            (X,),
            {
                "scale": 2,
                "causal": True,
                "dropout": pl.Dropout(0.1, 7),
                "post_ops": [pl.EltwiseOp("relu"), pl.PreluOp(X)],
            },
            "softmax 4x16 axis:1 src:f32 dst:f32 dropout pre-ops:scale+causal post-ops:relu+prelu",
        ),
        (pl.softmax_backward, (X, X), {}, "softmax_backward 4x16 axis:1 dst:f32 diff_dst:f32 diff_src:f32"),
        (pl.logsumexp, (X, 0), {}, "logsumexp 4x16 axis:0 src:f32 dst:f32"),
        (pl.cross_entropy, (X, LABELS), {}, "cross_entropy 4x16 axis:1 src:f32 labels:s32 dst:f32"),
        (
            pl.cross_entropy,
            (X, LABELS),
            {"z_loss": 0.5},
            "cross_entropy 4x16 axis:1 z_loss:0.5 src:f32 labels:s32 dst:f32",
        ),
        (pl.layer_norm, (X, 0), {}, "layer_norm 4x16 axis:0 eps:1e-05 src:f32 dst:f32"),
        (
            pl.rms_norm,
            (X,),
            {"weight": X[0], "weight_offset": 1, "residual": X},
            "rms_norm 4x16 axis:1 eps:1e-06 weight_offset:1 src:f32 residual:f32 weight:f32 dst:f32",
        ),
        (
            pl.layer_norm_backward,
            (X, X),
            {"eps": 0.5, "diff_bias": np.zeros(16, np.float16)},
            "layer_norm_backward 4x16 axis:1 eps:0.5 src:f32 diff_dst:f32 diff_bias:f16 diff_src:f32",
        ),
        (pl.eltwise, (X, "mish"), {}, "eltwise 4x16 alg:mish src:f32 dst:f32"),
        (pl.eltwise, (X, "clip"), {"alpha": 0, "beta": 6}, "eltwise 4x16 alg:clip alpha:0 beta:6 src:f32 dst:f32"),
        (pl.binary, (X, X, "add"), {}, "binary 4x16 alg:add src0:f32 src1:f32 dst:f32"),
        (pl.reorder, (X, "aB8b"), {"dtype": "bf16"}, "reorder 4x16 src:f32 dst:bf16:aB8b"),
    ],
)
def test_the_heading_shows_what_was_asked_for_and_no_default(function, arguments, options, problem):
    assert pl.explain(function, *arguments, **options).problem == problem


def column_pd(engine):
    return pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(X), pl.MemoryDesc(X.shape, "u8", "any"), axis=0)


def test_a_pd_prints_its_operands_above_the_verdicts():
    assert str(column_pd(ARC)).splitlines() == [
        "softmax 4x16 axis:0 src:f32 dst:u8 on sycl:gpu (Arc A770)",
        "  src           MemoryDesc((4, 16), 'f32', 'ab')",
        "  dst           MemoryDesc((4, 16), 'u8', 'ab')",
        "  dpex:rows     unsupported src tensor layout: axis stride is 16 but must be 1",
        "  dpex:long     unsupported src tensor layout: axis stride is 16 but must be 1",
        "  dpex:columns  accepts",
    ]


@pytest.mark.parametrize(
    "ask", [column_pd, lambda engine: pl.explain(pl.softmax, [0.0], engine=engine)], ids=["pd", "report"]
)
def test_a_notebook_shows_the_same_table_and_text_stays_text(ask):
    answer = ask(described(replace(ARC_A, name="<b>R&D</b>")))
    table = ElementTree.fromstring(answer._repr_html_())
    rows = [" ".join(row.itertext()).split() for row in table.iter("tr")]
    assert rows == [line.split() for line in str(answer).splitlines()]


def test_when_all_decline_it_reports_and_does_not_raise():
    report = pl.explain(pl.log_softmax_backward, [0.0], [1.0], engine=ARC)
    assert (report.impl_name, len(report.rejections)) == (None, 6)
    assert str(report).endswith("no implementation accepts")


@pytest.mark.parametrize("impl", [None, "ref"])
def test_it_agrees_with_dispatch(engine, impl):
    desc = pl.MemoryDesc.of(X)
    pd = pl.SoftmaxBackward.pd(engine, desc, desc, desc, axis=0, impl=impl)
    assert pl.explain(pl.softmax_backward, X, X, 0, engine=engine, impl=impl).impl_name == pd.impl_name


def test_the_engine_is_by_default_the_one_that_holds_the_data(engine):
    assert pl.explain(pl.softmax, pl.Memory(pl.MemoryDesc.of(X), engine)).engine == engine


def test_it_compiles_and_writes_nothing_even_after_the_same_call_has_run(engine, monkeypatch, capsys):
    out = pl.softmax(X, out=np.empty_like(X), engine=engine)
    out[...] = 7
    for method in ("compile", "allocate"):
        monkeypatch.setattr(runtime_of(engine), method, lambda *_: pytest.fail("explain used the device"))
    assert pl.explain(pl.softmax, X, out=out, engine=engine).impl_name is not None
    with pl.tracing("profile"):
        pl.explain(pl.softmax, X, engine=engine, post_ops=[pl.EltwiseOp("mish")])
    assert capsys.readouterr().out == ""
    np.testing.assert_array_equal(out, 7)


def test_it_allocates_no_result(engine):
    petabytes = np.broadcast_to(np.float32(0), (2**30, 2**20))
    assert "1073741824x1048576" in str(pl.explain(pl.softmax, petabytes, engine=engine))


def test_a_wrong_request_raises_as_the_call_would():
    with pytest.raises(pl.InvalidArgumentError, match="bad axis"):
        pl.explain(pl.softmax, X, axis=2)


@pytest.mark.parametrize("function", [np.exp, "softmax", None, pl.SoftmaxForward, lambda x: pl.softmax(x)])
def test_it_explains_only_our_functions(function):
    with pytest.raises(pl.InvalidArgumentError, match="must be one of primlet's"):
        pl.explain(function, X)


def test_a_result_in_place_of_the_function_gets_the_right_spelling():
    with pytest.raises(pl.InvalidArgumentError, match=r"^the function is an array of shape .*: explain\(primlet"):
        pl.explain(pl.softmax(X))


@pytest.mark.parametrize(
    ("name", "arguments", "options", "problem"),
    [
        ("softmax", (), {"dim": 0, "scale": 2}, "softmax 4x16 axis:0 src:f32 dst:f32 pre-ops:scale"),
        ("log_softmax", (), {}, "log_softmax 4x16 axis:1 src:f32 dst:f32"),
        ("logsumexp", (-1,), {}, "logsumexp 4x16 axis:1 src:f32 dst:f32"),
        (
            "cross_entropy",
            (LABELS,),
            {"z_loss": 0.5},
            "cross_entropy 4x16 axis:1 z_loss:0.5 src:f32 labels:s32 dst:f32",
        ),
        ("powi", (3,), {}, "eltwise 4x16 alg:powi alpha:3 src:f32 dst:f32"),
    ],
)
def test_it_takes_torchs_functions_and_allocates_nothing(monkeypatch, name, arguments, options, problem):
    torch, function = import_peer("torch"), getattr(import_peer("primlet.torch"), name)
    x = torch.zeros(X.shape, requires_grad=True)
    arguments = [torch.from_numpy(each) if each is LABELS else each for each in arguments]
    function(x, *arguments, **options)
    monkeypatch.setattr(torch, "empty_strided", lambda *_, **__: pytest.fail("explain allocated"))
    with torch.profiler.profile(profile_memory=True) as profile:
        assert pl.explain(function, x, *arguments, **options).problem == problem
    assert not any(event.cpu_memory_usage for event in profile.events())
