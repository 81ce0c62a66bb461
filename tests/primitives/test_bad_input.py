"""Bad input raises one of our errors, with the value and the rule, before anything is written."""

from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlet as pl
from primlet import InvalidArgumentError, MemoryDesc
from primlet.core.arrays.registry import KINDS

X = np.zeros((4, 16), np.float32)
DESC = MemoryDesc.of(X)
FUSED = pl.Attr(scales=("src", "dst"), post_ops=[pl.BinaryOp("select", DESC, condition=DESC)])


def sevens(shape=X.shape, dtype=np.float32):
    return np.full(shape, 7, dtype)


@contextmanager
def refused(message, untouched, error=InvalidArgumentError):
    with pytest.raises(error, match=message):
        yield
    assert_array_equal(untouched.numpy() if isinstance(untouched, pl.Memory) else untouched, 7)


def memory_of_sevens(engine, desc=DESC):
    memory = pl.Memory(desc, engine)
    memory.copy_from(sevens(desc.dims))
    return memory


def forward(engine, **options):
    return pl.SoftmaxForward(pl.SoftmaxForward.pd(engine, DESC, DESC, **options))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axis": 2}, "bad axis: it is 2 but must be an integer from -2 to 1"),
        ({"axis": None}, "bad axis: it is None"),
        ({"axis": -1.0}, "bad axis: it is -1.0"),
        ({"axis": [0, 1]}, "or a tuple of them"),
        ({"axis": (1, -1)}, "names a dimension twice"),
        ({"x": X[:2]}, r"dst has shape \(4, 16\) but must have src's \(2, 16\)"),
        ({"x": X[0]}, "inconsistent number of dimensions"),
        ({"x": np.zeros((1,) * 13)}, "bad number of dimensions 13"),
        *(({"x": x}, "unsupported datatype") for x in (X.astype(complex), None, "text", {}, DESC)),
        ({"x": [[1], [2, 3]]}, "a list cannot be read as an array"),
        ({"x": np.ma.masked_less(X, 0)}, "mask would be ignored"),
        ({"dtype": "float"}, "unsupported datatype: 'float' is not one of"),
        ({"inf_as_zero": X > 0}, "must be True or False"),
        ({"result_scale": "2"}, "result_scale is '2' but must be a real number"),
        ({"result_scale": X}, r"^result_scale is an array of shape \(4, 16\) but must be a real number$"),
        ({"temperature": X[:, 0] + 1}, r"extent 1 on the axis; one for each row is \(4, 1\)"),
        ({"result_scale": 10**400}, "result_scale is too large"),
        *(({"result_scale": scale}, "in f32 must be finite") for scale in (np.nan, -np.inf, 1e39)),
        *(({"dst_scale": scale}, "as it divides the result") for scale in (0, 1e-40)),
        ({"post_ops": pl.EltwiseOp("relu")}, "is an EltwiseOp but must be a list of post-ops"),
        ({"post_ops": [("mul", X)]}, "post-op 0 is a tuple but"),
        ({"post_ops": [pl.EltwiseOp("logsigmoid")]}, "use 'soft_relu' with alpha=-1$"),
        ({"post_ops": X}, "must be an EltwiseOp"),
        ({"post_ops": [pl.EltwiseOp("relu")] * 33}, "holds at most 32"),
        ({"post_ops": [pl.EltwiseOp("swish")]}, "swish uses alpha, so pass alpha="),
        ({"post_ops": [pl.BinaryOp("add", X[:, 0])]}, r"shape \(1, 4\) but must have dst's \(4, 16\), or 1"),
        ({"post_ops": [pl.BinaryOp("add", None)]}, "None is not an array of numbers"),
        ({"post_ops": [pl.BinaryOp("add", DESC)]}, "this MemoryDesc is not an array of numbers"),
        ({"engine": "abacus"}, "no engine named 'abacus'"),
        ({"engine": ["cpu"]}, "must be an Engine, its name or"),
        ({"impl": "abacus"}, "impl is 'abacus' but must be part of a name"),
        ({"stream": 3}, "stream is 3"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_function_refuses_even_after_a_sound_call_like_it(engine, arguments, message):
    pl.softmax(X, out=sevens(), engine=engine)
    out = sevens()
    with refused(message, out):
        pl.softmax(**{"x": X, "out": out, "engine": engine} | arguments)


@pytest.mark.parametrize(
    ("dy", "error", "message"),
    [
        (X[:, :3], InvalidArgumentError, "dimension dst:1 is inconsistent with diff_dst:1"),
        (X[None], InvalidArgumentError, "inconsistent number of dimensions"),
        (X.astype(np.float16), pl.UnimplementedError, "tensors dst and diff_dst have inconsistent datatypes"),
    ],
)
def test_a_gradient_must_fit_the_result(engine, dy, error, message):
    out = sevens()
    with refused(message, out, error):
        pl.softmax_backward(X, dy, out=out, engine=engine)


def test_an_output_type_that_nothing_writes_is_unimplemented(engine):
    out = sevens(dtype=np.int32)
    with refused("dst is s32 but must be one of", out, pl.UnimplementedError):
        pl.softmax(X, out=out, engine=engine)


def test_out_must_be_an_array():
    out = sevens().tolist()
    with refused("out is a list but must be an array or a Memory", out):
        pl.softmax(X, out=out)


def test_a_sum_needs_out():
    with pytest.raises(InvalidArgumentError, match="needs out="):
        pl.softmax(X, post_ops=[pl.SumOp()])


def test_a_read_only_output_is_refused_even_after_a_writable_one(engine):
    primitive, out = forward(engine), sevens()
    out.flags.writeable = False
    for call in (primitive, lambda x, out: pl.softmax(x, out=out, engine=engine)):
        call(X, sevens())
        with refused("the output is read-only", out):
            call(X, out)


def test_an_output_must_not_overlap_itself(engine):
    buffer = sevens(64)
    with refused("may overlap itself", buffer):
        pl.softmax(X, out=np.lib.stride_tricks.as_strided(buffer, X.shape, (4, 4)), engine=engine)


@pytest.mark.parametrize("shift", [-63, -16, 1, 63])
def test_overlap_is_refused_even_after_a_call_on_neighbours(engine, shift):
    buffer = memory_of_sevens(engine, MemoryDesc((192,), "f32"))

    def window(start):
        return pl.Memory(MemoryDesc(X.shape, "f32", offset0=start), engine, buffer=buffer)

    for call in (forward(engine), lambda x, out: pl.softmax(x, out=out)):
        for neighbour in (0, 128):
            call(window(64), window(neighbour))
        buffer.copy_from(sevens(192))
        with refused("bad parameter dst: it overlaps src", buffer):
            call(window(64), window(64 + shift))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda a: pl.softmax(a, out=a.T), "src"),
        (lambda a: pl.softmax(a, out=a[::-1]), "src"),
        (lambda a: pl.softmax(a.view(np.int32), out=a), "src"),
        (lambda a: pl.softmax(a.copy(), out=a, post_ops=[pl.BinaryOp("add", a[0])]), r"post_ops\[0\].operand"),
        (lambda a: pl.softmax_backward(a, a.copy(), out=a), "dst"),
        (lambda a: pl.softmax_backward(a.copy(), a[0], out=a), "diff_dst"),
    ],
)
def test_in_place_means_the_last_input_with_the_same_type_and_layout(call, name):
    square = sevens((4, 4))
    with refused(f"it overlaps {name};", square):
        call(square)


@pytest.mark.parametrize(("src", "dst"), [(np.s_[:, ::2], np.s_[:, 1::2]), (np.s_[:, :16], np.s_[:, 16:])])
def test_interleaved_views_do_not_overlap(src, dst):
    buffer = sevens((4, 32))
    pl.softmax(buffer[src], out=buffer[dst])
    assert_array_equal(buffer[src], 7)
    assert_array_equal(buffer[dst], 1 / 16)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"src": None}, r"bad number of inputs \(expected 3 got 2\): src is missing"),
        ({"dst": None}, r"bad number of outputs \(expected 1 got 0\)"),
        ({"src": X[:2]}, "inconsistent src and primitive mds"),
        ({"src": X.astype(np.float16)}, "src is .*'f16'.* but the primitive was made for .*'f32'"),
        ({"src": np.asfortranarray(X)}, "src is .*'ba'.* but the primitive was made for .*'ab'"),
        ({"dst": X[0].copy()}, "inconsistent dst and primitive mds"),
        ({"src_scale": None}, "pass src_scale="),
        ({"dst_scale": None}, "pass dst_scale="),
        ({"dst_scale": 0.0}, "bad parameter dst_scale"),
        ({"post_op_args": None}, r"\(expected 3 got 1\): post_ops\[0\].operand is missing"),
        ({"post_op_args": {1: (X, X)}}, r"post_ops\[0\].operand is missing"),
        ({"post_op_args": {0: X}}, r"post_ops\[0\].condition is missing"),
        ({"post_op_args": {0: (X, X[0])}}, r"inconsistent post_ops\[0\].condition and primitive mds"),
        ({"post_op_args": [X, X]}, "must map places in the chain to arrays"),
        ({"post_op_args": X}, "must map places in the chain to arrays"),
        ({"stream": []}, r"stream is \[\]"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_primitive_refuses_even_after_a_sound_call(engine, arguments, message):
    primitive, out = forward(engine, attr=FUSED), sevens()
    sound = {"src": X, "dst": sevens(), "src_scale": 1.0, "dst_scale": 1.0, "post_op_args": {0: (X, X)}}
    primitive(**sound)
    with refused(message, out):
        primitive(**sound | {"dst": out} | arguments)


@pytest.mark.parametrize("pd", [None, DESC, pl.SoftmaxForward.pd("cpu", DESC, DESC)])
def test_a_primitive_needs_its_own_kind_of_descriptor(pd):
    with pytest.raises(InvalidArgumentError, match=r"must come from SoftmaxBackward\.pd"):
        pl.SoftmaxBackward(pd)


@pytest.mark.engines("sycl")
def test_data_never_changes_device_unasked(engine):
    on_device, on_host = memory_of_sevens(engine), sevens()
    with refused(f"src on {engine.name}, dst on cpu; put them together", on_host):
        pl.softmax(on_device, out=on_host)
    with refused("operand on cpu", on_device):
        pl.softmax(on_device, out=on_device, post_ops=[pl.BinaryOp("add", X)])
    with refused(f"runs on cpu but src is on {engine.name}", on_host):
        pl.softmax(on_device, out=on_host, engine="cpu")
    with refused(f"runs on cpu but dst is on {engine.name}", on_device):
        forward("cpu")(X, on_device)


def test_an_absent_device_is_an_engine_error():
    out = sevens()
    with refused("no SYCL gpu number 99|the sycl engine needs", out, pl.EngineError):
        pl.softmax(X, out=out, engine="sycl:gpu:99")


@pytest.mark.parametrize(
    "call",
    [
        lambda tensor, out: pl.softmax(tensor, out=out),
        lambda tensor, out: pl.softmax_backward(X, tensor, out=out),
        lambda tensor, out: pl.softmax(X, out=out, post_ops=[pl.BinaryOp("add", 1), pl.PreluOp(tensor)]),
        lambda tensor, out: pl.softmax(X, out=tensor),
        lambda tensor, out: forward("cpu")(tensor, out),
    ],
)
def test_a_tensor_is_refused_while_autograd_tracks_it(call):
    torch = pytest.importorskip("torch")
    out = sevens()
    with torch.no_grad():
        call(torch.zeros(X.shape, requires_grad=True), sevens())
    with refused("tracked by autograd", out):
        call(torch.zeros(X.shape, requires_grad=True), out)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda torch: torch.zeros(2, 3).to_sparse_csr(),
        lambda torch: torch.nested.nested_tensor([torch.zeros(2), torch.zeros(3)]),
    ],
    ids=["sparse", "nested"],
)
def test_a_tensor_without_strides_is_refused_even_as_the_first_tensor_seen(monkeypatch, make):
    torch = pytest.importorskip("torch")
    monkeypatch.delitem(KINDS, torch.Tensor, raising=False)
    with pytest.raises(InvalidArgumentError, match="the tensor is"):
        pl.softmax(make(torch))
