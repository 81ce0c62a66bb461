"""What the variables, `set_verbose` and `tracing` switch on."""

import re
import time
from contextlib import suppress

import numpy as np
import pytest

import primlet as pl
from primlet.verbose import events

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = np.zeros((2, 3), np.float32)
DESC = pl.MemoryDesc.of(X)
CHECKS = {"create:check", "exec:check"}
LEVEL_1 = {"error", "warning", "exec"}
EVERYTHING = LEVEL_1 | CHECKS | {"create:cache", "create:dispatch"}


@pytest.fixture
def heard(printed):
    """Call it to cause one event of each kind, and learn which were printed."""

    def cause_all():
        backward = pl.SoftmaxBackward(pl.SoftmaxBackward.pd("cpu", DESC, DESC, DESC, impl="ref"))
        backward(X, X, np.empty_like(X), src_scale=1.0)
        with suppress(pl.InvalidArgumentError):
            pl.softmax(X, axis=2)
        events.error("softmax", "it failed")
        events.warning("softmax", "it may fail")
        return {re.sub("_hit|_miss", "", line.split(",")[3]) for line in printed()}

    return cause_all


TOKENS = {
    "error": {"error"},
    "warn": {"error", "warning"},
    "check": {"error"} | CHECKS,
    "dispatch": {"error", "create:dispatch"},
    "profile_create": {"error", "create:cache"},
    "profile_exec": {"error", "exec"},
    "profile": {"error", "create:cache", "exec"},
    "1": LEVEL_1,
    "2": LEVEL_1 | {"create:cache"},
    "3": {"error"},
    "all": EVERYTHING,
    "-1": EVERYTHING,
    "none": set(),
    "0": set(),
    "all,none": set(),
    "all,0,dispatch": {"create:dispatch"},
    "Warn, CHECK,": {"error", "warning"} | CHECKS,
    "debuginfo=255,profile_externals": {"error"},
    "filter=softmax": {"error"},
    "all,filter=oftm": EVERYTHING,
    "all,filter=primitive": EVERYTHING,
    "all,filter=eltwise|^softmax$": EVERYTHING,
    "all,filter=eltwise": EVERYTHING - {"create:cache", "exec"},
    "all,filter=softmax,filter=graph": EVERYTHING - {"create:cache", "exec"},
    "filter=nothing,all,filter=softmax": EVERYTHING,
    "all,filter=nothing": set(),
    "all,filter=(": EVERYTHING,
    "all,filter=a{99999999999999999999}": EVERYTHING,
}


@pytest.mark.parametrize(("tokens", "expected"), TOKENS.items())
def test_tokens_in_the_variable(environment, heard, tokens, expected):
    environment(PRIMLET_VERBOSE=tokens)
    assert heard() == expected


@pytest.mark.parametrize(("tokens", "expected"), TOKENS.items())
def test_tokens_in_a_tracing_block(heard, tokens, expected):
    with pl.tracing(tokens):
        assert heard() == expected
    assert heard() == set()


@pytest.mark.parametrize(
    "variables", [{}, {"PRIMLET_VERBOSE": "", "DNNL_VERBOSE": ""}, {"DNNL_VERBOSE_TIMESTAMP": "1"}]
)
def test_nothing_is_printed_by_default_not_even_errors(environment, heard, variables):
    environment(**variables)
    assert heard() == set()


@pytest.mark.parametrize(
    ("primlet", "onednn", "dnnl", "prefixes"),
    [
        ("1", "0", "0", ["primlet_verbose"]),
        ("0", "1", "1", []),
        ("", "1", "0", ["onednn_verbose"]),
        ("", "0", "1", []),
        ("", "", "1", ["onednn_verbose"]),
    ],
)
def test_the_first_variable_that_is_set_decides_and_gives_the_prefix(
    environment, printed, primlet, onednn, dnnl, prefixes
):
    environment(PRIMLET_VERBOSE=primlet, ONEDNN_VERBOSE=onednn, DNNL_VERBOSE=dnnl)
    pl.softmax(X)
    assert [line.split(",v1,primitive,exec,")[0] for line in printed()] == prefixes


def test_a_variable_is_read_once(monkeypatch, heard):
    monkeypatch.setenv("PRIMLET_VERBOSE", "all")
    assert heard() == set()


@pytest.mark.parametrize("library", ["PRIMLET", "ONEDNN", "DNNL"])
def test_a_timestamp_is_milliseconds_since_the_epoch_with_six_decimals(environment, printed, monkeypatch, library):
    environment(PRIMLET_VERBOSE="all", **{f"{library}_VERBOSE_TIMESTAMP": "1"})
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.5)
    pl.softmax_backward(X, X, impl="ref")
    assert [line.split(",")[2:4] for line in printed()] == [["1800000000500.000000", "primitive"]] * 3


@pytest.mark.parametrize("value", ["0", "00", "", "no"])
def test_a_timestamp_needs_a_number_other_than_0(environment, printed, value):
    environment(PRIMLET_VERBOSE="1", PRIMLET_VERBOSE_TIMESTAMP=value)
    pl.softmax(X)
    assert [line.split(",")[2] for line in printed()] == ["primitive"]


def test_unknown_tokens_earn_one_warning_and_the_rest_still_apply(environment, heard):
    with pytest.warns(UserWarning, match="DNNL_VERBOSE: ignoring unknown 'loud', 'yes'; use none, error") as caught:
        environment(DNNL_VERBOSE="loud,dispatch,yes")
    assert len(caught) == 1
    assert heard() == {"error", "create:dispatch"}


def test_the_warning_of_a_tracing_block_points_at_its_caller():
    with pytest.warns(UserWarning, match="tracing: ignoring unknown 'loud'") as caught, pl.tracing("loud"):
        pl.softmax(X)
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("level", [0, 1, 2, np.int64(1)])
def test_set_verbose_overrides_the_variable(environment, heard, level):
    environment(PRIMLET_VERBOSE="all,filter=eltwise")
    pl.set_verbose(level)
    assert heard() == TOKENS[str(level)]


@pytest.mark.parametrize("level", [-1, 3, "1", "all", 1.0, None])
def test_set_verbose_takes_only_0_1_and_2(heard, level):
    with pytest.raises(pl.InvalidArgumentError, match="must be 0, 1 or 2"):
        pl.set_verbose(level)
    assert heard() == set()


@pytest.mark.parametrize("tokens", [None, ["dispatch", "profile"], 1.0])
def test_tracing_takes_one_string(tokens):
    with pytest.raises(pl.InvalidArgumentError, match="must be one string"), pl.tracing(tokens):
        pass


def test_tracing_blocks_nest_and_end_on_an_exception(environment, heard):
    environment(PRIMLET_VERBOSE="warn")
    with pl.tracing():
        with suppress(KeyError), pl.tracing("none"):
            assert heard() == set()
            raise KeyError
        assert heard() == EVERYTHING
    assert heard() == TOKENS["warn"]


def test_blocks_of_two_threads_may_end_in_any_order(heard):
    first, second = pl.tracing("check"), pl.tracing("dispatch")
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert heard() == TOKENS["dispatch"]
    assert heard() == set()
