"""The norms' lines. Those of the primitives are what oneDNN 3.13 prints for the same problems."""

import numpy as np
import pytest

import primlet as pl

X, VECTOR, STATS = np.ones((1, 4), "f4"), np.ones(4, "f4"), np.ones(1, "f4")
DESC, A, AB, NONE = pl.MemoryDesc.of(X), "f32::blocked:a::f0", "f32::blocked:ab::f0", "undef::undef:::"


def training():
    primitive = pl.LayerNormForward(pl.LayerNormForward.pd("cpu", DESC, DESC, flags="HC", impl="ref"))
    primitive(X, X.copy(), weight=VECTOR, bias=VECTOR, mean=STATS.copy(), variance=STATS.copy())


def inference():
    x = np.ones((3, 2, 4), "f4").swapaxes(0, 1)
    descs = pl.MemoryDesc(x.shape, "f32", "bac"), pl.MemoryDesc(x.shape, "f32", "any")
    pl.LayerNormForward(pl.LayerNormForward.pd("cpu", *descs, prop_kind="forward_inference", impl="ref"))(x, x)


def backward():
    primitive = pl.LayerNormBackward(pl.LayerNormBackward.pd("cpu", DESC, DESC, DESC, flags="MC", impl="ref"))
    primitive(X, X, X.copy(), variance=STATS, weight=VECTOR, diff_weight=VECTOR.copy())


def rms_norm():
    pl.rms_norm(X, 0, weight=STATS, weight_offset=1, residual=X, residual_out=X.copy(), out=X.copy(), impl="ref")


def layer_norm_backward():
    pl.layer_norm_backward(X, X, (0, 1), diff_bias=X.copy(), d_residual=X, out=X.copy(), impl="ref")


LINES = {
    training: f"forward_training,src:{AB} dst:{AB} stats:{A} scale:{A} shift:{A},,flags:CH,1x4",
    inference: f"forward_inference,src:f32::blocked:bac::f0 dst:f32:a:blocked:bac::f0 stats:{NONE},,flags:,2x3x4",
    backward: f"backward,src:{AB} dst:{AB} stats:{A} scale:{A} diff_src:{AB} diff_scale:{A},,flags:CM,1x4",
    rms_norm: f"forward_inference,src:{AB} dst:{AB} stats:{NONE} scale:{A} residual:{AB} residual_out:{AB},,"
    "flags:CM axis:0 weight_offset:1,1x4",
    layer_norm_backward: f"backward,src:{AB} dst:{AB} stats:{NONE} shift:{AB} diff_src:{AB} diff_shift:{AB} "
    f"diff_residual:{AB},,flags:H axes:0+1,1x4",
}


@pytest.mark.parametrize("call", LINES)
def test_an_execution(environment, printed, call):
    environment(ONEDNN_VERBOSE="1")
    call()
    assert ",".join(printed()[-1].split(",")[3:-1]) == f"exec,cpu,layer_normalization,ref:any,{LINES[call]}"


def test_a_failed_check_has_the_short_name(environment, printed):
    environment(ONEDNN_VERBOSE="all")
    with pytest.raises(pl.InvalidArgumentError):
        pl.LayerNormForward.pd("cpu", DESC, DESC, flags="R")
    assert printed()[-1].split(",")[3:-1] == ["create:check", "lnorm", "bad flags"]
