"""A call of every primitive, and the implementations that take it. Tests fail if a registered one is left out."""

from typing import NamedTuple

import numpy as np
from scipy import special

import primlet as pl
from primlet.pd.implementation import ranking
from primlet.pd.registry import PRIMITIVES
from primlet.primitives.functions import losses
from primlet.primitives.signatures import runs
from tests.support.number_types import GRADIENT_TYPES, TYPES, exactly, is_integer, numpy_type, rounded


def registered(engine):
    """Each implementation of each primitive, as its two classes."""
    return {pair for kind in PRIMITIVES.values() for pair in ranking(kind, engine)}


def classes_of(implementation):
    return type(implementation.strategy), type(implementation.validation)


class Run:
    """Makes one call. A subclass says where its arrays lie, and what becomes of the result."""

    def __init__(self, site, dtype, **options):
        self._site, self._dtype, self._options = site, numpy_type(dtype), options

    @property
    def dispatch_options(self):
        return self._options | {"impl": self._site.impl}

    def allocate(self, desc):
        raise NotImplementedError

    def compare(self, result, expected):
        raise NotImplementedError

    def __call__(self, expected, function, *arguments, **options):
        self.compare(self.launch(expected.shape, function, *arguments, **options), expected)

    def launch(self, shape, function, *arguments, **options):
        out = self.output(shape)
        options = {name: self.placed(value) for name, value in options.items()} | self.dispatch_options
        return function(*map(self.placed, arguments), **options, out=out).numpy()

    def with_outputs(self, expected, function, *arguments, **options):
        """`expected` has each output's values by its name. The main one is "out"."""
        further = {name: self.output(values.shape) for name, values in expected.items() if name != "out"}
        self(expected["out"], function, *arguments, **options, **further)
        for name, memory in further.items():
            self.compare(memory.numpy(), expected[name])

    def output(self, shape, dtype=None):
        dtype = dtype or self._dtype
        return self.placed(np.full(shape, 99 if is_integer(dtype) else np.nan, dtype))

    def placed(self, value, tag=None):
        if not isinstance(value, np.ndarray):
            return value
        memory = self.allocate(
            pl.MemoryDesc(value.shape, value.dtype, tag or (self._site.tag if value.ndim == 2 else "a"))
        )
        memory.copy_from(value)
        return memory


# An operation takes two arrays and an axis. It calls `run` with its float64 result, the function and the arguments.


def softmax(run, x, other, axis):
    run(special.softmax(exactly(x), axis), pl.softmax, x, axis)


def softmax_backward(run, y, dy, axis):
    products = exactly(y) * exactly(dy)
    run(products - exactly(y) * products.sum(axis, keepdims=True), pl.softmax_backward, y, dy, axis)


def pre_ops(run, x, bias, axis):
    mask, temperature = exactly(x) >= exactly(x).mean(axis, keepdims=True), np.full_like(x.take([0], axis), 2, "f4")
    expected = special.softmax(np.where(mask, exactly(x) / 2 + exactly(bias), -np.inf), axis)
    run(expected, pl.softmax, x, axis, temperature=temperature, bias=bias, mask=mask)


def dropout_and_post_op(run, x, addend, axis):
    kept = run.placed(np.full(x.shape, 7, np.uint8))
    options = {"dropout": pl.Dropout(0.5, seed=1, mask_out=kept), "post_ops": [pl.BinaryOp("add", run.placed(addend))]}
    y = run.launch(x.shape, pl.softmax, x, axis, **options)
    run.compare(y, 2 * kept.numpy() * special.softmax(exactly(x), axis) + exactly(addend))


def eltwise(run, x, other, axis):
    run(np.maximum(exactly(x), 0), pl.eltwise, x, "relu")


def eltwise_backward(run, x, dy, axis):
    run(np.where(exactly(x) > 0, exactly(dy), 0), pl.eltwise_backward, x, dy, "relu")


def binary(run, a, b, axis):
    condition = exactly(a) > exactly(b)
    run(np.where(condition, exactly(a), exactly(b[:1])), pl.binary, a, b[:1], "select", condition=condition)


def reorder(run, x, other, axis):
    run(exactly(x), pl.reorder, run.placed(x, "ba"))


def logsumexp(run, x, other, axis):
    run(special.logsumexp(exactly(x), axis), pl.logsumexp, x, axis)


def logsumexp_backward(run, x, other, axis):
    result, d_result = special.logsumexp(exactly(x), axis).astype(np.float32), other.take([0], axis)
    expected = exactly(d_result) * special.softmax(exactly(x), axis)
    run(expected, pl.logsumexp_backward, x, result, d_result.squeeze(axis), axis)


@runs(losses.SHARD_BACKWARD)
def _shard_backward(x, result, d_result, axis, out, engine=None, impl=None):
    """As the sharded operators call it."""


def logsumexp_backward_of_shard(run, x, other, axis):
    peak, slope = x.max(axis, keepdims=True), other.take([0], axis)
    expected = exactly(slope) * np.exp(exactly(x) - exactly(peak))
    run(expected, _shard_backward, x, peak, slope, axis)


def cross_entropy(run, x, other, axis):
    labels, weight = last_class(x, axis)
    expected = -2 * special.log_softmax(exactly(x), axis).take(-1, axis)
    run(expected, pl.cross_entropy, x, labels, axis, weight=weight, reduction="none")


def cross_entropy_backward(run, x, other, axis):
    (labels, weight), d_loss = last_class(x, axis), other.take([0], axis)
    is_label = np.indices(x.shape)[axis] == x.shape[axis] - 1
    expected = 2 * exactly(d_loss) * (special.softmax(exactly(x), axis) - is_label)
    run(expected, pl.cross_entropy_backward, x, labels, d_loss.squeeze(axis), axis, weight=weight, reduction="none")


def last_class(x, axis):
    """Labels that point at the tensor's very end, and the classes' weights."""
    return np.full(x.shape[1 - axis], x.shape[axis] - 1), np.full(x.shape[axis], 2, np.float32)


def log_probs(run, x, other, axis):
    (labels, _), log_q = last_class(x, axis), special.log_softmax(exactly(x), axis)
    expected = {"out": log_q.take(-1, axis), "entropy_out": -(np.exp(log_q) * log_q).sum(axis)}
    run.with_outputs(expected, pl.log_probs, x, labels, axis, mask=np.ones(x.shape, bool))


def log_probs_backward(run, x, other, axis):
    """Two labels a row, which point at its ends."""
    classes, d_result = np.indices(x.shape)[axis], other.take([0, 0], axis)
    pulls = 1.0 * (classes == 0) + (classes == x.shape[axis] - 1)
    expected = exactly(other.take([0], axis)) * (pulls - 2 * special.softmax(exactly(x), axis))
    run(expected, pl.log_probs_backward, x, classes.take([0, -1], axis), d_result, axis)


def entropy(run, x, other, axis):
    run(special.entr(special.softmax(exactly(x), axis)).sum(axis), pl.entropy, x, axis)


def entropy_backward(run, x, other, axis):
    terms, d_result = special.entr(q := special.softmax(exactly(x), axis)), other.take([0], axis)
    expected = exactly(d_result) * (terms - q * terms.sum(axis, keepdims=True))
    run(expected, pl.entropy_backward, x, d_result.squeeze(axis), axis)


def kl_divergence(run, x, other, axis):
    p, q = (special.softmax(exactly(each), axis) for each in (x, other))
    run(special.rel_entr(p, q).sum(axis), pl.kl_divergence, x, other, axis)


def kl_divergence_backward(run, x, other, axis):
    p, q = (special.softmax(exactly(each), axis) for each in (x, other))
    expected = {"out": q - p, "diff_p": special.rel_entr(p, q) - p * special.rel_entr(p, q).sum(axis, keepdims=True)}
    run.with_outputs(expected, pl.kl_divergence_backward, x, other, 1.0, axis)


def soft_cross_entropy(run, x, other, axis):
    expected = -2 * (exactly(abs(other)) * special.log_softmax(exactly(x), axis)).sum(axis)
    run(expected, pl.cross_entropy, x, abs(other), axis, weight=last_class(x, axis)[1], reduction="none")


def soft_cross_entropy_backward(run, x, other, axis):
    log_q = special.log_softmax(exactly(x), axis)
    expected = {"out": np.exp(log_q) * exactly(other).sum(axis, keepdims=True) - exactly(other), "diff_labels": -log_q}
    run.with_outputs(expected, pl.cross_entropy_backward, x, other, 1.0, axis, reduction="sum")


def reduction(run, x, other, axis):
    addend = other.take(0, axis)
    expected = exactly(x).max(axis) + exactly(addend)
    run(expected, pl.reduce, x, "max", axis, post_ops=[pl.BinaryOp("add", run.placed(addend))])


def reduction_to_a_norm(run, x, other, axis):
    run(np.linalg.norm(exactly(x), axis=axis), pl.reduce, x, "norm_lp_sum", axis, p=2)


def sample(run, x, other, axis):
    """A top-k of 1 leaves ties, and the bias leaves none."""
    bias = (np.indices(x.shape)[axis] * -(2.0**-15)).astype(np.float32)
    rows, expected = x.shape[1 - axis], (x.astype(np.float32) + bias).argmax(axis)
    options = {"seed": np.arange(rows), "top_k": np.ones(rows, np.int32), "top_p": 0.5, "bias": bias}
    options, out = {name: run.placed(value) for name, value in options.items()}, run.output((rows,), np.int64)
    run.compare(pl.sample(run.placed(x), axis, **options, **run.dispatch_options, out=out).numpy(), expected)


def sampling_probabilities(run, x, other, axis):
    mask, temperature = exactly(x) >= exactly(x).mean(axis, keepdims=True), np.full(x.shape[1 - axis], 2, "f4")
    expected = special.softmax(np.where(mask, exactly(x) / 2, -np.inf), axis)
    run(expected, pl.sampling_probabilities, x, axis, temperature=temperature, mask=mask)


def gated(run, gate, up, axis):
    run(exactly(gate) * special.expit(exactly(gate)) * exactly(up), pl.gated, gate, up)


def gated_backward(run, gate, dy, axis):
    expected = {"out": (exactly(gate) > 0) * exactly(dy) ** 2, "diff_up": np.maximum(exactly(gate), 0) * exactly(dy)}
    run.with_outputs(expected, pl.gated_backward, gate, dy, dy, "relu")


def layer_normalization(run, x, residual, axis):
    total, vector = rounded(exactly(x) + exactly(residual), x.dtype), x.take([0], 1 - axis)
    expected = {"out": exactly(vector) * (normalised(total, axis)[0] + 1), "residual_out": total}
    options = {"weight": vector.ravel(), "bias": vector.ravel(), "residual": residual, "eps": 1.0}
    run.with_outputs(expected, pl.layer_norm, x, axis, **options)


def layer_normalization_as_rms(run, x, other, axis):
    weight = abs(other.take([0], 1 - axis)).astype(np.float32)
    expected = weight * exactly(x) / np.sqrt((exactly(x) ** 2).mean(axis, keepdims=True) + 1)
    run(expected, pl.rms_norm, x, axis, weight=weight.ravel(), eps=1.0)


def layer_normalization_backward(run, x, dy, axis):
    weight = x.take([0], 1 - axis)
    expected, options = norm_gradients(x, dy, weight, axis), {"weight": weight.ravel(), "d_residual": dy, "eps": 1.0}
    run.with_outputs(expected | {"out": expected["out"] + exactly(dy)}, pl.layer_norm_backward, x, dy, axis, **options)


def layer_normalization_with_statistics(run, x, other, axis):
    def forward(x, out, engine, impl):
        pd = pl.LayerNormForward.pd(engine, x.desc, out.desc, axis, eps=1.0, stats=mean.desc, impl=impl)
        pl.LayerNormForward(pd)(x, out, mean=mean, variance=variance)
        return out

    mean, variance = (run.output(x.shape[1 - axis], np.float32) for _ in range(2))
    run(normalised(exactly(x), axis)[0], forward, x)
    run.compare(mean.numpy(), exactly(x).mean(axis))
    run.compare(variance.numpy(), exactly(x).var(axis))


def layer_normalization_by_given_statistics(run, x, other, axis):
    def forward(x, out, engine, impl, **given):
        pd = pl.LayerNormForward.pd(
            engine, x.desc, out.desc, axis, flags="G", eps=1.0, stats=given["mean"].desc, impl=impl
        )
        pl.LayerNormForward(pd)(x, out, **given)
        return out

    mean = other.take([0], axis).astype(np.float32)
    expected = (exactly(x) - mean) / np.sqrt(abs(exactly(mean)) + 1)
    run(expected, forward, x, mean=mean.ravel(), variance=abs(mean).ravel())


def layer_normalization_backward_from_statistics(run, x, dy, axis):
    def backward(x, dy, out, engine, impl, **vectors):
        descs = {"stats": vectors["mean"].desc, "weight": vectors["weight"].desc, "bias": vectors["weight"].desc}
        pd = pl.LayerNormBackward.pd(engine, out.desc, dy.desc, x.desc, axis, eps=1.0, **descs, impl=impl)
        pl.LayerNormBackward(pd)(x, dy, out, **vectors)
        return out

    weight = x.take([0], 1 - axis)
    given = {"mean": exactly(x).mean(axis).astype(np.float32), "variance": exactly(x).var(axis).astype(np.float32)}
    run.with_outputs(norm_gradients(x, dy, weight, axis), backward, x, dy, weight=weight.ravel(), **given)


def normalised(x, axis):
    """With its factor. An eps of 1 keeps the shortest rows well conditioned."""
    gain = 1 / np.sqrt(x.var(axis, keepdims=True) + 1)
    return (x - x.mean(axis, keepdims=True)) * gain, gain


def norm_gradients(x, dy, weight, axis):
    (n, gain), h = normalised(exactly(x), axis), exactly(dy) * exactly(weight)
    dx = gain * (h - h.mean(axis, keepdims=True) - n * (h * n).mean(axis, keepdims=True))
    return {"out": dx, "diff_weight": (exactly(dy) * n).sum(1 - axis), "diff_bias": exactly(dy).sum(1 - axis)}


class Site(NamedTuple):
    """A shape of 3 by the length, or the other way round, on which `impl` runs."""

    impl: str
    axis: int = 1
    is_tall: bool = False
    tag: str = "ab"

    def __str__(self):
        return f"{self.impl}{'-tall' * self.is_tall}"


def sites(*impls):
    columns = Site("columns", axis=0), Site("columns", axis=0, is_tall=True)
    unusual = {"columns": columns, "blocked": [Site("blocked", tag="aB16b")]}
    return [site for impl in (*impls, "ref") for site in unusual.get(impl, [Site(impl)])]


_STRIPS, _GPU_ROWS, _ELEMENTS = ("rows", "columns", "strided"), ("rows", "long", "columns", "strided"), ("elementwise",)
OPERATIONS = {  # the types, the implementations on the cpu and those on a GPU engine
    softmax: (TYPES, (*_STRIPS, "blocked"), (*_GPU_ROWS, "blocked")),
    softmax_backward: (GRADIENT_TYPES, (*_STRIPS, "blocked"), (*_GPU_ROWS, "blocked")),
    pre_ops: (TYPES, _STRIPS, _GPU_ROWS),
    dropout_and_post_op: (TYPES, _STRIPS, _GPU_ROWS),
    eltwise: ((*TYPES, "int32"), _ELEMENTS, _ELEMENTS),
    eltwise_backward: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    binary: ((*TYPES, "int32"), _ELEMENTS, _ELEMENTS),
    reorder: ((*TYPES, "int32"), _ELEMENTS, _ELEMENTS),
    logsumexp: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    logsumexp_backward: (GRADIENT_TYPES, _STRIPS, _GPU_ROWS),
    logsumexp_backward_of_shard: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    cross_entropy: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    cross_entropy_backward: (GRADIENT_TYPES, _STRIPS, _GPU_ROWS),
    log_probs: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    log_probs_backward: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    entropy: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    entropy_backward: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    kl_divergence: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    kl_divergence_backward: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    soft_cross_entropy: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    soft_cross_entropy_backward: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    reduction: ((*TYPES, "int32"), ("reduce",), _GPU_ROWS),
    reduction_to_a_norm: (GRADIENT_TYPES, ("reduce",), _GPU_ROWS),
    sample: (GRADIENT_TYPES, ("sampler",), ("sampler",)),
    sampling_probabilities: (GRADIENT_TYPES, ("sampler",), ("sampler",)),
    gated: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    gated_backward: (GRADIENT_TYPES, _ELEMENTS, _ELEMENTS),
    layer_normalization: (GRADIENT_TYPES, _STRIPS, _GPU_ROWS),
    layer_normalization_as_rms: (TYPES, (*_STRIPS, "blocked"), (*_GPU_ROWS, "blocked")),
    layer_normalization_with_statistics: (TYPES, _STRIPS, _GPU_ROWS),
    layer_normalization_by_given_statistics: (TYPES, _ELEMENTS, _ELEMENTS),
    layer_normalization_backward: (GRADIENT_TYPES, _STRIPS, (*_GPU_ROWS, "blocked")),
    layer_normalization_backward_from_statistics: (GRADIENT_TYPES, _STRIPS, _GPU_ROWS),
}
