"""Continues one prompt with distilgpt2 for several requests at once. Each has its own settings and its own seed.

Usage: python examples/sample.py [device] [--prompt TEXT] [--tokens N]
It needs the `examples` extra, and downloads the model (350 MB) on its first run.
"""

import argparse
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

import primlet as pl

MODEL = "distilbert/distilgpt2"


class Request(NamedTuple):
    seed: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


REQUESTS = {
    "greedy": Request(temperature=0.0),
    "top-k 40": Request(seed=1, temperature=0.7, top_k=40),
    "top-p 0.9": Request(seed=2, top_p=0.9),
    "min-p 0.05": Request(seed=3, temperature=1.3, min_p=0.05),
}


@torch.inference_mode()
def generate(model: PreTrainedModel, prompt: torch.Tensor, requests: list[Request], count: int) -> list[list[int]]:
    options = {name: torch.tensor(values, device=model.device) for name, values in zip(Request._fields, zip(*requests))}
    tokens = prompt.expand(len(requests), -1)
    for step in range(count):
        logits = model(tokens, logits_to_keep=1).logits[:, -1]
        tokens = torch.cat([tokens, pl.sample(logits, offset=step, **options)[:, None]], 1)
    return tokens.tolist()


def main(device: str, text: str, count: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device).eval()
    prompt = tokenizer(text or tokenizer.bos_token, return_tensors="pt").input_ids.to(device)
    if prompt.shape[1] + count > model.config.n_positions:
        raise SystemExit(f"The prompt and its continuation must fit in {model.config.n_positions} tokens.")

    together = generate(model, prompt, list(REQUESTS.values()), count)
    for name, tokens in zip(REQUESTS, together):
        print(f"{name}: {tokenizer.decode(tokens)!r}")

    # The sampler does not depend on the batch. The model's last bits do, so on rare occasions a text may differ.
    alone = [generate(model, prompt, [request], count)[0] for request in REQUESTS.values()]
    same = sum(one == other for one, other in zip(together, alone))
    print(f"{same} of {len(REQUESTS)} requests get the same text when they run alone.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Sampling for a batch of different requests.")
    parser.add_argument("device", nargs="?", default="cpu", help="a torch device, such as cpu or cuda")
    parser.add_argument("--prompt", default="The lighthouse keeper")
    parser.add_argument("--tokens", type=int, default=20)
    arguments = parser.parse_args()
    try:
        main(arguments.device, arguments.prompt, arguments.tokens)
    except pl.Error as error:
        raise SystemExit(str(error)) from None
