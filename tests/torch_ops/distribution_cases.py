"""One call of each loss over a whole distribution, with every option, beside its form in torch's own operations."""

import torch

import primlet.torch as pt
from tests.support import torch_oracle as oracle
from tests.support.torch_oracle import noise
from tests.torch_ops.cases import SHAPE, Case, pre_ops, scaling


def _log_softmax(x, temperature=1.0, softcap=None, mask=None, scale=1.0, temperature_is_last=False):
    """With 0 in place of -inf, and where that is not so."""
    is_seen = ~oracle.logits(x.detach(), softcap=softcap, mask=mask).isneginf()
    x = x.where(is_seen & x.isfinite(), -1e4)
    if temperature_is_last:
        z = oracle.logits(x, softcap=softcap) / temperature
    else:
        z = oracle.logits(x, scale, temperature, softcap)
    return z.where(is_seen, -1e300).log_softmax(-1).where(is_seen, 0.0), is_seen


def _entropy(x, **options):
    log_q, _ = _log_softmax(x, **options, temperature_is_last=True)
    return -(log_q.exp() * log_q).sum(-1)


def _log_probs(x, labels, **options):
    (log_q, is_seen), index = _log_softmax(x, **options, temperature_is_last=True), labels.clamp(0)
    found = log_q.gather(-1, index).where(is_seen.gather(-1, index), -torch.inf).where(labels != -100, 0.0)
    return torch.cat([found, _entropy(x, **options)[..., None]], -1)


def log_probs_and_entropy(x, labels, **options):
    found, entropy = pt.log_probs(x, labels, return_entropy=True, **options)
    return torch.cat([found, entropy[..., None]], -1)


def _kl_divergence(x, q, temperature=1.0):
    (log_p, has_p), (log_q, _) = _log_softmax(x, temperature), _log_softmax(q, temperature)
    return (log_p.exp() * (log_p - log_q) * has_p).sum(-1)


def _soft_targets(x, labels, weight=1.0, label_smoothing=0.0, z_loss=0.0, **options):
    pulls = weight * ((1 - label_smoothing) * labels + label_smoothing / x.shape[-1])
    z_term = z_loss * oracle.logsumexp(x.nan_to_num(neginf=-1e4), **options) ** 2
    return z_term - (pulls * _log_softmax(x, **options)[0]).sum(-1)


def _policy(device):
    return {name: pre_ops(device)[name] for name in ("x", "temperature", "softcap", "mask")}


def _labelled(device):
    """A label that repeats, one that is ignored and a row that is, but none under the mask."""
    labels = torch.tensor([[[4, 4], [-100, 0], [1, 3]], [[2, 0], [-100, -100], [3, 0]]], device=device)
    return _policy(device) | {"labels": labels}


def _pair(device):
    return {name: scaling(device)[name] for name in ("x", "temperature")} | {"q": noise(*SHAPE, seed=5, device=device)}


def _soft(device):
    options = {"weight": noise(5, seed=3, device=device).abs(), "label_smoothing": 0.1, "z_loss": 0.01}
    return scaling(device) | options | {"labels": noise(*SHAPE, seed=4, device=device).softmax(-1)}


def with_infinities(arguments):
    """Without a cap or smoothing: one class of x is -inf, and so is the whole row that has no label."""
    arguments = {name: each for name, each in arguments.items() if name not in ("softcap", "label_smoothing", "z_loss")}
    x = arguments["x"]
    x[0, 0, 1] = x[1, 1] = -torch.inf
    if "q" in arguments:
        arguments["q"][0, 0, 1] = arguments["q"][1, 1, :2] = -torch.inf
    if "weight" in arguments:
        arguments["labels"][x.isinf()] = 0
    return arguments


def split_among(arguments):
    """The names of those that have an entry for each class of a shard."""
    is_soft = "labels" in arguments and arguments["labels"].is_floating_point()
    return arguments.keys() & {"x", "q", "mask", *["labels"] * is_soft}


def kl_divergence(x, q, **options):
    return pt.kl_divergence(x, q, **options)


def entropy(x, **options):
    return pt.entropy(x, **options)


def soft_targets(x, labels, **options):
    return pt.cross_entropy(x, labels, dim=-1, reduction="none", **options)


CASES = {
    "log_probs": Case(log_probs_and_entropy, _log_probs, _labelled),
    "entropy": Case(entropy, _entropy, _policy),
    "kl_divergence": Case(kl_divergence, _kl_divergence, _pair),
    "soft_targets": Case(soft_targets, _soft_targets, _soft),
}
