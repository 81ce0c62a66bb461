"""Shapes that reach each of an engine's kernels. They are found by dispatch, so they follow any tuning."""

import functools
from dataclasses import replace
from typing import NamedTuple

import primlet as pl
from tests.support.devices import configured_as
from tests.support.runner import EVERY, check, descriptor, plan_of, require_types

SCHEDULES = ("rows", "long-streamed", "long-split", "columns-resident", "columns-streamed", "columns-split", "ref")

# The cpu engine runs all of its implementations on a shape of each kind. The longer rows span several blocks.
_HOST_SHAPES = dict(
    zip(SCHEDULES, [(37, 77), (9, 5001), (2, 70001), (2, 21, 12), (2, 301, 68), (1, 40001, 3), (37, 37)], strict=True)
)
_MOST_ELEMENTS = 1 << 26


class Site(NamedTuple):
    """Where a schedule runs. The axis is always 1."""

    engine: pl.Engine
    impl: str
    shape: tuple[int, ...]

    def check(self, *inputs, **options):
        return check(self.engine, self.impl, *inputs, axis=1, **options)


def dense_descriptor(engine, impl, shape, mode, dtype="f32"):
    desc = pl.MemoryDesc(shape, dtype)
    return descriptor(engine, impl, [desc] * mode.input_count, desc, 1, mode.alg)


@functools.cache
def with_one_compute_unit(engine):
    """A whole GPU would split all but a huge tensor's rows, to keep busy."""
    return configured_as(engine, replace(engine.device, compute_units=1))


@functools.cache
def site_of(engine, schedule, mode, dtype="f32"):
    """Rows have odd lengths, the last work-group is partly empty, and a kernel that loops takes three steps or more."""
    require_types(engine, dtype)
    if engine.device.engine == "cpu":
        return Site(engine, EVERY, _HOST_SHAPES[schedule])
    strategy, _, variant = schedule.partition("-")
    impl = f":{strategy}"
    if variant in ("", "resident"):
        return Site(engine, impl, _HOST_SHAPES[schedule])
    if variant == "streamed" and engine.device.kind == "gpu":
        engine = with_one_compute_unit(engine)

    def shape():
        return (2, length, 4 * count) if strategy == "columns" else (count, length)

    def launches():
        assert count * length < _MOST_ELEMENTS, f"no shape reaches {schedule} on {engine}"
        return plan_of(dense_descriptor(engine, impl, shape(), mode, dtype)).launches

    count, length = 3, 77
    while length <= 2 * launches()[0].kernel.constants.walk.tiling.step_length:
        length = 2 * length + 1
    while variant == "split" and len(launches()) == 1:
        length = 2 * length + 1
    while variant == "streamed" and len(launches()) > 1:
        count = 2 * count + 1
    while length < shape()[-1]:  # with more queries than keys, a causal mask would hide whole rows
        length = 2 * length + 1
    return Site(engine, impl, shape())


def longest_resident_row(engine, mode, dtype="f32"):
    """The greatest length that `rows` accepts."""
    accepted, declined = 1, _MOST_ELEMENTS
    while declined - accepted > 1:
        middle = (accepted + declined) // 2
        try:
            dense_descriptor(engine, ":rows", (3, middle), mode, dtype)
            accepted = middle
        except pl.UnimplementedError:
            declined = middle
    return accepted
