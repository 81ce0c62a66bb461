"""A norm's weight and bias get their gradients from the same read as dx, through a bounded number of partial sums."""

from dataclasses import replace

import numpy as np
import pytest

import primlet as pl
from tests.support.devices import ARC_A, ARC_B, H100, configured_as, described
from tests.support.guarded import shifted
from tests.support.optional import require_compiler, slow_on_gpus
from tests.support.row_calls import check_call, descriptor_of
from tests.support.samples import noise
from tests.support.schedules import with_one_compute_unit


def reads_of_dy(pd):
    return sum("diff_dst" in plan.operands for plan in pd._implementation.plans(aligned=True))


def check_one_read(engine, x, dy=None, function=pl.layer_norm_backward, in_place=None, **options):
    """With one compute unit, a small batch takes many turns."""
    engine, dy = with_one_compute_unit(engine), noise(x.shape, x.dtype, seed=1) if dy is None else dy
    names = "weight", "diff_weight", *["diff_bias"] * (function is pl.layer_norm_backward)
    options |= {name: noise(x.shape[1], seed=2) for name in names}
    pd = descriptor_of(engine, None, function, x, dy, 1, **options)
    assert reads_of_dy(pd) == 1
    return check_call(engine, pd.impl_name, function, x, dy, 1, in_place=in_place, **options)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1003, 64), "bf16"),
        ((203, 1001), "f16"),  # ragged rows
        ((67, 4096), "f32"),
        ((7, 37, 100), "f32"),
        slow_on_gpus((1, 8), "f32"),
        slow_on_gpus((9001, 3), "f32"),
        slow_on_gpus((333, 21), "bf16"),
        slow_on_gpus((301, 40, 3), "f32"),
        slow_on_gpus((5, 96, 7, 7), "bf16"),
        slow_on_gpus((41, 500), "f64"),
    ],
    ids=str,
)
def test_every_row_counts_once(tuned, shape, dtype):
    check_one_read(tuned, noise(shape, dtype), in_place=1)


def test_misaligned_operands(tuned):
    check_one_read(tuned, shifted(noise((203, 264), "bf16"), 1), function=pl.rms_norm_backward)


@pytest.mark.engines("cpu", "cuda")
@pytest.mark.parametrize("function", [pl.layer_norm_backward, pl.rms_norm_backward], ids=lambda each: each.__name__)
@pytest.mark.parametrize("length", [16384, 30001])
def test_rows_that_take_a_cluster(engine, function, length):
    if engine.device.engine == "cuda" and engine.device.max_cluster_size == 1:
        pytest.skip("this GPU has no clusters")
    check_one_read(engine, noise((43, length), "bf16") + 20, function=function)


def test_the_error_does_not_grow_with_the_batch(tuned):
    x, dy = (np.tile(noise(16, seed=seed), (300_000, 1)) for seed in range(2))
    check_one_read(tuned, x, dy)


@pytest.mark.engines("sycl")
def test_numba_dpex_builds_it_too(tuned):
    require_compiler("dpex")
    check_one_read(configured_as(tuned, replace(tuned.device, compute_units=1), "dpex"), noise((9, 512), "bf16"))


@pytest.mark.engines("cpu")
def test_the_number_of_threads_changes_no_bit(engine):
    x, dy, threads, found = noise((3001, 300)), noise((3001, 300), seed=1), pl.get_num_threads(), []
    engine = configured_as(engine, replace(engine.device, compute_units=8))
    try:
        for count in 1, 2, 3:
            pl.set_num_threads(count)
            found.append(np.full(300, np.nan, np.float32))
            pl.rms_norm_backward(x, dy, diff_weight=found[-1], engine=engine)
    finally:
        pl.set_num_threads(threads)
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)
    np.testing.assert_allclose(found[0], (dy * pl.rms_norm(x.astype(np.float64))).sum(0), rtol=0, atol=1e-3)


@pytest.mark.parametrize("device", [None, ARC_A, ARC_B, H100], ids=lambda device: device.name if device else "cpu")
@pytest.mark.parametrize("length", [64, 768, 2048])
def test_the_partial_sums_do_not_grow_with_the_rows(device, length):
    def bytes_beyond_rows(rows):
        desc = pl.MemoryDesc((rows, length), "bf16")
        pd = pl.LayerNormBackward.pd(described(device) if device else "cpu", desc, desc, desc, flags="CH")
        assert reads_of_dy(pd) == 1
        return max(plan.workspace_bytes for plan in pd._implementation.plans(aligned=True)) - 4 * rows

    assert 0 < bytes_beyond_rows(1 << 19) == bytes_beyond_rows(1 << 17) < 64 << 20
