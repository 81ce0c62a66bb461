"""What only a GPU's tuning brings: wide packs, ragged rows, teams of several sub-groups, and the hardware's exp2.

Each test runs on a GPU engine as it is, and on the SYCL CPU device with the plans of Intel's GPUs.
"""

from dataclasses import replace

import numpy as np
import pytest

import primlet as pl
from tests.support.chains import tensor_op
from tests.support.devices import configured_as
from tests.support.guarded import shifted
from tests.support.runner import check, plan_of
from tests.support.samples import BACKWARD, FORWARD, LOG_BACKWARD, LOG_FORWARD, MODES, ZEROING_FORWARD, noise
from tests.support.schedules import SCHEDULES, dense_descriptor, longest_resident_row, site_of


def with_masks(x):
    """A row masked wholly, one but for its last element, and one that holds NaN."""
    rows = x if x.ndim == 2 else x[-1].T
    rows[0], rows[1, :-1], rows[2, 0] = -np.inf, -np.inf, np.nan
    return x


@pytest.mark.parametrize(
    ("schedule", "mode", "dtype"),
    [
        ("long-streamed", LOG_BACKWARD, "f16"),
        ("long-split", FORWARD, "f32"),
        ("columns-resident", BACKWARD, "bf16"),
        ("columns-streamed", LOG_FORWARD, "f32"),
        ("columns-split", ZEROING_FORWARD, "f16"),
        ("ref", LOG_BACKWARD, "f32"),
    ],
    ids=str,
)
def test_schedule(gpu, schedule, mode, dtype):
    site = site_of(gpu, schedule, mode, dtype)
    inputs = mode.inputs(site.shape, 1, dtype)
    assert site.check(*inputs, alg=mode.alg).tobytes() == site.check(*inputs, alg=mode.alg, in_place=True).tobytes()
    if mode.is_forward:
        site.check(with_masks(*inputs), alg=mode.alg)


def test_short_rows_share_a_sub_group(gpu):
    for rows in (3, 64, 1001):
        check(gpu, ":rows", with_masks(noise((rows, 8))), alg=ZEROING_FORWARD.alg)


@pytest.mark.engines("cuda")
@pytest.mark.parametrize("mode", [FORWARD, BACKWARD], ids=str)
@pytest.mark.parametrize("length", [1, 3, 21, 77, 127])
def test_short_odd_rows_pass_through_local_memory(engine, mode, length):
    assert (
        plan_of(dense_descriptor(engine, None, (1001, length), mode, "bf16"))
        .launches[0]
        .kernel.constants.walk.tiling.staged
    )
    for rows in (2, 128, 1001):
        check(engine, ":rows", *mode.inputs((rows, length), dtype="bf16"), in_place=rows == 128)
    inputs = mode.inputs((1001, length), dtype="bf16")
    chain = [tensor_op("mul", inputs[0].shape, [1]), pl.SumOp(0.5)]
    check(engine, ":rows", *inputs, out=noise(inputs[0].shape, "f32", 1), post_ops=chain)


@pytest.mark.engines("cuda")
@pytest.mark.parametrize("length", [16392, 50257, 128256])
def test_vocabulary_rows_with_and_without_clusters(engine, length):
    for gpu in engine, configured_as(engine, replace(engine.device, max_cluster_size=1)):
        check(gpu, "cuda", with_masks(noise((5, length), "bf16")), alg=ZEROING_FORWARD.alg, first_only=True)
        check(gpu, "cuda", *BACKWARD.inputs((5, length)), first_only=True)


def test_ragged_rows_start_and_end_anywhere_in_a_pack(gpu):
    for length in range(161, 177, 2):
        x = noise((19, length), "bf16")
        chain = [tensor_op("mul", x.shape, [1]), tensor_op("add", x.shape, [0, 1], "bf16"), pl.SumOp(0.5)]
        check(gpu, ":rows", x, out=noise(x.shape, "bf16", 1), src_scale=100.0, post_ops=chain)


@pytest.mark.parametrize("mode", [FORWARD, BACKWARD], ids=str)
def test_both_sides_of_the_resident_limit(gpu, mode):
    longest = longest_resident_row(gpu, mode)
    for length in (longest - 3, longest - 1):
        check(gpu, ":rows", *mode.inputs((5, length)))
    assert dense_descriptor(gpu, None, (5, longest + 1), mode).impl_name.endswith(":long")
    if mode.is_forward:
        check(gpu, ":rows", with_masks(noise((5, longest))))
        check(gpu, ":long", with_masks(noise((5, longest + 1))))


def test_odd_offsets(gpu):
    x = noise((7, 385), "f16")
    for source, result in [(1, 3), (0, 1), (2, 0), (4, 4)]:
        check(gpu, ":rows", shifted(x, source), out=shifted(x, result))


@pytest.mark.parametrize("length", [1, 2, 3, 5, 9])
def test_rows_shorter_than_a_pack_in_the_looping_kernel(gpu, length):
    check(gpu, ":long", *LOG_BACKWARD.inputs((9, length), dtype="f16"), alg=LOG_BACKWARD.alg)


def test_the_hardware_exponential_down_to_underflow_and_over_a_long_rising_row(gpu):
    check(gpu, ":long", np.linspace(-110, 0, 3 * 400001, dtype=np.float32).reshape(-1, 3).T.copy())


@pytest.mark.full
@pytest.mark.parametrize(("schedule", "mode"), list(zip(SCHEDULES, [*MODES[1:], FORWARD, LOG_BACKWARD])), ids=str)
def test_schedule_with_an_odd_offset(gpu, schedule, mode):
    site = site_of(gpu, schedule, mode)
    site.check(*(shifted(each, 1) for each in mode.inputs(site.shape, 1)), alg=mode.alg)
