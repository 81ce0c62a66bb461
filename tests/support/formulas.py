"""Running one of primlet's formulas by itself on any engine. A compiled engine gets one kernel for them all."""

import functools
import hashlib
import itertools
from pathlib import Path

import numpy as np

import primlet as pl
from primlet.core.arrays.registry import describe
from primlet.core.data_types import DataType
from primlet.core.plan import KernelSpec, Launch, Parameter, Plan
from primlet.engines.cpu.numpy_math import NumpyMath
from primlet.engines.engine import runtime_of
from primlet.kernels.formulas import elementary
from primlet.kernels.formulas.binary import BINARY, prelu
from primlet.kernels.formulas.conversions import narrow, widen
from primlet.kernels.formulas.eltwise import ELTWISE
from tests.support.runner import require_types

NARROW_TYPES = ("bf16", "f16", "f8_e5m2", "f8_e4m3", "s8", "u8")
FIXED = {
    "pow": [(0.0, beta) for beta in (-2.0, -1.0, -0.5, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)],
    "powi": [(float(n), 0.0) for n in (0, 1, 2, 3, 7, 12, -1, -2, -5, 2**24 + 1, 2**31 - 1, -(2**31))],
}
"""The alphas and betas that have a formula of their own."""
_POINTERS = ("x", "a", "b", "g", "result")
_GROUP_SIZE = 64


def _eltwise(function, fixed, is_backward, math, x, a, b, g):
    parameters = [({"alpha": a, "beta": b} | fixed)[name] for name in function.parameters]
    return function.backward(math, g, x, *parameters) if is_backward else function.forward(math, x, *parameters)


def _eltwise_formulas():
    for name, function in ELTWISE.items():
        variants = [function.fixes(*each) for each in FIXED.get(name, ())] + [{}] * (name != "powi")
        for fixed, is_backward in itertools.product(variants, [False, True] if function.backward else [False]):
            yield _eltwise_key(name, fixed, is_backward), functools.partial(_eltwise, function, fixed, is_backward)


def _eltwise_key(name, fixed, is_backward):
    return " ".join([name, *(str(float(each)) for each in fixed.values()), *["backward"] * is_backward])


def _binary(name, math, x, a, b, g):
    return BINARY[name](math, x, a, *[b] * (name == "select"))


def _code_of(dtype, math, x, a, b, g):
    return math.convert(narrow(math, [x], dtype)[0], math.real)


def _value_of(dtype, math, x, a, b, g):
    return widen(math, [math.convert(math.convert(x, DataType.S32), dtype.carrier)], dtype)[0]


FORMULAS = {
    **dict(_eltwise_formulas()),
    **{name: functools.partial(_binary, name) for name in BINARY},
    **{f"to {name}": functools.partial(_code_of, DataType(name)) for name in (*NARROW_TYPES, "boolean")},
    **{f"from {name}": functools.partial(_value_of, DataType(name)) for name in NARROW_TYPES},
    "prelu": lambda math, x, a, b, g: prelu(math, x, a),
    "exp_below_one": lambda math, x, a, b, g: elementary.exp_below_one(math, x) if math.real is DataType.F32 else x,
}
"""Each maps four floats to one. A conversion gives or takes the stored code as a number."""


def _build(ops, constants):
    def body(math, call, group, item):
        index = math.convert(group, DataType.S64) * _GROUP_SIZE + math.convert(item, DataType.S64)
        *inputs, result = (call[name].advanced(index, math.real) for name in _POINTERS)
        values = [each.load(math.real, 1)[0] for each in inputs]
        for number, formula in enumerate(FORMULAS.values()):
            with math.when(call["formula"] == number):
                result.store(math.real, [formula(math, *values)])

    step = ops.traced(body)

    def kernel(call, group, item):
        step(call, group, item)

    return kernel


def _run_compiled(engine, name, real, inputs):
    count = inputs[0].size
    groups = -(-count // _GROUP_SIZE)
    memories = [pl.Memory(pl.MemoryDesc((groups * _GROUP_SIZE,), real), engine) for _ in _POINTERS]
    for memory, values in zip(memories, [*inputs, np.full(count, -7.0)]):
        memory.copy_from(np.resize(values, memory.desc.dims))

    source = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()  # the disk cache knows only primlet's own
    parameters = (*map(Parameter, _POINTERS), Parameter("formula", DataType.S32))
    spec = KernelSpec(_build, source, real, parameters, _GROUP_SIZE, max(16, min(engine.device.sub_group_sizes)))
    plan = Plan((Launch(spec, groups),), _POINTERS, (), {"formula": list(FORMULAS).index(name)})
    infos = [describe(each) for each in memories]
    launch = runtime_of(engine).compile(plan).bind(memories, infos, None, False)
    launch(memories, [info.kind.address(each) for info, each in zip(infos, memories)], ())
    return memories[-1].numpy()[:count]


def evaluate(engine, name, x, a=0, b=0, g=0):
    """`FORMULAS[name]` over the vector `x`, in its type."""
    require_types(engine, x.dtype)
    real, inputs = DataType.of(x.dtype), [np.full(x.shape, each, x.dtype) for each in (x, a, b, g)]
    if engine.device.engine != "cpu":
        return _run_compiled(engine, name, real, inputs)
    with np.errstate(all="ignore"):
        result = FORMULAS[name](NumpyMath(real), *inputs)
    assert result.dtype == x.dtype
    return result


def evaluate_eltwise(engine, name, x, alpha=0, beta=0, *, gradient=None):
    """Forward, or backward if there is a `gradient`, with those parameters compiled in that the function asks for."""
    key = _eltwise_key(name, ELTWISE[name].fixes(alpha, beta), gradient is not None)
    return evaluate(engine, key, x, alpha, beta, 0 if gradient is None else gradient)
