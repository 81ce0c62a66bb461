"""The lines of eltwise, binary and reorder, in the shapes that oneDNN gives them."""

import numpy as np
import pytest

import primlet as pl

X = np.ones((4, 16), np.float32)
AB = "f32::blocked:ab::f0"


@pytest.fixture
def fields(environment, printed):
    """Call it for the last line of an event, from its engine on, without the time or the place in the source."""
    environment(ONEDNN_VERBOSE="all")
    return lambda event: [line.split(",")[4:-1] for line in printed() if line.split(",")[3] == event][-1]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            lambda **options: pl.eltwise(X, "linear", alpha=0.5, beta=2, post_ops=[pl.EltwiseOp("tanh")], **options),
            f"eltwise,forward_inference,data:{AB},attr-post-ops:eltwise_tanh,alg:eltwise_linear alpha:0.5 beta:2,4x16",
        ),
        (
            lambda **options: pl.eltwise(X, "relu", dropout=pl.Dropout(0.5, 7, 1, X.astype(np.uint8)), **options),
            f"eltwise,forward_inference,data:{AB},attr-dropout:ab:s64:1:1,alg:eltwise_relu alpha:0 beta:0,4x16",
        ),
        (
            lambda **options: pl.eltwise_backward(X, X, "exp_use_dst_for_bwd", **options),
            f"eltwise,backward_data,data:{AB} diff:{AB},,alg:eltwise_exp_use_dst_for_bwd alpha:0 beta:0,4x16",
        ),
        (
            lambda **options: pl.binary(X, X[:1], "add", **options),
            f"binary,undef,src:{AB} src:{AB} dst:{AB},,alg:binary_add,4x16:1x16",
        ),
        (
            lambda **options: pl.binary(X, X, "select", condition=X[:1].astype(np.int8), **options),
            f"binary,undef,src:{AB} src:{AB} src:s8::blocked:ab::f0 dst:{AB},,alg:binary_select,4x16:4x16:1x16",
        ),
        (
            lambda **options: pl.reorder(X, "Ab8a", result_scale=2, dst_scale=3, **options | {"out": None}),
            f"reorder,undef,src:{AB} dst:f32:p:blocked:Ab8a::f0,attr-scales:src0:0:f32+dst:0:f32,,4x16",
        ),
    ],
    ids=["eltwise", "dropout", "gradient", "binary", "select", "reorder"],
)
def test_an_execution(fields, call, expected):
    call(out=np.empty_like(X), impl="ref")
    engine, kind, impl, *rest = fields("exec")
    assert (engine, impl, ",".join([kind, *rest])) == ("cpu", "ref:any", expected)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: pl.powi(X, 0.5), ["eltwise", "alpha and beta parameters are not properly set"]),
        (lambda: pl.binary(X, X, "xor"), ["binary", "bad algorithm"]),
        (
            lambda: pl.Reorder.pd("cpu", pl.MemoryDesc.of(X), pl.MemoryDesc(X.shape, "f32", "any")),
            ["reorder", "unsupported format tag for dst"],
        ),
    ],
)
def test_a_failed_check(fields, call, expected):
    with pytest.raises(pl.InvalidArgumentError):
        call()
    assert fields("create:check") == expected


@pytest.mark.engines("sycl", "cuda")
def test_a_reorder_between_engines_names_both_kinds(fields, engine):
    there = pl.Memory(pl.MemoryDesc.of(X), engine)
    pl.reorder(X, out=there)
    assert fields("exec")[0] == f"cpu2{engine.device.kind}"
    pl.reorder(there, out=np.empty_like(X))
    assert fields("exec")[0] == f"{engine.device.kind}2cpu"
