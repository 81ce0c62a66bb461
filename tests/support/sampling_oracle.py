"""The sampler's distribution by its definition, in float64 and with a sort. It uses nothing of primlet's kernels."""

import numpy as np

from tests.support.number_types import exactly


def probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    """For a matrix. An option is a number, or has one entry for each row."""
    rows = exactly(logits)
    options = (np.broadcast_to(each, len(rows)) for each in (temperature, top_k, top_p, min_p))
    return np.array([_of_row(*each) for each in zip(rows, *options)])


def _of_row(logits, temperature, top_k, top_p, min_p):
    is_valid = 0 <= temperature < np.inf and top_k >= 0 and 0 <= top_p <= 1 and 0 <= min_p <= 1
    if not (is_valid and logits.max() > -np.inf):
        return np.full(len(logits), np.nan)
    if temperature == 0:
        return 1.0 * (np.arange(len(logits)) == logits.argmax())
    with np.errstate(invalid="ignore", over="ignore"):
        weights = np.where(logits == logits.max(), 1.0, np.exp((logits - logits.max()) / float(temperature)))
    order = np.argsort(-logits)
    above = np.searchsorted(-logits[order], -logits)  # how many are strictly larger
    weights = weights * (above < (top_k or np.inf))
    mass_above = np.concatenate([[0], weights[order].cumsum()])[above]
    weights = weights * ((mass_above < top_p * weights.sum()) | (above == 0) | (top_p == 1)) * (weights >= min_p)
    return weights / weights.sum()
