"""The tracer runs a kernel's Python as it reads, or refuses it."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import primlet as pl
from primlet.core.arrays.registry import describe
from primlet.core.data_types import DataType
from primlet.core.plan import KernelSpec, Launch, Parameter, Plan
from primlet.engines.codegen.values import TracingError
from primlet.engines.cuda.compiler import compile_ptx
from primlet.engines.engine import runtime_of
from primlet.engines.sycl.compilers import Target
from primlet.engines.sycl.spirv.compiler import compile_spirv

F32, ITEMS = DataType.F32, 32


def builder(ops, body):
    """`body(ops, item, put)` may `put` one number for its item."""
    write = ops.traced(
        lambda math, call, item, value: call["out"].advanced(item, F32).store(F32, [math.convert(value, F32)])
    )
    return lambda call, group, item: body(ops, item, lambda value: write(call, item, value))


def spec_of(body, sub_group_size=16):
    return KernelSpec(builder, body, F32, (Parameter("out"),), ITEMS, sub_group_size)


def as_float(ops):
    return ops.traced(lambda math, value: value, F32)


def nested_loops(ops, item, put):
    total = ops.private_array(1)()
    total[0] = 0.0
    for outer in ops.range(item, 20, 3):
        for inner in ops.range(outer, 1, -2):
            total[0] += as_float(ops)(outer * inner)
    put(total[0])


def integers_have_64_bits(ops, item, put):
    put((item * 2**30 - 2**31) >> 29)


@pytest.mark.engines("sycl", "cuda")
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (nested_loops, lambda item: sum(a * b for a in range(item, 20, 3) for b in range(a, 1, -2))),
        (integers_have_64_bits, lambda item: 2 * item - 4),
    ],
)
def test_a_kernel_computes_what_python_would(engine, body, expected, monkeypatch):
    if engine.device.compiler == "dpex":
        pytest.skip("these kernels are for the tracer")
    monkeypatch.setenv("PRIMLET_CACHE_LIMIT_MB", "0")  # the key knows nothing of this file
    out = pl.Memory(pl.MemoryDesc((ITEMS,), F32), engine)
    out.copy_from(np.full(ITEMS, np.nan))
    plan = Plan((Launch(spec_of(body, max(16, min(engine.device.sub_group_sizes)))),), ("out",), (), {})
    info = describe(out)
    runtime_of(engine).compile(plan).bind([out], [info], None, False)([out], [info.kind.address(out)], ())
    assert out.numpy().tolist() == [expected(item) for item in range(ITEMS)]


def sums_in_a_variable(ops, item, put):
    total = as_float(ops)(0)
    for index in ops.range(0, item):
        total += as_float(ops)(index)
    put(total)


def counts_in_python(ops, item, put):
    count = 0
    for index in ops.range(0, item):
        count += 1
        put(index)
    put(count)


def counts_in_a_list(ops, item, put):
    turns = []
    for index in ops.range(0, item):
        turns.append(None)
        put(index)
    put(len(turns))


def counts_in_an_attribute(ops, item, put):
    state = SimpleNamespace(count=0)
    for index in ops.range(0, item):
        state.count += 1
        put(index)
    put(state.count)


def counts_deep_inside(ops, item, put):
    state = ({"count": np.zeros(1)},)
    for index in ops.range(0, item):
        state[0]["count"] += 1
        put(index)
    put(state[0]["count"][0])


def counts_in_a_closure(ops, item, put):
    def counter(count):
        def add(term):
            nonlocal count
            count += term
            return count

        return add

    add = counter(0)
    for index in ops.range(0, item):
        add(1)
        put(index)
    put(add(0))


def toggles(ops, item, put):
    is_odd = False
    for index in ops.range(0, item):
        is_odd = not is_odd
        put(index)
    put(float(is_odd))


def loops_in_a_generator(ops, item, put):
    def indices():
        for index in ops.range(0, item):
            yield index + 1

    for index in indices():
        put(index)


def returns_under_when(ops, item, put):
    def formula(math, item):
        with math.when(item > 3):
            return 2.0
        return 1.0

    put(ops.traced(formula, F32)(item))


def keeps_the_last_value(ops, item, put):
    last = item
    for index in ops.range(0, item):
        put(index)
        last = item + 1
    put(last)


def enumerates(ops, item, put):
    for count, _ in enumerate(ops.range(0, item)):
        put(count)


def draws_from_an_iterator(ops, item, put):
    numbers = itertools.count()
    for _ in ops.range(0, item):
        put(next(numbers))


def counts_in_an_iterator(ops, item, put):
    numbers = itertools.count()
    for index in ops.range(0, item):
        next(numbers)
        put(index)
    put(next(numbers))


def advances_a_generator_under_when(ops, item, put):
    def formula(math, item):
        state = {"terms": (term for term in (1, 2))}
        with math.when(item > 3):
            next(state["terms"])
        return item + next(state["terms"])

    put(ops.traced(formula, F32)(item))


def carries_in_a_closure(ops, item, put):
    def adder(total):
        def add(term):
            nonlocal total
            total += term
            return total

        return add

    add = adder(item)
    for index in ops.range(0, item):
        put(add(index))


def uses_the_index_afterwards(ops, item, put):
    for index in ops.range(0, item):
        put(index)
    put(index)


def uses_an_inner_value_afterwards(ops, item, put):
    for index in ops.range(0, item):
        doubled = 2 * index
    put(doubled)


def lists_the_loop(ops, item, put):
    for _ in list(ops.range(0, item)):
        put(1.0)


def breaks(ops, item, put):
    for index in ops.range(0, item):
        put(index)
        break


def assigns_under_when(ops, item, put):
    def formula(math, item):
        result = 1.0
        with math.when(item > 3):
            result = 2.0
        return result

    put(ops.traced(formula, F32)(item))


def leaks_from_when(ops, item, put):
    def formula(math, item):
        with math.when(item > 3):
            result = item + 1
        return result

    put(ops.traced(formula, F32)(item))


REFUSED = {
    sums_in_a_variable: "changes `total` in a device loop",
    counts_in_python: "changes `count`",
    counts_in_a_list: "changes `turns`",
    counts_in_an_attribute: "changes `state`",
    keeps_the_last_value: "changes `last`",
    counts_deep_inside: "changes `state`",
    counts_in_a_closure: "changes `add`",
    toggles: "changes `is_odd`",
    loops_in_a_generator: "cannot yield",
    returns_under_when: "cannot be left by `return`",
    enumerates: "must be written as `for index in ops.range",
    draws_from_an_iterator: "carries a Python value",
    counts_in_an_iterator: "an iterator in `numbers`",
    advances_a_generator_under_when: "an iterator in `state`",
    carries_in_a_closure: "changes `add`",
    uses_the_index_afterwards: "is used after it",
    uses_an_inner_value_afterwards: "is used after it",
    lists_the_loop: "must be written as",
    breaks: "cannot be left by `break`",
    assigns_under_when: "changes `result`",
    leaks_from_when: "is used after it",
    (lambda ops, item, put: put(1.0 if item > 3 else 2.0)): "cannot branch on a value",
    (lambda ops, item, put: put(max(item, 3))): "cannot branch on a value",
    (lambda ops, item, put: put(item * 0.5)): "takes 0.5 as s64",
    (lambda ops, item, put: put((item - 5) // 2)): "are for formulas",
    (lambda ops, item, put: put(item / 2)): "no such operator for s32",
    (lambda ops, item, put: put((item > 1) + (item > 2))): "no such operator for boolean",
    (lambda ops, item, put: put(ops.private_array(2)()[-1])): "the index is -1",
    (lambda ops, item, put: put(ops.private_array(2)()[item * 1.0 + as_float(ops)(item)])): "mixes",
    (lambda ops, item, put: ops.range(0, 9, item)): "step is .* but must be a constant",
    (lambda ops, item, put: put(ops.traced(lambda math, item: item + 2**40, F32)(item))): "cannot hold it",
    (lambda ops, item, put: put(len([put(index) for index in ops.range(0, item)]))): "must be written as",
    (lambda ops, item, put: ops.range(0, as_float(ops)(item))): "bounds must be integers",
    (lambda ops, item, put: put(ops.traced(lambda math, item: item < 2**31, F32)(item))): "compared with s32",
    (lambda ops, item, put: put(ops.traced(lambda math, item: item // -2, F32)(item))): "a divisor of s32",
    (lambda ops, item, put: put(item >> 64)): "a shift of s64",
}


@pytest.mark.parametrize(
    "compile_for",
    [lambda spec: compile_spirv(spec, Target(True, True, True)), lambda spec: compile_ptx(spec, (8, 0))],
    ids=["SPIR-V", "PTX"],
)
@pytest.mark.parametrize(("body", "message"), REFUSED.items(), ids=lambda each: getattr(each, "__name__", each))
def test_what_a_trace_would_get_wrong_is_refused(compile_for, body, message):
    with pytest.raises(TracingError, match=message):
        compile_for(spec_of(body))


def test_an_instruction_that_the_writer_lacks_is_named():
    def body(ops, item, put):
        put(
            ops.traced(lambda math, item: type(item)(math, math.builder.sdiv(item.node, item.node), item.dtype), F32)(
                item
            )
        )

    with pytest.raises(TracingError, match=r"no instruction for `.*sdiv i32"):
        compile_spirv(spec_of(body), Target(False, False, False))
