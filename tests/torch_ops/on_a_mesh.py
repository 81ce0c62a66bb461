"""What the ranks run for DTensors. Each is given whole tensors and their placements, and answers with whole tensors."""

from functools import cache

import torch
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, distribute_tensor, init_device_mesh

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
    if transform:
        torch.compiler.reset()
        function = transform(function)
    found, spread_results = differentiated(function, placed(group, arguments, placements))
    return found, spread_results[0].placements


def softmax_on_the_first_two(group):
    return pt.softmax(distribute_tensor(noise(4, 5), DeviceMesh("cpu", [0, 1]), src_data_rank=None)).to_local()


def flattened(function, x):
    """Merging a whole axis with a split one gives a strided shard."""
    return function(x.flatten(0, 1))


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
