"""primlet's functions for torch: with autograd, torch.compile, autocast, vmap and process groups."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "primlet.torch needs torch; in primlet's source folder, run: pip install '.[torch]'", name="torch"
    )

from primlet.torch.functions import cross_entropy, eltwise, log_softmax, logsumexp, powi, softmax, threshold
from primlet.torch.modules import CrossEntropyLoss, LogSoftmax, Softmax

__all__ = [
    "CrossEntropyLoss",
    "LogSoftmax",
    "Softmax",
    "cross_entropy",
    "eltwise",
    "log_softmax",
    "logsumexp",
    "powi",
    "softmax",
    "threshold",
]
