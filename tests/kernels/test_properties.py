"""Random problems: shapes, strides, axes, types and chains together. The examples are the same on every run."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import primlet as pl
from tests.support.chains import eltwise, tensor_op
from tests.support.functions import BINARY, ELTWISE
from tests.support.number_types import GRADIENT_TYPES, TYPES
from tests.support.runner import EVERY, check
from tests.support.samples import MODES, noise
from tests.support.views import laid_out


def post_op(random, shape, types):
    name = str(random.choice([*ELTWISE, *BINARY, "select", "prelu", "sum", "sum"]))
    if name == "sum":
        return pl.SumOp(random.normal())
    if name in ELTWISE:
        return eltwise(name)
    spans = np.flatnonzero(random.random(len(shape)) < 0.5)
    return tensor_op(name, shape, spans, str(random.choice(types)), random.integers(100))


def check_random_problem(engine, seed, first_only):
    random = np.random.default_rng(seed)
    mode, rank = MODES[random.integers(len(MODES))], random.integers(1, 6)
    shape = random.integers(1, 6, rank)
    axes = random.permutation(rank)[: random.choice([1, 1, 1, 2, 3])]
    shape[random.choice([axes[0], rank - 1])] = 2 ** random.uniform(0, 11 - rank)
    shape, axis = tuple(shape.tolist()), tuple(axes.tolist())

    types = [name for name in (TYPES if mode.is_forward else GRADIENT_TYPES) if engine.device.has_f64 or name != "f64"]
    source, result = map(str, random.choice(["f32", "f32", *types], 2))
    inputs = [laid_out(random, each) for each in mode.inputs(shape, axis, source, seed)]
    in_place = source == result and random.random() < 0.3
    check(
        engine,
        EVERY,
        *inputs,
        axis=axis,
        alg=mode.alg,
        out=None if in_place else laid_out(random, noise(shape, result, seed + 2)),
        in_place=in_place,
        post_ops=[post_op(random, shape, types) for _ in range(random.integers(4))],
        src_scale=random.choice([None, 0.3, 50.0]),
        dst_scale=random.choice([None, -2.0, 1 / 255]),
        first_only=first_only,
    )


@pytest.mark.parametrize(
    ("cheap", "costly"), [(60, 3), pytest.param(1800, 24, marks=pytest.mark.full)], ids=["few", "many"]
)
def test_any_problem_is_within_bounds(engine, cheap, costly):
    """Each example costs a compiled engine a kernel or two, so it gets fewer, and none is shrunk."""
    is_cheap = engine.device.engine == "cpu"

    @settings(max_examples=cheap if is_cheap else costly, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def holds(seed):
        check_random_problem(engine, seed, first_only=not is_cheap)

    holds()
