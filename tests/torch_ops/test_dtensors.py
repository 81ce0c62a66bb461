"""DTensors over two, three and four processes, against torch on whole tensors in float64.

No extent here divides by all of the mesh's, so shards are uneven, and over three ranks some are empty.
"""

from functools import partial

import pytest
import torch
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard
from torch.nn import functional

import primlet as pl
import primlet.torch as pt
from primlet.torch.dtensors.rules import RULES
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import assert_near, leaves, noise
from tests.torch_ops import distribution_cases, on_a_mesh, on_each_rank
from tests.torch_ops.cases import CASES, ROW_FUNCTIONS, SHAPE, Case, linear_loss_options, whole_linear_loss

BATCH, ROWS, AXIS, WHOLE, SUMMED = Shard(0), Shard(1), Shard(2), Replicate(), Partial()


def norm_options(device):
    return {"x": noise(*SHAPE), "residual": noise(*SHAPE, seed=1), "gain": noise(5, seed=2)}


def rms_norm(x, residual, gain):
    """`leaves` would take a weight for a loss's, which has no gradient."""
    return pt.rms_norm(x, [5], gain, 1e-3, residual=residual, weight_offset=1.0)


def torchs_rms_norm(x, residual, gain):
    return functional.rms_norm(x + residual, [5], 1 + gain, 1e-3), x + residual


def soft_mean(x, labels, **options):
    return distribution_cases.CASES["soft_targets"].oracle(x, labels, **options).mean()


ALL = CASES | distribution_cases.CASES
ALL |= {
    "soft_mean": Case(partial(pt.cross_entropy, dim=-1), soft_mean, ALL["soft_targets"].arguments),
    "gated": CASES["gated"]._replace(function=pt.gated),
    "rms_norm": Case(rms_norm, torchs_rms_norm, norm_options),
    "linear_cross_entropy": Case(pt.linear_cross_entropy, whole_linear_loss, linear_loss_options),
}
LOSSES = "cross_entropy", "linear_cross_entropy", "soft_mean"
ELEMENTWISE = "eltwise", "threshold", "powi", "gated"


def each_function(*quick):
    """Each rank compiles each function's kernels for its own shard, so most wait for --full."""
    cases = [pytest.param(name, marks=() if name in quick else pytest.mark.full) for name in ALL]
    return pytest.mark.parametrize("name", cases)


def checked(ranks, size, name, placements, transform=None, **changes):
    """The result's placements, once every rank has given the right values and gradients."""
    function, expression, arguments = ALL[name]
    arguments = arguments("cpu") | changes
    exact, _ = on_a_mesh.differentiated(expression, leaves(arguments, torch.float64))
    answers = ranks.run(size, on_a_mesh.results, function, arguments, placements, transform)
    for found, _ in answers:
        assert_near(found, exact)
    return list(answers[0][1])


@each_function("softmax", "logsumexp", *LOSSES, "layer_norm", "rms_norm", "eltwise", "gated", "kl_divergence")
def test_rows_stay_on_their_ranks_and_need_no_collective_but_for_a_total(ranks, name):
    assert checked(ranks, 2, name, {"x": [ROWS]}) == [WHOLE if name in LOSSES else ROWS]
    function, _, arguments = ALL[name]
    assert ranks.run(2, on_a_mesh.collectives, function, arguments("cpu"), {"x": [ROWS]}) == [int(name in LOSSES)] * 2


@each_function("cross_entropy", "layer_norm")
def test_a_rank_without_rows(ranks, name):
    assert checked(ranks, 3, name, {"x": [BATCH]}) == [WHOLE if name in LOSSES else BATCH]


@pytest.mark.parametrize("size", [2, pytest.param(3, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ALL)
def test_a_split_axis(ranks, name, size):
    stays_split = name.endswith("softmax") or name in ELEMENTWISE
    assert checked(ranks, size, name, {"x": [AXIS]}) == [AXIS if stays_split else WHOLE]


@pytest.mark.parametrize("name", [*ROW_FUNCTIONS, *LOSSES, *distribution_cases.CASES])
def test_the_logits_of_a_split_axis_are_never_gathered(ranks, name):
    placements = {"x": [WHOLE], "linear_weight": [Shard(0)]} if name == "linear_cross_entropy" else {"x": [AXIS]}
    function, _, arguments = ALL[name]
    for extents in ranks.run(2, on_a_mesh.extents_seen, function, arguments("cpu"), placements):
        assert extents
        assert SHAPE[-1] not in extents


@pytest.mark.parametrize("name", ["softmax", "cross_entropy"])
def test_a_rank_without_classes(ranks, name):
    arguments = ALL[name].arguments("cpu")
    fewer = {key: arguments[key][..., :2].contiguous() for key in arguments.keys() & {"x", "bias", "mask", "weight"}}
    others = {"labels": arguments["labels"].clamp(max=1)} if name in LOSSES else {"causal": False}
    checked(ranks, 3, name, {"x": [AXIS]}, **fewer, **others)


@pytest.mark.parametrize("placement", [WHOLE, SUMMED], ids=str)
@each_function("softmax", "cross_entropy", "rms_norm", "gated")
def test_replicas_and_partial_sums(ranks, name, placement):
    assert checked(ranks, 2, name, {"x": [placement]}) == [WHOLE]


@pytest.mark.parametrize(
    "placements",
    [
        [ROWS, AXIS],
        [AXIS, AXIS],
        *(pytest.param(each, marks=pytest.mark.full) for each in ([SUMMED, BATCH], [ROWS, ROWS])),
    ],
    ids=lambda each: "".join(map(str, each)),
)
@each_function("softmax", "cross_entropy")
def test_a_square_mesh(ranks, name, placements):
    checked(ranks, 4, name, {"x": placements})


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("softmax", {"bias": [Shard(0)], "mask": [BATCH], "temperature": [SUMMED]}),
        ("logsumexp", {"bias": [WHOLE], "temperature": [ROWS]}),
        ("cross_entropy", {"labels": [BATCH], "weight": [Shard(0)], "temperature": [WHOLE]}),
        ("rms_norm", {"residual": [SUMMED], "gain": [Shard(0)]}),
        ("layer_norm", {"bias": [WHOLE]}),
        ("kl_divergence", {"q": [BATCH]}),
        ("soft_mean", {"labels": [BATCH]}),
        ("log_probs", {"labels": [AXIS]}),
        ("gated", {"up": [BATCH]}),
    ],
)
@pytest.mark.parametrize("placement", [ROWS, AXIS], ids=str)
def test_the_other_operands_may_have_any_placements(ranks, name, others, placement):
    checked(ranks, 2, name, {"x": [placement], **others})


@pytest.mark.parametrize(
    ("size", "hidden", "classes", "reduction"),
    [
        (2, [WHOLE], [Shard(0)], "mean"),
        (2, [ROWS], [Shard(0)], "none"),
        (2, [ROWS], [Shard(1)], "sum"),
        pytest.param(4, [ROWS, WHOLE], [WHOLE, Shard(0)], "mean", marks=pytest.mark.full),
        pytest.param(4, [BATCH, ROWS], [Shard(0), Shard(0)], "none", marks=pytest.mark.full),
    ],
)
def test_a_linear_layer_that_is_split(ranks, size, hidden, classes, reduction):
    checked(ranks, size, "linear_cross_entropy", {"x": hidden, "linear_weight": classes}, reduction=reduction)


@pytest.mark.full
@pytest.mark.parametrize("placements", [[ROWS, AXIS], [AXIS, BATCH]], ids=["rows first", "axis first"])
def test_other_axes_and_reductions(ranks, placements):
    given, labels = {"x": placements}, torch.tensor([[0, 1, 2, -100, 1], [2, 2, 0, 1, 0]])
    loss = {"dim": 1, "labels": labels, "weight": noise(3).abs(), "temperature": 2.0}
    checked(ranks, 4, "cross_entropy", given, **loss, reduction="none")
    checked(ranks, 4, "cross_entropy", given, **loss | {"labels": labels[:, None]}, reduction="none")
    checked(ranks, 4, "cross_entropy", given, **loss, reduction="sum")
    checked(ranks, 4, "logsumexp", given, dim=(0, 1), temperature=2.0, mask=None, causal=False)
    checked(ranks, 4, "logsumexp", given, keepdim=True, bias=noise(3, 1))


@pytest.mark.full
def test_labels_without_the_axis_for_log_probs(ranks):
    arguments = {"x": noise(*SHAPE), "labels": torch.tensor([[4, 1, 0], [2, 2, 3]])}
    exact = -oracle.cross_entropy(**arguments, reduction="none")
    for found, placements in ranks.run(4, on_a_mesh.results, pt.log_probs, arguments, {"x": [ROWS, AXIS]}):
        assert_near({"result": found["result 0"]}, {"result": exact})
        assert list(placements) == [ROWS, WHOLE]


@pytest.mark.full
@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch 2.11 refuses to flatten a split axis")
def test_a_strided_shard_is_gathered(ranks):
    arguments = {"x": noise(2, 4, 5)}
    exact, _ = on_a_mesh.differentiated(partial(on_a_mesh.flattened, oracle.softmax), leaves(arguments))
    for found, _ in ranks.run(2, on_a_mesh.results, partial(on_a_mesh.flattened, pt.softmax), arguments, {"x": [ROWS]}):
        assert_near(found, exact)


def test_a_rank_outside_the_mesh_is_refused(ranks):
    first, _, *outside = ranks.attempt(4, on_a_mesh.softmax_on_the_first_two)
    torch.testing.assert_close(first, noise(4, 5).softmax(-1))
    assert ["this rank is not part of" in str(each) for each in outside] == [True, True]


def test_a_mean_of_bf16_is_rounded_once(ranks):
    arguments = {"x": noise(600, 5, dtype=torch.bfloat16), "labels": torch.arange(600) % 5}
    exact = oracle.cross_entropy(**leaves(arguments, torch.float64)).bfloat16()
    for found, _ in ranks.run(3, on_a_mesh.results, pt.cross_entropy, arguments, {"x": [BATCH]}):
        torch.testing.assert_close(found["result 0"], exact, rtol=0, atol=0)


@pytest.mark.full
@pytest.mark.parametrize("name", ALL)
def test_a_call_compiles_whole(ranks, name):
    checked(ranks, 4, name, {"x": [ROWS, AXIS]}, on_each_rank.compiled)


def test_every_function_has_a_rule():
    functions = {name for name in pt.__all__ if name.islower()} - {"patch", "unpatch"}
    assert RULES.keys() == functions


@pytest.fixture
def spread(device, alone):
    return partial(DTensor.from_local, device_mesh=DeviceMesh.from_group(alone, device.type))


@pytest.mark.engines("cpu", "cuda")
def test_by_keyword_and_with_inplace_backward_which_spares_the_logits(device, spread):
    x, labels = noise(2, 5, device=device).requires_grad_(), torch.tensor([4, 0], device=device)
    logits = spread(x * 1, placements=[Shard(1)])
    pt.cross_entropy(logits=logits, labels=labels, inplace_backward=True).backward()
    assert torch.equal(logits.to_local(), x)
    assert_near({"x": x.grad}, {"x": torch.autograd.grad(functional.cross_entropy(x, labels), x)[0]})


@pytest.mark.engines("cpu", "cuda")
def test_what_does_not_fit_is_refused(device, alone, spread):
    x, labels = spread(noise(4, 6, device=device), placements=[Shard(1)]), torch.zeros(4, dtype=int, device=device)
    other = DeviceMesh(device.type, [[0]])
    refusals = {
        "not this rank's shard": partial(pt.softmax, x, bias=noise(3, device=device)),
        "first operand's mesh": partial(pt.softmax, x, bias=DTensor.from_local(noise(6), other)),
        "mask is on meta": partial(pt.softmax, x, mask=torch.ones(6, device="meta")),
        "leave shard_start= out": partial(pt.cross_entropy, x, labels, shard_start=0),
        "the labels have shape": partial(pt.cross_entropy, x, labels[:2]),
        "must be a tensor": partial(pt.softmax, x, mask=[1] * 6, causal=True),
    }
    for text, call in refusals.items():
        with pytest.raises(pl.InvalidArgumentError, match=text):
            call()
