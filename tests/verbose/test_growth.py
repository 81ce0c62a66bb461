"""Memory levels off while lines are printed, as it does without them."""

import gc
import sys

import numpy as np
import pytest

import primlet as pl

X = np.zeros((4, 16), np.float32)


@pytest.mark.parametrize("tokens", ["none", "dispatch", "check", "profile_create", "all"])
def test_no_object_is_kept_for_an_option_that_has_left_the_cache(tokens, capsys):
    def objects_after(alphas):
        with pl.tracing(tokens):
            for alpha in alphas:
                pl.eltwise(X, "relu", alpha=alpha)
        capsys.readouterr()
        gc.collect()
        return sys.getallocatedblocks()

    capacity = pl.get_primitive_cache_capacity()
    pl.set_primitive_cache_capacity(8)
    try:
        before, after = objects_after(range(2, 82)), objects_after(range(82, 282))
    finally:
        pl.set_primitive_cache_capacity(capacity)
    assert after - before < 400
