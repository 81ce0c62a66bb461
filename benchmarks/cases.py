"""What is timed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

from primlet.core.data_types import DataType

RESULT_SCALE, ALPHA, BETA, DST_SCALE = 0.9, 0.8, 0.01, 1 / 255
"""A quantising case computes relu(ALPHA * RESULT_SCALE * softmax + BETA) / DST_SCALE."""


@dataclass(frozen=True)
class Case:
    """A softmax over one axis of a row-major tensor."""

    shape: tuple[int, ...]
    axis: int = -1
    dtype: str = "f32"
    backward: bool = False
    quantise_to: str | None = None
    portable: bool = False
    """Whether to plan as if the device had no clusters."""
    logits: str = "random"
    """Or "half -inf", or "denormal" for those whose results are."""

    @property
    def tensor_bytes(self) -> int:
        return prod(self.shape) * DataType.of(self.dtype).size

    @property
    def bytes_moved(self) -> int:
        """Each operand counted once."""
        result_bytes = prod(self.shape) * DataType.of(self.quantise_to or self.dtype).size
        return self.tensor_bytes * (2 if self.backward else 1) + result_bytes

    def __str__(self) -> str:
        words = [
            "backward" if self.backward else "forward",
            self.dtype + (f" to {self.quantise_to}" if self.quantise_to else ""),
            "x".join(map(str, self.shape)),
            "" if self.axis == -1 else f"axis {self.axis}",
            "(portable)" if self.portable else "",
            "" if self.logits == "random" else self.logits,
        ]
        return " ".join(filter(None, words))


def rows(lengths: Iterable[int], elements: int) -> list[Case]:
    """About `elements` elements, in rows of each length."""
    return [Case((-(-elements // length), length)) for length in lengths]


def varied(cases: Iterable[Case], dtypes: Iterable[str], directions: Iterable[bool] = (False, True)) -> list[Case]:
    variants = itertools.product(directions, dtypes, cases)
    return [replace(case, dtype=dtype, backward=backward) for backward, dtype, case in variants]


def _laid_out(dims: str, tag: str, axis: int, dtype: str) -> Case:
    """The row-major tensor that has the same bytes as `dims` in format `tag`."""
    extents, order = [int(extent) for extent in dims.split("x")], [ord(letter) - ord("a") for letter in tag]
    position = order.index(axis)
    return Case(tuple(extents[dim] for dim in order), -1 if position == len(order) - 1 else position, dtype)


# The problems of two of oneDNN's benchdnn lists, `shapes_nlp` and `option_set_fwks_key_gpu`.
NLP = [
    Case((240, 20)),
    *(
        Case((128 * length, length))
        for length in (20, 21, 29, 35, *range(37, 45), 48, 49, 50, 53, 57, 58, 61, 64, 66, 67)
    ),
]
FRAMEWORKS = [
    *(_laid_out(dims, "acb", axis, "f32") for dims in ("2x3x15000", "4x3x15000") for axis in (0, 2)),
    _laid_out("16x5x15000", "acb", 1, "f32"),
    _laid_out("4x3x640x1024", "acdb", 1, "f32"),
    *(Case(shape) for shape in ((1024, 1001), (1, 2), (256, 1001), (5000, 2))),
    *(Case(shape, dtype="f16") for shape in ((128, 1000), (5000, 2), (5000, 8), (16, 1000, 91), (1, 1000, 91))),
    *(Case((1, 8, queries, keys), dtype="f16") for queries in (64, 256, 1024, 4096) for keys in (queries, 77)),
    *(Case(shape, dtype="f16") for shape in ((1, 12, 128, 128), (64, 16, 384, 384))),
]
SEGMENTATION = Case((16, 21, 512, 512), axis=1)
VOCABULARIES = (32000, 50257, 128256, 262144)

_PAST_CPU_CACHES = 1 << 24
_PAST_GPU_CACHES = 1 << 27
_GPU_TYPES = ("bf16", "f32")

_CPU_TYPES = ("f32", "bf16")
_CPU_SHAPES = [
    *NLP[::4],
    *dict.fromkeys(replace(case, dtype="f32") for case in FRAMEWORKS[:-1:2]),
    *rows((2, 3, 10, 16, 128, 197, 384, 1024, 4096), 1 << 20),
    *rows((32000, 128256, 262144), 1 << 22),
    Case((1, 262144)),
    Case((2, 21, 256, 256), axis=1),
    Case((1, 150, 128, 128), axis=1),
    Case((1024, 1024), axis=0),
    Case((32768, 100), axis=0),
]
"""A sample of every kind, for the cpu engine's geometric means."""

SUITES: dict[str, list[Case]] = {
    "rows": rows((64, 128, 197, 256, 512, 1000, 1024, 2048, 4096), _PAST_CPU_CACHES),
    "others": [
        *varied(rows((64, 1024, 4096), _PAST_CPU_CACHES), ["f32"], [True]),
        *rows((10, 50257), _PAST_CPU_CACHES),
        Case((4, 21, 512, 512), axis=1),
        Case((16384, 1024), quantise_to="u8"),
    ],
    "gpu-rows": varied(rows((128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768), _PAST_GPU_CACHES), _GPU_TYPES),
    "gpu-odd": varied(
        [*rows((77, 1001, 4097, 2, 3, 5, 8, 12, 21, 32, 50, 64), _PAST_GPU_CACHES), SEGMENTATION], _GPU_TYPES
    ),
    "gpu-vocabulary": varied(rows(VOCABULARIES, 2 * _PAST_GPU_CACHES), _GPU_TYPES),
    "gpu-portable": [
        replace(case, portable=True) for case in varied(rows(VOCABULARIES, 2 * _PAST_GPU_CACHES), _GPU_TYPES)
    ],
    "gpu-quantise": [
        replace(case, quantise_to=result_type)
        for case in varied(rows((128, 1024, 4096), 2 * _PAST_GPU_CACHES), _GPU_TYPES, [False])
        for result_type in ("u8", "f8_e4m3")
    ],
    "one-row": varied([Case((1, 128256))], _GPU_TYPES),
    "cpu-forward": varied(_CPU_SHAPES, _CPU_TYPES, [False]),
    "cpu-backward": varied(_CPU_SHAPES, _CPU_TYPES, [True]),
    "cpu-quantise": [replace(case, quantise_to="u8") for case in _CPU_SHAPES],
    "cpu-memory": rows((2, 10, 64, 197, 1024, 4096, 32000), 4 * _PAST_CPU_CACHES),
    "cpu-logits": [
        replace(case, logits=logits)
        for case in rows((40, 1024, 32000), 1 << 20)
        for logits in ("random", "half -inf", "denormal")
    ],
    "nlp": NLP,
    "frameworks": FRAMEWORKS,
}
