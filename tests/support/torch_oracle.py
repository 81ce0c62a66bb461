"""primlet.torch's functions in torch's own operations, and a comparison of values and gradients in float64."""

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode


def noise(*shape, seed=0, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    return (2 * torch.randn(shape, generator=generator, dtype=torch.float64)).to(device, dtype)


def logits(x, scale=1.0, temperature=1.0, softcap=None, bias=0.0, mask=None, causal=False):
    z = x * scale / temperature
    z = (z if softcap is None else softcap * torch.tanh(z / softcap)) + bias
    if causal:
        queries, keys = (torch.arange(extent, device=x.device) for extent in x.shape[-2:])
        z = z.masked_fill(keys > queries[:, None] + len(keys) - len(queries), -torch.inf)
    return z if mask is None else z.masked_fill(~mask, -torch.inf)


def softmax(x, dim=-1, **pre_ops):
    return logits(x, **pre_ops).softmax(dim)


def log_softmax(x, dim=-1, **pre_ops):
    return logits(x, **pre_ops).log_softmax(dim)


def logsumexp(x, dim=-1, keepdim=False, **pre_ops):
    return logits(x, **pre_ops).logsumexp(dim, keepdim)


def cross_entropy(
    x, labels, dim=-1, weight=None, ignore_index=-100, label_smoothing=0.0, z_loss=0.0, reduction="mean", **pre_ops
):
    z, flat = logits(x, **pre_ops).movedim(dim, -1).reshape(-1, x.shape[dim]), labels.flatten()
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "reduction": "none"}
    counts = flat != ignore_index
    losses = functional.cross_entropy(z, flat, weight, **options) + z_loss * z.logsumexp(-1) ** 2 * counts
    if reduction == "none":
        return losses.view(labels.shape)
    return losses.sum() / (1 if reduction == "sum" else counts.sum() if weight is None else weight[flat[counts]].sum())


def leaves(arguments, dtype=None):
    """Copies, in which each float tensor but the class weights needs a gradient."""

    def leaf(name, value):
        if not (torch.is_tensor(value) and value.is_floating_point()):
            return value
        return value.detach().to(dtype or value.dtype, copy=True).requires_grad_(name != "weight")

    return {name: leaf(name, value) for name, value in arguments.items()}


def with_gradients(function, arguments, d_result=None, create_graph=False):
    """The result, and its gradient by each argument that needs one. The argument x goes first."""
    result = function(arguments["x"], **{name: value for name, value in arguments.items() if name != "x"})
    if d_result is None:
        d_result = noise(*result.shape, seed=99, dtype=torch.bfloat16, device=result.device)  # exact in every type
    tracked = {name: value for name, value in arguments.items() if getattr(value, "requires_grad", False)}
    gradients = torch.autograd.grad(result, list(tracked.values()), d_result.to(result), create_graph=create_graph)
    return {"result": result, **dict(zip(tracked, gradients))}


def assert_near(actual, exact, units=256):
    """Within so many units of f32 or f64, or 2 of a narrower type, of each tensor's largest finite element."""
    assert actual.keys() == exact.keys()
    for name, value in actual.items():
        size = exact[name].detach().nan_to_num(0.0, 0.0, 0.0).abs().max().item() if value.numel() else 0.0
        bound = size * torch.finfo(value.dtype).eps * (units if value.itemsize > 2 else 2)
        torch.testing.assert_close(
            value.double(), exact[name].double(), rtol=0, atol=bound, equal_nan=True, msg=f"{name}: {{}}".format
        )


def assert_matches(function, oracle, create_graph=False, **arguments):
    actual = with_gradients(function, leaves(arguments), create_graph=create_graph)
    assert_near(actual, with_gradients(oracle, leaves(arguments, torch.float64)))
    return actual


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ours = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "primlet":
            self.ours.append((operator, arguments))
        return operator(*arguments, **(keywords or {}))


def assert_opcheck_passes(function, arguments):
    """On each operator that the function and its gradient call."""
    with Calls() as calls:
        with_gradients(function, leaves(arguments))
    assert len(calls.ours) >= 2
    for operator, given in calls.ours:
        is_forward = operator is calls.ours[0][0]
        tracked = [
            each.detach().requires_grad_(is_forward and each.requires_grad) if torch.is_tensor(each) else each
            for each in given
        ]
        assert set(torch.library.opcheck(operator, tuple(tracked)).values()) == {"SUCCESS"}
