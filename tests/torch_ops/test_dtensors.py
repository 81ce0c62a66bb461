"""DTensors over two, three and four processes, against torch on whole tensors in float64.

No extent here divides by all of the mesh's, so shards are uneven, and over three ranks some are empty.
"""

from functools import partial

import pytest
import torch
from torch import nn
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel
from torch.nn import functional

import primlet as pl
import primlet.torch as pt
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import assert_near, leaves, noise
from tests.torch_ops import on_a_mesh, on_each_rank
from tests.torch_ops.cases import CASES, ROW_FUNCTIONS, SHAPE, Case, linear_loss_options, whole_linear_loss

BATCH, ROWS, AXIS, WHOLE, SUMMED = Shard(0), Shard(1), Shard(2), Replicate(), Partial()


def norm_options(device):
    return {"x": noise(*SHAPE), "residual": noise(*SHAPE, seed=1), "gain": noise(5, seed=2)}


def rms_norm(x, residual, gain):
    """`leaves` would take a weight for a loss's, which has no gradient."""
    return pt.rms_norm(x, [5], gain, 1e-3, residual=residual, weight_offset=1.0)


def torchs_rms_norm(x, residual, gain):
    return functional.rms_norm(x + residual, [5], 1 + gain, 1e-3), x + residual


ALL = CASES | {
    "gated": CASES["gated"]._replace(function=pt.gated),
    "rms_norm": Case(rms_norm, torchs_rms_norm, norm_options),
    "linear_cross_entropy": Case(pt.linear_cross_entropy, whole_linear_loss, linear_loss_options),
}
LOSSES = "cross_entropy", "linear_cross_entropy"
ELEMENTWISE = "eltwise", "threshold", "powi", "gated"


def checked(ranks, size, name, placements, transform=None, **changes):
    """The result's placements, once every rank has given the right values and gradients."""
    function, expression, arguments = ALL[name]
    arguments = arguments("cpu") | changes
    exact, _ = on_a_mesh.differentiated(expression, leaves(arguments, torch.float64))
    answers = ranks.run(size, on_a_mesh.results, function, arguments, placements, transform)
    for found, _ in answers:
        assert_near(found, exact)
    return list(answers[0][1])


def collectives(ranks, name, placements, **changes):
    function, _, arguments = ALL[name]
    return set(ranks.run(2, on_a_mesh.collectives, function, arguments("cpu") | changes, placements))


@pytest.mark.parametrize(("size", "placement"), [(2, ROWS), (3, BATCH)], ids=["two", "three"])
@pytest.mark.parametrize("name", ALL)
def test_rows_stay_on_their_ranks(ranks, name, size, placement):
    assert checked(ranks, size, name, {"x": [placement]}) == [WHOLE if name in LOSSES else placement]


@pytest.mark.parametrize("name", ALL)
def test_rows_need_no_collective_but_for_a_total(ranks, name):
    assert collectives(ranks, name, {"x": [ROWS]}) == {1 if name in LOSSES else 0}


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("name", ALL)
def test_a_split_axis(ranks, name, size):
    stays_split = name.endswith("softmax") or name in ELEMENTWISE
    assert checked(ranks, size, name, {"x": [AXIS]}) == [AXIS if stays_split else WHOLE]


@pytest.mark.parametrize("name", [*ROW_FUNCTIONS, *LOSSES])
def test_the_logits_of_a_split_axis_are_never_gathered(ranks, name):
    placements = {"x": [WHOLE], "linear_weight": [Shard(0)]} if name == "linear_cross_entropy" else {"x": [AXIS]}
    function, _, arguments = ALL[name]
    for extents in ranks.run(2, on_a_mesh.extents_seen, function, arguments("cpu"), placements):
        assert extents
        assert SHAPE[-1] not in extents


@pytest.mark.parametrize("placement", [WHOLE, SUMMED], ids=str)
@pytest.mark.parametrize("name", ALL)
def test_replicas_and_partial_sums(ranks, name, placement):
    assert checked(ranks, 2, name, {"x": [placement]}) == [WHOLE]


@pytest.mark.parametrize(
    "placements", [[ROWS, AXIS], [AXIS, AXIS], [SUMMED, BATCH], [ROWS, ROWS]], ids=lambda each: "".join(map(str, each))
)
@pytest.mark.parametrize("name", [name for name in ALL if name not in ("threshold", "powi")])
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
        (3, [ROWS], [Shard(0)], "none"),
        (2, [ROWS], [Shard(1)], "sum"),
        (4, [ROWS, WHOLE], [WHOLE, Shard(0)], "mean"),
        (4, [BATCH, ROWS], [Shard(0), Shard(0)], "none"),
    ],
)
def test_a_linear_layer_that_is_split(ranks, size, hidden, classes, reduction):
    checked(ranks, size, "linear_cross_entropy", {"x": hidden, "linear_weight": classes}, reduction=reduction)


@pytest.mark.parametrize("placements", [[ROWS, AXIS], [AXIS, BATCH]], ids=["rows first", "axis first"])
def test_other_axes_and_reductions(ranks, placements):
    given, labels = {"x": placements}, torch.tensor([[0, 1, 2, -100, 1], [2, 2, 0, 1, 0]])
    loss = {"dim": 1, "labels": labels, "weight": noise(3).abs(), "temperature": 2.0}
    checked(ranks, 4, "cross_entropy", given, **loss, reduction="none")
    checked(ranks, 4, "cross_entropy", given, **loss | {"labels": labels[:, None]}, reduction="none")
    checked(ranks, 4, "cross_entropy", given, **loss, reduction="sum")
    checked(ranks, 4, "logsumexp", given, dim=(0, 1), temperature=2.0, mask=None, causal=False)
    checked(ranks, 4, "logsumexp", given, keepdim=True, bias=noise(3, 1))


def test_a_mean_of_bf16_is_rounded_once(ranks):
    arguments = {"x": noise(600, 5, dtype=torch.bfloat16), "labels": torch.arange(600) % 5}
    exact = oracle.cross_entropy(**leaves(arguments, torch.float64)).bfloat16()
    for found, _ in ranks.run(3, on_a_mesh.results, pt.cross_entropy, arguments, {"x": [BATCH]}):
        torch.testing.assert_close(found["result 0"], exact, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["softmax", *LOSSES, "rms_norm"])
def test_a_call_compiles_whole(ranks, name):
    checked(ranks, 2, name, {"x": [AXIS if name == "softmax" else ROWS]}, on_each_rank.compiled)


def small_model(layer_norm, rms_norm):
    torch.manual_seed(0)
    layers = nn.Embedding(5, 6), layer_norm(6), nn.Linear(6, 6), rms_norm(6, 1e-3), nn.Linear(6, 5)
    return nn.Sequential(*layers).double()


TOKENS = torch.arange(42).view(6, 7) ** 2 % 11 % 5


def torchs_loss(model, tokens):
    return functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])


def assert_trains_as_torchs(answers):
    exact = on_a_mesh.trained(small_model(nn.LayerNorm, nn.RMSNorm), torchs_loss, TOKENS)
    for found in answers:
        assert_near(found, exact)


@pytest.mark.parametrize("size", [2, 3])
def test_a_model_under_fsdp(ranks, size):
    model = small_model(pt.LayerNorm, pt.RMSNorm)
    assert_trains_as_torchs(
        ranks.run(size, on_a_mesh.trained_under_fsdp, model, on_a_mesh.next_token_loss, TOKENS, "13")
    )


def test_a_model_under_tensor_and_sequence_parallelism(ranks):
    plan = {
        "0": RowwiseParallel(input_layouts=WHOLE, output_layouts=ROWS),
        "1": SequenceParallel(),
        "2": ColwiseParallel(input_layouts=ROWS, output_layouts=ROWS),
        "3": SequenceParallel(),
        "4": ColwiseParallel(input_layouts=ROWS, use_local_output=False),
    }
    model = small_model(pt.LayerNorm, pt.RMSNorm)
    assert_trains_as_torchs(
        ranks.run(2, on_a_mesh.under_tensor_parallelism, model, on_a_mesh.next_token_loss, TOKENS, plan)
    )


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
