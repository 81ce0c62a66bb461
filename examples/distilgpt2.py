"""distilgpt2's attention scores and logits through the GPU kernels, forward and backward, against float64.

Usage: python examples/distilgpt2.py [engine]
It needs the `sycl` and `examples` extras, and downloads the model (350 MB) on its first run.
PRIMLET_SYCL_COMPILER chooses the compiler: dpex or spirv.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

import primlet as pl

MODEL = "distilbert/distilgpt2"
TEXT = (
    "The lighthouse keeper climbed the stairs at dusk, as she had on every evening for eleven years. She trimmed the "
    "wick, wound the clockwork and wrote the weather in the log. Far out, a fishing boat turned for home, and she "
    "watched until its lamp had passed the rocks and come to rest in the harbour."
)
U = 2.0**-23
TINY = 2.0**-120


def model_tensors() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """All layers' masked scores and the loss's gradient by their softmax; then the same for the logits' log-softmax."""
    scores, weights = [], []

    def recording_attention(
        module: torch.nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        products = query @ key.mT / query.shape[-1] ** 0.5
        scores.append(products.masked_fill(torch.ones_like(products, dtype=torch.bool).triu(1), -torch.inf))
        weights.append(scores[-1].softmax(-1))
        return (weights[-1] @ value).transpose(1, 2), weights[-1]

    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    AttentionInterface.register("recording", recording_attention)
    model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="recording").eval()
    logits = model(tokens[:, :-1]).logits[0]
    log_probabilities = logits.log_softmax(-1)
    loss = torch.nn.functional.nll_loss(log_probabilities, tokens[0, 1:])
    print(f"{MODEL} has a loss of {loss.item():.2f} on {len(logits)} tokens")
    d_log_probabilities, *d_weights = torch.autograd.grad(loss, [log_probabilities, *weights])
    return torch.cat(scores).detach(), torch.cat(d_weights), logits.detach(), d_log_probabilities


def worst_fraction(result: torch.Tensor, exact: torch.Tensor, bound: torch.Tensor) -> float:
    """The largest error over its bound. A masked entry has to be exact, and NaN counts as infinitely wrong."""
    fractions = torch.where(result == exact, 0.0, (result - exact).abs() / bound)
    return fractions.nan_to_num(nan=torch.inf, posinf=torch.inf).max().item()


def errors(
    x: torch.Tensor, dy: torch.Tensor, *, log: bool, engine: pl.Engine, impl: str
) -> Iterator[tuple[str, float]]:
    """Each direction's name, and its worst error as a fraction of the documented bound."""

    def run(function: Any, *arrays: torch.Tensor) -> torch.Tensor:
        chosen = pl.explain(function, *arrays, engine=engine, impl=impl).impl_name
        assert chosen == impl, f"{function.__name__} would run on {chosen}"
        result: torch.Tensor = function(*arrays, engine=engine, impl=impl)
        return result

    forward, backward = (pl.log_softmax, pl.log_softmax_backward) if log else (pl.softmax, pl.softmax_backward)
    y = run(forward, x)
    shifted = x.double() - x.amax(-1, keepdim=True)
    if log:
        exact = shifted.log_softmax(-1)
        bound = (64 + 2 * exact.abs()) * U
    else:
        exact = shifted.softmax(-1)
        bound = torch.where(exact < TINY, TINY, (64 + 2 * shifted.abs()) * U * exact)
    yield forward.__name__, worst_fraction(y, exact, bound.masked_fill(x == -torch.inf, 0.0))

    dx = run(backward, y, dy)
    y, dy = y.double(), dy.double()
    own, factor, summed = (dy, y.exp(), dy) if log else (y * dy, y, y * dy)
    magnitudes = own.abs() + factor * summed.abs().sum(-1, keepdim=True)
    bound = 64 * U * magnitudes + TINY * dy.abs().sum(-1, keepdim=True).clamp(min=1)
    exact = own - factor * summed.sum(-1, keepdim=True)
    yield backward.__name__, worst_fraction(dx, exact, bound.masked_fill(x == -torch.inf, 0.0))


def main(engine: pl.Engine) -> bool:
    print(f"Running on {engine.name}: {engine.device.name}")
    scores, d_weights, logits, d_log_probabilities = model_tensors()
    cases = [
        ("attention", scores, d_weights, False, "rows"),
        ("attention", scores, d_weights, False, "long"),
        ("logits", logits, d_log_probabilities, True, "long"),
    ]
    worst = 0.0
    for name, x, dy, log, strategy in cases:
        impl = f"{engine.device.compiler}:{strategy}"
        shape = "x".join(map(str, x.shape))
        for function, fraction in errors(x, dy, log=log, engine=engine, impl=impl):
            print(f"{name:10} {shape:11} {impl:10} {function:21} worst error {fraction:.3f} of the bound")
            worst = max(worst, fraction)
    return worst <= 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A language model's softmaxes, checked against float64.")
    parser.add_argument("engine", nargs="?", default="sycl", help="such as sycl or sycl:gpu")
    try:
        within_bounds = main(pl.Engine(parser.parse_args().engine))
    except pl.Error as error:
        raise SystemExit(str(error)) from None
    raise SystemExit(0 if within_bounds else "An error is beyond its bound.")
