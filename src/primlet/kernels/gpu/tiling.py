"""How a work-group's items share out rows. This is the compile-time shape of every GPU kernel.

A *row* is what one reduction runs over. A *team* is the items that share a row, and each is a *member* of it.
A *pack* is the elements of one memory access. A *tile* is what an item holds in registers during one *step*.
"""

from dataclasses import dataclass

from primlet.core.ops import Value

_MERGERS, _MOST_PARTS_FOR_A_LANE = 8, 2


@dataclass(frozen=True)
class Tiling:
    """All counts but `packs` are powers of two."""

    group_size: int
    """With clusters, the items of a whole cluster."""
    sub_group_size: int
    team_size: int
    packs: int
    """For each of an item's rows, in each step."""
    width: int = 1
    """Elements in a pack."""
    rows_per_item: int = 1
    across: bool = False
    """Whether neighbouring items, and a pack's elements, lie in neighbouring rows. Then `rows_per_item` is `width`."""
    height: int = 1
    """How many of an item's packs across the rows lie at neighbouring positions."""
    trimmed: bool = False
    """Whether a group takes only `group_rows` rows, an argument, so that it shares no cache line with the next."""
    in_step: bool = False
    """Whether a group's items wait for each other before they store, since their stores share sectors of memory."""
    ragged: bool = False
    """Whether rows may start or end inside a pack. Those elements are dealt out singly."""
    staged: bool = False
    """Whether the group's rows lie end to end and pass through local memory, in accesses that ignore their ends."""
    cluster_size: int = 1
    """How many of the device's own work-groups make up the group."""
    loops: bool = False
    """Whether a row may take more than one step."""
    prefetch_bytes: int = 0
    """How far ahead of its own rows a group asks for a later group's, or 0 if it does not."""

    @property
    def teams(self) -> int:
        return self.group_size // self.team_size

    @property
    def rows_per_group(self) -> int:
        return self.teams * self.rows_per_item

    @property
    def positions_per_pack(self) -> int:
        return 1 if self.across else self.width

    @property
    def step_length(self) -> int:
        """How much of a row its team covers in one step."""
        return self.team_size * self.packs * self.positions_per_pack

    @property
    def edge_slots(self) -> int:
        return -(-2 * (self.width - 1) // self.team_size) if self.ragged else 0

    @property
    def slots(self) -> int:
        """The values that an item holds for one row of one input."""
        return self.packs * self.positions_per_pack + self.edge_slots

    @property
    def tile_size(self) -> int:
        return self.rows_per_item * self.slots

    @property
    def member_stride(self) -> int:
        """How many items apart neighbouring members are."""
        return self.teams if self.across else 1

    @property
    def lanes(self) -> int:
        """The members of a team within one sub-group. Together they are a *part* of the team."""
        return max(1, min(self.team_size, self.sub_group_size // self.member_stride))

    @property
    def parts(self) -> int:
        return self.team_size // self.lanes

    @property
    def board_records(self) -> int:
        """On one side of a `Board`: one for each part of each row, and one for its mergers to leave."""
        return self.rows_per_group * (self.parts + bool(self.mergers))

    @property
    def mergers(self) -> int:
        """How many items merge each row's parts for the others, or 0 if there are so few that each item does."""
        return min(self.parts, _MERGERS) if self.parts > _MOST_PARTS_FOR_A_LANE * self.lanes and self.across else 0

    def team_of(self, item: Value) -> Value:
        return _digit(item, 1 if self.across else self.team_size, self.teams, self.group_size)

    def member_of(self, item: Value) -> Value:
        return _digit(item, self.member_stride, self.team_size, self.group_size)


def _digit(item: Value, stride: int, count: int, group_size: int) -> Value:
    """Leaves out a needless `%`, which would hide from a CPU's vectoriser that neighbours read neighbours."""
    return item // stride if stride * count == group_size and count > 1 else item // stride % count
