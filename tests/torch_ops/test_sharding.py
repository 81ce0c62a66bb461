"""An axis split over two and three processes, against the unsharded result in float64. The processes start once."""

from functools import partial

import pytest
import torch

import primlet as pl
import primlet.torch as pt
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import assert_matches, assert_near, assert_opcheck_passes, leaves, noise, with_gradients
from tests.torch_ops import distribution_cases, on_each_rank
from tests.torch_ops.cases import CASES, ROW_FUNCTIONS, linear_loss_options, loss_options, pre_ops, whole_linear_loss
from tests.torch_ops.hard_inputs import CLASSES, INPUTS, exactly, hard_arguments
from tests.torch_ops.ranks import Ranks

pytestmark = pytest.mark.engines("cpu", "cuda")

FUNCTIONS = *ROW_FUNCTIONS, "cross_entropy"
INF, NAN = torch.inf, torch.nan

# Each rank's classes. Few lengths occur, since each has its own kernels.
TWO = range(2), range(2, 5)
THREE_OUT_OF_ORDER = range(3, 6), range(6, 8), range(3)
ONE_EMPTY = range(2), range(0), range(2, 5)


def every_option(name, classes=5, dtype=torch.float64):
    arguments = (loss_options if name == "cross_entropy" else pre_ops)("cpu", dtype)
    arguments.pop("causal", None)
    for key in arguments.keys() & {"x", "bias", "mask", "weight"}:
        arguments[key] = torch.cat([arguments[key], arguments[key].flip(0)], -1)[..., :classes].contiguous()
    return arguments


def bare(name, x, labels=None):
    if name != "cross_entropy":
        return {"x": x}
    return {"x": x, "labels": torch.tensor(labels or [0] * len(x)), "reduction": "none"}


def put_together(answers, name, shards, dim=-1):
    """The shards are joined, and everything else must have the same bits on each rank."""
    in_order = [answers[rank] for rank in sorted(range(len(shards)), key=lambda rank: shards[rank].start)]
    whole = {}
    for key, first in answers[0].items():
        if key in on_each_rank.SPLIT or (key == "result" and name.endswith("softmax")):
            whole[key] = torch.cat([answer[key] for answer in in_order], dim)
        else:
            for answer in answers:
                torch.testing.assert_close(answer[key], first, rtol=0, atol=0, equal_nan=True)
            whole[key] = first
    return whole


def sharded_and_exact(ranks, device, name, shards, arguments, transform=None, expression=None):
    expression = expression or CASES[name].oracle
    exact = with_gradients(expression, leaves(arguments, torch.float64))
    d_result = noise(*exact["result"].shape, seed=99, dtype=torch.bfloat16)
    answers = ranks.run(len(shards), on_each_rank.results, name, shards, arguments, device, d_result, transform)
    return put_together(answers, name, shards, arguments.get("dim", -1)), exact


@pytest.mark.parametrize(("shards", "reduction"), [(TWO, "none"), (ONE_EMPTY, "mean")], ids=["two", "one empty"])
def test_a_linear_layer_is_split_by_its_classes(ranks, device, shards, reduction):
    arguments = linear_loss_options("cpu") | {"reduction": reduction}
    exact = with_gradients(whole_linear_loss, leaves(arguments))
    answers = ranks.run(len(shards), on_each_rank.linear_loss, shards, arguments, device)
    for shard, answer in zip(shards, answers):
        own = {key: exact[key][shard.start : shard.stop] for key in ("linear_weight", "linear_bias")}
        assert_near(answer, exact | own)


@pytest.mark.parametrize("shards", [TWO, THREE_OUT_OF_ORDER, ONE_EMPTY], ids=["two", "three", "one empty"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_uneven_shards_give_the_unsharded_values_and_gradients(ranks, device, name, shards):
    assert_near(*sharded_and_exact(ranks, device, name, shards, every_option(name, sum(map(len, shards)))))


def assert_distribution_matches(ranks, device, name, shards, arguments, transform=None):
    answers = ranks.run(len(shards), on_each_rank.distribution_results, name, shards, arguments, device, transform)
    exact = with_gradients(distribution_cases.CASES[name].oracle, leaves(arguments, torch.float64))
    split = distribution_cases.split_among(arguments)
    whole = {key: torch.cat([each[key] for each in answers], -1) for key in split & exact.keys()}
    for answer in answers:
        assert_near(answer | whole, exact)
        assert torch.equal(answer["result"], answers[0]["result"])


@pytest.mark.parametrize("change", [dict, distribution_cases.with_infinities])
@pytest.mark.parametrize("name", distribution_cases.CASES)
def test_the_losses_over_whole_distributions(ranks, device, name, change):
    """Where the two first classes of q are -inf, so is a whole shard."""
    assert_distribution_matches(ranks, device, name, ONE_EMPTY, change(distribution_cases.CASES[name].arguments("cpu")))


@pytest.mark.full
@pytest.mark.parametrize("name", distribution_cases.CASES)
def test_those_losses_compiled(ranks, device, name):
    arguments = distribution_cases.CASES[name].arguments("cpu")
    assert_distribution_matches(ranks, device, name, TWO, arguments, on_each_rank.compiled)


def test_a_sharded_kl_divergence_keeps_its_digits_as_q_approaches_p(ranks, device):
    x = noise(3, 600, dtype=torch.float32)
    arguments = {"x": x, "q": x + 1e-4 * noise(3, 600, seed=1, dtype=torch.float32)}
    assert_distribution_matches(ranks, device, "kl_divergence", (range(300), range(300, 600)), arguments)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_even_shards_of_bf16_on_the_first_axis(ranks, device, name):
    arguments = {"x": noise(600, 4, dtype=torch.bfloat16) + 40, "dim": 0}
    if name == "cross_entropy":
        arguments["labels"] = torch.tensor([0, 299, 300, 599])
    options = {"dtype": torch.float32} if name == "log_softmax" else {}  # its gradient takes exp of the result

    def expression(x, dtype=None, **others):
        return CASES[name].oracle(x, **others)

    actual, exact = sharded_and_exact(
        ranks, device, name, (range(300), range(300, 600)), arguments | options, expression=expression
    )
    assert actual["x"].dtype == torch.bfloat16
    assert_near(actual, exact)


@pytest.mark.parametrize("reduction", ["sum", "none"])
@pytest.mark.parametrize("transform", [None, on_each_rank.overwriting], ids=["apart", "in place"])
def test_the_other_reductions_and_an_ignored_row_that_holds_anything(ranks, device, reduction, transform):
    clean = {
        key: value for key, value in every_option("cross_entropy").items() if key not in ("softcap", "temperature")
    }
    dirty = clean | {"x": clean["x"].clone(), "reduction": reduction}
    dirty["x"][0, 1] = NAN

    def expression(x, **options):
        return oracle.cross_entropy(x.nan_to_num(), **options)

    assert_near(*sharded_and_exact(ranks, device, "cross_entropy", TWO, dirty, transform, expression))


@pytest.mark.parametrize("shards", [TWO, THREE_OUT_OF_ORDER], ids=["two", "three"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_shard_that_is_all_minus_infinity(ranks, device, name, shards):
    x = noise(3, sum(map(len, shards)), dtype=torch.float32)
    x[:, shards[1]] = -INF
    actual, exact = sharded_and_exact(ranks, device, name, shards, bare(name, x))
    assert_near(actual, exact)
    assert actual["x"].isfinite().all()
    if name != "log_softmax":
        assert not actual["x"][:, shards[1]].any()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_huge_logits_lose_nothing_between_the_shards(ranks, device, name):
    x = torch.tensor([[1e8] * 5, [-3e38] * 5, [-1000, -1001, -1002, -1003, -1000], [0, -200, 0, -800, -200]])
    actual, exact = sharded_and_exact(ranks, device, name, TWO, bare(name, x))
    torch.testing.assert_close(actual["result"], exact["result"].float(), rtol=3e-6, atol=0)
    if name == "logsumexp":  # torch's own gradient comes from its result, which even float64 has rounded here
        exact["x"] = x.double().softmax(-1) * noise(4, seed=99, dtype=torch.bfloat16)[:, None]
    assert_near(actual, exact, units=16)


@pytest.mark.parametrize("shards", [TWO, THREE_OUT_OF_ORDER, ONE_EMPTY], ids=["two", "three", "one empty"])
@pytest.mark.parametrize("name", ["log_softmax", "logsumexp", "cross_entropy"])
def test_results_near_zero_keep_their_relative_accuracy(ranks, device, name, shards):
    x = torch.full((3, sum(map(len, shards))), -INF)
    x[:, 0], x[0, -1], x[1, 1], x[2, 1:] = 0, -30, -30, -20
    actual, _ = sharded_and_exact(ranks, device, name, shards, bare(name, x))
    found = -actual["result"][:, 0] if name == "log_softmax" else actual["result"]
    torch.testing.assert_close(found.double(), x[:, 1:].double().exp().sum(-1).log1p(), rtol=3e-6, atol=0)


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_hard_inputs_give_the_gradients_of_float64(ranks, device, name, kind):
    shards, arguments = (range(20), range(20, CLASSES)), hard_arguments(name, kind)
    assert_near(*sharded_and_exact(ranks, device, name, shards, arguments, expression=partial(exactly, name)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_infinity_and_nan_in_one_shard_reach_the_whole_row_and_no_other(ranks, device, name):
    x = torch.tensor([[1, 1, 1, 1, INF], [NAN, 0, 1, 2, 3], [-INF] * 5, [1, 2, 3, 4, 5]])
    actual, exact = sharded_and_exact(ranks, device, name, TWO, bare(name, x))
    torch.testing.assert_close(actual["result"], exact["result"].float(), rtol=3e-6, atol=0, equal_nan=True)
    assert_near({"x": actual["x"][3]}, {"x": exact["x"][3]})
    if name == "logsumexp":
        assert_near({"x": actual["x"][:3]}, {"x": torch.tensor([[0, 0, 0, 0, NAN], [NAN] * 5, [0] * 5])})


def test_a_row_that_is_masked_on_every_rank_gives_zeros_with_inf_as_zero(ranks, device):
    arguments = every_option("softmax") | {"inf_as_zero": True}
    arguments["mask"][1], arguments["x"][1] = False, NAN
    answers = ranks.run(2, on_each_rank.results, "softmax", TWO, arguments, device, noise(2, 3, 5))
    actual = put_together(answers, "softmax", TWO)
    assert not any(actual[key][1].any() for key in ("result", "x", "temperature"))
    torch.testing.assert_close(actual["result"][0].sum(-1), torch.ones(3).double())


def test_smoothing_over_a_logit_of_minus_infinity_is_infinite_as_in_torch(ranks, device):
    x = torch.tensor([[0, 1, -INF, 2, 3], [0, 1, -INF, -INF, -INF], [1, 2, 3, 4, 5]])
    actual, exact = sharded_and_exact(
        ranks, device, "cross_entropy", TWO, bare("cross_entropy", x) | {"label_smoothing": 0.1}
    )
    assert actual["result"][:2].tolist() == [INF, INF]
    assert_near(actual, exact)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap(ranks, device, name):
    arguments = every_option(name) | ({"reduction": "none"} if name == "cross_entropy" else {})
    assert_near(*sharded_and_exact(ranks, device, name, TWO, arguments, on_each_rank.batched))


@pytest.mark.full
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_rank_compiles_whole(ranks, device, name):
    assert_near(*sharded_and_exact(ranks, device, name, TWO, every_option(name), on_each_rank.compiled))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_collective_forward_and_at_most_one_backward_of_a_few_numbers_for_each_row(ranks, device, name):
    rows, header = 6, 3  # a shard's start, its length and its weights' length
    learned = every_option(name, 8)
    fixed = learned | {"temperature": 2.0}
    forward = 4 * rows + header if name == "cross_entropy" else 2 * rows
    backward = [(1, 5 * rows), (1, rows)] if name.endswith("softmax") else [(1, rows), (0, 0)]
    for arguments, expected in zip([learned, fixed], backward):
        counts = ranks.run(3, on_each_rank.traffic, name, THREE_OUT_OF_ORDER, arguments, device)
        assert counts == [((1, forward), expected)] * 3


def assert_all_refuse(answers, text):
    assert [type(answer) for answer in answers] == [pl.InvalidArgumentError] * len(answers)
    assert all(text in str(answer) for answer in answers)


@pytest.mark.parametrize("starts", [(0, 4), (0, 2), (0, 0), (1, 4), (-3, 0), (0, 3, 3), (0, 3, 7)], ids=str)
def test_shards_that_do_not_tile_the_axis_are_an_error_on_every_rank_and_the_group_lives(ranks, device, starts):
    x, labels = torch.zeros(2, 3), torch.tensor([0, 5])
    answers = ranks.attempt(len(starts), on_each_rank.loss, starts, x, labels, device)
    assert_all_refuse(answers, f"no gap or overlap, but rank 0 has 3 from {starts[0]}, rank 1 has 3 from {starts[1]}")
    for losses in ranks.run(len(starts), on_each_rank.loss, (0, 3, 6), x, labels, device):
        torch.testing.assert_close(losses, torch.full((2,), 3.0 * len(starts)).log())


@pytest.mark.parametrize("weights", [(3, 3), (6, 5), (6, None)], ids=str)
def test_weights_that_do_not_cover_all_classes_are_an_error_on_every_rank(ranks, device, weights):
    answers = ranks.attempt(2, on_each_rank.loss, (0, 3), torch.zeros(2, 3), torch.tensor([0, 5]), device, weights)
    assert_all_refuse(answers, "on every rank must have 6")


@pytest.mark.parametrize("label", [-1, 6])
def test_a_label_outside_every_shard(ranks, device, label):
    answers = ranks.attempt(2, on_each_rank.loss, (0, 3), torch.zeros(2, 3), torch.tensor([label, 5]), device)
    if device.type == "cpu":
        assert_all_refuse(answers, f"a label is {label} but must be from 0 to 5")
    else:
        assert [losses.isnan().tolist() for losses in answers] == [[True, False]] * 2


def assert_a_death_is_noticed(ranks, device):
    """The survivors stay alive, so none learns of it from another's exit."""
    *survivors, dead = ranks.attempt(len(ranks.processes), on_each_rank.softmax_unless_last, device)
    ranks.stop()
    assert dead is None
    assert {type(answer) for answer in survivors} == {pl.EngineError}
    assert all("another rank has died" in str(answer) for answer in survivors)


def test_a_rank_that_dies_gives_the_others_an_error_and_no_hang(ranks, device):
    assert_a_death_is_noticed(ranks, device)


@pytest.mark.full
@pytest.mark.parametrize("count", [2, 5])
def test_a_death_is_noticed_by_a_lone_survivor_and_by_ranks_that_are_not_its_neighbours(device, tmp_path, count):
    assert_a_death_is_noticed(Ranks(count, tmp_path), device)


def test_opcheck_and_the_compiler_pass_the_sharded_operators(device, alone):
    torch.compiler.reset()
    for name in FUNCTIONS:
        options = {"group": alone} | ({"shard_start": 0} if name == "cross_entropy" else {})
        function = partial(getattr(pt, name), **options)
        arguments = {
            key: each.to(device) if torch.is_tensor(each) else each for key, each in every_option(name).items()
        }
        arguments["x"] = arguments["x"].transpose(0, 1).contiguous().transpose(0, 1)  # so the results' strides count
        if name != "log_softmax":  # it is softmax's operator
            assert_opcheck_passes(function, arguments)
        assert_matches(on_each_rank.compiled(function), CASES[name].oracle, **arguments)


def test_only_the_operator_that_waits_for_the_device_stays_out_of_cuda_graphs():
    operators = torch.ops.primlet
    assert torch.Tag.cudagraph_unsafe in operators.sharded_cross_entropy.default.tags
    assert torch.Tag.cudagraph_unsafe not in operators.cross_entropy.default.tags


@pytest.mark.full
@pytest.mark.engines("cuda")
def test_the_loss_runs_under_the_compilers_cuda_graphs(device, alone, compiled):
    function = compiled(
        partial(pt.cross_entropy, group=alone, shard_start=0), backend="inductor", mode="reduce-overhead"
    )
    for _ in range(3):  # a warm-up, a capture and a replay
        assert_matches(function, oracle.cross_entropy, **loss_options(device))


def test_what_cannot_be_sharded_is_refused_before_any_collective(device, alone):
    x, labels = noise(2, 5, device=device), torch.tensor([0, 1], device=device)
    refusals = {
        "causal needs whole rows": partial(pt.softmax, x, causal=True, group=alone),
        "must be a process group": partial(pt.logsumexp, x, group=[0, 1]),
        "go together": partial(pt.cross_entropy, x, labels, group=alone),
        "pass both or neither": partial(pt.cross_entropy, x, labels, shard_start=0),
        "shard_start is 0.5": partial(pt.cross_entropy, x, labels, group=alone, shard_start=0.5),
        "label_smoothing": partial(pt.cross_entropy, x, labels, label_smoothing=2.0, group=alone, shard_start=0),
    }
    before = alone._get_sequence_number_for_group()
    for text, call in refusals.items():
        with pytest.raises(pl.InvalidArgumentError, match=text):
            call()
    assert alone._get_sequence_number_for_group() == before
