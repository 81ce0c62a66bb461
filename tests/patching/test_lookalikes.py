"""Modules that are our function on a small probe, but not on real inputs, or not after a later change."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import primlet.torch as pt
from tests.patching.models import VOCABULARY, WIDTH, assert_same, step, twins
from tests.patching.test_probes import Block, LanguageModel, Piece, rms, rows

TOKENS = torch.arange(14).view(2, 7)
BATCH = {"tokens": TOKENS, "targets": 5 * TOKENS}


def swiglu(self, x):
    return self.c(self.act(self.a(x)) * self.b(x))


class Masked(nn.CrossEntropyLoss):
    def forward(self, logits, labels):
        return super().forward(logits, labels.masked_fill(labels == 50, self.ignore_index))


class Clamped(nn.CrossEntropyLoss):
    def forward(self, logits, labels):
        return super().forward(logits.clamp(-30, 30), labels)


class Unpadded(nn.CrossEntropyLoss):
    def forward(self, logits, labels):
        return super().forward(logits[:, :90], labels)


@pytest.mark.parametrize("kind", [Masked, Clamped, Unpadded])
def test_a_loss_with_a_step_of_its_own(kind):
    logits, labels = 50 * torch.arange(3.0 * VOCABULARY).sin().view(3, -1), torch.tensor([1, 50, 3])
    assert_same(*([each(logits, labels)] for each in twins(kind())))


class OutputLayer(nn.Linear):
    def __init__(self, classes):
        super().__init__(WIDTH, VOCABULARY)
        self.classes, self.scale = classes, 1.0

    def forward(self, x):
        return self.scale * super().forward(x)[..., : self.classes]


@pytest.mark.parametrize(("classes", "scale"), [(70, 1.0), (VOCABULARY, 3.0)], ids=["padded", "scaled later"])
def test_an_output_layer_with_a_step_of_its_own(classes, scale):
    model = LanguageModel(lambda logits: logits)
    model.head = OutputLayer(classes)
    models = twins(model)
    for each in models:
        each.head.scale = scale
    assert_same(*(step(each, BATCH, lambda loss: loss) for each in models))


@pytest.mark.parametrize("index", [(), np.s_[:, :, :70, ...]], ids=["empty", "classes before an ellipsis"])
def test_an_unusual_index_of_the_logits(index):
    assert_same(*(step(each, BATCH, lambda loss: loss) for each in twins(LanguageModel(lambda logits: logits[index]))))


def test_a_norm_without_a_weight_that_depends_on_the_width():
    class PartialNorm(nn.Module):
        def forward(self, x):
            return x * (x[..., :400].square().mean(-1, keepdim=True) + 1e-5).rsqrt()

    models = twins(PartialNorm())
    for width in 400, 500:
        assert_same(*([each(torch.arange(2.0 * width).view(2, -1))] for each in models))


def test_a_tiny_epsilon_outside_the_root():
    norm = Piece(lambda self, x: x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-10) * self.gain)
    assert_same(*([each(rows("cpu") * 1e-6)] for each in twins(norm)))


@torch.no_grad()
def test_a_norm_that_differs_at_a_high_rank():
    models = twins(Piece(lambda self, x: rms(x, dim=1 if x.ndim == 5 else -1) * self.gain))
    for x in rows("cpu"), rows("cpu", 2, 2, 2, 3):
        assert_same(*([each(x)] for each in models))


def test_a_norm_that_differs_in_one_type_and_mode():
    norm = Piece(lambda self, x: rms(x) * self.gain * (2 if self.training and x.dtype == torch.float64 else 1))
    models = twins(norm.double())
    for is_training in False, True:
        assert_same(*([each.train(is_training)(rows("cpu").double())] for each in models))


@pytest.mark.parametrize("eps", [0.0, 1e-30, 1e-12, 1.0, 1e4])
@pytest.mark.parametrize("kind", [nn.RMSNorm, nn.LayerNorm])
def test_a_true_norm_is_replaced_whatever_its_epsilon(kind, eps):
    ours, theirs = twins(kind(WIDTH, eps))
    assert pt.patch(ours).replaced
    for scale in 1e-10, 1, 1e6:
        assert_same(*([each(scale * rows("cpu"))] for each in (ours, theirs)))


class Tunable(nn.Module):
    eps = 1e-5

    def __init__(self):
        super().__init__()
        self.weight, self._scale = nn.Parameter(torch.ones(WIDTH)), 1.0
        self.register_parameter("bias", None)

    def forward(self, x):
        y = rms(x, self.eps) * self.weight * self._scale
        return y if self.bias is None else y + self.bias


@pytest.mark.parametrize(
    ("name", "value"),
    [("eps", 0.1), ("_scale", 2.0), ("bias", nn.Parameter(torch.ones(WIDTH)))],
    ids=["a class's default", "a private one", "a new parameter"],
)
@torch.no_grad()
def test_a_setting_that_changes_later(name, value):
    models = twins(Tunable())
    for each in models:
        each(rows("cpu"))
        setattr(each, name, value)
    assert_same(*([each(rows("cpu"))] for each in models))


@pytest.mark.parametrize("holder", [SimpleNamespace, dict])
def test_a_setting_in_a_config_that_changes_later(holder):
    class Configured(nn.Module):
        def __init__(self):
            super().__init__()
            self.config, self.weight = holder(eps=1e-5), nn.Parameter(torch.ones(WIDTH))

        def forward(self, x):
            eps = self.config["eps"] if holder is dict else self.config.eps
            return self.weight * x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()

    models = twins(Configured())
    assert pt.patch(models[0]).replaced
    for each in models:
        (each.config if holder is dict else vars(each.config))["eps"] = 9.0
    assert_same(*([each(rows("cpu"))] for each in models))


def test_a_model_without_candidates_is_told_so():
    assert str(pt.patch(nn.Linear(2, 2))).startswith("nothing to replace")


def with_statistics(self, x):
    self.statistics["size"] = x.square().mean()
    return swiglu(self, x)


def with_penalty(self, x):
    self.tracker.penalty = x.square().mean()
    return swiglu(self, x)


BLOCKS = {
    "Python's random": lambda s, x: 0 * x if s.training and random.random() < 1e-9 else swiglu(s, x),
    "NumPy's random": lambda s, x: 0 * x if s.training and np.random.rand() < 1e-9 else swiglu(s, x),  # noqa: NPY002
    "a far soft cap": lambda s, x: s.c(s.act(s.a(x)) * (s.b(x) / 2**14).tanh() * 2**14),
    "a clamp by relu": lambda s, x: s.c(s.act(s.a(x)) * ((up := s.b(x)) - (up - 100).relu())),
    "a child's attribute": lambda s, x: s.c(s.act(s.a(x)) * s.b(x) * getattr(s.c, "input_scale", 1)),
    "a child's class": lambda s, x: swiglu(s, x) / 2 if isinstance(s.c, nn.Linear) else swiglu(s, x),
    "a note in a dict": with_statistics,
    "a note in an object": with_penalty,
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_with_a_step_of_its_own_is_left(name):
    block = Block(BLOCKS[name])
    block.c.input_scale, block.statistics, block.tracker = 2, {"size": None}, SimpleNamespace(penalty=None)
    assert not pt.patch(block).replaced
    assert block.statistics == {"size": None}


def test_a_block_whose_dropout_is_removed_later():
    models = twins(Block(lambda s, x: swiglu(s, x) if s.drop is None else s.drop(swiglu(s, x))))
    for each in models:
        each.drop = None
    assert_same(*([each(rows("cpu"))] for each in models))


def test_a_block_with_a_childs_result_of_another_width():
    block = Block(lambda s, x: s.c(functional.silu(s.a(x)) * s.b(x)))
    block.b = nn.Linear(WIDTH, 1)
    assert_same(*([each(rows("cpu"))] for each in twins(block)))
