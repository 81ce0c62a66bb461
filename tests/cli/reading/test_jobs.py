"""benchdnn's option grammar, and which cases are skipped."""

import dataclasses
import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primlet as pl
from primlet.cli.case import Tensor
from primlet.cli.drivers.registry import DRIVERS
from primlet.cli.reading.jobs import read_jobs
from primlet.cli.reading.options import FILTERS, GLOBALS


def jobs(words):
    return read_jobs(words.split()).jobs


def commands(words):
    return [job.command for job in jobs(words)]


def test_the_defaults():
    softmax, eltwise = (job.case for job in jobs("--softmax --sdt=bf16 2x3 --eltwise 2x3"))
    assert (softmax.prop_kind, softmax.alg, softmax.axes) == ("forward_training", "softmax_accurate", (1,))
    assert (softmax.input, softmax.output, softmax.in_place) == (Tensor("bf16", "abx"), Tensor("f32", "any"), False)
    assert (eltwise.alg, eltwise.alpha, eltwise.beta, eltwise.input) == ("relu", 0, 0, Tensor("f32", "abx"))


def test_lists_nest_in_a_fixed_order_whatever_order_they_are_given_in():
    lists = {
        "dir": "FWD_I,BWD_D",
        "sdt": "f16,bf16",
        "ddt": "f16,bf16",
        "stag": "ab,ba",
        "dtag": "ab,ba",
        "alg": "softmax_log,LogSoftmax",
        "axis": "0,2",
        "mb": "1,2",
        "attr-post-ops": "abs,exp",
        "inplace": "true,0",
    }
    words = " ".join(f"--{name}={values}" for name, values in reversed(lists.items()))
    product = itertools.product(*([f"--{name}={each}" for each in values.split(",")] for name, values in lists.items()))
    assert commands(f"--softmax {words} 4x5") == [" ".join(["--softmax", *each, "4x5"]) for each in product]


def test_options_stick_until_emptied_or_reset():
    assert commands("--softmax --axis=0 --sdt=f16 1x1 2x2 --axis= 3x3 --reset 4x4") == [
        "--softmax --sdt=f16 --axis=0 1x1",
        "--softmax --sdt=f16 --axis=0 2x2",
        "--softmax --sdt=f16 3x3",
        "--softmax 4x4",
    ]


def test_reset_clears_the_filters_and_keeps_the_global_options():
    (job,) = jobs("--mode=P -v2 --softmax --match=nothing --skip-impl=jit --impl=ref --reset 2x3")
    assert (job.mode, job.verbosity, job.impl, job.skip_impl) == ("P", 2, (), ())


def test_an_empty_item_in_an_attribute_list_is_the_case_without_it():
    assert [job.case.attr.scale("src") for job in jobs("--softmax --attr-scales=,src:common:2 2x3")] == [None, 2]


def test_a_norms_flags_may_be_empty_and_its_types_and_tags_come_in_pairs():
    cases = [job.case for job in jobs("--lnorm --dt=bf16,f32:s8 --tag=axb --flags=,MC 2x3")]
    assert [(case.input.dtype, case.output.dtype, case.flags) for case in cases] == [
        *[("bf16", "bf16", ""), ("bf16", "bf16", "CM")],
        *[("f32", "s8", ""), ("f32", "s8", "CM")],
    ]
    assert (cases[0].input.tag, cases[0].output.tag) == ("axb", "any")


def test_a_shorter_second_shape_gains_ones_at_its_end():
    reduction, binary = (
        job.case for job in jobs('--reduction --alg=reduction_MEAN 2x3x4:2n"a:b*1" --binary 2x1x4:1x3')
    )
    assert (reduction.alg, reduction.axes, reduction.output_dims) == ("reduction_mean", (1, 2), (2, 1, 1))
    assert (binary.dims_of("src1"), binary.output_dims) == ((1, 3, 1), (2, 3, 4))


def test_mb_replaces_the_first_extent():
    assert [job.case.dims for job in jobs("--eltwise --mb=0,7 2x3")] == [(2, 3), (7, 3)]


def test_match_searches_the_command_line_and_drops_the_rest_uncounted():
    found = jobs("--softmax --match=f16.*_nkeep --sdt=f32,f16 2x3_ndrop 4x5_nkeep")
    assert [(job.index, job.command) for job in found] == [(0, "--softmax --sdt=f16 4x5_nkeep")]


def test_backward_takes_the_layout_of_dst_from_dtag_or_else_stag():
    first, second = (job.case for job in jobs("--softmax --dir=BWD_D --sdt=f16 --stag=axb --dtag=any,abx 2x3x4"))
    assert tuple(first.tensors.values()) == (Tensor("f32", "axb"), Tensor("f32", "any"), Tensor("f16", "any"))
    assert second.input == Tensor("f32", "abx")


def test_each_cases_command_line_asks_for_that_case_again():
    for job in jobs(
        "--mode=P --eltwise --skip-impl=ref --alg=elu_dst,pow --alpha=0,2 --mb=3 --attr-dropout=,0.5:1 2x3"
    ):
        assert jobs(job.command) == [dataclasses.replace(job, index=0)]


def test_a_sample_is_seeded_and_its_rest_is_skipped():
    def chosen(options):
        found = jobs(f"--eltwise {options} --mb={','.join(map(str, range(1, 1001)))} 1x2")
        assert {job.skip_reason for job in found} == {None, "not in the sample"}
        return {job.case.dims for job in found if not job.skip_reason}

    assert 70 < len(chosen("--sample=0.1")) < 130
    assert chosen("--sample=0.1") == chosen("--sample=0.1 --mode=P") != chosen("--sample=0.1 --seed=1")
    assert chosen("--sample=0.1") < chosen("--sample=0.2")


def test_range_keeps_the_indices():
    assert [(job.index, job.case.dims) for job in jobs("--eltwise --range=1:3 5 6 7 8")] == [(1, (6,)), (2, (7,))]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--softmax --max-elements=23", "over --max-elements"),
        ("--softmax --max-elements=24", None),
        ("--softmax --ddt=f4_e2m1", "the engine has no f4_e2m1"),
        ("--softmax --inplace=true --sdt=f16", "in place with two types"),
        ("--softmax --inplace=true --dtag=axb", "in place with two layouts"),
        ("--softmax --inplace=true --dtag=abc", None),
        ("--softmax --attr-post-ops=relu+sum", "sum or prelu post-op"),
        ("--eltwise --attr-post-ops=prelu", "sum or prelu post-op"),
        ("--eltwise --alg=round --dt=f16", "round is forward and f32 only"),
        ("--eltwise --alg=round --dir=BWD_D", "round is forward and f32 only"),
        ("--eltwise --alg=round", None),
        ("--eltwise --alg=clip_v2_dst --alpha=1", "a clip needs alpha <= beta"),
        ("--eltwise --alg=elu_dst --alpha=-1", "this gradient from dst needs alpha >= 0"),
        ("--eltwise --alg=elu --alpha=-1", None),
        ("--eltwise --alg=abs --dt=s8", "integers take only relu, linear and clip"),
        ("--eltwise --alg=relu_dst --dt=s8", None),
        ("--eltwise --inplace=true --dir=BWD_D", "in place backward from src"),
        ("--eltwise --inplace=true --dir=BWD_D --alg=relu_dst", None),
        ("--lnorm --inplace=true --dt=f32:bf16", "in place with two types"),
        ("--lnorm --inplace=true --tag=abx:axb", "in place with two layouts"),
        ("--lnorm --inplace=true --dt=bf16 --tag=axb", None),
        ("--lnorm --dir=BWD_D --dt=f32:s8", "integers have no gradient"),
        ("--reduction --alg=norm_lp_max --sdt=s8", "a norm of integers"),
        ("--reduction --alg=norm_lp_max --p=0.5", "a norm needs p >= 1"),
        ("--reduction --p=0 --attr-post-ops=sum", None),
        ("--reduction --attr-post-ops=prelu", "prelu post-op"),
        ("--binary --inplace=true --attr-post-ops=sum", "in place with a sum post-op"),
        ("--binary --inplace=true --ddt=s8", "in place with two types"),
    ],
)
def test_what_is_skipped(words, reason):
    problem = "2x3x4:2" if words.startswith(("--reduction", "--binary")) else "2x3x4"
    assert [job.skip_reason for job in jobs(f"{words} {problem}")] == [reason]


def test_f64_is_skipped_only_on_a_device_without_it():
    (job,) = jobs("--eltwise --dt=f64 2x3")
    arc = SimpleNamespace(device=pl.DeviceInfo("sycl", "Arc", "gpu", has_f64=False))
    assert (job.skip_reason, job.case.skip_reason({"engine": arc})) == (None, "the engine has no f64")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--softmax", "no problem is named"),
        ("2x3", "needs --softmax or --eltwise"),
        ("--conv 2x3", "'--conv' is not a driver"),
        ("--softmax --axsi=1 2x3", "unknown option '--axsi' for --softmax; did you mean --axis"),
        ("--softmax --alpha=1 2x3", "unknown option '--alpha'"),
        ("--softmax --axis 1 2x3", "--axis needs its value after '='"),
        ("--softmax --axis=-1 2x3", "--axis: '-1' is not a whole number"),
        ("--softmax --sdt=float 2x3", "--sdt: 'float' is not one of f64, f32"),
        ("--softmax --match=( 2x3", "is not a regular expression"),
        ("--softmax --sample=5 2x3", "is not a number from 0 to 1"),
        ("--softmax --jobs=0 2x3", "is not a count from 1"),
        ("--softmax --engine=tpu 2x3", "no engine named 'tpu'"),
        ("--softmax --attr-post-ops=rellu 2x3", "'rellu' is not a post-op"),
        ("--softmax 2,3", "is not a shape"),
        ("--softmax --dir=BWD_DW 2x3", "'BWD_DW' is not one of FWD_D"),
        ("--lnorm --flags=CS 2x3", "--flags: 'CS' is not made of the letters G, C, H and M"),
        ("--lnorm --dt=f32:s8:u8 2x3", "is not of the form TYPE"),
        ("--lnorm --stat_tag=any, 2x3", "has an empty item"),
        ("--reduction 2x3", "is not of the form SRC_SHAPE:DST_SHAPE"),
        ("--reduction --inplace=true 2x3:2x1", "unknown option '--inplace'"),
        (f"--softmax --mb={'1,' * 1000}1 --axis={'1,' * 1000}1 2x3", "one run holds at most"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_command_line_is_refused_with_its_cause(words, message):
    with pytest.raises(pl.InvalidArgumentError, match=message):
        jobs(words)


_NAMES = [
    option.name
    for option in itertools.chain(*(each.options for each in DRIVERS.values()), FILTERS, GLOBALS)
    if option.name != "engine"
]
_PIECES = "f32 s8 abx add select sum linear src dst common per_oc true 0 1 0.5 -2 1e99 inf nan : : + , . x n"
_VALUES = st.lists(st.sampled_from(_PIECES.split()) | st.text(max_size=2), max_size=6).map("".join)


@settings(max_examples=300)
@given(st.sampled_from(list(DRIVERS)), st.builds("--{}={}".format, st.sampled_from(_NAMES), _VALUES) | _VALUES)
def test_any_word_is_read_or_raises_our_error(driver, word):
    try:
        found = read_jobs([f"--{driver}", word, "2x3:2x1" if driver in ("reduction", "binary") else "2x3"]).jobs
    except pl.InvalidArgumentError:
        return
    assert all(job.case.driver == driver for job in found)
