"""The TVM front, called directly and through the real apache-tvm-ffi."""

import sys

import numpy as np
import pytest

import primlet as pl
from primlet.compat import tvm
from tests.support import oracle
from tests.support.optional import import_peer
from tests.support.samples import noise

X = noise((2, 5, 12))
SOFTMAX, LOG_SOFTMAX = "tvm.contrib.cudnn.softmax.forward", "tvm.contrib.cudnn.log_softmax.forward"


@pytest.fixture
def ffi():
    ffi = import_peer("tvm_ffi")
    tvm.register()
    return ffi


@pytest.mark.parametrize("axis", range(-3, 3))
@pytest.mark.parametrize(("name", "alg"), [(SOFTMAX, oracle.ACCURATE), (LOG_SOFTMAX, oracle.LOG)])
def test_the_global_functions_write_into_tvms_tensors(ffi, name, alg, axis):
    x, y = X + 100, np.full_like(X, np.nan)
    assert ffi.get_global_func(name)(ffi.from_dlpack(x), ffi.from_dlpack(y), axis) is None
    oracle.assert_softmax(y, x, axis=axis, alg=alg)


def test_tvms_bf16_tensors_are_taken(ffi):
    torch = import_peer("torch")
    x = noise(X.shape, "bf16")
    y = np.full_like(x, np.nan)
    source, target = (ffi.from_dlpack(torch.from_numpy(each.view("i2")).view(torch.bfloat16)) for each in (x, y))
    ffi.get_global_func(SOFTMAX)(source, target, -1)
    oracle.assert_softmax(y, x)


def test_registering_again_replaces_the_functions_and_can_name_an_engine(ffi, engine):
    tvm.register(engine="abacus")
    with pytest.raises(tvm.TVMError, match="no engine named 'abacus'"):
        ffi.get_global_func(SOFTMAX)(X, X.copy(), -1)
    tvm.register(engine=engine)
    ffi.get_global_func(SOFTMAX)(X, y := np.full_like(X, np.nan), -1)
    oracle.assert_softmax(y, X)


def test_tvms_current_stream_is_passed_on(ffi):
    with ffi.use_raw_stream(ffi.device("cpu"), 5), pytest.raises(tvm.TVMError, match="stream is 5"):
        ffi.get_global_func(SOFTMAX)(X, X.copy(), -1)


@pytest.mark.parametrize("is_packed", [False, True], ids=["direct", "ffi"])
@pytest.mark.parametrize(
    ("x", "axis", "message"),
    [
        (X, 3, "axis is 3"),
        (X, -4, "axis is -4"),
        (X, 1.0, "axis is 1.0"),
        (np.ones((), "f4"), 0, "axis is 0"),
        (X[:1], 1, "must have x's type and shape"),
        (X.astype("f2"), 1, "must have x's type and shape"),
        (np.asfortranarray(X), 1, "x is .* must be contiguous"),
    ],
)
def test_a_mismatch_is_a_runtime_error_and_writes_nothing(ffi, is_packed, x, axis, message):
    function = ffi.get_global_func(SOFTMAX) if is_packed else tvm.softmax_forward
    function(X, X.copy(), 1)
    with pytest.raises(tvm.TVMError, match=message) as caught:
        function(x, y := np.full_like(X, np.nan), axis)
    assert isinstance(caught.value, RuntimeError)
    assert np.isnan(y).all()


def test_integers_and_a_strided_output_are_refused():
    with pytest.raises(tvm.TVMError, match="x is s8"):
        tvm.log_softmax_forward(X.astype("i1"), X.astype("i1"), 1)
    with pytest.raises(tvm.TVMError, match=r"y is .* must be contiguous"):
        tvm.log_softmax_forward(X, np.asfortranarray(X), 1)


def test_the_folded_extents_must_fit_in_32_bits():
    x = np.empty((0, 2**16, 2**15), "f4")
    with pytest.raises(tvm.TVMError, match=r"folds to \(1, 0, 2147483648, 1\)"):
        tvm.softmax_forward(x, x, 0)


def test_register_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm_ffi", None)
    with pytest.raises(pl.UnimplementedError, match="pip install apache-tvm-ffi"):
        tvm.register()
