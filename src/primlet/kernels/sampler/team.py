"""What the sampler asks of the team that works on one row. This is traced code.

A team's *members* are the items of a work-group, or the lanes of a CPU's vector. A value is either each member's own,
or *common*: the same for all. Only a common value may decide a loop or a branch that holds a sweep or a merge.

A GPU reads the row again for each sweep, and another stream may write to it in between. The token is then arbitrary,
but it must be in range or `NO_TOKEN`, every loop must end, and every access must stay in bounds.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeAlias

from primlet.core.ops import Call, FlowMath, Value, Variable
from primlet.kernels.formulas.steps import Site
from primlet.kernels.program import Sampler

POOL_SIZE = 2048
"""Its logits and tokens take 16 KiB, a quarter of the local memory of the smallest GPU."""
PARTS = 1024
"""The pool first holds the maxima of this many parts of the row. No team has more members."""

Merge: TypeAlias = Callable[[Value, Value], Value]


def gains_from_pool(program: Sampler, length: int) -> bool:
    return "top_k" in program.options and length > 2 * POOL_SIZE


class Pack(NamedTuple):
    """What a member holds in one turn of a sweep. Past the end, the logits are -inf."""

    logits: Sequence[Value]
    tokens: Sequence[Value]
    neighbours: Site | None = None
    """If the tokens come in aligned runs of four, so that they can share their blocks of random words."""


class Tokens(Protocol):
    """Some tokens of a row with their logits: all of them, or those in the pool."""

    def sweep(self) -> AbstractContextManager[Pack]:
        """Run the body on one pack after another."""


class Pool(Tokens, Protocol):
    """A small memory that the team shares. With top-k, the few tokens that can matter are taken there."""

    def clear(self) -> None:
        """Make it hold the maxima of `PARTS` empty parts."""

    def raise_next_maximum(self, logit: Value) -> None:
        """Add a logit of each member to one of its parts. Each call takes the next of them."""

    def collect(self, floor: Value) -> Value:
        """Fill it with the row's tokens from that logit up, and return whether they fit."""


class Team(Protocol):
    @property
    def math(self) -> FlowMath: ...

    @property
    def call(self) -> Call: ...

    @property
    def arrays(self) -> Sequence[str]:
        """The names of the operands."""

    @property
    def row_site(self) -> Site:
        """At the row's own entry in those that have one for each row."""

    @property
    def row(self) -> Tokens: ...

    @property
    def pool(self) -> Pool | None: ...

    def exp(self, x: Value) -> Value:
        """For x <= 0."""

    def own(self, initial: Value) -> Variable:
        """A variable for each member."""

    def any(self, condition: Value) -> Value:
        """For a `when` whose body does no harm to a member for which the condition is false."""

    def merged(self, *pairs: tuple[Merge, Value]) -> list[Value]:
        """For each pair, the common value that merging all members' own gives."""

    def write_token(self, token: Value) -> None:
        """A common value, as the row's result."""

    def write_row(self, result: Callable[[Value, Value], Value]) -> None:
        """A result for each token, from its logit and its index."""
