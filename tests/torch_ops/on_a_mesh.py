"""What the ranks run for DTensors. Each is given whole tensors and their placements, and answers with whole tensors."""

from functools import cache

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import parallelize_module

import primlet.torch as pt
from tests.support.torch_oracle import Calls, leaves, noise


@cache
def mesh_of(group):
    """Four ranks form a square, and fewer a line."""
    return init_device_mesh("cpu", (2, 2)) if group.size() == 4 else DeviceMesh.from_group(group, "cpu")


def spread(whole, mesh, placements):
    """The terms of a partial sum differ between the ranks."""
    if placements is None:
        return whole
    without_sums = [Replicate() if each.is_partial() else each for each in placements]
    own = distribute_tensor(whole.detach(), mesh, without_sums, src_data_rank=None).to_local()
    for place, each in enumerate(placements):
        if each.is_partial():
            own = own * (mesh.size(place) if mesh.get_local_rank(place) == 0 else -1)
    joined = DTensor.from_local(own, mesh, placements, shape=whole.shape, stride=whole.contiguous().stride())
    return joined.requires_grad_(whole.requires_grad)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def differentiated(function, arguments):
    """The whole results and gradients, and the results themselves. It takes plain tensors too."""
    results = function(arguments["x"], **{key: each for key, each in arguments.items() if key != "x"})
    results = results if isinstance(results, tuple) else (results,)
    found = {f"result {place}": whole(each) for place, each in enumerate(results)}
    total = sum((each * noise(*each.shape, seed=99, dtype=torch.bfloat16)).sum() for each in found.values())
    tracked = {key: each for key, each in arguments.items() if getattr(each, "requires_grad", False)}
    found |= dict(zip(tracked, map(whole, torch.autograd.grad(total, list(tracked.values())))))
    return {key: each.detach() for key, each in found.items()}, results


def placed(group, arguments, placements):
    """An argument without placements stays a plain tensor."""
    return {key: spread(each, mesh_of(group), placements.get(key)) for key, each in leaves(arguments).items()}


def results(group, function, arguments, placements, transform=None):
    found, spread_results = differentiated(
        transform(function) if transform else function, placed(group, arguments, placements)
    )
    return found, spread_results[0].placements


def collectives(group, function, arguments, placements):
    """How many the forward call makes."""
    given, before = placed(group, arguments, placements), group._get_sequence_number_for_group()
    function(given.pop("x"), **given)
    return group._get_sequence_number_for_group() - before


def extents_seen(group, function, arguments, placements):
    """Those of the matrices and larger tensors that our operators are given, forward and backward."""
    given = placed(group, arguments, placements)
    with Calls() as calls:
        differentiated(function, given)
    tensors = [each for _, operands in calls.ours for each in operands if torch.is_tensor(each) and each.ndim > 1]
    return {extent for each in tensors for extent in each.shape}


def trained(model, loss_of, batch):
    """The loss, and the parameters after two steps."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        (loss := loss_of(model, batch)).backward()
        optimizer.step()
    return {"loss": loss.detach()} | {name: whole(each).detach() for name, each in model.named_parameters()}


def trained_under_fsdp(group, model, loss_of, batch, wrapped, prepare=None):
    """Each rank takes its own part of the batch. `wrapped` names the modules that are gathered on their own."""
    mesh = mesh_of(group)
    if prepare:
        prepare(model)
    for name in [*wrapped, ""]:
        fully_shard(model.get_submodule(name), mesh=mesh)
    found = trained(model, loss_of, batch.chunk(group.size())[group.rank()])
    torch.distributed.all_reduce(found["loss"], group=group)
    return found | {"loss": found["loss"] / group.size()}


def next_token_loss(model, tokens):
    return pt.functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])


def under_tensor_parallelism(group, model, loss_of, batch, plan):
    found = trained(parallelize_module(model, mesh_of(group), plan), loss_of, batch)
    return found | {"loss": whole(found["loss"])}
