"""Each kind of benchmark runs at a small size, where it checks every contender's result."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import primlet as pl
from benchmarks import fronts, overheads, survey
from benchmarks.cases import SUITES
from benchmarks.operations.binary import Binary
from benchmarks.operations.distributions import KlDivergence, LogProbs, SoftTargets
from benchmarks.operations.gated import Gated
from benchmarks.operations.norms import Norm
from benchmarks.operations.reduction import Reduction
from benchmarks.operations.reorder import Reorder
from benchmarks.operations.rows import BiasGradient, Blocked, Rows
from benchmarks.operations.softmax import Denormal, HalfMasked, Portable, Quantised
from primlet.bench import cuda_clock, host_clock
from primlet.bench.softmax import Softmax
from primlet.bench.timing import COPY, OURS, check
from tests.support.optional import import_peer

ELTWISE = [case for case in (*SUITES["cpu-eltwise"], *SUITES["cpu-eltwise-backward"]) if case.dtype == "f32"]
CASES = [
    *(replace(case, shape=(3, 200)) for case in ELTWISE),
    *(variant((3, 200)) for variant in (Portable, HalfMasked, Denormal)),
    *(loss((37, 77), "f32") for loss in (LogProbs, KlDivergence, SoftTargets)),
    Rows("softmax", (3, 5, 40), (0, 2), "f32", option="mask"),
    Rows("softmax", (3, 200), (1,), "bf16", option="dropout", gap=3),
    Rows("log_softmax", (9, 20), (1,), "f32", backward=True, order=(1, 0)),
    BiasGradient("softmax", (3, 5, 40), (2,), "f32", backward=True),
    Blocked("softmax", (2, 2, 3, 3, 16), (1, 4), "f32"),
    Norm("layer_norm", (3, 200), "f32"),
    Norm("layer_norm", (3, 200), "f32", backward=True),
    Norm("rms_norm", (3, 200), "bf16", has_residual=True),
    Norm("rms_norm", (3, 20, 10), "f16", backward=True, has_residual=True, axis=1),
    Reduction("norm_lp_sum", (3, 5, 40), (0, 2)),
    Gated("gelu", (3, 200), backward=True),
    Binary("div", (3, 200), (3, 1), "bf16"),
    Reorder((3, 200), "f32", "s8"),
    Reorder((2, 5, 6, 7), "f32", "f32", to_channels_last=True),
    Quantised((3, 200)),
    Softmax((3, 20, 10), axis=1, backward=True),
]
SLOW_TO_COMPILE = Rows, Norm, Reduction, Gated, LogProbs, KlDivergence, SoftTargets


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_case_is_timed(case):
    import_peer("torch")
    without = ["torch.compile"] * isinstance(case, SLOW_TO_COMPILE)
    timing = host_clock.measure(case, pl.Engine("cpu"), rounds=1, pace=1000, without=without)
    assert timing.impl_name.startswith("jit")
    assert timing.bandwidth(OURS) > 0


@pytest.mark.engines("cuda")
@pytest.mark.parametrize("case", CASES[-11:], ids=str)
def test_a_case_is_timed_on_cudas_clock(engine, case):
    import_peer("torch")
    timing = cuda_clock.measure(case, engine, rounds=1, pace=1000, without=["torch.compile"])
    assert list(timing.seconds)[:2] == [OURS, COPY]
    assert all(0 < seconds < 1 for seconds in timing.seconds.values())


@pytest.mark.engines("sycl")
def test_a_case_is_timed_on_sycl_without_peers(engine):
    timing = host_clock.measure(Softmax((15, 200)), engine, rounds=1, pace=1000, without=host_clock.PEERS)
    assert (timing.impl_name, list(timing.seconds)) == (f"{engine.device.compiler}:rows", [OURS, COPY])


@pytest.mark.engines("sycl")
def test_a_calls_cost_is_measured_on_sycl_without_dpnp(engine, monkeypatch):
    monkeypatch.setattr(overheads, "ROUNDS", 1)
    monkeypatch.setattr(overheads, "importlib", SimpleNamespace(util=SimpleNamespace(find_spec=lambda name: None)))
    assert list(overheads.sycl(engine)) == ["dpctl submit", "primitive, Memory", "pl.softmax, Memory"]
    assert list(fronts.array_makers(engine)) == ["Memory"]


@pytest.mark.engines("cpu", "cuda")
def test_calls_are_compared_with_their_peers(engine, monkeypatch):
    import_peer("torch")
    monkeypatch.setattr(overheads, "ROUNDS", 1)
    rows = overheads.comparisons(engine, with_compile=False)
    assert len(rows) >= 8
    assert all(row.name in str(row) and row.peer_microseconds > 0 for row in rows)


def test_the_survey_draws_the_same_problems_from_a_seed_and_names_the_worst(monkeypatch):
    import_peer("torch")
    monkeypatch.setitem(survey.ELEMENTS, "cpu", (1 << 8, 1 << 10))
    engine = pl.Engine("cpu")
    cases, again = ([survey.draw_case(draws, engine.device) for _ in range(12)] for draws in map(random.Random, (3, 3)))
    assert cases == again
    timings = [survey.measure(case, engine, rounds=1, pace=1000, without=["torch.compile"]) for case in cases]
    lines = survey.summary(timings)
    worst = min(timings, key=lambda timing: timing.share_of_copy)
    assert lines[lines.index("the worst against a copy") + 1].startswith(str(worst.case))
    assert lines[2].split()[4] == f"{worst.share_of_copy:.0%}"


def test_the_survey_draws_every_variant_of_the_norms_and_reductions_and_gated():
    draws, device = random.Random(0), pl.Engine("cpu").device
    cases = [survey.draw_case(draws, device) for _ in range(600)]
    norms, reductions, gated = ([each for each in cases if type(each) is kind] for kind in (Norm, Reduction, Gated))
    assert len({(each.function, each.backward, each.has_residual, each.axis == -1) for each in norms}) == 16
    assert {each.alg for each in reductions} == set(survey.REDUCTIONS)
    assert {len(each.axes) for each in reductions} == {1, 2}
    assert {each.backward for each in gated} == {False, True}


def test_the_sampler_is_timed_and_a_forbidden_token_stops_that():
    torch = import_peer("torch")
    from benchmarks import sampler

    case = sampler.Case(rows=2, vocabulary=100, top_k=5, top_p=0.9)
    assert all(0 < seconds < 1 for seconds in sampler.measure(case, torch.device("cpu"), rounds=1))
    with pytest.raises(SystemExit, match="filters forbid"):
        sampler.check("torch", case, torch.arange(100.0)[None], torch.tensor([96]))


def test_the_linear_loss_is_compared_with_whole_logits(capsys):
    torch = import_peer("torch")
    from benchmarks import linear_loss

    losses, device = linear_loss.contenders(torch.device("cpu"), "mean", 4), torch.device("cpu")
    linear_loss.compare(losses, 9, 8, 200, device, rounds=1)
    assert capsys.readouterr().out.count("of the logits") == 3
    with pytest.raises(SystemExit, match="the results of wrong"):
        linear_loss.compare(
            losses | {"wrong": lambda *given: 2 * losses[linear_loss.WHOLE](*given)}, 9, 8, 200, device, 1
        )


def test_dropout_may_give_zeros_but_not_only_zeros():
    case, x = Rows("softmax", (1, 2), (1,), "f32", option="dropout"), np.zeros((1, 2))
    check(case, "torch", [x], np.array([[0.5 / 0.9, 0]]))
    for wrong in [0.5, 0], [0, 0]:
        with pytest.raises(RuntimeError, match="torch is wrong"):
            check(case, "torch", [x], np.array([wrong]))


def test_a_wrong_result_stops_the_benchmark():
    a, b = np.ones((2, 4)), np.ones((2, 1))
    with pytest.raises(RuntimeError, match="torch is wrong for add f32 2x4 with 2x1"):
        check(Binary("add", a.shape, b.shape), "torch", [a, b], a + b + 0.001)
