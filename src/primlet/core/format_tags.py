"""oneDNN's format tags: `acdb`, `aBcd16b` and aliases such as `nhwc`."""

import re
from typing import NamedTuple

from primlet.core.errors import bad_descriptor, shown

LETTERS = "abcdefghijkl"
MAX_RANK = len(LETTERS)

_NAMES_OF_TAG = {
    "a": "x",
    "ab": "nc tn oi",
    "ba": "cn nt io",
    "abc": "ncw tnc",
    "bac": "ntc",
    "acb": "nwc",
    "abcd": "nchw oihw",
    "acdb": "nhwc",
    "bcda": "chwn",
    "cdba": "hwio",
    "abcde": "ncdhw",
    "acdeb": "ndhwc",
    "ABcd16a16b": "NChw16n16c",
} | {
    f"aB{letters}{block}b": f"nC{spatial}{block}c"
    for letters, spatial in (("c", "w"), ("cd", "hw"), ("cde", "dhw"))
    for block in (4, 8, 16, 32)
}
ALIASES = {name: tag for tag, names in _NAMES_OF_TAG.items() for name in names.split()}

_BLOCK = r"([1-9][0-9]{0,8})([a-l])"
_TAG = re.compile(rf"([a-lA-L]+)((?:{_BLOCK})*)")


class Block(NamedTuple):
    """An inner block: `size` neighbours along logical dimension `dim`."""

    size: int
    dim: int


class Format(NamedTuple):
    """The outer dimensions and the inner blocks, each outermost first."""

    order: tuple[int, ...]
    blocks: tuple[Block, ...] = ()

    def __str__(self) -> str:
        if not self.blocks:
            return "".join(map(LETTERS.__getitem__, self.order))
        blocked = {block.dim for block in self.blocks}
        outer = "".join(LETTERS[dim].upper() if dim in blocked else LETTERS[dim] for dim in self.order)
        return outer + "".join(f"{block.size}{LETTERS[block.dim]}" for block in self.blocks)


def parse_tag(tag: object, rank: int) -> Format:
    """The format that a tag or alias spells, for a tensor of `rank` dimensions."""
    if isinstance(tag, str) and tag == LETTERS[:rank]:
        return Format(tuple(range(rank)))
    match = _TAG.fullmatch(ALIASES.get(tag, tag)) if isinstance(tag, str) else None
    if match is None:
        raise bad_descriptor("unsupported format tag", f"{shown(tag)} is not a tag such as 'acdb', 'nhwc' or 'aBcd16b'")
    order = tuple(LETTERS.index(letter) for letter in match[1].lower())
    blocks = tuple(Block(int(size), LETTERS.index(letter)) for size, letter in re.findall(_BLOCK, match[2]))
    if sorted(order) != list(range(rank)):
        raise bad_descriptor("unsupported format tag", f"{tag!r} must name each of the {rank} dimensions once")
    if {letter.lower() for letter in match[1] if letter.isupper()} != {LETTERS[block.dim] for block in blocks}:
        raise bad_descriptor("unsupported format tag", f"the capitals of {tag!r} must be its blocked dimensions")
    return Format(order, blocks)
