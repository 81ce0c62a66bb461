"""What the files beside this one hold, and how they were made: by commit ecc17bd, with torch 2.13 on a CPU.

    python -m tests.torch_ops.stored.make FOLDER

They stand for what users have saved, so never write them again. A later release adds a folder of its own.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.fx.experimental.proxy_tensor import make_fx

import primlet.torch as pt
from tests.support.torch_oracle import noise

LOSS = {"label_smoothing": 0.1, "z_loss": 0.01}
SCALING = {"scale": 0.7, "softcap": 3.0}


def inputs():
    """x, a bias, a temperature for each row, a mask, labels and class weights."""
    x, bias, temperature, weight = (
        noise(*shape, seed=seed, dtype=torch.float32) for seed, shape in enumerate([(2, 3, 5), (3, 5), (2, 3, 1), (5,)])
    )
    mask = torch.tensor([[[1, 1, 0, 1, 1]], [[1, 0, 1, 1, 0]]], dtype=torch.bool)
    return x, bias, temperature.abs() + 0.5, mask, torch.tensor([[4, -100, 0], [2, 2, 1]]), weight.abs()


def results(functions, x, bias, temperature, mask, labels, weight, group=None):
    """Of each function in `functions`, which is primlet.torch or the oracle."""
    split = {} if group is None else {"group": group}
    shard, scaling = split and split | {"shard_start": 0}, SCALING | {"temperature": temperature}
    return (
        functions.softmax(x, -1, bias=bias, mask=mask, causal=not split, **scaling, **split),
        functions.log_softmax(x, 1, temperature=2.0, **split),
        functions.logsumexp(x, -1, mask=mask, **scaling, **split),
        functions.cross_entropy(x, labels, -1, weight=weight, **LOSS, **scaling, **shard),
        functions.eltwise(x, "gelu_tanh"),
        functions.threshold(x, 0.5, -2.0),
        functions.powi(x, 3),
    )


def gradients(functions, x, bias, temperature, *others, group=None):
    tracked = [each.detach().requires_grad_() for each in (x, bias, temperature)]
    loss = sum(each.square().sum() for each in results(functions, *tracked, *others, group=group))
    return torch.autograd.grad(loss, tracked)


def modules(temperature, weight):
    return {
        "softmax": pt.Softmax(-1, temperature=torch.nn.Parameter(temperature.clone()), causal=True, **SCALING),
        "log_softmax": pt.LogSoftmax(-1, temperature=temperature.clone()),
        "cross_entropy": pt.CrossEntropyLoss(weight, dim=-1, **LOSS),
        "bare": pt.CrossEntropyLoss(),
    }


class Program(torch.nn.Module):
    def __init__(self, function, group):
        super().__init__()
        self.call = lambda *arguments: function(pt, *arguments, group=group)

    def forward(self, *arguments):
        return self.call(*arguments)


def main(folder):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    given = inputs()
    x, bias, temperature, mask, labels, weight = given
    found = {"inputs": given}
    for prefix, group in (("", None), ("sharded_", dist.group.WORLD)):
        for function in (results, gradients):
            name, module = prefix + function.__name__, Program(function, group)
            # Export cannot follow autograd, but it takes a graph that holds the backward pass already.
            program = torch.export.export(make_fx(module)(*given) if function is gradients else module, given)
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)  # it names the files of this machine
            torch.export.save(program, folder / f"{name}.pt2")
            found[name] = program.module()(*given)
    layers = modules(temperature, weight)
    torch.save(layers, folder / "modules.pt")
    with torch.no_grad():
        found["modules"] = {
            name: layer(x, bias=bias, mask=mask) if "softmax" in name else layer(x, labels)
            for name, layer in layers.items()
        }
    torch.save(found, folder / "values.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
