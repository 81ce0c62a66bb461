"""What is timed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from benchmarks.operations.attention import Attention
from benchmarks.operations.binary import Binary
from benchmarks.operations.cross_entropy import CrossEntropy
from benchmarks.operations.distributions import KlDivergence, LogProbs, SoftTargets
from benchmarks.operations.eltwise import Eltwise
from benchmarks.operations.gated import Gated
from benchmarks.operations.norms import Norm
from benchmarks.operations.reduction import Reduction
from benchmarks.operations.reorder import Reorder
from benchmarks.operations.rows import BiasGradient, Blocked, Rows
from benchmarks.operations.softmax import Denormal, HalfMasked, Portable, Quantised
from primlet.bench.benchmark import Benchmark
from primlet.bench.softmax import Softmax, rows


def varied(
    cases: Iterable[Softmax], dtypes: Iterable[str], directions: Iterable[bool] = (False, True)
) -> list[Softmax]:
    variants = itertools.product(directions, dtypes, cases)
    return [replace(case, dtype=dtype, backward=backward) for backward, dtype, case in variants]


def _laid_out(dims: str, tag: str, axis: int, dtype: str) -> Softmax:
    """The row-major tensor that has the same bytes as `dims` in format `tag`."""
    extents, order = [int(extent) for extent in dims.split("x")], [ord(letter) - ord("a") for letter in tag]
    position = order.index(axis)
    return Softmax(tuple(extents[dim] for dim in order), -1 if position == len(order) - 1 else position, dtype)


# The problems of two of oneDNN's benchdnn lists, `shapes_nlp` and `option_set_fwks_key_gpu`.
NLP = [
    Softmax((240, 20)),
    *(
        Softmax((128 * length, length))
        for length in (20, 21, 29, 35, *range(37, 45), 48, 49, 50, 53, 57, 58, 61, 64, 66, 67)
    ),
]
FRAMEWORKS = [
    *(_laid_out(dims, "acb", axis, "f32") for dims in ("2x3x15000", "4x3x15000") for axis in (0, 2)),
    _laid_out("16x5x15000", "acb", 1, "f32"),
    _laid_out("4x3x640x1024", "acdb", 1, "f32"),
    *(Softmax(shape) for shape in ((1024, 1001), (1, 2), (256, 1001), (5000, 2))),
    *(Softmax(shape, dtype="f16") for shape in ((128, 1000), (5000, 2), (5000, 8), (16, 1000, 91), (1, 1000, 91))),
    *(Softmax((1, 8, queries, keys), dtype="f16") for queries in (64, 256, 1024, 4096) for keys in (queries, 77)),
    *(Softmax(shape, dtype="f16") for shape in ((1, 12, 128, 128), (64, 16, 384, 384))),
]
SEGMENTATION = Softmax((16, 21, 512, 512), axis=1)
NORM_LENGTHS = (64, 128, 768, 2048, 4096, 5120, 8192, 16384, 32768)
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
    Softmax((1, 262144)),
    Softmax((2, 21, 256, 256), axis=1),
    Softmax((1, 150, 128, 128), axis=1),
    Softmax((1024, 1024), axis=0),
    Softmax((32768, 100), axis=0),
]
"""A sample of every kind, for the cpu engine's geometric means."""

FUNCTIONS = [
    *map(Eltwise, ("relu", "tanh", "logistic", "exp", "log", "sqrt", "abs", "square")),
    *map(Eltwise, ("mish", "gelu_erf", "gelu_tanh")),
    *(Eltwise(name, 1.0) for name in ("elu", "soft_relu", "swish")),
    *(Eltwise(name, 1 / 6, 0.5) for name in ("linear", "hardsigmoid", "hardswish")),
    Eltwise("clip_v2", 0.0, 6.0),
    *(Eltwise("pow", 1.0, beta) for beta in (0.5, 2.7)),
    Eltwise("threshold", 0.5, -1.0),
    *(Eltwise("powi", n) for n in (3, -2)),
]
_MASKS = ("none", "padding", "causal", "padding and causal")
_GRADIENTS = [*FUNCTIONS, *(Eltwise(f"{name}_use_dst_for_bwd") for name in ("tanh", "logistic", "exp"))]
_CONVERSIONS = (("f32", "bf16"), ("bf16", "f32"), ("f32", "f16"), ("f16", "f32"), ("f32", "s8"), ("s8", "f32"))


def _elementwise_suites(prefix: str, elements: int, dtypes: Sequence[str]) -> dict[str, Sequence[Benchmark]]:
    matrix = (elements // 4096, 4096)
    images = [(elements // (channels * side * side), channels, side, side) for channels, side in ((64, 112), (256, 56))]
    broadcasts = [
        ("add", matrix, (1, 4096)),
        ("mul", matrix, (matrix[0], 1)),
        ("div", matrix, (matrix[0], 1)),
        ("max", matrix, (1, 1)),
        ("add", images[1], (1, 256, 1, 1)),
        ("add", matrix, matrix),
    ]
    suites: dict[str, Sequence[Benchmark]] = {
        "eltwise": [
            *(replace(case, shape=matrix, dtype=dtype) for dtype in dtypes for case in FUNCTIONS),
            Eltwise("round", shape=matrix),  # which takes no narrower type
        ],
        "eltwise-backward": [
            replace(case, shape=matrix, dtype=dtype, backward=True) for dtype in dtypes for case in _GRADIENTS
        ],
        "binary": [Binary(*each, dtype) for dtype in dtypes for each in broadcasts],
        "reorder": [
            *(Reorder(matrix, *types) for types in _CONVERSIONS),
            *(Reorder(shape, dtype, dtype, to_channels_last=True) for dtype in dtypes for shape in images),
        ],
    }
    return {prefix + name: cases for name, cases in suites.items()}


def _norms(elements: int, **options: bool) -> list[Benchmark]:
    variants = itertools.product(("rms_norm", "layer_norm"), _GPU_TYPES, NORM_LENGTHS)
    return [Norm(name, (elements // length, length), dtype, **options) for name, dtype, length in variants]


def _reductions(elements: int) -> list[Benchmark]:
    """A sum along and across rows of each length, and the other algorithms on rows of 4096."""
    shapes = [((elements // length, length), (1,)) for length in (64, 768, 4096, 32768)]
    shapes += [((length, elements // length), (0,)) for length in (64, 768, 4096, 32768)]
    shapes += [((elements // (length * 1024), length, 1024), (1,)) for length in (64, 2048)]
    algs = "max", "mul", "mean", "norm_lp_sum"
    cases = [("sum", *each) for each in shapes] + [(alg, *shapes[at]) for alg in algs for at in (0, 2, 6)]
    return [Reduction(*case, dtype) for dtype in _GPU_TYPES for case in cases]


def _gated(elements: int) -> list[Benchmark]:
    variants = itertools.product(("silu", "gelu", "gelu_tanh"), _GPU_TYPES, (False, True))
    return [Gated(alg, (elements // 8192, 8192), dtype, backward) for alg, dtype, backward in variants]


def _losses(dtype: str, *shapes: tuple[int, int]) -> list[Benchmark]:
    cases = [case(shape, dtype) for shape in shapes for case in (LogProbs, KlDivergence, SoftTargets)]
    return [*cases, LogProbs(shapes[0], dtype, temperature=0.7)]


def _corners(elements: int, dtype: str) -> list[Benchmark]:
    """Layouts and options that a kernel for plain rows would not serve well."""

    def filled(*inner: int) -> tuple[int, ...]:
        return (max(1, elements // math.prod(inner)), *inner)

    slabs = [(2000, 2), (2000, 3), (2000, 8), (2000, 13), (2, 3), (5, 33), (21, 3), (21, 49), (100, 5), (100, 169)]
    matrix = filled(1024)
    return [
        *(Softmax(filled(*slab), 1, dtype) for slab in (*slabs, (150000, 100), (elements // 24, 3))),
        *(Rows("softmax", filled(length), (1,), dtype, order=(1, 0)) for length in (128, 1024, 32000)),
        Rows("softmax", matrix[::-1], (0,), dtype, order=(1, 0)),
        *(
            Rows("softmax", (outer, elements // (outer * inner), inner), (0, 2), dtype)
            for outer, inner in ((32, 32), (21, 49))
        ),
        *(Rows("softmax", filled(length), (1,), dtype, option="dropout") for length in (1024, 1001)),
        Rows("softmax", matrix, (1,), dtype, option="softcap"),
        Rows("softmax", (8, matrix[0] // 8, 1024), (2,), dtype, option="bias"),
        BiasGradient("softmax", (8, matrix[0] // 8, 1024), (2,), dtype, backward=True),
        Blocked("softmax", filled(4, 64, 64, 16), (1, 4), dtype),
    ]


SUITES: dict[str, Sequence[Benchmark]] = {
    "rows": rows((64, 128, 197, 256, 512, 1000, 1024, 2048, 4096), _PAST_CPU_CACHES),
    "others": [
        *varied(rows((64, 1024, 4096), _PAST_CPU_CACHES), ["f32"], [True]),
        *rows((10, 50257), _PAST_CPU_CACHES),
        Softmax((4, 21, 512, 512), axis=1),
        Quantised((16384, 1024)),
    ],
    "gpu-rows": varied(rows((128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768), _PAST_GPU_CACHES), _GPU_TYPES),
    "gpu-odd": varied(
        [*rows((77, 1001, 4097, 2, 3, 5, 8, 12, 21, 32, 50, 64), _PAST_GPU_CACHES), SEGMENTATION], _GPU_TYPES
    ),
    "gpu-columns": varied(
        [Softmax((_PAST_GPU_CACHES // (length * 1024), length, 1024), axis=1) for length in (256, 4096, 32768)],
        _GPU_TYPES,
    ),
    "gpu-vocabulary": varied(rows(VOCABULARIES, 2 * _PAST_GPU_CACHES), _GPU_TYPES),
    "gpu-portable": [Portable(**vars(case)) for case in varied(rows(VOCABULARIES, 2 * _PAST_GPU_CACHES), _GPU_TYPES)],
    "gpu-quantise": [
        Quantised(**vars(case), result_type=result_type)
        for case in varied(rows((128, 1024, 4096), 2 * _PAST_GPU_CACHES), _GPU_TYPES, [False])
        for result_type in ("u8", "f8_e4m3")
    ],
    "gpu-corners": [case for dtype in _GPU_TYPES for case in _corners(_PAST_GPU_CACHES, dtype)],
    "gpu-invariance": [
        Rows(function, (_PAST_GPU_CACHES // length, length), (1,), dtype, backward)
        for dtype in _GPU_TYPES
        for function, backward in (("softmax", False), ("softmax", True), ("logsumexp", False))
        for length in (77, 129, 1001, 4096, 4097, 50257, 128256)
    ],
    "cpu-corners": _corners(1 << 20, "f32"),
    "cpu-backward-rows": rows((30, 50, 128, 197, 500, 1024, 4096, 10000, 32000, 150000), 1 << 20, backward=True),
    "one-row": varied([Softmax((1, 128256))], _GPU_TYPES),
    "cpu-forward": varied(_CPU_SHAPES, _CPU_TYPES, [False]),
    "cpu-backward": varied(_CPU_SHAPES, _CPU_TYPES, [True]),
    "cpu-quantise": [Quantised(**vars(case)) for case in _CPU_SHAPES],
    "cpu-memory": rows((2, 10, 64, 197, 1024, 4096, 32000), 4 * _PAST_CPU_CACHES),
    "cpu-logits": [
        variant(case.shape) for case in rows((40, 1024, 32000), 1 << 20) for variant in (Softmax, HalfMasked, Denormal)
    ],
    "cpu-models": [
        *(Attention((2, 8, 1024, 1024), "f32", each) for each in _MASKS),
        CrossEntropy((256, 128256), "f32"),
    ],
    "gpu-models": [
        *(Attention((8, 32, 1024, 1024), "bf16", each) for each in _MASKS),
        CrossEntropy((4096, 128256), "bf16"),
    ],
    "cpu-losses": _losses("f32", (128, 151936), (512, 50257), (16384, 1000)),
    "gpu-losses": _losses("bf16", (4096, 151936), (8192, 50257), (262144, 1000)),
    "cpu-norms": _norms(1 << 21),
    "cpu-norms-backward": _norms(1 << 21, backward=True),
    "gpu-norms": _norms(_PAST_GPU_CACHES),
    "gpu-norms-residual": _norms(_PAST_GPU_CACHES, has_residual=True),
    "gpu-norms-backward": _norms(_PAST_GPU_CACHES, backward=True),
    "cpu-reduce": _reductions(1 << 22),
    "gpu-reduce": _reductions(2 * _PAST_GPU_CACHES),
    "cpu-gated": _gated(1 << 22),
    "gpu-gated": _gated(_PAST_GPU_CACHES),
    "nlp": NLP,
    "frameworks": FRAMEWORKS,
    **_elementwise_suites("cpu-", _PAST_CPU_CACHES, _CPU_TYPES),
    **_elementwise_suites("gpu-", _PAST_GPU_CACHES, _GPU_TYPES),
}
