"""Each comparison rule, from just inside and from just outside."""

import numpy as np
import pytest

from primlet.cli.reading.jobs import read_jobs

NAN, INF = np.nan, np.inf


def case(words):
    return (
        read_jobs([*words.split(), "10x20:10x1" if "--reduction" in words or "--binary" in words else "10x20"])
        .jobs[0]
        .case
    )


def passes(case, data, reference, got):
    """`data` is the main input, or for a norm the shift."""
    return case.passes(case.output_name, dict.fromkeys((*case.tensors, "src"), data), reference, got)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--softmax", 1.19e-6),
        ("--softmax --ddt=f64 --alg=LOGSOFTMAX", 5.96e-6),
        ("--softmax --dir=BWD_D --ddt=f16", 4.77e-6),
        ("--softmax --dir=BWD_D --alg=LOGSOFTMAX", 2.38e-5),
        ("--softmax --ddt=f16", 0),
        ("--softmax --dir=BWD_D --sdt=bf16", 0),
        ("--softmax --ddt=bf16 --attr-acc-mode=relaxed --alg=LOGSOFTMAX", 5 * 2**-7),
        ("--softmax --ddt=f8_e4m3 --attr-acc-mode=any", 0),
        ("--eltwise --alg=gelu_erf", 4e-6),
        ("--eltwise --alg=gelu_tanh", 4e-5),
        ("--eltwise --alg=tanh_dst", 4e-5),
        ("--eltwise --alg=tanh_dst --dir=BWD_D", 4e-6),
        ("--eltwise --dt=f8_e5m2", 2**-2),
        ("--eltwise --dt=s32", 0),
        ("--lnorm", 5e-7),
        ("--lnorm --dt=f32:bf16", 0.0328),
        ("--lnorm --dt=f32:bf16 --dir=BWD_DW", 5e-7),
        ("--lnorm --dt=f32:s8", 0.0655),
        ("--lnorm --dt=f64", 5e-7),
        ("--reduction --ddt=f16", 2**-10),
        ("--reduction --alg=norm_lp_sum", 5 * 2**-23),
        ("--reduction --ddt=s32", 0),
        ("--binary", 2**-23),
    ],
)
def test_thresholds(words, expected):
    assert case(words).threshold(case(words).output_name) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("words", "data", "reference", "right", "wrong"),
    [
        ("--softmax", 0, 0.5, 0.5 + 5e-7, 0.5 + 7e-7),
        ("--softmax", 0, 0.5, 0.5, NAN),
        ("--softmax", 0, 1e-6, 2e-6, 3e-6),
        ("--softmax", 0, 1e-3, 1e-3 + 1e-7, 1e-3 + 2e-7),
        ("--softmax --ddt=f16", 0, 0.5001, 0.5, 0.5 + 2**-11),
        ("--softmax --ddt=f16", 0, -1e6, -INF, INF),
        ("--softmax --ddt=u8", 0, 2.500008, 2, 4),
        ("--softmax --ddt=u8", 0, 2.50002, 3, 2),
        ("--softmax --ddt=f8_e4m3", 0, 1.0625001, 1, 1.25),
        ("--softmax --ddt=f8_e4m3", 0, 1.063, 1.125, 1),
        ("--softmax --attr-post-ops=relu", 0, 0.5, 0.5 + 1.9e-5, 0.5 + 2.1e-5),
        ("--softmax --attr-post-ops=relu", 0, 100, 100 + 7e-4, 100 + 9e-4),
        ("--softmax --attr-scales=dst:common:2", 0, 100, 100 + 9e-4, 100 + 11e-4),
        ("--softmax --attr-post-ops=add:f32", 0, 0.125, 0.125 + 3e-6, 0.125 + 5e-6),
        ("--softmax --attr-post-ops=max:f32", 0, 0.125, 0.125, 0.125 + 3e-6),
        ("--softmax --attr-post-ops=add:f32 --ddt=f16", 0, 1, 1.004, 1.006),
        ("--eltwise", 0, 2**-10, 2**-10 + 3e-9, 2**-10 + 1e-7),
        ("--eltwise --attr-post-ops=max:f32", 0, 2**-10, 2**-10 + 3e-6, 2**-10 + 5e-6),
        ("--eltwise --alg=gelu_erf", -3, -(2**-8), 3e-6 - 2**-8, 5e-6 - 2**-8),
        ("--eltwise --alg=gelu_erf", 0.01, 2**-8, 2**-8, 3e-6 + 2**-8),
        ("--eltwise --alg=log", -1, NAN, NAN, 0),
        ("--lnorm", 1, 2**-4, 2**-4 + 3e-8, 2**-4 + 4e-8),
        ("--lnorm --flags=H", 1, 2**-4, 2**-4 + 4e-7, 2**-4 + 5e-7),
        ("--reduction", 0, 1, 1 + 2**-23, 1 + 2**-22),
        ("--binary --alg=DIV", 0, 2**-4, 2**-4 + 1e-7, 2**-4 + 2e-7),
        ("--binary --alg=MUL", 0, 2**-4, 2**-4, 2**-4 + 1e-7),
    ],
)
def test_a_point_passes_or_fails(words, data, reference, right, wrong):
    with np.errstate(all="ignore"):
        verdicts = passes(case(words), np.full(2, data), np.full(2, float(reference)), np.array([right, wrong]))
    assert verdicts.tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "got", "verdict"), [("", NAN, False), ("--dt=f16", NAN, True), ("--dt=s8", 7, True)]
)
def test_a_nan_reference_passes_only_where_the_case_can_make_one(options, got, verdict):
    with np.errstate(all="ignore"):
        assert passes(case(f"--eltwise {options}"), np.zeros(1), np.full(1, NAN), np.full(1, got)) == verdict


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("--softmax", 120),
        ("--softmax --ddt=s8", 190),
        ("--softmax --dir=BWD_D", 60),
        ("--eltwise", 130),
        ("--lnorm --dt=f32:u8", 120),
        ("--reduction", 60),
        ("--binary --alg=EQ", 198),
    ],
)
def test_how_many_zeros_are_trusted(words, count):
    assert case(words).most_zeros(200) == count
