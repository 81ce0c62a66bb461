"""Patched models of transformers against their unchanged twins."""

import pytest
import torch

import primlet as pl
import primlet.torch as pt
from tests.patching.models import (
    FAMILIES,
    MORE_FAMILIES,
    Operators,
    assert_same,
    batch,
    prompt,
    step,
    tiny,
    transformers,
    twins,
)

pytestmark = pytest.mark.engines("cpu", "cuda")

EVERY_FAMILY = [*FAMILIES, *(pytest.param(name, marks=pytest.mark.full) for name in MORE_FAMILIES)]
NORMS = dict.fromkeys(("gpt2", "bert", "bart", "cohere", "gpt_neox", "opt", "roberta"), "layer_norm")
UNGATED = "gpt2", "bert", "bart", "gpt_neox", "opt", "roberta", "mixtral", "mamba"


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_a_training_step_runs_our_kernels_and_gives_the_same(device, family):
    ours, theirs = twins(tiny(family, device))
    assert_same(step(ours, batch(device)), step(theirs, batch(device)))
    with Operators() as ran:
        ours(**batch(device))
    assert ran.ours == {NORMS.get(family, "rms_norm"), "linear_cross_entropy", *["gated"] * (family not in UNGATED)}
    assert not ran.made_logits


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_evaluation_and_greedy_text_with_left_padding(device, family):
    ours, theirs = twins(tiny(family, device).eval())
    with torch.inference_mode():
        found, wanted = (model(**batch(device)) for model in (ours, theirs))
    assert type(found.logits) is torch.Tensor
    assert_same([found.loss, found.logits], [wanted.loss, wanted.logits])
    for cache in [None, *["static"] * (family != "mamba")] if ours.can_generate() else []:
        options = prompt(device) | {"max_new_tokens": 5, "cache_implementation": cache, "disable_compile": True}
        assert torch.equal(ours.generate(**options), theirs.generate(**options))


@pytest.mark.parametrize("how", ["bf16", "autocast"])
@pytest.mark.parametrize("family", ["llama", "t5", pytest.param("bert", marks=pytest.mark.full)])
def test_narrow_types_are_kept(device, family, how):
    """The model is converted after it is patched."""
    results = []
    for model in twins(tiny(family, device)):
        model.to(torch.bfloat16 if how == "bf16" else torch.float32).eval().training = True  # no dropout
        with torch.autocast(device.type, torch.bfloat16, enabled=how == "autocast"):
            output = model(**batch(device))
        output.loss.backward()
        results.append([output.loss, output.logits, model.get_input_embeddings().weight.grad])
    assert_same(*results, tolerance=0.06)


def test_a_vision_model_has_only_norms(device):
    config = transformers.ViTConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=16)
    inputs = {"pixel_values": torch.randn(2, 3, 16, 16, device=device), "labels": torch.tensor([0, 1], device=device)}
    ours, theirs = twins(transformers.ViTForImageClassification(config).to(device))
    assert {entry.type_name for entry in pt.patch(ours).replaced} == {"LayerNorm"}
    assert_same(step(ours, inputs), step(theirs, inputs))


@pytest.mark.parametrize("is_training", [True, False])
def test_the_loss_honours_its_options(device, is_training):
    shifted = batch(device)["labels"].flip(0).contiguous()
    options = batch(device) | {"num_items_in_batch": torch.tensor(5), "shift_labels": shifted}
    ours, theirs = twins(tiny("llama", device).train(is_training))
    assert_same(step(ours, options), step(theirs, options))
    with Operators() as ran:
        ours(**options)
    assert ("linear_cross_entropy" if is_training else "cross_entropy") in ran.ours


def test_a_loss_function_of_the_users_is_kept(device):
    def with_z_loss(logits, labels, **_):
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return loss + logits.logsumexp(-1).square().mean()

    model = tiny("llama", device)
    model.loss_function = with_z_loss
    ours, theirs = twins(model)
    assert_same(step(ours, batch(device)), step(theirs, batch(device)))
    pt.unpatch(ours)
    assert ours.loss_function is with_z_loss


def test_without_labels_the_logits_are_an_ordinary_tensor(device):
    assert type(twins(tiny("llama", device))[0](**prompt(device)).logits) is torch.Tensor


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x, how: how(x))
    backward = staticmethod(lambda context, gradient: (-gradient, None))


@pytest.mark.parametrize(
    "read",
    [
        lambda logits: logits.square().mean(),
        lambda logits: Reversed.apply(logits, torch.sin).square().mean(),
        lambda logits: Reversed.apply(logits, torch.clone).square().mean(),
        lambda logits: Reversed.apply(logits, lambda x: [x.clone(), x.sum()][0]).square().mean(),
        lambda logits: pt.logsumexp(logits).mean(),
        lambda logits: (logits * 2)[:, 1:].sum() * logits.mul_(3).mean(),
        lambda logits: torch.utils.checkpoint.checkpoint(torch.var, logits, use_reentrant=False),
    ],
    ids=[
        "torch",
        "a Function",
        "a Function that copies",
        "one that also reads",
        "primlet",
        "in place",
        "in a checkpoint",
    ],
)
def test_skipped_logits_can_be_read_and_differentiated(device, read):
    def objective(output):
        return output.loss + read(output.logits)

    ours, theirs = twins(tiny("gemma2", device))
    assert_same(step(ours, batch(device), objective), step(theirs, batch(device), objective))


def test_skipped_logits_can_be_read_after_the_backward_pass(device):
    outputs = [model(**batch(device), return_dict=False) for model in twins(tiny("gemma2", device))]
    outputs[0][0].backward()
    with torch.no_grad():
        assert_same([pl.softmax(outputs[0][1].detach())], [outputs[1][1].softmax(-1)])


@pytest.mark.parametrize("update", [lambda weight: weight.detach().add_(1), lambda weight: weight.data.add_(1)])
def test_skipped_logits_are_refused_once_the_weight_has_changed(device, update):
    model = twins(tiny("llama", device))[0]
    logits = model(**batch(device)).logits
    with pytest.raises(pl.InvalidArgumentError, match="no gradient from it"):
        logits.retain_grad()
    update(model.lm_head.weight)
    assert logits.shape == (2, 7, 97)
    with pytest.raises(pl.InvalidArgumentError, match="before the optimizer's step"):
        logits.argmax(-1)


def test_an_output_can_be_printed_after_the_optimizers_step():
    model = twins(tiny("llama").train())[0]
    output = model(**batch("cpu"))
    model.lm_head.weight.data += 1
    assert "skipped before the output layer changed" in repr(output)
