"""oneDNN's names for primitives, directions and softmax algorithms."""

from enum import StrEnum

PRIMITIVE_KINDS = (
    *("softmax", "logsumexp", "cross_entropy", "layer_normalization", "reduction"),
    *("sample", "sampling_probabilities"),
    *("log_probs", "entropy", "kl_divergence", "soft_cross_entropy"),
    *("eltwise", "gated", "binary", "reorder"),
)
"""Each has a file of its name in pd/kinds/."""


class PropKind(StrEnum):
    FORWARD_TRAINING = "forward_training"
    FORWARD_INFERENCE = "forward_inference"
    BACKWARD_DATA = "backward_data"
    BACKWARD = "backward"  # with the gradients of the weights too


class SoftmaxAlg(StrEnum):
    ACCURATE = "softmax_accurate"
    LOG = "softmax_log"
    INF_AS_ZERO = "softmax_accurate_inf_as_zero"
    FAST = "softmax_fast"  # MIOpen's and cuDNN's: the maximum is not subtracted, so large inputs overflow
