"""The primitive cache."""

import re

import numpy as np
import pytest

import primlet as pl
from primlet.engines.cpu.runtime import CpuRuntime
from primlet.primitives.compiled import primitive_cache

X = np.zeros((4, 16), np.float32)
DESC = pl.MemoryDesc.of(X)


@pytest.fixture(autouse=True)
def empty_cache():
    capacity = pl.get_primitive_cache_capacity()
    pl.set_primitive_cache_capacity(0)
    pl.set_primitive_cache_capacity(16)
    yield
    pl.set_primitive_cache_capacity(capacity)


@pytest.fixture
def create(capsys):
    """Call it to make a primitive, and learn whether that was a "hit" or a "miss"."""

    def outcome(engine="cpu", src=DESC, dst=DESC, **options):
        with pl.tracing("profile_create"):
            pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, src, dst, **options))
        (word,) = re.findall("create:cache_(hit|miss)", capsys.readouterr().out)
        return word

    return outcome


@pytest.fixture
def compiled(monkeypatch):
    """The plans that the cpu engine compiles."""
    plans, compile_plan = [], CpuRuntime.compile
    monkeypatch.setattr(CpuRuntime, "compile", lambda self, plan: plans.append(plan) or compile_plan(self, plan))
    return plans


@pytest.mark.parametrize(
    "change",
    [
        {"axis": 0},
        {"alg": "softmax_log"},
        {"prop_kind": "forward_inference"},
        {"src": pl.MemoryDesc(X.shape, "f32", "ba")},
        {"dst": pl.MemoryDesc(X.shape, "f16")},
        {"attr": pl.Attr(scales="src")},
        {"attr": pl.Attr(post_ops=[pl.EltwiseOp("relu")])},
    ],
)
def test_the_problem_and_its_attributes_are_in_the_key(create, change):
    assert [create(), create(**change), create(), create(**change)] == ["miss", "miss", "hit", "hit"]


@pytest.mark.engines("sycl")
def test_the_engine_and_the_implementation_are_in_the_key(create, engine):
    outcomes = [create(), create(engine), create(engine, impl="ref"), create(engine.name, impl=engine.device.compiler)]
    assert outcomes == ["miss", "miss", "miss", "hit"]


def test_other_spellings_of_a_problem_hit(create):
    assert [create(), create(src=pl.MemoryDesc([4, 16], np.float32, "nc"), axis=1, attr=pl.Attr())] == ["miss", "hit"]


def test_run_time_values_are_not_in_the_key(compiled):
    for value in (1, 2, 3):
        with pl.tracing("profile_create" if value == 3 else "none"):
            pl.softmax(X + value, result_scale=value, post_ops=[pl.BinaryOp("add", value)], dst_scale=value)
    assert len(compiled) == 1


def test_functions_and_primitives_share_the_cache(create):
    pl.softmax(X)
    assert create(prop_kind="forward_inference") == "hit"


def test_the_least_recently_used_goes_first(create):
    pl.set_primitive_cache_capacity(2)
    first, second, third = {"axis": 0}, {"axis": 1}, {"axis": (0, 1)}
    outcomes = [create(**each) for each in (first, second, first, third, first, second)]
    assert outcomes == ["miss", "miss", "hit", "miss", "hit", "miss"]


def test_shrinking_keeps_the_most_recent(create):
    assert [create(axis=0), create(axis=1)] == ["miss", "miss"]
    pl.set_primitive_cache_capacity(np.int64(1))
    assert pl.get_primitive_cache_capacity() == 1
    assert [create(axis=1), create(axis=0)] == ["hit", "miss"]


def test_a_capacity_of_0_switches_it_off_for_functions_too(compiled):
    pl.softmax(X)
    pl.set_primitive_cache_capacity(0)
    for _ in range(2):
        pl.softmax(X)
    assert len(compiled) == 3


def test_a_primitive_outlives_its_entry():
    primitive, out = pl.SoftmaxForward(pl.SoftmaxForward.pd("cpu", DESC, DESC)), np.empty_like(X)
    pl.set_primitive_cache_capacity(0)
    primitive(X, out)
    np.testing.assert_array_equal(out, 1 / 16)


@pytest.mark.parametrize("capacity", [-1, 1.5, "8", None])
def test_a_bad_capacity_is_refused_and_changes_nothing(capacity):
    with pytest.raises(pl.InvalidArgumentError, match="must be an integer of 0 or more"):
        pl.set_primitive_cache_capacity(capacity)
    assert pl.get_primitive_cache_capacity() == 16


@pytest.mark.parametrize(
    ("primlet", "onednn", "dnnl", "capacity", "warning_count"),
    [("", "", "", 1024, 0), ("0", "2", "3", 0, 0), ("", "2", "3", 2, 0), ("", "", "3", 3, 0), ("-1", "", "", 1024, 1)],
)
def test_the_first_variable_that_is_set_gives_the_capacity(
    monkeypatch, recwarn, primlet, onednn, dnnl, capacity, warning_count
):
    for library, value in {"PRIMLET": primlet, "ONEDNN": onednn, "DNNL": dnnl}.items():
        monkeypatch.setenv(f"{library}_PRIMITIVE_CACHE_CAPACITY", value)
    assert (type(primitive_cache)().capacity, len(recwarn)) == (capacity, warning_count)


def test_parameters_that_differ_only_in_the_sign_of_zero_get_primitives_of_their_own():
    x = -np.ones(3, "f4")
    for v in 0.0, -0.0, 0, np.float32(-0.0):
        fused = pl.eltwise(x, "abs", post_ops=[pl.EltwiseOp("threshold", 2, v)])
        assert np.signbit([pl.threshold(x, 0, v), fused]).tolist() == [[np.signbit(v)] * 3] * 2


def test_a_threshold_may_fill_with_nan_and_is_cached_all_the_same():
    np.testing.assert_array_equal(pl.threshold([-1.0, 1.0], 0, np.nan), [np.nan, 1])
    assert len({pl.EltwiseOp("threshold", 0, float("nan")) for _ in range(2)}) == 1
