"""The oracle for the pre-ops, logsumexp and cross-entropy. Its methods take the arguments of primlet's functions."""

from typing import NamedTuple

import numpy as np

from tests.support.norm_oracle import NormOracle
from tests.support.number_types import exactly
from tests.support.oracle import ACCURATE, INF_AS_ZERO, LOG, Interval, assert_within


class Logits(NamedTuple):
    z: np.ndarray
    size: np.ndarray
    """The magnitude that the pre-ops' errors scale with."""
    slope: np.ndarray
    """Of z by x."""
    is_seen: np.ndarray


class Row(NamedTuple):
    shifted: np.ndarray
    y: np.ndarray
    logsumexp: np.ndarray
    log_total: np.ndarray
    log_error: np.ndarray
    shared_slack: np.ndarray
    """What the pre-ops' errors add through the row's total."""


def below_diagonal(queries, keys):
    return np.tri(queries, keys, keys - queries, dtype=bool)


class RowOracle(NormOracle):
    """Each method gives an interval for `out`, and for any other output by its name."""

    def softmax(self, x, axis=-1, *, inf_as_zero=False, **pre_ops):
        return self._softmax(x, axis, INF_AS_ZERO if inf_as_zero else ACCURATE, **pre_ops)

    def log_softmax(self, x, axis=-1, **pre_ops):
        return self._softmax(x, axis, LOG, **pre_ops)

    def softmax_backward(self, y, dy, axis=-1, **options):
        return self._softmax_backward(y, dy, axis, ACCURATE, **options)

    def log_softmax_backward(self, y, dy, axis=-1, **options):
        return self._softmax_backward(y, dy, axis, LOG, **options)

    def logsumexp(self, x, axis=-1, *, keepdims=False, **pre_ops):
        logits = self._logits(x, **pre_ops)
        row, peak = self._row(logits, axis), logits.z.max(axis, keepdims=True)
        result = np.where(np.isinf(peak), peak, row.logsumexp)
        interval = self._around(result, self._error_of(row))
        return {"out": interval if keepdims else Interval(*(each.squeeze(axis) for each in interval))}

    def logsumexp_backward(self, x, result, d_result, axis=-1, **pre_ops):
        logits = self._logits(x, **pre_ops)
        row, is_empty = self._row(logits, axis), (logits.z == -np.inf).all(axis, keepdims=True)
        d_result = np.broadcast_to(exactly(d_result, self.wide), np.shape(result)).reshape(is_empty.shape)
        share = np.where(is_empty, 0, d_result * row.y)
        slack = np.nan_to_num(2 * abs(row.shifted) + 8 * logits.size + row.shared_slack, posinf=0)
        error = (64 + slack) * self.u * abs(share) + self.floor * abs(d_result)
        return {"out": self._by_x(self._around(share, error), logits)}

    def cross_entropy(self, x, labels, axis=-1, *, z_loss=0.0, reduction="mean", **options):
        logits, pulls, is_ignored, divisor = self._labelled(x, labels, axis, **options)
        row = self._row(logits, axis)
        surprises = row.log_total - row.shifted
        errors = row.log_error + (2 * abs(surprises) + 8 * logits.size + row.shared_slack) * self.u
        loss, error = (np.where(pulls == 0, 0, pulls * each).sum(axis, keepdims=True) for each in (surprises, errors))
        loss, error = loss + z_loss * row.logsumexp**2, error + 2 * z_loss * abs(row.logsumexp) * self._error_of(row)
        loss, error = (np.where(is_ignored, 0, each) for each in (loss, error + 8 * self.u * abs(loss)))
        if reduction == "none":
            return {"out": self._around(loss.reshape(labels.shape), error.reshape(labels.shape))}
        divisor = divisor if reduction == "mean" else 1
        return {"out": self._around(loss.sum() / divisor, (error + 64 * self.u * abs(loss)).sum() / divisor)}

    def cross_entropy_backward(self, x, labels, d_loss, axis=-1, *, z_loss=0.0, reduction="mean", **options):
        logits, pulls, is_ignored, divisor = self._labelled(x, labels, axis, **options)
        row, pull = self._row(logits, axis), pulls.sum(axis, keepdims=True)
        d_loss = np.broadcast_to(exactly(d_loss, self.wide), labels.shape).reshape(pull.shape)
        d_loss = d_loss / divisor if reduction == "mean" else d_loss
        result = row.y * (pull + 2 * z_loss * row.logsumexp) - pulls
        y_error = (64 + 2 * abs(row.shifted) + 8 * logits.size + row.shared_slack) * self.u * row.y + self.floor
        error = np.nan_to_num(y_error) * (pull + 2 * z_loss * abs(row.logsumexp)) + 64 * self.u * pulls
        interval = self._around(d_loss * result, abs(d_loss) * (error + 2 * z_loss * row.y * self._error_of(row)))
        return {"out": self._by_x(interval, logits._replace(is_seen=~is_ignored))}

    def _logits(self, x, scale=None, temperature=None, softcap=None, bias=None, mask=None, causal=False):
        x, slope = exactly(x, self.wide), self._number(1 if scale is None else scale)
        if temperature is not None:
            slope = slope / np.where(self._operand(temperature) > 0, self._operand(temperature), np.nan)
        z = x * slope
        if softcap is not None:
            cap = self._number(softcap)
            z, slope = cap * np.tanh(z / cap), slope / np.cosh(z / cap) ** 2
        is_seen = np.broadcast_to(True if mask is None else exactly(mask) != 0, x.shape)
        is_seen = is_seen & below_diagonal(*x.shape[-2:]) if causal else is_seen
        is_plain = scale is temperature is softcap is bias is None
        bias = 0 if bias is None else self._operand(bias)
        size, z = abs(z) + abs(bias), np.where(is_seen, z + bias, -np.inf)
        return Logits(z, np.where(np.isfinite(z) & (not is_plain), size, 0), slope, is_seen)

    def _row(self, logits, axis):
        peak = logits.z.max(axis, keepdims=True)
        shifted = logits.z - peak
        total = np.exp(shifted).sum(axis, keepdims=True, dtype=np.longdouble).astype(self.wide)
        y, (log_total, error) = np.exp(shifted) / total, self.log_total(shifted, axis)
        return Row(shifted, y, peak + log_total, log_total, error, 8 * (y * logits.size).sum(axis, keepdims=True))

    def _error_of(self, row):
        return row.log_error + (2 * abs(row.logsumexp) + row.shared_slack) * self.u

    def _softmax(self, x, axis, alg, result_scale=None, **pre_ops):
        logits = self._logits(x, **pre_ops)
        slack = 8 * logits.size + self._row(logits, axis).shared_slack
        return {"out": self.epilogue(self.forward(logits.z, axis, alg, slack), result_scale)}

    def _softmax_backward(self, y, dy, axis, alg, x=None, diff_bias=None, result_scale=None, **pre_ops):
        """A log-softmax's masked results are -inf and not constant, so their dy still counts, as it does in torch."""
        logits = self._logits(y if x is None else x, **pre_ops)
        if alg != LOG:
            y, dy = (np.where(logits.is_seen, exactly(each), 0) for each in (y, dy))
        by_z = _zero_unless(logits.is_seen, self.backward(y, dy, axis, alg))
        outputs = {"out": self.epilogue(self._by_x(by_z, logits), result_scale)}
        if diff_bias is not None:
            shape = (1,) * (y.ndim - diff_bias.ndim) + diff_bias.shape
            spread = tuple(dim for dim, extent in enumerate(shape) if extent == 1)
            outputs["diff_bias"] = Interval(
                *(each.sum(spread).astype(each.dtype).reshape(diff_bias.shape) for each in by_z)
            )
        return outputs

    def _by_x(self, by_z, logits):
        is_unscaled = np.all(logits.slope == 1)
        return _zero_unless(logits.is_seen, by_z if is_unscaled else self._binary(by_z, "mul", logits.slope))

    def _labelled(self, x, labels, axis, weight=None, ignore_index=-100, label_smoothing=0.0, **pre_ops):
        """The logits, each class's factor in its row's loss, which rows are ignored, and the divisor of the mean."""
        classes = np.expand_dims(np.arange(x.shape[axis]), [dim for dim in range(x.ndim) if dim != axis % x.ndim])
        labels = labels.astype(np.int64).reshape(x.sum(axis, keepdims=True).shape)
        weights = self._operand(np.ones(classes.size) if weight is None else weight).reshape(classes.shape)
        own, is_ignored = np.where(classes == labels, weights, 0), labels == ignore_index
        pulls = (1 - label_smoothing) * own + label_smoothing / classes.size * weights
        pulls = np.where((labels >= 0) & (labels < classes.size), pulls, np.nan)
        return self._logits(x, **pre_ops), pulls, is_ignored, np.where(is_ignored, 0, own).sum()


def _zero_unless(is_seen, interval):
    return Interval(*(np.where(is_seen, each, each.dtype.type(0)) for each in interval))


def expected(function, *arguments, types, oracle_type=RowOracle, **options):
    """By name, the intervals for the outputs of `function(*arguments, **options)`, which have these `types`."""
    oracle = oracle_type("f64" if np.float64 in (arguments[0].dtype, *types.values()) else "f32")
    with np.errstate(all="ignore"):
        intervals = getattr(oracle, function.__name__)(*arguments, **options)
        return {
            name: oracle.stored(Interval(*np.atleast_1d(*interval)), types[name])
            for name, interval in intervals.items()
        }


def assert_result(actual, function, *arguments, **options):
    assert_within(np.atleast_1d(actual), expected(function, *arguments, types={"out": actual.dtype}, **options)["out"])
