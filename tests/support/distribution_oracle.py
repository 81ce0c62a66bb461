"""The oracle for log-probabilities, entropy, the KL divergence and soft targets, with the bounds of the manual."""

from typing import NamedTuple

import numpy as np

from tests.support.number_types import exactly
from tests.support.oracle import Interval
from tests.support.row_oracle import RowOracle

IGNORED = -100


class Softmax(NamedTuple):
    """Where a logit is -inf, so is `log_q`, and the rest is 0."""

    q: np.ndarray
    log_q: np.ndarray
    relative_error: np.ndarray
    q_error: np.ndarray
    log_error: np.ndarray


def times(factor, logarithm):
    return np.where(factor == 0, 0, factor * logarithm)


def total(terms, axis):
    return terms.sum(axis, keepdims=True, dtype=np.longdouble).astype(terms.dtype)


def unit_intervals(z, axis):
    """For each row, how many hold a finite logit."""
    floors = np.sort(np.floor(np.where(np.isfinite(z), z, np.nan)), axis)
    return 1 + (np.diff(floors, axis=axis) > 0).sum(axis, keepdims=True)


class DistributionOracle(RowOracle):
    def log_probs(self, x, labels, axis=-1, *, entropy_out=None, **pre_ops):
        softmax, (index, is_ignored, is_wrong) = (
            self._softmax_of(self._policy(x, **pre_ops), axis),
            _places(x, labels, axis),
        )
        result, error = (np.take_along_axis(each, index, axis) for each in (softmax.log_q, softmax.log_error))
        result, error = np.where(is_ignored, 0, np.where(is_wrong, np.nan, result)), np.where(is_ignored, 0, error)
        outputs = {"out": self._around(result.reshape(labels.shape), error.reshape(labels.shape))}
        return outputs | ({} if entropy_out is None else {"entropy_out": self.entropy(x, axis, **pre_ops)["out"]})

    def entropy(self, x, axis=-1, **pre_ops):
        found = _entropy(self._softmax_of(self._policy(x, **pre_ops), axis), axis)
        return {"out": self._around(*(each.squeeze(axis) for each in found))}

    def log_probs_backward(self, x, labels, d_result, axis=-1, *, d_entropy=None, **pre_ops):
        logits, (index, is_ignored, is_wrong) = self._policy(x, **pre_ops), _places(x, labels, axis)
        softmax, d_result = self._softmax_of(logits, axis), np.broadcast_to(exactly(d_result, self.wide), labels.shape)
        d_result = np.where(is_ignored, 0, np.where(is_wrong, np.nan, d_result.reshape(index.shape)))
        pulls, sizes, places = np.zeros_like(softmax.q), np.zeros_like(softmax.q), list(np.indices(index.shape))
        places[axis] = index
        np.add.at(pulls, tuple(places), d_result)
        np.add.at(sizes, tuple(places), abs(d_result))
        result = pulls - times(total(d_result, axis), softmax.q)
        error = softmax.q_error * total(abs(d_result), axis) + 64 * self.u * sizes
        if d_entropy is not None:
            more, more_error = self._entropy_gradient(softmax, d_entropy, axis)
            result, error = result + more, error + more_error
        is_reached = ~is_ignored.all(axis, keepdims=True) | (d_entropy is not None)
        return {"out": self._by_x(self._around(result, error), logits._replace(is_seen=logits.is_seen & is_reached))}

    def entropy_backward(self, x, d_result, axis=-1, **pre_ops):
        logits = self._policy(x, **pre_ops)
        found = self._entropy_gradient(self._softmax_of(logits, axis), d_result, axis)
        return {"out": self._by_x(self._around(*found), logits)}

    def kl_divergence(self, a, b, axis=-1, *, temperature=None):
        pair = _Pair(self, a, b, axis, temperature)
        error = pair.weight * np.minimum(1, pair.spread * (pair.spread + pair.offset / 32))
        low, high, allows_nan = self._around(pair.divergence, error + self.floor * a.size)
        low, high = np.where(pair.may_be_finite, 0, low), np.where(pair.may_be_infinite, np.inf, high)
        return {"out": Interval(*(each.squeeze(axis) for each in (low, high, allows_nan)))}

    def kl_divergence_backward(self, a, b, d_result, axis=-1, *, by="q", diff_p=None, temperature=None):
        pair = _Pair(self, a, b, axis, temperature)
        p, q, divergence, d_result = pair.p, pair.q, pair.divergence, self._for_each_row(d_result, a, axis)
        by_q = np.where(total(p.q, axis) == 0, 0, np.where(abs(pair.odds) < 1, p.q * np.expm1(-pair.odds), q.q - p.q))
        by_p = np.where(divergence == np.inf, 0, times(p.q, pair.odds - divergence))
        q_error = p.q_error + q.q_error + (p.q + q.q) * pair.weight
        p_error = times(p.q_error, 1 + abs(pair.odds) + divergence) + p.q * (q.relative_error + pair.weight)
        share, outputs = np.minimum(1, pair.spread + pair.offset / 32), {}
        for name, result, error in ("p", by_p, p_error), ("q", by_q, q_error):
            interval = self._around(d_result * result, abs(d_result) * (share * error + self.floor))
            if name == "p":  # it is 0 where the divergence is infinite
                is_open = pair.may_be_infinite & ((divergence < np.inf) | pair.may_be_finite)
                interval = Interval(*(np.where(is_open, *ends) for ends in zip((-np.inf, np.inf, False), interval)))
            outputs[name] = self._by_x(interval, pair.logits)
        return {"out": outputs[by]} | ({} if diff_p is None else {"diff_p": outputs["p"]})

    def cross_entropy(self, x, labels, axis=-1, *, z_loss=0.0, reduction="mean", **options):
        if labels.dtype.kind in "iu":
            return super().cross_entropy(x, labels, axis, z_loss=z_loss, reduction=reduction, **options)
        logits, pulls, _ = self._pulled(x, labels, axis, **options)
        softmax, row = self._softmax_of(logits, axis), self._row(logits, axis)
        loss, extra = total(times(pulls, -softmax.log_q), axis), times(z_loss, row.logsumexp**2)
        roundings = (64 + unit_intervals(logits.z, axis)) * self.u
        error = total(times(abs(pulls), softmax.log_error - roundings * softmax.log_q), axis)
        loss, error = (
            loss + extra,
            error + times(z_loss, 2 * abs(row.logsumexp) * self._error_of(row)) + 8 * self.u * extra,
        )
        if reduction == "none":
            return {"out": self._around(loss.squeeze(axis), error.squeeze(axis))}
        divisor = loss.size if reduction == "mean" else 1
        return {"out": self._around(loss.sum() / divisor, (error + 64 * self.u * abs(loss)).sum() / divisor)}

    def cross_entropy_backward(self, x, labels, d_loss, axis=-1, *, z_loss=0.0, reduction="mean", **options):
        if labels.dtype.kind in "iu":
            return super().cross_entropy_backward(
                x, labels, d_loss, axis, z_loss=z_loss, reduction=reduction, **options
            )
        diff_labels, d_loss = options.pop("diff_labels", None), self._for_each_row(d_loss, x, axis)
        logits, pulls, slope = self._pulled(x, labels, axis, **options)
        softmax, row = self._softmax_of(logits, axis), self._row(logits, axis)
        d_loss, extra = d_loss / (d_loss.size if reduction == "mean" else 1), times(z_loss, 2 * row.logsumexp)
        result = softmax.q * (total(pulls, axis) + extra) - pulls
        error = softmax.q_error * (total(abs(pulls), axis) + abs(extra)) + 64 * self.u * abs(pulls)
        error = error + times(z_loss, 2 * softmax.q * self._error_of(row))
        outputs = {"out": self._by_x(self._around(d_loss * result, abs(d_loss) * (error + self.floor)), logits)}
        if diff_labels is not None:
            surprise = np.where(logits.z == -np.inf, 0, -softmax.log_q)
            error = abs(d_loss * slope) * (softmax.log_error + 8 * self.u * surprise)
            outputs["diff_labels"] = self._around(d_loss * slope * surprise, error)
        return outputs

    def _policy(self, x, temperature=None, softcap=None, mask=None):
        """The temperature comes last."""
        capped = self._logits(x, softcap=softcap, mask=mask)
        if temperature is None:
            return capped
        last = self._logits(capped.z, temperature=temperature)
        z = np.where(capped.is_seen, last.z, -np.inf)
        return capped._replace(z=z, size=last.size, slope=capped.slope * last.slope)

    def _softmax_of(self, logits, axis):
        row, is_empty = self._row(logits, axis), (logits.z == -np.inf).all(axis, keepdims=True)
        q, log_q = np.where(is_empty, 0, row.y), np.where(is_empty, -np.inf, row.shifted - row.log_total)
        slack = 8 * logits.size + row.shared_slack
        errors = (64 + 2 * abs(row.shifted) + slack) * self.u, row.log_error + (2 * abs(log_q) + slack) * self.u
        relative, log_error = (np.where(log_q == -np.inf, 0, each) for each in errors)
        return Softmax(q, log_q, relative, relative * q + np.where(q < self.floor, q, 0), log_error)

    def _for_each_row(self, numbers, x, axis):
        shape = x.sum(axis, keepdims=True).shape
        numbers = exactly(np.asarray(numbers), self.wide)
        return np.broadcast_to(numbers if numbers.size == 1 else numbers.reshape(shape), shape)

    def _entropy_gradient(self, softmax, d_entropy, axis):
        (entropy, error), d_entropy = _entropy(softmax, axis), self._for_each_row(d_entropy, softmax.q, axis)
        error = times(softmax.q_error, entropy - softmax.log_q) + softmax.q * (softmax.log_error + error)
        return -d_entropy * times(softmax.q, softmax.log_q + entropy), abs(d_entropy) * (error + self.floor)

    def _pulled(self, x, labels, axis, weight=None, label_smoothing=0.0, **pre_ops):
        """The logits, each class's factor in its row's loss, and that factor's slope by the label."""
        classes = x.shape[axis]
        weights = self._operand(np.ones(classes) if weight is None else weight)
        weights = np.expand_dims(weights, [dim for dim in range(x.ndim) if dim != axis % x.ndim])
        slope = weights * (1 - label_smoothing)
        return (
            self._logits(x, **pre_ops),
            slope * exactly(labels, self.wide) + weights * label_smoothing / classes,
            slope,
        )


class _Pair:
    """p and q. The odds are ln(p / q), found from b - a so that they keep their digits as q approaches p."""

    def __init__(self, oracle, a, b, axis, temperature):
        self.logits, others = (oracle._logits(each, temperature=temperature) for each in (a, b))
        self.p, self.q = p, q = [oracle._softmax_of(each, axis) for each in (self.logits, others)]
        difference, has_p = (exactly(b, oracle.wide) - exactly(a, oracle.wide)) * others.slope, p.log_q != -np.inf
        either = has_p | (q.log_q != -np.inf)
        high, low = (np.where(either, sign * difference, -np.inf).max(axis, keepdims=True) for sign in (1, -1))
        self.spread, self.offset = np.nan_to_num(high + low, nan=np.inf, neginf=0), np.maximum(np.maximum(high, low), 0)
        self.spread = np.where(self.offset < 1e6, self.spread, np.inf)  # b - a has rounded the gaps away

        gaps = np.where(has_p, difference - total(times(p.q, difference), axis), 0).astype(np.longdouble)
        series = gaps**2 * np.polyval(1 / np.cumprod(np.arange(2, 24, dtype=np.longdouble))[::-1], gaps)
        near = np.log1p(total(p.q * series, axis))
        far = np.where(has_p, p.log_q - q.log_q, -np.inf)
        self.odds = np.where(self.spread < 1, near - gaps, far).astype(oracle.wide)
        self.divergence = np.where(self.spread < 1, near, total(times(p.q, far), axis)).astype(oracle.wide)
        self.may_be_infinite = ((far > 1e30) & (p.log_q > -1e30)).any(axis, keepdims=True)
        self.may_be_finite = self.may_be_infinite & ~((far > 1e30) & (p.q > oracle.floor)).any(axis, keepdims=True)

        rises = sum(unit_intervals(each.z, axis) for each in (self.logits, others)) * oracle.u
        self.weight = total(times(p.q_error + rises * p.q, 1 + abs(self.odds)) + q.q_error, axis)


def _entropy(softmax, axis):
    error = times(softmax.q_error, -softmax.log_q) + softmax.q * softmax.log_error
    return total(times(softmax.q, -softmax.log_q), axis), total(error, axis)


def _places(x, labels, axis):
    """With the axis: an index for each label, and whether it is ignored or out of range."""
    labels = (labels if labels.ndim == x.ndim else np.expand_dims(labels, axis)).astype(np.int64)
    index = labels.clip(0, x.shape[axis] - 1)
    return index, labels == IGNORED, index != labels
