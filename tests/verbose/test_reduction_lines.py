"""A reduction's verbose line is oneDNN's, also from a function whose result lacks the axes."""

import numpy as np

import primlet as pl


def test_the_line_has_both_shapes_at_full_rank(environment, printed):
    environment(PRIMLET_VERBOSE="1")
    chain = [pl.BinaryOp("add", np.ones(4, "f4"))]
    pl.reduce(np.ones((2, 3, 4), "f4"), "norm_lp_sum", 1, p=2, eps=7, post_ops=chain)
    assert printed()[-1].split(",")[5:-1] == [
        *("reduction", "jit:reduce", "undef", "src:f32::blocked:abc::f0 dst:f32::blocked:abc::f0"),
        *("attr-post-ops:binary_add:f32:4", "alg:reduction_norm_lp_sum p:2 eps:7", "2x3x4:2x1x4"),
    ]
