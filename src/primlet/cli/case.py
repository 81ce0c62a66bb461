"""One problem as plain data, whether a list or a log named it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from primlet.core.format_tags import LETTERS, MAX_RANK

EVERY_DIM = (1 << MAX_RANK) - 1
USE_DST = "_use_dst_for_bwd"

ELTWISE_ALGS = (
    *("relu", "elu", "tanh", "logistic", "exp", "sqrt", "clip_v2", "clip", "abs", "square", "linear", "log", "pow"),
    *("soft_relu", "swish", "mish", "gelu_erf", "gelu_tanh", "hardsigmoid", "hardswish", "round"),
    *(name + USE_DST for name in ("relu", "elu", "tanh", "logistic", "exp", "sqrt", "clip_v2")),
)
BINARY_ALGS = ("add", "sub", "mul", "div", "max", "min", "ge", "gt", "le", "lt", "eq", "ne", "select")


class Tensor(NamedTuple):
    """An operand, with the problem's extents unless it says otherwise."""

    dtype: str
    tag: str = "any"
    """In benchdnn's form, which serves every rank."""
    mask: int = EVERY_DIM
    """Bit d is set if it spans dimension d. Elsewhere its extent is 1."""
    strides: tuple[int, ...] = ()
    """These win over the tag."""
    extents: tuple[int, ...] = ()
    """Where the problem spells them out. These win over the mask."""

    def dims(self, problem_dims: tuple[int, ...]) -> tuple[int, ...]:
        return self.extents or tuple(extent if self.mask >> dim & 1 else 1 for dim, extent in enumerate(problem_dims))


class Step(NamedTuple):
    """A post-op or a pre-op."""

    name: str
    numbers: tuple[float, ...] = ()
    """Alpha and beta, or a sum's scale and zero point."""
    tensors: tuple[Tensor, ...] = ()


class Scale(NamedTuple):
    argument: str
    mask: int
    value: float


class Dropout(NamedTuple):
    p: float
    seed: int = 0
    mask_tag: str = "any"
    """With "undef", no mask is written."""
    offset: int = 0


class Attributes(NamedTuple):
    pre_ops: tuple[Step, ...] = ()
    scales: tuple[Scale, ...] = ()
    dropout: Dropout | None = None
    post_ops: tuple[Step, ...] = ()
    accumulation_mode: str = "strict"
    batch_invariant: bool = False

    def scale(self, argument: str) -> float | None:
        return next((each.value for each in self.scales if each.argument == argument), None)


@dataclass(frozen=True, kw_only=True)
class Case:
    """What every problem has. Each module in `drivers` adds its primitive's fields and behaviour."""

    dims: tuple[int, ...]
    operands: tuple[tuple[str, Tensor], ...]
    """By the names of the primitive's call, from the main input to the main output."""
    prop_kind: str = "undef"
    axes: tuple[int, ...] = ()
    in_place: bool = False
    attr: Attributes = field(default_factory=Attributes)

    @property
    def is_forward(self) -> bool:
        return not self.prop_kind.startswith("backward")

    @property
    def element_count(self) -> int:
        return math.prod(self.dims)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return dict(self.operands)

    @property
    def input(self) -> Tensor:
        return self.operands[0][1]

    @property
    def output(self) -> Tensor:
        return self.operands[-1][1]

    @property
    def output_name(self) -> str:
        return self.operands[-1][0]

    @property
    def output_dims(self) -> tuple[int, ...]:
        """The operands of the post-ops broadcast to these."""
        return self.output.dims(self.dims)

    @property
    def every_tensor(self) -> tuple[Tensor, ...]:
        """With those of the attributes."""
        steps = self.attr.pre_ops + self.attr.post_ops
        return (*self.tensors.values(), *(each for step in steps for each in step.tensors))


def operands(**tensors: Tensor | None) -> tuple[tuple[str, Tensor], ...]:
    """For `Case.operands`, without the absent ones."""
    return tuple((name, tensor) for name, tensor in tensors.items() if tensor)


def tag_at_rank(tag: str, rank: int) -> str:
    """oneDNN's tag for benchdnn's: `x` stands for the letters from c on, and letters beyond the rank are dropped."""
    if tag in ("any", "undef"):
        return tag
    rest = "".join(letter for letter in LETTERS[2:] if letter not in tag.lower())
    kept = digits = ""
    for character in tag.replace("x", rest):
        if character.isdigit():
            digits += character
        else:
            kept += digits + character if character.lower() in LETTERS[:rank] else ""
            digits = ""
    return kept
