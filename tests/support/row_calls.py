"""Calling the functions that work on rows with guarded operands, and holding each implementation to the oracle."""

import numpy as np

import primlet as pl
from tests.support import oracle, row_oracle
from tests.support.distribution_oracle import DistributionOracle
from tests.support.guarded import NAN_BYTE, OTHER_BYTE, Guarded
from tests.support.number_types import numpy_type
from tests.support.runner import require_types, with_successors
from tests.support.samples import FORWARD, noise
from tests.support.schedules import site_of

PRE_OPS = ("scale", "temperature", "softcap", "bias", "mask", "causal")
FURTHER_OUTPUTS = ("diff_weight", "diff_bias", "residual_out", "entropy_out", "diff_p", "diff_labels")
ATTENTION = ("scale", "mask", "causal")


def descriptor_of(engine, impl, function, *arguments, **options):
    """The pd that a call would get. Nothing runs, so the engine may be a described one."""
    request = function._request_of(*arguments, engine=engine, **options)
    return pl.PrimitiveDesc._first(engine, request.operation.resolve(request).problem, impl)


def check_call(engine, impl, function, *arguments, dtype=None, out=None, in_place=None, **options):
    """Run each accepting implementation whose name contains `impl`. Returns their results, stacked.

    NumPy views keep their strides and misalignment on the engine. The outputs give layouts only, as they start as
    poison. `in_place` is the place of the argument that `out` overwrites, and `residual_out` may be `residual` itself.
    """
    out = out if in_place is None else arguments[in_place]
    dtype = numpy_type(dtype or (arguments[0] if out is None else out).dtype)
    layouts = {name: options[name] for name in FURTHER_OUTPUTS if name in options}
    types = {"out": dtype} | {name: each.dtype for name, each in layouts.items()}
    require_types(engine, arguments[0].dtype, *types.values())
    intervals = row_oracle.expected(function, *arguments, types=types, oracle_type=DistributionOracle, **options)
    if out is None:
        shape = intervals["out"].low.shape
        out = np.zeros_like(arguments[0], dtype) if shape == arguments[0].shape else np.zeros(shape, dtype)
    layouts["out"], given = out, dict(enumerate(arguments)) | options
    inputs = {
        key: Guarded(each, engine) for key, each in given.items() if isinstance(each, np.ndarray) and key not in layouts
    }

    is_fused = "residual_out" in options and options["residual_out"] is options["residual"]

    def new_outputs():
        outputs = {
            name: Guarded(layout, engine, _unlikely(intervals[name], layout.dtype), OTHER_BYTE)
            for name, layout in layouts.items()
        }
        if is_fused:
            outputs["residual_out"] = Guarded(options["residual"], engine)
        return outputs if in_place is None else outputs | {"out": Guarded(out, engine, guard=NAN_BYTE)}

    def operands(outputs):
        named = given | {key: each.memory for key, each in (inputs | outputs).items()}
        named |= {} if in_place is None else {in_place: named["out"]}
        named |= {"residual": named["residual_out"]} if is_fused else {}
        return [named.pop(place) for place in range(len(arguments))], named

    results, (positional, named) = [], operands(new_outputs())
    for pd in with_successors(descriptor_of(engine, impl, function, *positional, **named)):
        positional, named = operands(outputs := new_outputs())
        function(*positional, **named, engine=engine, impl=pd.impl_name)
        for key, interval in intervals.items():
            oracle.assert_within(outputs[key].result(), interval, f"{key} of {pd.impl_name}")
        for each in inputs.values():
            each.assert_unchanged()
        results.append(outputs["out"].result())
    return np.stack(results)


class LastAxis:
    """A schedule's site with its axis moved to the end, as causal needs. Arrays keep the site's order in memory."""

    def __init__(self, engine, schedule, dtype="f32"):
        self.engine, self.impl, self._stored_shape = site_of(engine, schedule, FORWARD, dtype)
        self.dtype = dtype
        self.shape = self.noise().shape

    def noise(self, seed=0):
        return noise(self._stored_shape, self.dtype, seed).swapaxes(1, -1)

    def check(self, function, *arguments, **options):
        return check_call(self.engine, self.impl, function, *arguments, **options)


def pre_ops_for(x, names=PRE_OPS):
    """For the last axis: a temperature for each row, a full bias, and a mask on the keys that spares the first."""
    bias, keys = np.empty_like(x, np.float32), x.shape[-1]
    bias[...] = noise(x.shape, seed=11)
    temperature = 0.5 + abs(noise((*x.shape[:-1], 1), seed=12, spread=1))
    mask = (noise(keys, seed=13) > -2) | (np.arange(keys) == 0)
    values = {"scale": 0.7, "temperature": temperature, "softcap": 5.0, "bias": bias, "mask": mask, "causal": True}
    return {name: values[name] for name in names}


def backward_call(function, x, **pre_ops):
    """For `pl.softmax` or `pl.log_softmax` on the last axis: its backward function, y and dy laid out as x is."""
    y, dy = np.empty_like(x), np.empty_like(x)
    low, high, _ = row_oracle.expected(function, x, types={"out": numpy_type("f64")}, **pre_ops)["out"]
    y[...], dy[...] = (low + high) / 2, noise(x.shape, seed=14)
    return getattr(pl, f"{function.__name__}_backward"), y, dy


def labels_for(x, axis=-1, dtype=np.int64):
    """The first row has the last class, and the last row the first."""
    labels = np.random.default_rng(15).integers(0, x.shape[axis], np.delete(x.shape, axis)).astype(dtype)
    labels.flat[0], labels.flat[-1] = x.shape[axis] - 1, 0
    return labels


def _unlikely(interval, dtype):
    """What an output holds before the call: NaN, unless that is a right result or the type has none."""
    return 99 if dtype.kind in "iu" else np.where(interval.allows_nan, -7, np.nan)
