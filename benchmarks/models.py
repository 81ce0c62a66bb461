"""Time whole models with `primlet.torch.patch` and without it. On a GPU, Liger's patch is a peer if it is installed."""

import argparse
import copy
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, LlamaConfig

import primlet as pl
import primlet.torch as pt
from benchmarks.training import peak_bytes, relative_difference, seconds_of
from primlet.bench.report import machine_of

UNCHANGED, OURS = "unchanged", "primlet"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_1B = LlamaConfig(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    tie_word_embeddings=True,
)
Models = dict[str, Any]


def contenders(name: str | None, device: torch.device) -> Models:
    """Without a name, a random model in the shape of Llama 3.2 1B."""
    torch.manual_seed(0)
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    if name is None:
        with device:
            model = AutoModelForCausalLM.from_config(LLAMA_1B, dtype=dtype)
    else:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    models = {UNCHANGED: model, OURS: copy.deepcopy(model)}
    pt.patch(models[OURS])
    return models


def with_liger(model: Any, *, rope: bool) -> Callable[..., Any]:
    """Its default patch also replaces a global of transformers, the rotary embedding, so that is set for each call."""
    from liger_kernel.transformers import apply_liger_kernel_to_llama
    from transformers.models.llama import modeling_llama

    model, theirs = copy.deepcopy(model), dict(vars(modeling_llama))
    apply_liger_kernel_to_llama(model=model, rope=rope)
    ligers = dict(vars(modeling_llama))
    vars(modeling_llama).update(theirs)
    model.register_forward_pre_hook(lambda *_: vars(modeling_llama).update(ligers))
    model.register_forward_hook(lambda *_: vars(modeling_llama).update(theirs))
    return model


def train(name: str | None, shape: tuple[int, int], device: torch.device, rounds: int) -> None:
    """Forward and backward, without an optimizer. The memory counts the parameters and their gradients."""
    models = contenders(name, device)
    if device.type == "cuda" and importlib.util.find_spec("liger_kernel"):
        models["Liger"] = with_liger(models[UNCHANGED], rope=True)
        models["Liger, torch's rotary"] = with_liger(models[UNCHANGED], rope=False)
    tokens = torch.randint(models[OURS].config.vocab_size, shape, device=device)

    def step(model: Any) -> tuple[torch.Tensor, torch.Tensor]:
        loss = model.train()(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        gradient = model.get_input_embeddings().weight.grad
        model.zero_grad()
        return loss.detach(), gradient

    steps = {key: partial(step, model) for key, model in models.items()}
    expected, tolerance = steps[UNCHANGED](), max(1e-3, 16 * torch.finfo(models[OURS].dtype).eps)
    for key, each in steps.items():
        if not all(relative_difference(*pair) < tolerance for pair in zip(each(), expected)):
            sys.exit(f"the loss or the gradient with {key} differs from the unchanged model's")
    seconds = seconds_of(steps, device, rounds)
    parameters = sum(each.nbytes for each in models[OURS].parameters())
    memory = {key: parameters + peak_bytes(each, device) for key, each in steps.items()}
    for key in steps:
        print(f"{_speed(key, seconds)} {memory[key] / 1e9:7.2f} GB {memory[key] / memory[UNCHANGED]:5.0%}")


def generate(
    name: str | None, batch: int, device: torch.device, rounds: int, *, new_tokens: int, **options: Any
) -> None:
    """The tokens that are drawn differ, so the check is on the first step's logits."""
    models = {key: model.eval() for key, model in contenders(name, device).items()}
    prompt = torch.randint(models[OURS].config.vocab_size, (batch, 8), device=device)
    with torch.no_grad():
        difference = relative_difference(models[OURS](prompt).logits, models[UNCHANGED](prompt).logits)
    if not difference < max(1e-4, 16 * torch.finfo(models[OURS].dtype).eps):
        sys.exit("the patched model's logits differ from the unchanged model's")
    options |= {"attention_mask": torch.ones_like(prompt), "max_new_tokens": new_tokens, "eos_token_id": []}
    steps = {key: partial(model.generate, prompt, pad_token_id=0, **options) for key, model in models.items()}
    for each in steps.values():
        each()
    seconds = seconds_of(steps, device, rounds)
    print(*(_speed(key, seconds) for key in steps), sep="\n")


def _speed(key: str, seconds: dict[str, float]) -> str:
    return f"  {key:22} {1e3 * seconds[key]:9.1f} ms {seconds[UNCHANGED] / seconds[key]:5.2f}x"


SAMPLING = {"do_sample": True, "top_k": 50, "top_p": 0.9}
CASES = {
    "llama-train": partial(train, None, (4, 2048)),
    "llama-sample": partial(generate, None, 32, new_tokens=32, **SAMPLING),
    "distilgpt2-sample": partial(generate, "distilbert/distilgpt2", 8, new_tokens=24, **SAMPLING),
    "smollm2-train": partial(train, SMOL, (2, 256)),
    "smollm2-greedy": partial(generate, SMOL, 1, new_tokens=16, do_sample=False),
    "smollm2-sample": partial(generate, SMOL, 1, new_tokens=16, **SAMPLING),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default llama's on a GPU, else the rest")
    parser.add_argument("--device", type=torch.device, default="cpu", help="a torch device, such as cpu or cuda")
    parser.add_argument("--rounds", type=int, default=9, help="how many turns each contender takes")
    given = parser.parse_args()
    if unknown := set(given.cases) - CASES.keys():
        parser.error(f"there is no case named {', '.join(unknown)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(machine_of(pl.Engine("sycl:gpu" if given.device.type == "xpu" else given.device.type)))
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    for name in given.cases or [each for each in CASES if each.startswith("llama") != (given.device.type == "cpu")]:
        print(name, flush=True)
        CASES[name](given.device, given.rounds)


if __name__ == "__main__":
    main()
