"""What the ranks run. Each is given whole tensors and every rank's range of the axis, and cuts out its own shard."""

import os
from functools import partial
from unittest import mock

import torch
import torch.distributed as dist

import primlet.torch as pt
from tests.support.torch_oracle import leaves, with_gradients
from tests.torch_ops import distribution_cases

SPLIT = "x", "bias", "mask"


def on_shard(group, name, shards, arguments, device):
    """The function of this rank, its arguments, and what cuts its part out of a result."""
    shard, dim = shards[group.rank()], arguments.get("dim", -1)

    def cut(tensor):
        return tensor.to(device).narrow(dim, shard.start, len(shard))

    own = {key: value.to(device) if torch.is_tensor(value) else value for key, value in arguments.items()}
    own |= {key: cut(own[key]) for key in SPLIT if key in own}
    options = {"shard_start": shard.start} if name == "cross_entropy" else {}
    function = partial(getattr(pt, name), group=group, **options)
    return function, leaves(own), cut if name.endswith("softmax") else lambda tensor: tensor.to(device)


def results(group, name, shards, arguments, device, d_result, transform=None):
    function, own, cut = on_shard(group, name, shards, arguments, device)
    found = with_gradients(transform(function) if transform else function, own, cut(d_result))
    return {key: value.detach().cpu() for key, value in found.items()}


def linear_loss(group, shards, arguments, device):
    shard = shards[group.rank()]
    own = {key: value.to(device) if torch.is_tensor(value) else value for key, value in arguments.items()}
    own |= {key: own[key][shard.start : shard.stop] for key in ("linear_weight", "linear_bias")}
    function = partial(pt.linear_cross_entropy, chunk_rows=2, group=group, shard_start=shard.start)
    return {key: value.detach().cpu() for key, value in with_gradients(function, leaves(own)).items()}


def distribution_results(group, name, shards, arguments, device, transform=None):
    """For a case of distribution_cases.py. The gradients by what is split come back as this rank's shards."""
    shard, function = shards[group.rank()], distribution_cases.CASES[name].function
    own = {key: value.to(device) if torch.is_tensor(value) else value for key, value in arguments.items()}
    own |= {key: own[key][..., shard.start : shard.stop] for key in distribution_cases.split_among(arguments)}
    options = {"shard_start": shard.start} if "labels" in own else {}
    function = partial(function, group=group, **options)
    found = with_gradients(transform(function) if transform else function, leaves(own))
    return {key: value.detach().cpu() for key, value in found.items()}


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def batched(function):
    """Over the first axis of x, the labels and the temperature."""

    def call(x, **options):
        each = {key: options.pop(key) for key in ("labels", "temperature", "mask") if key in options}
        return torch.vmap(lambda x, each: function(x, **each, **options))(x, each)

    return call


def overwriting(function):
    """It also checks that the gradient lies where the logits did."""

    def call(x, **options):
        logits = x.clone()

        def check(gradient):
            assert gradient.data_ptr() == logits.data_ptr()

        logits.register_hook(check)
        return function(logits, inplace_backward=True, **options)

    return call


def traffic(group, name, shards, arguments, device):
    """For each direction: how many collectives of any kind the group ran, and how many numbers this rank told."""
    function, own, _ = on_shard(group, name, shards, arguments, device)

    def measured(step):
        before = group._get_sequence_number_for_group()
        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
            result = step()
        numbers = sum(call.args[1][0].numel() for call in exchange.call_args_list)
        return result, (group._get_sequence_number_for_group() - before, numbers)

    result, forward = measured(lambda: function(own.pop("x"), **own))
    return forward, measured(result.sum().backward)[1]


def loss(group, starts, x, labels, device, weights=(None, None, None)):
    weight = weights[group.rank()]
    options = {
        "group": group,
        "shard_start": starts[group.rank()],
        "weight": weight and torch.ones(weight).to(device, x.dtype),
    }
    return pt.cross_entropy(x.to(device), labels.to(device), reduction="none", **options).cpu()


def softmax_unless_last(group, device):
    x = torch.zeros(2, 3, device=device)
    if group.rank() == group.size() - 1:
        os._exit(1)
    return pt.softmax(x, group=group).cpu()
