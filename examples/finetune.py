"""Fine-tunes distilgpt2 twice, as it comes and with primlet's attention softmax and loss, and compares every step.

Usage: python examples/finetune.py [device] [--steps N] [--float64]
It needs the `examples` extra, and downloads the model (350 MB) on its first run.
"""

import argparse
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM, AutoTokenizer

import primlet as pl
import primlet.torch as pt

MODEL = "distilbert/distilgpt2"
TEXTS = [
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick and wrote the weather in the log.",
    "Far out, a fishing boat turned for home.",
    "She watched until its lamp had passed the rocks and come to rest in the harbour.",
]
TOLERANCE = 1e-3
"""Relative. Most of the difference is the rounding in torch's own f32 loss, which --float64 removes."""


def attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, tokens: Tensor | None, scaling: float, **_: Any
) -> tuple[Tensor, Tensor]:
    """The scale, the padding mask and the causal mask are applied inside the softmax. There is no dropout."""
    mask = None if tokens is None else tokens[:, None, None, :]
    weights = pt.softmax(query @ key.mT, scale=scaling, mask=mask, causal=True)
    return (weights @ value).transpose(1, 2), weights


def real_tokens(attention_mask: Tensor | None = None, **_: Any) -> Tensor | None:
    """One flag for each key, in place of the mask for each query and key that transformers would build."""
    return attention_mask


def gradient_difference(ours: torch.nn.Module, theirs: torch.nn.Module) -> float:
    """The worst among the parameters, relative to each one's norm."""
    pairs = zip(ours.parameters(), theirs.parameters(), strict=True)
    return torch.stack([(own.grad - other.grad).norm() / other.grad.norm() for own, other in pairs]).max().item()


def main(device: str, steps: int, their_type: torch.dtype) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt").to(device)
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    next_tokens = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=-100)

    AttentionInterface.register("primlet", attention)
    AttentionMaskInterface.register("primlet", real_tokens)
    # eval() turns dropout off, which would differ between the two.
    theirs = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="eager").to(device, their_type).eval()
    ours = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="primlet").to(device).eval()
    optimizer = torch.optim.SGD([*theirs.parameters(), *ours.parameters()], lr=1e-3)

    they_match = True
    for step in range(steps):
        optimizer.zero_grad()
        their_loss = torch.nn.functional.cross_entropy(theirs(**batch).logits.flatten(0, 1), next_tokens.flatten())
        our_loss = pt.cross_entropy(ours(**batch).logits, next_tokens, dim=-1, inplace_backward=True)
        their_loss.backward()
        our_loss.backward()
        difference = gradient_difference(ours, theirs)
        print(f"step {step}  torch {their_loss:.6f}  primlet {our_loss:.6f}  gradients differ by {difference:.1e}")
        they_match &= bool(abs(our_loss / their_loss - 1) <= TOLERANCE) and difference <= TOLERANCE
        optimizer.step()
    return they_match


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A few training steps, with torch's softmax and loss and with ours.")
    parser.add_argument("device", nargs="?", default="cpu", help="a torch device, such as cpu or cuda")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--float64", action="store_true", help="run torch's side in float64")
    options = parser.parse_args()
    try:
        they_match = main(options.device, options.steps, torch.float64 if options.float64 else torch.float32)
    except pl.Error as error:
        raise SystemExit(str(error)) from None
    raise SystemExit(0 if they_match else "The two runs differ.")
