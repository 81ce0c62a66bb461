"""Modules that are no part of transformers. Their names say nothing, and several only look like our functions."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import primlet as pl
import primlet.torch as pt
from tests.patching.models import VOCABULARY, WIDTH, Operators, assert_same, step, twins
from tests.support.torch_oracle import noise

pytestmark = pytest.mark.engines("cpu", "cuda")


class Piece(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.gain, self.formula, self.tiny = nn.Parameter(noise(WIDTH, dtype=torch.float32)), formula, 1e-5

    def forward(self, x):
        return self.formula(self, x)


class Block(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(WIDTH, 48), nn.Linear(WIDTH, 48), nn.Linear(48, WIDTH)
        self.act, self.drop, self.formula = nn.SiLU(), nn.Dropout(0.5), formula

    def forward(self, x):
        return self.formula(self, x)


def rms(x, eps=1e-5, dim=-1):
    return x * (x.square().mean(dim, keepdim=True) + eps).rsqrt()


def counting(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return rms(x) * self.gain


def overwriting(self, x):
    x *= (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt().detach()
    return x * self.gain


def rows(device, *leading, dtype=torch.float32):
    return noise(*(leading or (2, 3)), WIDTH, dtype=dtype, device=device) / 200  # small enough for the epsilon to show


def results(module, x):
    x = x.detach().requires_grad_()
    torch.manual_seed(0)
    y = module(x)
    return y, *torch.autograd.grad(y, [x, *module.parameters()], noise(*y.shape, seed=5).to(y))


SAME = {
    "rms_norm, eps 1e-05": lambda: Piece(lambda self, x: rms(x, self.tiny) * self.gain),
    "rms_norm, eps 0.0003, weight + 1": lambda: Piece(lambda self, x: rms(x, 3e-4) * (1 + self.gain)),
    "layer_norm, eps 1e-05": lambda: Piece(lambda self, x: rms(x - x.mean(-1, keepdim=True)) * self.gain),
    "rms_norm, eps 1.19209e-07": lambda: nn.RMSNorm(WIDTH),
    "layer_norm, eps 0.001": lambda: nn.LayerNorm([3, WIDTH], 1e-3, elementwise_affine=False),
    "gated, silu": lambda: Block(lambda self, x: self.c(self.drop(self.b(x) * self.act(self.a(x))))),
    "gated, gelu": lambda: Block(lambda self, x: self.c(functional.gelu(self.a(x)) * self.b(x))),
}
OTHERS = {
    "epsilon outside the root": (Piece, lambda s, x: x / (x.square().mean(-1, True).sqrt() + 1e-5) * s.gain, "values"),
    "n - 1": (
        Piece,
        lambda s, x: (x - x.mean(-1, True)) / (x.var(-1)[..., None] + 1e-5) ** 0.5 * s.gain,
        "values",
    ),
    "another axis": (Piece, lambda s, x: rms(x, dim=1) * s.gain, "values"),
    "slightly scaled": (Piece, lambda s, x: rms(x) * s.gain * 1.0001, "values"),
    "a far clamp": (Piece, lambda s, x: rms(x.clamp(max=1e9)) * s.gain, "uses clamp"),
    "a branch": (Piece, lambda s, x: (x if x.sum().item() > 1e30 else rms(x)) * s.gain, "value in Python"),
    "in training only": (Piece, lambda s, x: rms(x) * s.gain * (1 + s.training), "in training"),
    "dropout": (Piece, lambda s, x: functional.dropout(rms(x) * s.gain, 1e-9, s.training), "it uses"),
    "a stopped gradient": (Piece, lambda s, x: rms(x) * s.gain.detach(), "another gradient"),
    "a counter": (Piece, counting, "its own state"),
    "in place": (Piece, overwriting, "its input"),
    "no gate": (Block, lambda s, x: s.c(s.act(s.a(x))), "does not multiply"),
    "a shifted factor": (Block, lambda s, x: s.c(s.act(s.a(x)) * (s.b(x) + 1)), "is not act"),
    "a clamped gate": (Block, lambda s, x: s.c(s.act(s.a(x).clamp(max=1e4)) * s.b(x)), "uses clamp"),
    "a scaled input": (Block, lambda s, x: s.c(s.act(s.a(2 * x)) * s.b(x)), "does not multiply"),
    "a scaled result": (Block, lambda s, x: 2 * s.c(s.act(s.a(x)) * s.b(x)), "more with the result of c"),
    "a stopped gate": (Block, lambda s, x: s.c(s.act(s.a(x)).detach() * s.b(x)), "another gradient"),
}


@pytest.mark.parametrize("detail", SAME)
def test_our_functions_are_found_under_any_name(device, detail):
    ours, theirs = twins(SAME[detail]().to(device))
    assert [entry.detail for entry in pt.patch(ours).replaced] == [detail]
    with Operators() as ran:
        found = results(ours, rows(device))
    assert detail.partition(",")[0] in ran.ours
    assert_same(found, results(theirs, rows(device)))
    with torch.no_grad():  # decoding takes a shorter way
        for x in rows(device), rows(device, 1, 3), rows(device, 3, 2).transpose(0, 1):
            assert_same([ours.eval()(x)], [theirs.eval()(x)])


@pytest.mark.parametrize("name", OTHERS)
def test_what_only_looks_like_them_is_left_with_a_reason(name):
    kind, formula, reason = OTHERS[name]
    module = kind(formula)
    before, random_state = dict(vars(module)), torch.get_rng_state()
    report = pt.patch(module)
    assert not report.replaced
    assert reason in report.left[0].detail
    assert vars(module) == before
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_norms_result_keeps_its_type_for_each_mix(device):
    """As in Llama, an f32 weight widens the result."""
    ours, theirs = twins(Piece(lambda self, x: self.gain * rms(x.float()).to(x.dtype)).to(device))
    for x_type, weight_type in (torch.bfloat16, torch.float32), (torch.bfloat16, torch.bfloat16):
        with Operators() as ran:
            found = ours.to(weight_type)(rows(device, dtype=x_type))
        assert ran.ours == {"rms_norm"}
        assert_same([found], [theirs.to(weight_type)(rows(device, dtype=x_type))], tolerance=0.01)


def test_a_type_for_which_the_norm_differs_keeps_its_own_code(device):
    ours, theirs = twins(Piece(lambda self, x: rms(x, torch.finfo(x.dtype).eps) * self.gain).to(device))
    x = rows(device, dtype=torch.bfloat16)
    assert torch.equal(ours.bfloat16()(x), theirs.bfloat16()(x))


@pytest.mark.parametrize("detail", ["rms_norm, eps 1e-05", "rms_norm, eps 1.19209e-07"])
def test_a_norms_result_keeps_its_strides(device, detail):
    for x in rows(device, 2, 3, 4).permute(1, 2, 0, 3), rows(device, WIDTH).T, rows(device)[:, ::2]:
        found, wanted = (module(x) for module in twins(SAME[detail]().to(device)))
        assert found.stride() == wanted.stride()
        assert_same([found], [wanted])


def test_later_changes_to_a_module_take_effect(device):
    model = nn.Sequential(SAME["rms_norm, eps 1e-05"](), SAME["gated, silu"]().eval()).to(device)
    outputs = []
    for each in twins(model):
        each(rows(device))
        each[0].tiny, each[1].act = 1e-3, nn.Tanh()
        outputs += [each(rows(device)), torch.no_grad()(each)(rows(device))]
    assert all(torch.equal(outputs[0], each) for each in outputs)


def test_forward_mode_derivatives_keep_the_models_own_code(device):
    x = rows(device)
    assert_same(*(torch.func.jvp(each, (x,), (x + 1,)) for each in twins(nn.LayerNorm(WIDTH).to(device))))


@pytest.mark.parametrize("labels_shape", [(2, WIDTH), (2, 3, WIDTH)], ids=["indices", "probabilities"])
def test_a_loss_module(device, labels_shape):
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]), ignore_index=-1, label_smoothing=0.1).to(device)
    labels = noise(*labels_shape, dtype=torch.float32, device=device).abs()
    labels = labels.long() % 4 - 1 if len(labels_shape) == 2 else labels.softmax(1)
    with Operators() as ran:
        assert_same(*([each(200 * rows(device), labels)] for each in twins(loss)))
    assert ran.ours == ({"cross_entropy"} if len(labels_shape) == 2 else set())


def test_a_loss_module_with_another_formula_is_left():
    class Halved(nn.CrossEntropyLoss):
        def forward(self, logits, labels):
            return super().forward(logits, labels) / 2

    assert "not those of torch's cross_entropy" in pt.patch(Halved()).left[0].detail


class LanguageModel(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.embedding, self.head, self.finish = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY), finish

    def forward(self, tokens, targets=None):
        logits = self.finish(self.head(self.embedding(tokens)))
        return functional.cross_entropy(logits.reshape(-1, logits.size(-1)), targets.flatten(), label_smoothing=0.1)


def shifted_in_place(logits):
    scaled, first = logits * 2, logits[:1]
    first += 1
    return scaled + logits


FINISHES = {
    "nothing": (lambda logits: logits, True),
    "a scale and a cap": (lambda logits: 3 * (logits.float() / 7).tanh() * 0.5, True),
    "all rows": (lambda logits: logits[:, :][..., :].contiguous(), True),
    "a negative scale": (lambda logits: logits * -1, False),
    "two caps": (lambda logits: logits.tanh().tanh(), False),
    "fewer classes": (lambda logits: logits[..., :90], False),
    "a late bias": (lambda logits: 2 * logits + torch.arange(97.0, device=logits.device), False),
    "in place": (shifted_in_place, False),
}


@pytest.mark.parametrize("name", FINISHES)
def test_any_way_from_the_logits_to_the_loss_gives_the_same(device, name):
    finish, is_skipped = FINISHES[name]
    ours, theirs = twins(LanguageModel(finish).to(device))
    tokens = torch.arange(14, device=device).view(2, 7)
    inputs = {"tokens": tokens, "targets": 5 * tokens}
    with Operators() as ran:
        found = step(ours, inputs, lambda loss: loss)
    assert ran.made_logits != is_skipped
    assert_same(found, step(theirs, inputs, lambda loss: loss))


def test_an_output_layer_with_another_formula_is_left():
    class Cosine(nn.Linear):
        def forward(self, x):
            return functional.linear(x, self.weight / self.weight.square().sum(-1, keepdim=True).sqrt(), self.bias)

    model = LanguageModel(None)
    model.head = Cosine(WIDTH, VOCABULARY)
    assert pt.patch(model).left == (pt.PatchEntry("head", "Cosine", "its values are not those of a linear layer"),)


def test_other_norms_are_left_untouched():
    model = nn.Sequential(nn.BatchNorm1d(8), nn.GroupNorm(2, 8), nn.LazyInstanceNorm1d(), pt.RMSNorm(8), nn.PReLU(8))
    report = pt.patch(model)
    assert (report.replaced, [entry.name for entry in report.left]) == ((), list("01234"))
    assert model[0].num_batches_tracked == 0


@pytest.mark.parametrize("function", [pt.patch, pt.unpatch])
def test_only_a_module_is_taken(function):
    with pytest.raises(pl.InvalidArgumentError, match=r"must be a torch\.nn\.Module"):
        function("gpt2")
