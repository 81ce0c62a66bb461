"""Implementations from outside."""

import numpy as np
import pytest
from scipy import special

import primlet as pl
from primlet import extend
from tests.support.samples import noise

X = noise((5, 7))


@pytest.fixture
def calls():
    calls = []

    class Scipy(extend.Implementation):
        name, engines, attributes = "scipy:any", ("cpu", "sycl", "cuda"), pl.AttrMask.SCALES

        def checks(self):
            alg = self.options["alg"]
            yield extend.expect(alg == "softmax_accurate", extend.Reason.ALGORITHM, f"it is {alg},\nnot accurate")
            yield self.expect_type("src", ["f32"])

        def execute(self, arrays, numbers, stream):
            calls.append(numbers)
            y = special.softmax(np.asarray(arrays["src"]), self.options["axes"]) * numbers.get("src_scale", 1)
            np.copyto(arrays["dst"], y) if self.device.engine == "cpu" else arrays["dst"].copy_from(y)

    pl.softmax(X, 0, result_scale=2.0)  # so that the caches hold another implementation for such a call
    extend.add_implementation("softmax", Scipy)
    extend.add_implementation("softmax", Scipy)
    return calls


def test_it_comes_first_and_gets_each_calls_numbers(engine, calls):
    for factor in (2.0, 3.0):
        y = pl.softmax(X, 0, result_scale=factor, engine=engine)
        np.testing.assert_allclose(y, factor * special.softmax(X, 0), rtol=1e-6)
    assert calls == [{"src_scale": 2.0}, {"src_scale": 3.0}]
    pd = pl.SoftmaxForward.pd(engine, pl.MemoryDesc.of(X), pl.MemoryDesc.of(X))
    assert (pd.impl_name, pd.next_impl().impl_name.partition(":")[2]) == ("scipy:any", "rows")


@pytest.mark.parametrize(
    ("function", "arguments", "options", "reason"),
    [
        (pl.log_softmax, [X], {}, "bad algorithm"),
        (pl.softmax, [X], {"scale": 2.0}, "unsupported attribute"),
        (pl.softmax, [X[:0]], {}, "failed shape restrictions"),
        (pl.softmax, [pl.reorder(X, "aB4b")], {}, "unsupported format kind"),
        (pl.softmax_backward, [X, X], {}, "bad propagation kind"),
    ],
)
def test_what_it_declines_goes_to_the_next(calls, function, arguments, options, reason):
    function(*arguments, **options)
    with pytest.raises(pl.UnimplementedError) as caught:
        function(*arguments, **options, impl="scipy")
    assert (calls, [each.reason for each in caught.value.rejections]) == ([], [reason])


def test_its_rejection_is_one_line_that_cites_its_own_check(calls, capfd):
    with pl.tracing("dispatch"):
        pl.log_softmax(X)
    (line,) = (each for each in capfd.readouterr().out.splitlines() if ",scipy:any," in each)
    assert r",bad algorithm: it is softmax_log\nnot accurate,test_implementations.py:" in line


@pytest.mark.parametrize(
    ("primitive", "members", "message"),
    [
        ("sofmax", {}, "must be one of softmax"),
        ("softmax", {"name": "jit:rows"}, "must match"),
        ("softmax", {"name": "a,b:c"}, "must match"),
        ("softmax", {"engines": "cpu"}, "a tuple of some of"),
        ("softmax", {"execute": extend.Implementation.execute}, "with checks and execute"),
    ],
)
def test_a_bad_definition_is_refused(primitive, members, message):
    members = {"name": "mine:any", "checks": print, "execute": print} | members
    with pytest.raises(pl.InvalidArgumentError, match=message):
        extend.add_implementation(primitive, type("Mine", (extend.Implementation,), members))
