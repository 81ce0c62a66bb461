"""The reductions on every schedule: floats against long double, and integers against Python's. The axis is 1."""

from dataclasses import replace

import numpy as np
import pytest
from numpy import inf, nan

import primlet as pl
from primlet.pd.kinds.reduction import NORMS
from tests.support.devices import ARC_A, configured_as
from tests.support.guarded import OTHER_BYTE, Guarded
from tests.support.number_types import numpy_type
from tests.support.optional import require_compiler
from tests.support.runner import EVERY, placed_chain, plan_of, require_types, with_successors
from tests.support.samples import FORWARD
from tests.support.schedules import SCHEDULES, Site, site_of

LARGEST = float(np.finfo("f4").max)
FULL, FULL_ON_GPUS = pytest.mark.full, pytest.mark.full_on_gpus


def schedules(*usual, others=FULL_ON_GPUS):
    cases = [pytest.param(each, marks=[others] * (each not in usual)) for each in SCHEDULES]
    return pytest.mark.parametrize("site", cases, indirect=True)


each_schedule = schedules("rows", "long-split")
few_schedules = schedules("long-split", others=FULL)


@pytest.fixture
def site(request, engine):
    return site_of(engine, request.param, FORWARD)


def noise(shape, dtype="f4"):
    return np.random.default_rng(0).standard_normal(shape).astype(numpy_type(dtype))


def integers(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def rows_of(array):
    """A view that is indexed [row, position]."""
    return array if array.ndim == 2 else array[-1].T


def results(site, x, alg, old, post_ops=(), **parameters):
    """From each implementation that the site names, over an output that holds `old`."""
    require_types(site.engine, x.dtype, old.dtype)
    src, (chain, arguments, _) = Guarded(x, site.engine), placed_chain(site.engine, post_ops)
    descs, attr = (src.desc, Guarded(old, site.engine).desc), pl.Attr(post_ops=chain)
    for pd in with_successors(pl.Reduction.pd(site.engine, *descs, alg, attr=attr, impl=site.impl, **parameters)):
        dst = Guarded(old, site.engine, guard=OTHER_BYTE)
        pl.Reduction(pd)(src.memory, dst.memory, post_op_args=arguments)
        yield pd.impl_name, dst.result()
    src.assert_unchanged()


def exact_and_bound(x, alg, p=None, eps=0.0):
    """The result, and the manual's bound on its error, in units of u."""
    x, along = x.astype(np.longdouble), {"axis": 1, "keepdims": True}
    if alg in ("max", "min"):
        return getattr(x, alg)(**along), 0
    if alg in ("sum", "mean"):
        return getattr(x, alg)(**along), 64 * getattr(abs(x), alg)(**along)
    if alg == "mul":
        return x.prod(**along), x.shape[1] / 2 * abs(x.prod(**along))
    combined = np.add if alg.endswith("sum") else np.maximum
    if "power" in alg:
        total = combined((abs(x) ** p).sum(**along), eps)
        return total, (64 + p) * total
    unit = np.maximum(abs(x).max(**along), np.longdouble(eps) ** (1 / p))
    unit = np.where((unit > 0) & (unit < inf), unit, 1)
    norm = unit * combined(((abs(x) / unit) ** p).sum(**along), (eps ** (1 / p) / unit) ** p) ** (1 / np.longdouble(p))
    return norm, 64 * norm


def check(site, x, alg, **parameters):
    dtype = np.dtype("f8" if x.dtype == "f8" else "f4")
    with np.errstate(all="ignore"):
        exact, bound = exact_and_bound(x, alg, **parameters)
        rounded = exact.astype(dtype)
    is_finite, limits = np.isfinite(rounded), np.finfo(dtype)
    for name, result in results(site, x, alg, np.where(np.isnan(rounded), 7, nan).astype(dtype), **parameters):
        np.testing.assert_array_equal(result[~is_finite], rounded[~is_finite], name)
        allowed = np.broadcast_to(bound, exact.shape)[is_finite] * limits.eps + limits.smallest_subnormal
        assert (abs(result[is_finite] - exact[is_finite]) <= allowed).all(), name


def check_integers(site, x, alg, dtype, expected=None):
    if expected is None:
        expected = getattr(x.astype(object), "prod" if alg == "mul" else alg)(axis=1, keepdims=True)
    expected = np.clip(expected, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)).astype(dtype)
    for name, result in results(site, x, alg, ~expected):
        assert result.tolist() == expected.tolist(), name


@pytest.mark.engines("sycl", "cuda")
@pytest.mark.parametrize("site", SCHEDULES[:-1], indirect=True)
def test_a_site_has_the_schedule_that_it_is_named_for(request, site):
    dst = pl.MemoryDesc((site.shape[0], 1, *site.shape[2:]), "f32")
    pd = pl.Reduction.pd(site.engine, pl.MemoryDesc(site.shape, "f32"), dst, "sum", impl=site.impl)
    variant = request.node.callspec.params["site"].rpartition("-")[2]
    builder = {"split": "split_scan", "streamed": "streaming"}.get(variant, "resident")
    assert plan_of(pd).launches[0].kernel.builder.__name__ == builder


# Floats.


@each_schedule
@pytest.mark.parametrize("alg", ["max", pytest.param("min", marks=FULL_ON_GPUS)])
def test_an_extreme_is_found_anywhere_and_nan_passes(site, alg):
    sign, length = 1 if alg == "max" else -1, site.shape[1]
    for position in 0, 1, length // 2, length - 2, length - 1:
        for value in sign * 9, nan, sign * inf:
            x = noise(site.shape) - sign * 20
            rows_of(x)[1, position] = value
            check(site, x, alg)
    check(site, np.full(site.shape, -sign * inf, "f4"), alg)


@each_schedule
def test_a_mean_is_finite_if_its_values_are(site):
    x = noise(site.shape)
    for values in x, x * 1e-37, np.copysign(LARGEST, x), np.full_like(x, -LARGEST), abs(x) * 3e37:
        check(site, values, "mean")
    for rows_of(x)[1, 3], rows_of(x)[1, -1] in (inf, 1), (inf, -inf), (1, nan):
        check(site, x, "mean")


@each_schedule
def test_a_product_does_not_overflow_on_the_way(site):
    x = 1 + noise(site.shape) / 256
    check(site, x, "mul")
    for first in 0, 1:  # each lane or member gets only one of the two
        swinging = x.copy()
        swinging[:, first:-1:2] *= -(2.0**100)
        swinging[:, 1 - first : -1 : 2] *= 2.0**-100
        check(site, swinging, "mul")
    for rows_of(x)[1, 3], rows_of(x)[1, -1] in (-inf, 1), (inf, 0), (0, LARGEST), (1, nan), (3e38, 3e-38), (1e30, 1e30):
        check(site, x, "mul")


@each_schedule
@pytest.mark.parametrize("p", [2, 2.5, *(pytest.param(p, marks=FULL) for p in (1, 3, 4, 300, 1e9, 1e300))])
def test_a_norm_holds_over_the_whole_range(site, p):
    x, rising = noise(site.shape), np.geomspace(1e-30, 1e30, site.shape[1]).reshape(-1, *[1] * (len(site.shape) - 2))
    creeping = rising**1e-3 + 0 * x
    for values in x, x * 1e30, x * 1e-30, 0 * x, x * rising, x * rising[::-1], creeping, x * (abs(x) > 3):
        check(site, values.astype("f4"), "norm_lp_sum", p=p)
    for rows_of(x)[1, 3], rows_of(x)[1, -1] in (-inf, 1), (inf, inf), (nan, inf), (1, nan), (0, 3e38), (3e38, 3e38):
        check(site, x, "norm_lp_sum", p=p)


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("p", [1, 2, 3, 1.5])
@pytest.mark.parametrize("alg", NORMS)
def test_eps_is_a_floor_or_a_term(engine, alg, p):
    x = noise((40, 9)) * np.geomspace(1e-12, 1e12, 40, dtype="f4")[:, None]
    x[0], x[1, 4], x[2, 4] = 0, nan, inf
    for eps in 0.5, 1e-20, 1e30:
        check(Site(engine, EVERY if engine.device.engine == "cpu" else ":rows", x.shape), x, alg, p=p, eps=eps)


@pytest.mark.engines("cpu", "cuda")
@pytest.mark.parametrize(("alg", "p"), [("norm_lp_sum", 2), ("norm_lp_sum", 2.5), ("mul", None), ("max", None)])
def test_denormals_count(engine, alg, p):
    x = noise((37, 77)) * np.float32(1e-40)
    if alg == "mul":
        x[:, 2:] = 1
        x[:, 5:8] = 1e25
    check(site_of(engine, "rows", FORWARD), x, alg, p=p)


@pytest.mark.parametrize("shape", [(1, 5_000_001), pytest.param((1, 2_000_001, 3), marks=FULL_ON_GPUS)], ids=str)
def test_the_error_of_a_sum_does_not_grow_with_its_length(engine, shape):
    """A plain sum of these is thousands of u off."""
    impl = EVERY if engine.device.engine == "cpu" else ":long" if len(shape) == 2 else ":columns"
    check(Site(engine, impl, shape), np.full(shape, 0.1, "f4"), "sum")


@pytest.mark.full
@schedules(*SCHEDULES)
@pytest.mark.parametrize("dtype", ["f64", "bf16", "f16", "f8_e4m3"])
def test_other_float_types(site, dtype):
    x = noise(site.shape, dtype)
    for alg in "max", "min", "sum", "mean":
        check(site, x, alg)
    check(site, (1 + noise(site.shape) / 64).astype(x.dtype), "mul")
    for p in 2, 2.5:
        for scale in (1, 1e300, 1e-300) if dtype == "f64" else (1,):
            check(site, (x * scale).astype(x.dtype), "norm_lp_max", p=p)


# Integers.


@each_schedule
def test_a_sum_of_s64_is_exact_although_its_parts_overflow(site):
    x, half = integers(site.shape, "i8") | 1, site.shape[1] // 2
    check_integers(site, x, "sum", "i8")
    x[:, :half] = abs(x[:, :half])
    x[:, half : 2 * half] = -x[:, :half]
    x[:, 0] -= 12345
    check_integers(site, x, "sum", "i8")


@few_schedules
@pytest.mark.parametrize(("alg", "dtype"), [("max", "u8"), ("min", "i8"), ("sum", "i4")])
def test_wide_integers_are_exact(site, alg, dtype):
    check_integers(site, integers(site.shape, dtype), alg, "u8" if dtype == "u8" else "i8")


@few_schedules
def test_a_product_of_integers_is_exact_or_saturates(site):
    x = np.where(noise(site.shape) > 0, 1, -1)
    for factors in (3**13, -(5**9), 7**7), (2**31, 2**31, 2), (2**62, 2**62, 3), (-(2**63), 2**62, 0):
        x[:, 1], x[:, site.shape[1] // 2], x[:, -1] = factors
        check_integers(site, x, "mul", "i8")


@pytest.mark.full
@schedules(*SCHEDULES)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_every_integer_type(site, dtype):
    x = integers(site.shape, dtype)
    for alg in "max", "min":
        check_integers(site, x, alg, dtype)
    check_integers(site, x // site.shape[1] if x.itemsize == 8 else x, "sum", f"{dtype[0]}8")
    x[:, 3:] = 1
    check_integers(site, x, "mul", f"{dtype[0]}8")


@pytest.mark.full_on_gpus
def test_a_sum_at_the_ends_of_its_type(engine):
    top = 2**63 - 1
    x = np.array([[top, 0], [top, 1], [-top, -1], [-top, -2], [-top - 1, -top - 1], [top, top], [-5, 2]])
    for dtype in "i8", "u8", "i1":
        check_integers(Site(engine, EVERY, x.shape), x, "sum", dtype)
    check_integers(Site(engine, EVERY, x.shape), x.view("u8"), "sum", "u8")


@pytest.mark.full_on_gpus
@pytest.mark.parametrize("length", [2**24 // 255, 2**24 // 255 + 2])
def test_a_sum_of_bytes_on_both_sides_of_what_f32_holds(engine, length):
    x = np.full((2, length), 255, "u1")
    check_integers(Site(engine, EVERY, x.shape), x, "sum", "u8")


@pytest.mark.full_on_gpus
def test_an_integer_mean_is_the_nearest_with_ties_to_even(engine):
    x = np.array([[2**31 - 1, 2**31 - 2], [2**30 + 1, 2**30 + 2], [-3, -2], [-(2**31), 2**31 - 1]], "i4")
    check_integers(Site(engine, EVERY, x.shape), x, "mean", "i4", np.array([[2**31 - 2], [2**30 + 2], [-2], [0]]))


@pytest.mark.engines("sycl")
@pytest.mark.parametrize("compiler", ["spirv", "dpex"])
@pytest.mark.parametrize(("alg", "dtype"), [("sum", "i8"), pytest.param("mul", "u8", marks=FULL)])
def test_integers_need_no_f64_under_either_compiler(engine, compiler, alg, dtype):
    require_compiler(compiler)
    plans = replace(ARC_A if engine.device.kind == "cpu" else engine.device, has_f64=False)
    x = integers((3, 20001), dtype) >> 8
    x[:, 3:] = x[:, 3:] if alg == "sum" else 1
    x[0, :3] = 3**13
    check_integers(Site(configured_as(engine, plans, compiler), ":long", x.shape), x, alg, dtype)


# Post-ops.


def check_chain(site, dtype="f4", result_type="f4", x=None):
    """Small integers, so that every step is exact. A row that got the sum twice would be off."""
    random, dims = np.random.default_rng(0), (site.shape[0], 1, *site.shape[2:])
    x = random.integers(0, 9, site.shape).astype(dtype) if x is None else x
    old, each = (random.integers(1, 99, dims).astype(result_type) for _ in range(2))
    shared = random.integers(1, 4, (1, *dims[1:])).astype("i1")
    chain = [pl.SumOp(2), pl.BinaryOp("add", each), pl.EltwiseOp("linear", 3, 1), pl.BinaryOp("mul", shared)]
    expected = (3 * (x.astype(object).sum(1, keepdims=True) + 2 * old.astype(int) + each.astype(int)) + 1) * shared
    for name, result in results(site, x, "sum", old, chain):
        assert result.tolist() == expected.tolist(), name


@schedules(*SCHEDULES)
def test_post_ops_see_their_own_row_once(site):
    check_chain(site)


@few_schedules
def test_post_ops_on_integers_are_exact(site):
    check_chain(site, result_type="i8", x=integers(site.shape, "i8") >> 24)


@pytest.mark.engines("cpu")
@pytest.mark.every_isa
@pytest.mark.parametrize("shape", [(19, 3), (21, 2, 3), (3, 40, 37), (5, 700, 21)], ids=str)
def test_post_ops_where_a_cpus_vectors_overlap(engine, shape):
    check_chain(Site(engine, "jit", shape))


@pytest.mark.engines("cpu")
def test_post_ops_where_threads_share_a_row(engine):
    before = pl.get_num_threads()
    pl.set_num_threads(4)
    try:
        check_chain(Site(engine, "jit", (1, 300001)), x=np.ones((1, 300001), "f4"))
    finally:
        pl.set_num_threads(before)


@pytest.mark.engines("sycl", "cuda")
@pytest.mark.parametrize(("impl", "shape"), [(":rows", (301, 21)), (":columns", (50, 21, 7))], ids=str)
def test_post_ops_where_rows_pass_through_local_memory(tuned, impl, shape):
    check_chain(Site(tuned, impl, shape))


# Batch invariance.


@pytest.mark.parametrize(
    ("alg", "p", "length"),
    [
        ("mul", None, 1001),
        *(
            pytest.param(alg, p, length, marks=FULL)
            for alg, p in (("mean", None), ("mul", None), ("norm_lp_sum", 2), ("norm_lp_sum", 2.5))
            for length in (21, 300001)
        ),
    ],
)
def test_a_row_has_the_same_bits_in_any_batch(engine, alg, p, length):
    x = 1 + noise((37, length)) / 256

    def run(rows):
        src, dst = Guarded(rows, engine), Guarded(np.full((len(rows), 1), nan, "f4"), engine)
        pd = pl.Reduction.pd(engine, src.desc, dst.desc, alg, p=p, attr=pl.Attr(batch_invariant=True))
        pl.Reduction(pd)(src.memory, dst.memory)
        return dst.result()

    whole = run(x)
    for rows in slice(5, 6), slice(34, 37):
        assert run(x[rows]).tolist() == whole[rows].tolist()
