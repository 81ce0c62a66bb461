"""What every front has: a translation that is cached, any kind of array, and documented names."""

import importlib
import pickle
from unittest import mock

import numpy as np
import pytest

import primlet as pl
from primlet.compat import baracuda, miopen
from primlet.primitives.call_cache import call_cache
from tests.support import oracle
from tests.support.optional import import_peer
from tests.support.samples import noise

X = noise((2, 5, 3, 4))


@pytest.fixture
def dispatch():
    """It counts the dispatches, from an empty cache."""
    capacity = pl.get_primitive_cache_capacity()
    pl.set_primitive_cache_capacity(capacity)
    with mock.patch.object(pl.PrimitiveDesc, "_first", wraps=pl.PrimitiveDesc._first) as spy:
        yield spy
    pl.set_primitive_cache_capacity(capacity)


def test_new_arrays_and_a_new_alpha_need_no_new_dispatch(dispatch):
    for alpha in 2.0, 3.0, 4.0:
        miopen.softmax_forward(alpha, X.copy(), 0, y := np.full_like(X, np.nan))
        oracle.assert_softmax(y, X, axis=1, src_scale=alpha)
    assert dispatch.call_count == 1


def test_a_plan_that_is_selected_again_needs_no_new_dispatch(dispatch):
    for _ in range(2):
        desc = baracuda.UnaryParamDescriptor(baracuda.UnaryKind.POWI, X.shape, "f32", (2, 0))
        baracuda.UnaryParamPlan.select(desc).run(X, y := np.full_like(X, np.nan))
        np.testing.assert_array_equal(y, X * X)
    assert dispatch.call_count == 1


@pytest.mark.parametrize("capacity", [0, 2])
def test_the_primitive_caches_capacity_bounds_the_translations(dispatch, capacity):
    pl.set_primitive_cache_capacity(capacity)
    for beta in range(1, 6):
        miopen.softmax_forward(2, X, beta, y := np.ones_like(X))
        oracle.assert_softmax(y, X, axis=1, src_scale=2, post_ops=[pl.SumOp(beta)], old=np.ones_like(X))
        assert max(len(call_cache._bindings), len(call_cache._entries)) <= capacity


def test_torch_tensors_and_memory_objects_are_taken_and_tracked_tensors_refused():
    torch = import_peer("torch")
    x, y = torch.from_numpy(X), pl.Memory(pl.MemoryDesc(X.shape, "f32", "nhwc"))
    miopen.softmax_forward(1, x, 0, y)
    oracle.assert_softmax(y.numpy(), X, axis=1)
    with pytest.raises(miopen.BadParmError, match="autograd"):
        miopen.softmax_forward(1, x.requires_grad_(), 0, y)


@pytest.mark.parametrize("front", ["miopen", "cudnn", "tvm", "migraphx", "baracuda"])
def test_public_names_have_docstrings_and_errors_are_primlets(front):
    module = importlib.import_module(f"primlet.compat.{front}")
    for name in module.__all__:
        value = getattr(module, name)
        assert value.__doc__
        assert not value.__doc__.startswith(f"{name}(")
        if isinstance(value, type) and issubclass(value, Exception):
            assert issubclass(value, pl.Error)


@pytest.mark.parametrize("error", [baracuda.BufferTooSmall(6, 5), baracuda.CutlassInternal(9)], ids=repr)
def test_an_error_with_fields_can_cross_between_processes(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), vars(copy), str(copy)) == (type(error), vars(error), str(error))
