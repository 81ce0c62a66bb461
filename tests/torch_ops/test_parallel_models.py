"""Whole models under FSDP2 and tensor parallelism, against torch's own modules in one process. Ranks import this."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module
from torch.nn import functional

import primlet.torch as pt
from tests.support.optional import import_peer
from tests.support.torch_oracle import Calls, assert_near
from tests.torch_ops.on_a_mesh import mesh_of, whole

TOKENS = torch.arange(48).view(6, 8) ** 2 % 11 % 5
"""The length is even, since a Linear of torch 2.11 fails after uneven shards of a sequence are gathered."""


class Feedforward(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = nn.Linear(6, 4), nn.Linear(6, 4), nn.Linear(4, 6)

    def forward(self, x):
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Model(nn.Module):
    """Of torch's modules, or of ours."""

    def __init__(self, library):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.feedforward, self.head = nn.Embedding(5, 6), Feedforward(), nn.Linear(6, 5)
        self.first, self.last = library.LayerNorm(6), library.RMSNorm(6, 1e-3)
        self.loss = library.CrossEntropyLoss()
        self.double()

    def forward(self, input_ids, labels):
        logits = self.head(self.last(self.feedforward(self.first(self.embedding(input_ids)))))
        return {"loss": self.loss(logits.flatten(0, 1), labels.flatten())}


def trained(model, tokens):
    """The loss and the parameters after two steps, and the names of our operators that ran."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        loss = model(input_ids=tokens, labels=tokens.flip(1))["loss"]
        loss.backward()
        optimizer.step()
        return loss

    with Calls() as calls:
        step()
    found = {name: whole(each).detach() for name, each in [("loss", step()), *model.named_parameters()]}
    return found, {operator.overloadpacket.__name__ for operator, _ in calls.ours}


def under_fsdp(group, model, wrapped, patches=None):
    """Each rank takes its own part of the batch. `wrapped` names the modules that are gathered on their own."""
    if patches == "before":
        pt.patch(model)
    for name in *wrapped, "":
        fully_shard(model.get_submodule(name), mesh=mesh_of(group))
    if patches == "after":
        pt.patch(model)
    found, operators = trained(model, TOKENS.chunk(group.size())[group.rank()])
    torch.distributed.all_reduce(found["loss"], group=group)
    return found | {"loss": found["loss"] / group.size()}, operators


def under_tensor_parallelism(group, model):
    """The norms split the sequence, and the head the vocabulary."""
    gathering = partial(ColwiseParallel, input_layouts=Shard(1))
    plan = {
        "embedding": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1), use_local_output=False),
        "first": SequenceParallel(),
        "feedforward.gate_proj": gathering(),
        "feedforward.up_proj": gathering(),
        "feedforward.down_proj": RowwiseParallel(output_layouts=Shard(1), use_local_output=False),
        "last": SequenceParallel(),
        "head": gathering(use_local_output=False),
    }
    return trained(parallelize_module(model, mesh_of(group), plan), TOKENS)


def assert_trains_alike(answers, unchanged, operators):
    exact, _ = trained(unchanged, TOKENS)
    for found, ran in answers:
        assert_near(found, exact)
        assert ran >= operators


@pytest.mark.parametrize("size", [2, pytest.param(3, marks=pytest.mark.full)])
def test_our_modules_under_fsdp(ranks, size):
    answers = ranks.run(size, under_fsdp, Model(pt), ["first", "last"])
    assert_trains_alike(answers, Model(nn), {"layer_norm", "rms_norm", "cross_entropy"})


@pytest.mark.full
def test_our_modules_under_tensor_and_sequence_parallelism(ranks):
    answers = ranks.run(2, under_tensor_parallelism, Model(pt))
    assert_trains_alike(answers, Model(nn), {"layer_norm", "rms_norm", "sharded_cross_entropy"})


@pytest.mark.parametrize(
    ("size", "patches", "wrapped", "loss"),
    [
        (2, "before", ["feedforward", "last"], "linear_cross_entropy"),
        (3, "after", ["feedforward", "last"], "linear_cross_entropy"),
        pytest.param(2, "after", ["head"], "cross_entropy", marks=pytest.mark.full),
    ],
)
def test_a_patched_model_under_fsdp(ranks, size, patches, wrapped, loss):
    answers = ranks.run(size, under_fsdp, Model(nn), wrapped, patches)
    assert_trains_alike(answers, Model(nn), {"layer_norm", "rms_norm", "gated", loss})


@pytest.mark.full
@pytest.mark.parametrize("patches", ["before", "after"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_patched_llama_under_fsdp(ranks, patches, is_tied):
    import_peer("transformers")
    from tests.patching.models import tiny

    model = tiny("llama", tie_word_embeddings=is_tied)
    answers = ranks.run(2, under_fsdp, model, ["model.layers.0"], patches)
    assert_trains_alike(answers, model, {"rms_norm", "gated", "linear_cross_entropy"})
