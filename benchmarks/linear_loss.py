"""Time linear_cross_entropy and its gradients, beside our loss on whole logits and, on a GPU, Liger's chunked loss."""

import argparse
import importlib.util
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import primlet as pl
import primlet.torch as pt
from benchmarks.training import peak_bytes, relative_difference, seconds_of
from primlet.bench.report import machine_of

WHOLE = "primlet, whole logits"
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def contenders(device: torch.device, reduction: str, chunk_rows: int | None) -> dict[str, Loss]:
    def whole(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(hidden, weight)
        return pt.cross_entropy(logits, labels, reduction=reduction, dtype=torch.float32, inplace_backward=True)

    def in_torch(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(hidden, weight), labels, reduction=reduction)

    chunked = partial(pt.linear_cross_entropy, reduction=reduction, chunk_rows=chunk_rows)
    losses = {WHOLE: whole, "primlet, chunked": chunked, "torch, whole logits": in_torch}
    if device.type == "cuda" and reduction == "mean" and importlib.util.find_spec("liger_kernel"):
        from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

        losses["Liger"] = liger_fused_linear_cross_entropy
    return losses


def compare(losses: dict[str, Loss], rows: int, width: int, classes: int, device: torch.device, rounds: int) -> None:
    torch.manual_seed(0)
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    hidden = torch.randn(rows, width, dtype=dtype, device=device, requires_grad=True)
    weight = (2 * width**-0.5 * torch.randn(classes, width, dtype=dtype, device=device)).requires_grad_()
    labels = torch.randint(classes, [rows], device=device)

    def step(loss_of: Loss) -> tuple[Tensor, ...]:
        loss = loss_of(hidden, weight, labels).mean()
        return loss.detach(), *torch.autograd.grad(loss, [hidden, weight])

    steps = {name: partial(step, loss) for name, loss in losses.items()}
    expected, tolerance = steps[WHOLE](), max(1e-3, 8 * torch.finfo(dtype).eps)
    for name, each in steps.items():
        if not all(relative_difference(*pair) < tolerance for pair in zip(each(), expected)):
            sys.exit(f"the results of {name} and of {WHOLE} differ")
    seconds = seconds_of(steps, device, rounds)
    print(f"\n{rows} rows of {width}, {classes} classes, {dtype}")
    for name, each in steps.items():
        extra = peak_bytes(each, device) - hidden.nbytes - weight.nbytes
        print(
            f"{name:22} {1e3 * seconds[name]:8.1f} ms {seconds[name] / seconds[WHOLE]:5.2f}x   beyond the inputs and "
            f"gradients: {extra / 1e9:6.3f} GB, {extra / (rows * classes * dtype.itemsize):4.0%} of the logits"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.linear_loss", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu", help="a torch device, such as cpu or cuda")
    parser.add_argument("--rows", type=int, nargs="+", help="by default 1024 on the CPU; 4096, 16384, 32768 on a GPU")
    parser.add_argument("--width", type=int, help="the hidden size; by default 256 on the CPU and 2048 on a GPU")
    parser.add_argument("--classes", type=int, default=151936)
    parser.add_argument("--reduction", choices=["mean", "none"], default="mean")
    parser.add_argument("--chunk-rows", type=int)
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each contender takes")
    given = parser.parse_args()
    all_rows, width = ([1024], 256) if given.device.type == "cpu" else ([4096, 16384, 32768], 2048)
    print(machine_of(pl.Engine("sycl:gpu" if given.device.type == "xpu" else given.device.type)))
    losses = contenders(given.device, given.reduction, given.chunk_rows)
    for rows in given.rows or all_rows:
        compare(losses, rows, given.width or width, given.classes, given.device, given.rounds)


if __name__ == "__main__":
    main()
