"""primlet's functions for torch: with autograd, torch.compile, autocast, vmap and process groups."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "primlet.torch needs torch; in primlet's source folder, run: pip install '.[torch]'", name="torch"
    )

from primlet.torch import functional as functional
from primlet.torch.functions import (
    cross_entropy,
    eltwise,
    gated,
    layer_norm,
    log_softmax,
    logsumexp,
    powi,
    rms_norm,
    softmax,
    threshold,
)
from primlet.torch.linear_loss.function import linear_cross_entropy
from primlet.torch.losses import entropy, kl_divergence, log_probs
from primlet.torch.modules import CrossEntropyLoss, LayerNorm, LogSoftmax, RMSNorm, Softmax
from primlet.torch.patching.models import patch, unpatch
from primlet.torch.patching.report import PatchEntry, PatchReport

__all__ = [
    "CrossEntropyLoss",
    "LayerNorm",
    "LogSoftmax",
    "PatchEntry",
    "PatchReport",
    "RMSNorm",
    "Softmax",
    "cross_entropy",
    "eltwise",
    "entropy",
    "gated",
    "kl_divergence",
    "layer_norm",
    "linear_cross_entropy",
    "log_probs",
    "log_softmax",
    "logsumexp",
    "patch",
    "powi",
    "rms_norm",
    "softmax",
    "threshold",
    "unpatch",
]
