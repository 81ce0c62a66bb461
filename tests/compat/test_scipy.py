"""The SciPy front under SciPy's own tests, and beside SciPy where those do not look."""

import contextlib
import itertools
import warnings
from inspect import signature

import numpy as np
import pytest

import primlet as pl
from primlet.compat import scipy as ours
from tests.support.optional import import_peer

special = import_peer("scipy.special")
INF, NAN = np.inf, np.nan


def scipys_test_module():
    """Its marks are for SciPy's own conftest.py, and --strict-markers would refuse them."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)
        patch.setattr(pytest, "mark", pytest.MarkGenerator(_ispytest=True))
        return import_peer("scipy.special.tests.test_logsumexp")


def cases_of(test):
    """The keywords of each of its parametrised calls."""
    choices = []
    for mark in getattr(test, "pytestmark", ()):
        if mark.name == "parametrize":
            names, rows = mark.args[0].replace(" ", "").split(","), mark.args[1]
            choices.append([dict(zip(names, row if len(names) > 1 else [row])) for row in rows])
    return [{name: value for each in chosen for name, value in each.items()} for chosen in itertools.product(*choices)]


SCIPYS = scipys_test_module()
SCIPYS_TESTS = {
    f"{title}.{name}": getattr(group(), name)
    for title, group in vars(SCIPYS).items()
    if title.startswith("Test")
    for name in vars(group)
    if name.startswith("test_")
}


class ComplexInputError(Exception):
    """Ends one of SciPy's tests at its first complex call, which we have refused."""


@pytest.fixture
def calls(monkeypatch):
    """Points SciPy's tests at our functions, and lists their calls."""
    made = []

    def redirected(function):
        def call(*arguments, **keywords):
            made.append(function)
            if not any(map(np.iscomplexobj, [*arguments, *keywords.values()])):
                return function(*arguments, **keywords)
            with pytest.raises(pl.InvalidArgumentError, match=r"is complex\d+ but must be real"):
                function(*arguments, **keywords)
            raise ComplexInputError

        return call

    for name in ours.__all__:
        monkeypatch.setattr(SCIPYS, name, redirected(getattr(ours, name)))
    return made


def test_scipys_tests_are_found():
    assert {name.partition(".")[0] for name in SCIPYS_TESTS} == {"TestLogSumExp", "TestSoftmax", "TestLogSoftmax"}


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")
@pytest.mark.parametrize("name", SCIPYS_TESTS)
def test_scipys_own_tests_pass_for_real_input_and_complex_input_is_refused(calls, name):
    test = SCIPYS_TESTS[name]
    fixtures = {"xp": np, "devices": ["cpu"]}
    fixtures = {key: fixtures[key] for key in fixtures.keys() & signature(test).parameters}
    for case in cases_of(test):
        calls.clear()
        with contextlib.suppress(ComplexInputError):
            test(**case, **fixtures)
        assert calls


@pytest.mark.parametrize("name", ours.__all__)
def test_the_signatures_are_scipys(name):
    def parameters(module):
        return [(each.name, each.kind, each.default) for each in signature(getattr(module, name)).parameters.values()]

    assert parameters(ours) == parameters(special)


def assert_as_scipy(name, *arguments, **keywords):
    with np.errstate(all="ignore"):
        expected = getattr(special, name)(*arguments, **keywords)
    with np.errstate(all="raise"):
        actual = getattr(ours, name)(*arguments, **keywords)
    assert type(actual) is type(expected)
    for found, wanted in zip(actual, expected) if isinstance(expected, tuple) else [(actual, expected)]:
        assert type(found) is type(wanted)
        bound = 16 * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(found, wanted, rtol=bound, atol=bound, strict=True)


def only_in_full(*values):
    """Each has kernels of its own to compile."""
    return [pytest.param(each, marks=pytest.mark.full) for each in values]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("axis", [None, np.int64(-1), *only_in_full(0, 1, (0, 2), ())], ids=str)
def test_axes(axis):
    a, b = noise(2, 3, 4), abs(noise(3, 1, seed=1)) * [[1], [-4], [0]]
    assert_as_scipy("softmax", a, axis)
    assert_as_scipy("log_softmax", a, axis)
    for weights, keepdims, return_sign in itertools.product([None, b], [False, True], [False, True]):
        assert_as_scipy("logsumexp", a, axis, weights, keepdims, return_sign)


@pytest.mark.parametrize("dtype", ["f4", ">f8", *only_in_full("f2", "i1", "i2", "i8")])
def test_result_types(dtype):
    a = np.array([1, 2, 4], dtype)
    for name in ours.__all__:
        assert_as_scipy(name, a)
    for b in 2, 0.5, np.float32(2), [1, 2, 3]:
        assert_as_scipy("logsumexp", a, b=b, return_sign=True)


def test_numbers_and_empty_arrays():
    for name in ours.__all__:
        assert_as_scipy(name, 3.0)
    assert_as_scipy("logsumexp", 3.0, b=[1, 2], keepdims=True)
    assert_as_scipy("logsumexp", 3.0, keepdims=True)
    for axis, b in itertools.product([0, 1], [None, 2.0]):
        assert_as_scipy("logsumexp", np.zeros((0, 3)), axis, b, return_sign=True)


@pytest.mark.parametrize("return_sign", [False, True])
def test_every_pair_of_infinities_and_nan(return_sign):
    a = np.array(list(itertools.product([-INF, 0.0, 1.0, INF, NAN], repeat=2)))
    assert_as_scipy("logsumexp", a, 1, return_sign=return_sign)
    for b in itertools.product([-2.0, 1.0, -1.0, INF, NAN], repeat=2):
        assert_as_scipy("logsumexp", a, 1, b, return_sign=return_sign)


def test_a_weight_of_zero_hides_anything():
    a = [[1.0, INF], [1.0, NAN], [-INF, INF]]
    assert ours.logsumexp(a, 1, [1, 0]).tolist() == [1.0, 1.0, -INF]


def test_weighted_results_keep_their_relative_accuracy():
    np.testing.assert_allclose(ours.logsumexp([0, -40], b=[1, 3]), 3 * np.exp(-40), rtol=1e-14)
    np.testing.assert_allclose(ours.logsumexp([0, -40], b=[1, -3]), -3 * np.exp(-40), rtol=1e-14)
    np.testing.assert_allclose(ours.logsumexp([50, 50, 0], b=[1, -1, 2]), np.log(2), rtol=1e-13)
    np.testing.assert_allclose(ours.logsumexp([1e3, 1e3], b=[1, 2**-40 - 1]), 1e3 - 40 * np.log(2), rtol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"a": [1.0], "b": 1j}, "b is complex128 but must be real"),
        ({"a": np.ma.array([1.0, 2.0], mask=[0, 1])}, "mask would be ignored"),
        ({"a": [1.0, 2.0], "b": [1.0, 2.0, 3.0]}, r"shapes \(2,\) and \(3,\)"),
        ({"a": [[1.0], [1.0, 2.0]]}, "NumPy cannot read"),
        ({"a": ["1"]}, "must hold numbers"),
        ({"a": None}, "must hold numbers"),
        ({"a": np.zeros(2, [("field", "f8")])}, "must hold numbers"),
        ({"a": [1.0], "axis": 1}, "axis"),
        ({"a": [1.0], "axis": (0, 0), "b": 1.0}, "ax[ie]s"),
    ],
)
def test_bad_input_is_refused(arguments, text):
    with pytest.raises(pl.InvalidArgumentError, match=text):
        ours.logsumexp(**arguments)


@pytest.mark.parametrize("function", [ours.softmax, ours.log_softmax])
def test_the_softmaxes_refuse_complex_input(function):
    with pytest.raises(pl.InvalidArgumentError, match="x is complex128 but must be real"):
        function([1j, 2.0])
