"""The oracle for the norms. Its methods take the arguments of primlet's functions."""

from typing import NamedTuple

import numpy as np

from tests.support.number_types import exactly, rounded
from tests.support.oracle import Oracle


class Normalised(NamedTuple):
    n: np.ndarray
    size: np.ndarray
    """What the error of n is relative to."""
    gain: np.ndarray
    unit: np.ndarray
    """64 u, times the factor for rows whose mean dwarfs their deviation."""


class NormOracle(Oracle):
    def layer_norm(self, x, axis=-1, *, eps=1e-5, **options):
        return self._norm(x, axis, eps, is_rms=False, **options)

    def rms_norm(self, x, axis=-1, *, eps=1e-6, **options):
        return self._norm(x, axis, eps, is_rms=True, **options)

    def layer_norm_backward(self, x, dy, axis=-1, *, eps=1e-5, **options):
        return self._gradients(x, dy, axis, eps, is_rms=False, **options)

    def rms_norm_backward(self, x, dy, axis=-1, *, eps=1e-6, **options):
        return self._gradients(x, dy, axis, eps, is_rms=True, **options)

    def _norm(self, x, axis, eps, is_rms, weight=None, weight_offset=0.0, bias=None, **options):
        residual, residual_out = options.pop("residual", None), options.pop("residual_out", None)
        if residual is not None:
            x = rounded(exactly(x.astype(self.real) + residual.astype(self.real), self.wide), x.dtype)
        outputs = {} if residual_out is None else {"residual_out": self._around(x, 0)}
        n, size, _, unit = self._normalised(x, axis, eps, is_rms)
        weight, bias = self._weight(x, axis, weight, weight_offset), self._along(x, axis, bias, 0)
        result = self._around(weight * n + bias, abs(weight) * (unit * size + self.floor) + self.u * abs(bias))
        return outputs | {"out": self.epilogue(result, options.pop("result_scale", None), **options)}

    def _gradients(self, x, dy, axis, eps, is_rms, weight=None, weight_offset=0.0, d_residual=None, **wanted):
        n, size, gain, unit = self._normalised(x, axis, eps, is_rms)
        dy = np.broadcast_to(exactly(dy, self.wide), x.shape)
        h, added = dy * self._weight(x, axis, weight, weight_offset), 0 if d_residual is None else exactly(d_residual)
        dx = gain * (h - (0 if is_rms else _mean(h, axis)) - n * _mean(h * n, axis)) + added
        terms = abs(h) + (0 if is_rms else _mean(abs(h), axis)) + size * _mean(abs(h) * size, axis)
        outputs = {"out": self._around(dx, unit * gain * terms + self.u * abs(added) + self.floor * terms)}
        batch = tuple(np.delete(np.arange(x.ndim), axis))
        parts = {"diff_weight": (dy * n, abs(dy) * (unit * size + self.floor)), "diff_bias": (dy, 0)}
        for name, layout in wanted.items():
            part, error = parts[name]
            sums = (each.sum(batch, np.longdouble) for each in (part, error + 128 * self.u * abs(part)))
            outputs[name] = self._around(*(each.astype(self.wide).reshape(layout.shape) for each in sums))
        return outputs

    def _normalised(self, x, axis, eps, is_rms):
        x = np.asarray(x).astype(self.wide) if x.dtype.kind == "f" else exactly(x, self.wide)
        mean = 0 if is_rms else _mean(x, axis)
        deviations = x - mean
        deviations = deviations - (0 if is_rms else _mean(deviations, axis))
        variance = _mean(deviations**2, axis)
        gain = 1 / np.sqrt(variance + self._number(eps))
        n, offset = deviations * gain, 32 * self.u * abs(mean) * gain
        size = abs(n) + (0 if is_rms else np.sqrt(variance) * gain + offset)
        return Normalised(n, size, gain, 64 * self.u * (1 + np.where(variance > 0, offset, 0) ** 2))

    def _weight(self, x, axis, weight, offset):
        return self._operand(self._along(x, axis, weight, 1).astype(self.real) + self.real.type(offset))

    def _along(self, x, axis, vector, default):
        if vector is None:
            return self._operand(default)
        axes = np.atleast_1d(axis) % x.ndim
        return self._operand(vector).reshape([extent if dim in axes else 1 for dim, extent in enumerate(x.shape)])


def _mean(terms, axis):
    return terms.mean(axis, np.longdouble, keepdims=True).astype(terms.dtype)
