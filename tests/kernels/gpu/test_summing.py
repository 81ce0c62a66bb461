"""The gradient of a shared bias, summed in the same kernel that computes dx."""

from dataclasses import replace

import numpy as np
import pytest

import primlet as pl
from tests.support.devices import ARC_B, H100, configured_as, described
from tests.support.guarded import shifted
from tests.support.optional import require_compiler, slow_on_gpus
from tests.support.row_calls import backward_call, check_call, descriptor_of, pre_ops_for
from tests.support.samples import noise
from tests.support.schedules import with_one_compute_unit

pytestmark = pytest.mark.engines("sycl", "cuda")


def first_schedule(engine, function, y, dy, **options):
    plans = descriptor_of(engine, None, function, y, dy, **options)._implementation.plans(aligned=True)
    return plans[0].launches[0].kernel.builder.__name__


def check_summing(engine, function, y, dy, in_place=None, **options):
    """One compute unit is busy with a small bias."""
    engine = with_one_compute_unit(engine)
    assert first_schedule(engine, function, y, dy, **options) == "summing"
    return check_call(engine, ":rows", function, y, dy, in_place=in_place, **options)


@pytest.mark.parametrize(
    ("function", "shape", "bias_shape", "dtype"),
    [
        (pl.softmax, (5, 37, 200), (1, 37, 200), "bf16"),
        (pl.log_softmax, (3, 8, 1001), (1, 8, 1001), "f32"),  # ragged rows, which start alike in every turn
        (pl.softmax, (3, 9, 1001), (1, 9, 1001), "f16"),  # rows that do not
        (pl.softmax, (7, 9, 200), (1, 1, 200), "bf16"),
        slow_on_gpus(pl.softmax, (2, 5, 3, 29, 21), (1, 5, 1, 29, 21), "f32"),
        slow_on_gpus(pl.log_softmax, (7, 6, 1024), (7, 1, 1024), "f64"),
        slow_on_gpus(pl.softmax, (3, 4500, 2), (1, 4500, 2), "f32"),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_each_element_of_the_bias_sums_the_rows_that_share_it(tuned, function, shape, bias_shape, dtype):
    call = backward_call(function, x := noise(shape, dtype))
    check_summing(tuned, *call, in_place=1, diff_bias=np.empty(bias_shape, x.dtype))


def test_with_every_pre_op_on_odd_operands(tuned):
    x = noise((3, 37, 200))
    pre_ops = pre_ops_for(x) | {"bias": noise((1, 37, 200), seed=1)}
    function, y, dy = backward_call(pl.softmax, x, **pre_ops)
    diff_bias = np.empty((1, 37, 400), np.float16)[..., ::-2]
    check_summing(tuned, function, shifted(y, 1), dy, x=x, diff_bias=diff_bias, **pre_ops)


def test_the_error_does_not_grow_with_the_batch(tuned):
    y, dy = (np.broadcast_to(each, (1000, 640, 8)).copy() for each in backward_call(pl.softmax, noise((640, 8)))[1:])
    check_summing(tuned, pl.softmax_backward, y, dy, diff_bias=np.empty((1, 640, 8), np.float32))


@pytest.mark.engines("sycl")
def test_numba_dpex_builds_it_too(tuned):
    require_compiler("dpex")
    engine = configured_as(tuned, replace(tuned.device, compute_units=1), "dpex")
    function, y, dy = backward_call(pl.softmax, noise((3, 5, 512), "bf16"))
    check_summing(engine, function, y, dy, diff_bias=np.empty((1, 5, 512), np.float32))


@pytest.mark.parametrize("device", [ARC_B, H100], ids=lambda device: device.name)
@pytest.mark.parametrize(
    ("shape", "bias_shape", "is_one_pass"),
    [
        ((8, 4096, 1024), (1, 4096, 1024), True),
        ((8, 4096, 1024), (1, 1, 1024), True),  # and a second over partial sums
        ((4096, 8, 1024), (1, 8, 1024), False),  # it would keep few work-groups busy
        ((8, 4096, 1024), (1, 4096, 1), False),
        ((8, 512, 262144), (1, 512, 262144), False),
    ],
    ids=str,
)
def test_other_biases_take_two_passes(device, shape, bias_shape, is_one_pass):
    desc = pl.MemoryDesc(shape, "bf16")
    pd = pl.SoftmaxBackward.pd(described(device), desc, desc, desc, diff_bias=pl.MemoryDesc(bias_shape, "f32"))
    assert sum("dst" in plan.operands for plan in pd._implementation.plans(aligned=True)) == (1 if is_one_pass else 2)
