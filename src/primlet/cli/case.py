"""One softmax or eltwise problem as plain data, whether a list or a log named it."""

import math
from dataclasses import dataclass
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
    """An operand, apart from the problem's extents."""

    dtype: str
    tag: str = "any"
    """In benchdnn's form, which serves every rank."""
    mask: int = EVERY_DIM
    """Bit d is set if it spans dimension d. Elsewhere its extent is 1."""
    strides: tuple[int, ...] = ()
    """These win over the tag."""

    def dims(self, problem_dims: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(extent if self.mask >> dim & 1 else 1 for dim, extent in enumerate(problem_dims))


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


@dataclass(frozen=True)
class Case:
    kind: str
    prop_kind: str
    alg: str
    dims: tuple[int, ...]
    inputs: tuple[Tensor, ...]
    """src; or backward, the forward pass's data and then diff_dst."""
    output: Tensor
    axes: tuple[int, ...] = ()
    alpha: float = 0.0
    beta: float = 0.0
    in_place: bool = False
    pre_ops: tuple[Step, ...] = ()
    scales: tuple[Scale, ...] = ()
    dropout: Dropout | None = None
    post_ops: tuple[Step, ...] = ()
    accumulation_mode: str = "strict"
    batch_invariant: bool = False

    @property
    def is_forward(self) -> bool:
        return self.prop_kind != "backward_data"

    @property
    def reads_forward_input(self) -> bool:
        """Whether it is a softmax gradient that needs x as well as y."""
        return not self.is_forward and any(step.name == "softcap" for step in self.pre_ops)

    @property
    def element_count(self) -> int:
        return math.prod(self.dims)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.inputs, self.output, *(each for step in self.pre_ops + self.post_ops for each in step.tensors))

    def scale(self, argument: str) -> float | None:
        return next((each.value for each in self.scales if each.argument == argument), None)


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
