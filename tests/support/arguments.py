"""What the eltwise functions are tried on."""

import functools

import numpy as np

from tests.support.functions import EVERY_ELTWISE

PARAMETERS = [
    *((name, function.parameters) for name, function in EVERY_ELTWISE.items() if name != "pow"),
    *(("relu", (alpha,)) for alpha in (0.0, -2.0)),
    ("elu", (-1.0,)),
    *(("soft_relu", (alpha,)) for alpha in (1.0, -1.0, 1.7, 100.0)),
    *(("swish", (alpha,)) for alpha in (1.0, -0.5, 1.702)),
    ("clip", (0.0, np.inf)),
    *(("pow", (1.0, beta)) for beta in (0, 1, 2, 3, 4, 5, -1, -2, -6, 0.5, -0.5, 1 / 3, 1.5, 2.7, -7.3)),
    *(("pow", parameters) for parameters in ((-2.0, 2.0), (1.0, 3e38), (1.0, -3e38))),
]


def landmarks(real):
    info = np.finfo(real)
    magnitudes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 1.5, 2.5, info.max, np.inf, np.nan]
    return np.array([sign * each for each in magnitudes for sign in (1, -1)], real)


@functools.cache
def samples(real):
    """Landmarks, every binade, the ranges where functions bend, and the edges of exp's range."""
    random, info = np.random.default_rng(0), np.finfo(real)
    binades = np.ldexp(random.uniform(1, 1.999, 8000), random.integers(info.minexp - info.nmant, info.maxexp, 8000))
    edges = [np.log(float(each)) + np.linspace(-1, 1, 400) for each in (info.max, info.tiny, info.smallest_subnormal)]
    bends = [random.uniform(0, limit, 4000) for limit in (1, 4, 20, 110, 760)]
    near_one = 1 + np.arange(-50, 50) * info.eps
    magnitudes = np.concatenate([binades, *edges, *bends, near_one]).astype(real)
    return np.concatenate([landmarks(real), magnitudes, -magnitudes])


def without_denormals(engine, x):
    """A GPU may flush them."""
    return x[~((x != 0) & (abs(x) < np.finfo(x.dtype).tiny))] if engine.device.kind == "gpu" else x


def as_given(real, parameters):
    """Alpha and beta as arithmetic in `real` sees them."""
    return [np.longdouble(real(each)) if real is np.float64 else float(real(each)) for each in (*parameters, 0, 0)[:2]]
