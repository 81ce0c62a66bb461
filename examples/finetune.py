"""Fine-tunes a language model twice, as it comes and after `patch`, and compares every step.

Usage: python examples/finetune.py [device] [--model NAME] [--steps N]
It needs the `examples` extra, and downloads the model on its first run (SmolLM2 has 270 MB).
"""

import argparse
import copy

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import primlet as pl
import primlet.torch as pt

TEXTS = [
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick and wrote the weather in the log.",
    "Far out, a fishing boat turned for home.",
    "She watched until its lamp had passed the rocks and come to rest in the harbour.",
]
TOLERANCE = 3e-3
"""Relative. Most of the difference is the rounding in torch's own f32 loss."""


def gradient_difference(ours: torch.nn.Module, theirs: torch.nn.Module) -> float:
    """The worst among the parameters, relative to each one's norm."""
    pairs = zip(ours.parameters(), theirs.parameters(), strict=True)
    return torch.stack([(own.grad - other.grad).norm() / other.grad.norm() for own, other in pairs]).max().item()


def main(name: str, device: str, steps: int) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt").to(device)
    batch["labels"] = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)

    theirs = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).train()
    ours = copy.deepcopy(theirs)
    print(pt.patch(ours), end="\n\n")  # the only line that a training script needs

    def backward(model: torch.nn.Module, seed: int) -> float:
        torch.manual_seed(seed)  # so that both drop out the same elements
        loss = model(**batch).loss
        loss.backward()
        return float(loss.detach())

    optimizer = torch.optim.SGD([*theirs.parameters(), *ours.parameters()], lr=3e-3)
    they_match = True
    for step in range(steps):
        optimizer.zero_grad()
        their_loss, our_loss = backward(theirs, step), backward(ours, step)
        difference = gradient_difference(ours, theirs)
        print(f"step {step}  torch {their_loss:.6f}  primlet {our_loss:.6f}  gradients differ by {difference:.1e}")
        they_match &= abs(our_loss / their_loss - 1) <= TOLERANCE and difference <= TOLERANCE
        optimizer.step()
    return they_match


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A few training steps of a model, with and without primlet's patch.")
    parser.add_argument("device", nargs="?", default="cpu", help="a torch device, such as cpu or cuda")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the Hub, or a folder")
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    try:
        they_match = main(options.model, options.device, options.steps)
    except pl.Error as error:
        raise SystemExit(str(error)) from None
    raise SystemExit(0 if they_match else "The two runs differ.")
