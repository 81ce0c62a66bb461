"""Problems that only a function poses, as primitives, so that their lines can be replayed."""

from collections.abc import Mapping
from typing import Any

import primlet as pl
from primlet.pd.kinds.layer_normalization import LayerNormProblem
from primlet.pd.kinds.reduction import ReductionProblem
from primlet.primitives.primitive import Primitive
from primlet.primitives.signatures import runs_primitive


def reduce_pd(engine: pl.Engine, descs: Mapping[str, pl.MemoryDesc], attr: pl.Attr, **options: Any) -> pl.PrimitiveDesc:
    """Unlike `Reduction.pd`, it takes norms of integers, and `axes` of extent 1."""
    return pl.PrimitiveDesc._first(engine, ReductionProblem.forward(descs, attr, **options), None)


class GradientFromInput(Primitive):
    """Unlike `LayerNormBackward`, it finds the statistics again, and can add the gradient of a residual."""

    _kind, _is_forward = LayerNormProblem.kind, False

    @staticmethod
    def pd(engine: pl.Engine, descs: Mapping[str, pl.MemoryDesc], attr: pl.Attr, **options: Any) -> pl.PrimitiveDesc:
        return pl.PrimitiveDesc._first(engine, LayerNormProblem.backward(descs, attr, **options), None)

    @runs_primitive
    def __call__(
        self,
        src: Any,
        diff_dst: Any,
        diff_src: Any,
        *,
        diff_residual: Any = None,
        weight: Any = None,
        diff_weight: Any = None,
        diff_bias: Any = None,
    ) -> None:
        """Run as (x, dy, dx)."""
