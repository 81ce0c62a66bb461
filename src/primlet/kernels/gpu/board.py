"""The local memory through which the sub-groups of a team merge their statistics."""

from typing import NamedTuple

from primlet.core.ops import Slots, Value
from primlet.kernels.gpu.walk import Walk

_COUNTER_SLOTS = 2
"""A cluster counts the bytes that have arrived in 64 bits."""


class Board(NamedTuple):
    """It has the tiling's records, and then a cluster's counters.

    A kernel that works in turns has two sides, which alternate, so that no turn overwrites what the last still reads.
    """

    walk: Walk
    slots: Slots = None
    turn: Value = 0

    @property
    def size(self) -> int:
        return self.counters.stop

    @property
    def first_record(self) -> Value:
        """Of this turn's side."""
        return (self.turn & 1) * self.walk.tiling.board_records

    @property
    def counters(self) -> range:
        """Their slots: one for each sweep of each side."""
        formula, sides = self.walk.program.formula, 1 + bool(self.walk.summed)
        start, count = sides * self.walk.tiling.board_records * formula.record_size, sides * len(formula.sweeps)
        return range(start, start + _COUNTER_SLOTS * count * (self.walk.tiling.cluster_size > 1), _COUNTER_SLOTS)

    def counter(self, sweep: int) -> Value:
        return self.counters.start + _COUNTER_SLOTS * ((self.turn & 1) * len(self.walk.program.formula.sweeps) + sweep)
