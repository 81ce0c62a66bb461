"""Tensors and states of torch in which a kernel would crash, or go unseen. Each is refused, cold and warm."""

import functools

import pytest

import primlet as pl
from primlet.compat import cudnn, migraphx, tvm
from tests.support.optional import import_peer
from tests.support.oracle import assert_softmax
from tests.support.processes import run_script
from tests.support.samples import noise

pytestmark = pytest.mark.engines("cpu", "cuda")
SHAPE = 2, 5, 1, 3


def primitive(x, out):
    return softmax_primitive(str(out.device))(x, out)


@functools.cache
def softmax_primitive(engine):
    desc = pl.MemoryDesc(SHAPE, "f32")
    return pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, desc, desc))


def as_buffer(x, out):
    return pl.Memory(pl.MemoryDesc(SHAPE, "f32"), str(out.device), buffer=x)


ENTRIES = {
    "function": lambda x, out: pl.softmax(x),
    "out": lambda x, out: pl.softmax(out, out=x),
    "with a scale": lambda x, out: pl.softmax(x, scale=2.0),
    "bias": lambda x, out: pl.softmax(out, bias=x),
    "post-op": lambda x, out: pl.softmax(out, post_ops=[pl.BinaryOp("add", x)]),
    "primitive": primitive,
    "buffer": as_buffer,
    "copy_from": lambda x, out: as_buffer(out, out).copy_from(x),
    "cudnn": lambda x, out: cudnn.softmax_forward(1, 1, 1.0, x, 0.0, out),
    "migraphx": lambda x, out: migraphx.softmax(out, x),
    "tvm": lambda x, out: tvm.softmax_forward(x, out, 1),
}


@pytest.fixture
def torch():
    return import_peer("torch")


@pytest.fixture
def x(torch, engine):
    return torch.tensor(noise(SHAPE), device=engine.name)


@pytest.fixture(params=ENTRIES)
def call(request, x):
    """It has run on a sound tensor, so the next call is a repeat."""
    call = functools.partial(ENTRIES[request.param], out=x.clone())
    for _ in range(2):
        call(x.clone())
    return call


@pytest.mark.parametrize("offset", [0, 4])
@pytest.mark.parametrize("kept", [0, 0.5, 1], ids=["nothing", "half", "all but an element"])
def test_a_storage_that_is_too_small_is_refused(call, x, offset, kept):
    view = x.new_zeros(offset + x.numel())[offset:].view(SHAPE)
    view.untyped_storage().resize_(int(kept * (view.untyped_storage().nbytes() - 4)))
    with pytest.raises(pl.InvalidArgumentError, match=r"storage has \d+ bytes.*gather it"):
        call(view)


def test_a_view_that_ends_with_its_storage_and_an_empty_tensor_run(x):
    for _ in range(3):
        assert_softmax(pl.softmax(x[1:, :, :, 1:], 1).cpu().numpy(), noise(SHAPE)[1:, :, :, 1:], axis=1)
        assert pl.softmax(x.new_empty(0, 3)).shape == (0, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["fake", "wrapper", "zero", "meta"])
def test_a_tensor_without_memory_is_refused(torch, call, x, form):
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    make = {
        "fake": lambda: torch._subclasses.FakeTensorMode().from_tensor(x),
        "wrapper": lambda: Wrapper._make_wrapper_subclass(Wrapper, SHAPE, device=x.device),
        "zero": lambda: torch._efficientzerotensor(SHAPE, device=x.device),
        "meta": lambda: x.to("meta"),
    }
    with pytest.raises(pl.InvalidArgumentError, match="memory"):
        call(make[form]())


@pytest.mark.parametrize("transform", ["vmap", "grad", "functionalize"])
def test_the_wrappers_of_torch_func_are_refused(torch, call, x, transform):
    with pytest.raises(pl.InvalidArgumentError, match=r"no memory.*primlet\.torch"):
        getattr(torch.func, transform)(call)(x[None] if transform == "vmap" else x)


@pytest.mark.parametrize("mode", ["fake", "grad", "functionalize"])
@pytest.mark.parametrize("rows", [3, 1 << 19], ids=["small", "on huge pages"])
def test_a_real_input_whose_result_would_have_no_memory_is_refused(torch, x, mode, rows):
    real = x.new_zeros(rows, 4)
    pl.softmax(real)

    def attempt():
        if mode != "fake":
            return getattr(torch.func, mode)(lambda _: pl.softmax(real))(x)
        with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
            return pl.softmax(real)

    with pytest.raises(pl.InvalidArgumentError, match=r"no memory.*primlet\.torch"):
        attempt()
    assert (pl.softmax(real) == 0.25).all()


@pytest.mark.filterwarnings("ignore:.*might cause the trace to be incorrect", "ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", ["jit", "make_fx", "pre-dispatch", "symbolic"])
def test_a_tracer_is_refused(torch, call, x, tracer):
    make_fx = import_peer("torch.fx.experimental.proxy_tensor").make_fx
    trace = {
        "jit": lambda function: torch.jit.trace(function, x),
        "make_fx": lambda function: make_fx(function)(x),
        "pre-dispatch": lambda function: make_fx(function, pre_dispatch=True)(x),
        "symbolic": torch.fx.symbolic_trace,
    }
    with pytest.raises(pl.InvalidArgumentError, match=r"tracing.*primlet\.torch"):
        trace[tracer](lambda x: call(x))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_records_primlet_torch(x, pre_dispatch):
    make_fx, pt = import_peer("torch.fx.experimental.proxy_tensor").make_fx, import_peer("primlet.torch")
    graph = make_fx(lambda x: pt.softmax(x), pre_dispatch=pre_dispatch)(x.new_zeros(SHAPE))
    assert_softmax(graph(x).cpu().numpy(), noise(SHAPE))


def test_a_dual_is_refused_and_its_primal_is_not(torch, call, x):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x.clone(), x.clone())
        with pytest.raises(pl.InvalidArgumentError, match="drop its tangent"):
            call(dual)
        assert_softmax(pl.softmax(dual.detach()).cpu().numpy(), noise(SHAPE))


def test_a_mode_that_only_looks_on_is_no_obstacle(x):
    with import_peer("torch.utils.flop_counter").FlopCounterMode(display=False):
        result = pl.softmax(x)
    assert_softmax(result.cpu().numpy(), noise(SHAPE))


def test_a_front_refuses_a_tracked_tensor_while_it_logs(x):
    with pl.tracing("all"), pytest.raises(pl.InvalidArgumentError, match="tracked by autograd"):
        tvm.softmax_forward(x.clone().requires_grad_(), x, 1)


def test_a_memory_follows_its_tensors_storage(x):
    memory, storage = as_buffer(x, x), x.untyped_storage()
    values, byte_count = x.clone(), storage.nbytes()
    for _ in range(2):
        pl.softmax(memory, out=memory)
    storage.resize_(0)
    for attempt in memory.numpy, lambda: memory.copy_from(values), lambda: pl.softmax(memory, out=memory):
        with pytest.raises(pl.InvalidArgumentError, match="storage has 0 bytes"):
            attempt()
    storage.resize_(1000 * byte_count)
    x.copy_(values)
    pl.softmax(memory, out=memory)
    assert_softmax(x.cpu().numpy(), noise(SHAPE))


@pytest.mark.parametrize("write", [lambda memory: pl.softmax(memory, out=memory), lambda each: each.copy_from(each)])
def test_autograd_notices_a_write_through_a_memory(x, write):
    loss = (x.clone().requires_grad_() * x).sum()
    write(as_buffer(x, x))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.full
def test_torch_compile_runs_a_plain_function_between_its_graphs(torch, x):
    compiled = torch.compile(lambda x: pl.softmax(x * 0.5) * 1, backend="aot_eager")
    for _ in range(3):
        assert_softmax(compiled(x * 2).cpu().numpy(), noise(SHAPE))


@pytest.mark.full
def test_a_parameter_may_be_the_first_tensor_of_a_process(torch, engine):
    script = """
        import sys, torch, primlet as pl
        print(pl.softmax(torch.nn.Parameter(torch.zeros(4, device=sys.argv[1]), requires_grad=False)).tolist())
    """
    assert run_script(script, engine.name).strip() == str([0.25] * 4)
