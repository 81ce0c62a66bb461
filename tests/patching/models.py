"""Tiny random models of transformers, and the comparison of a patched one with its unchanged twin."""

import copy

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import primlet.torch as pt
from tests.support.optional import import_peer

transformers = import_peer("transformers")

VOCABULARY, WIDTH = 97, 32
_SIZES = {
    VOCABULARY: "vocab_size",
    WIDTH: "hidden_size n_embd d_model word_embed_proj_dim",
    48: "intermediate_size moe_intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim",
    16: "head_dim d_kv",
    2: "num_attention_heads n_head num_heads encoder_attention_heads decoder_attention_heads num_key_value_heads",
    1: "num_hidden_layers n_layer num_layers num_decoder_layers encoder_layers decoder_layers bos_token_id",
    0: "pad_token_id",
}
FAMILIES = {
    "llama": ("CausalLM", {}),
    "gemma2": ("CausalLM", {"final_logit_softcapping": 2.0}),
    "gpt2": ("CausalLM", {}),
    "bert": ("MaskedLM", {}),
    "t5": ("Seq2SeqLM", {"feed_forward_proj": "gated-gelu", "decoder_start_token_id": 0}),
    "cohere": ("CausalLM", {"logit_scale": 0.3}),
    "phi3": ("CausalLM", {}),
    "bart": ("Seq2SeqLM", {}),
}
MORE_FAMILIES = dict.fromkeys(
    ("qwen2", "qwen3", "gemma", "gemma3_text", "mistral", "mixtral", "olmo2", "gpt_neox", "opt", "mamba"),
    ("CausalLM", {}),
) | {"granite": ("CausalLM", {"logits_scaling": 3.0}), "roberta": ("MaskedLM", {})}


def tiny(family, device="cpu", dtype=torch.float32, **options):
    """Every parameter is disturbed, since a norm's weight of 1 or a bias of 0 would hide a fault."""
    task, own = (FAMILIES | MORE_FAMILIES)[family]
    kind = transformers.CONFIG_MAPPING[family]
    known = kind().to_dict()
    sizes = {name: size for size, names in _SIZES.items() for name in names.split() if name in known}
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{task}").from_config(kind(**sizes | own | options, eos_token_id=2))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    if family == "bart":
        model.final_logits_bias.normal_()
    return model.to(device, dtype).train()


def twins(model):
    """The patched copy, and the unchanged model."""
    pt.patch(ours := copy.deepcopy(model))
    return ours, model


def prompt(device="cpu"):
    """The first row is padded on the left."""
    tokens = torch.randint(3, VOCABULARY, (2, 7), generator=torch.Generator().manual_seed(1))
    tokens[0, :2] = 0
    return {"input_ids": tokens.to(device), "attention_mask": (tokens != 0).long().to(device)}


def batch(device="cpu"):
    inputs = prompt(device)
    return inputs | {"labels": inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)}


def step(model, inputs, objective=lambda output: output.loss):
    """The loss, and all the gradients in a row. Dropout draws alike in each call."""
    torch.manual_seed(1)
    model.zero_grad()
    loss = objective(model(**inputs))
    loss.backward()
    return loss.detach(), torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


def assert_same(ours, theirs, tolerance=2e-5):
    """Tensors by pairs: their types, and their values relative to the norm."""
    for found, wanted in zip(ours, theirs, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert (found.double() - wanted.double()).norm() <= tolerance * wanted.double().norm()


class Operators(TorchDispatchMode):
    """The names of primlet's operators that ran, and whether any other operation gave a whole batch of logits."""

    def __init__(self):
        super().__init__()
        self.ours, self.made_logits = set(), False

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        if operator.namespace == "primlet":
            self.ours.add(operator.overloadpacket.__name__)
        elif type(result) is torch.Tensor and not result.is_meta and result.shape == (14, VOCABULARY):
            self.made_logits = True
        return result
