"""Generates text with distilgpt2 before and after `patch`, from a batch that is padded on the left.

Usage: python examples/distilgpt2.py [device] [--tokens N]
It needs the `examples` extra, and downloads the model (350 MB) on its first run.
"""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import primlet as pl
import primlet.torch as pt

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The lighthouse keeper climbed the stairs at dusk, and", "Far out, a fishing boat"]
SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 50, "top_p": 0.9}


def main(device: str, token_count: int) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(PROMPTS, padding=True, return_tensors="pt").to(device)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device)

    def generate(**options: Any) -> list[str]:
        torch.manual_seed(0)
        tokens = model.generate(**batch, max_new_tokens=token_count, pad_token_id=tokenizer.pad_token_id, **options)
        return list(tokenizer.batch_decode(tokens, skip_special_tokens=True))

    expected = generate()
    print(pt.patch(model), end="\n\n")
    greedy, sampled = generate(), generate(**SAMPLING)
    for title, texts in ("greedy", greedy), ("sampled", sampled):
        print(*(f"{title}: {text!r}" for text in texts), sep="\n")

    checks = {
        "the greedy text is the unchanged model's": greedy == expected,
        "so it is with a static cache": generate(cache_implementation="static", disable_compile=True) == expected,
        "the same seed samples the same text": generate(**SAMPLING) == sampled,
    }
    print("", *(f"{claim}: {'yes' if holds else 'NO'}" for claim, holds in checks.items()), sep="\n")
    return all(checks.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Greedy and sampled text from a patched distilgpt2.")
    parser.add_argument("device", nargs="?", default="cpu", help="a torch device, such as cpu or cuda")
    parser.add_argument("--tokens", type=int, default=16, help="how many to add to each prompt")
    options = parser.parse_args()
    try:
        all_hold = main(options.device, options.tokens)
    except pl.Error as error:
        raise SystemExit(str(error)) from None
    raise SystemExit(0 if all_hold else "The patched model differs.")
