"""Continues one prompt with distilgpt2 at several temperatures at once: each row of the batch has its own.

Usage: python examples/sample.py [device] [--prompt TEXT] [--tokens N]
It needs the `examples` extra, and downloads the model (350 MB) on its first run.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import primlet as pl
import primlet.torch as pt

MODEL = "distilbert/distilgpt2"
TEMPERATURES = 0.1, 0.7, 1.0, 1.5
TOLERANCE = 1e-3
"""For the probability that is misplaced in a row. At 0.1 the logits reach -1000, where f32 has steps of 6e-5."""


@torch.inference_mode()
def main(device: str, prompt: str, token_count: int) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device).eval()
    temperatures = torch.tensor(TEMPERATURES, device=device)[:, None]
    generator = torch.Generator(device).manual_seed(0)
    start = tokenizer(prompt or tokenizer.bos_token, return_tensors="pt").input_ids.to(device)
    if start.shape[1] + token_count > model.config.n_positions:
        raise SystemExit(f"The prompt and its continuation must fit in {model.config.n_positions} tokens.")

    tokens, misplaced = start.expand(len(TEMPERATURES), -1), torch.zeros(())
    for _ in range(token_count):
        logits = model(tokens, logits_to_keep=1).logits[:, -1]
        probabilities = pt.softmax(logits, temperature=temperatures)
        tokens = torch.cat([tokens, torch.multinomial(probabilities, 1, generator=generator)], 1)

        exact = (logits.cpu().double() / temperatures.cpu()).softmax(-1)
        misplaced = misplaced.maximum((probabilities.cpu() - exact).abs().sum(-1).max())

    for temperature, text in zip(TEMPERATURES, tokenizer.batch_decode(tokens), strict=True):
        print(f"temperature {temperature}: {text!r}")
    print(f"A row's probabilities differ from float64's by at most {misplaced:.1e} in all.")
    return bool(misplaced <= TOLERANCE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Sampling with a temperature for each row.")
    parser.add_argument("device", nargs="?", default="cpu", help="a torch device, such as cpu or cuda")
    parser.add_argument("--prompt", default="The lighthouse keeper")
    parser.add_argument("--tokens", type=int, default=20)
    options = parser.parse_args()
    try:
        is_accurate = main(options.device, options.prompt, options.tokens)
    except pl.Error as error:
        raise SystemExit(str(error)) from None
    raise SystemExit(0 if is_accurate else "The probabilities are wrong.")
