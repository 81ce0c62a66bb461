"""The pages of the manual, parsed."""

import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


class Example(NamedTuple):
    line: int
    code: str
    shown: str | None
    """The text block right after it."""


def blocks_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def examples_of(page):
    blocks = blocks_of(page)
    return [
        Example(block.map[0] + 1, block.content, after.content if after and after.info == "text" else None)
        for block, after in zip(blocks, [*blocks[1:], None])
        if block.info == "python"
    ]


def links_of(page):
    spans = (span for block in blocks_of(page) for span in block.children or ())
    return [target for span in spans if (target := span.attrGet("href") or span.attrGet("src"))]


def anchors_of(page):
    """As GitHub names headings."""
    blocks = blocks_of(page)
    titles = (title.content for block, title in pairwise(blocks) if block.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
