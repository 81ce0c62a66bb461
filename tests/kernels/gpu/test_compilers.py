"""Both SYCL compilers take each kernel family from the one source, and agree on its results."""

import sys

import numpy as np
import pytest
from scipy import special

import primlet as pl
from primlet.engines.sycl.compilers import chosen_compiler
from tests.support.chains import tensor_op
from tests.support.devices import ARC_B, configured_as
from tests.support.number_types import exactly
from tests.support.optional import require_compiler
from tests.support.processes import run_script
from tests.support.samples import BACKWARD, FORWARD, LOG_BACKWARD, LOG_FORWARD, ZEROING_FORWARD, noise
from tests.support.schedules import SCHEDULES, site_of

pytestmark = pytest.mark.engines("sycl")
MODES = [FORWARD, LOG_BACKWARD, ZEROING_FORWARD, BACKWARD, LOG_FORWARD, FORWARD, BACKWARD]


@pytest.fixture(params=["own plans", "Arc B580"])
def device(request, engine):
    require_compiler("dpex")
    if request.param != "own plans" and engine.device.kind == "gpu":
        pytest.skip("a GPU runs only its own plans")
    return engine.device if request.param == "own plans" else ARC_B


def assert_compilers_agree(engine, run):
    """`run` holds each result to float64. On the CPU device they also have the same bits."""
    dpex, spirv = (run(configured_as(engine, engine.device, compiler)) for compiler in ("dpex", "spirv"))
    if engine.name == "sycl:cpu":
        assert dpex.tobytes() == spirv.tobytes()


@pytest.mark.parametrize(("schedule", "mode"), list(zip(SCHEDULES, MODES, strict=True)), ids=str)
def test_softmax(engine, device, schedule, mode):
    site = site_of(configured_as(engine, device), schedule, mode, "bf16")
    inputs, chain = mode.inputs(site.shape, 1, "bf16"), [tensor_op("mul", site.shape, [1])] * (schedule == "rows")

    def run(compiled):
        return site._replace(engine=compiled).check(*inputs, alg=mode.alg, post_ops=chain, first_only=True)

    assert_compilers_agree(site.engine, run)


def mask_and_dropout(call, x):
    mask, kept = x > -1, np.zeros(x.shape, np.uint8)
    y = call(pl.softmax, x.shape, x, mask=mask, softcap=3.0, dropout=pl.Dropout(0.5, seed=1, mask_out=kept))
    assert 0.4 < kept.mean() < 0.6
    return y, 2 * kept * special.softmax(np.where(mask, 3 * np.tanh(exactly(x) / 3), -np.inf), -1)


def logsumexp(call, x):
    return call(pl.logsumexp, x.shape[:1], x), special.logsumexp(exactly(x), -1)


def split_logsumexp(call, x):
    return logsumexp(call, noise((2, 70001)))


def cross_entropy(call, x):
    labels = np.arange(len(x))
    return call(pl.cross_entropy, (), x, labels), -special.log_softmax(exactly(x), -1)[labels, labels].mean()


def kl_divergence(call, x):
    p, q = special.softmax(exactly(x), -1), special.softmax(exactly(x[::-1]) / 2, -1)
    return call(pl.kl_divergence, x.shape[:1], x, x[::-1] / 2), special.rel_entr(p, q).sum(-1)


def log_probs_gradient(call, x):
    """Its labels' values are scattered. The smallest logit's is far from 0."""
    labels = x.argmin(-1)
    expected = (np.arange(x.shape[1]) == labels[:, None]) - special.softmax(exactly(x), -1)
    return call(pl.log_probs_backward, x.shape, x, labels, 1.0), expected


def entropy(call, x):
    return call(pl.entropy, x.shape[:1], x), special.entr(special.softmax(exactly(x), -1)).sum(-1)


def soft_targets(call, x):
    return call(pl.cross_entropy, (), x, abs(x)), -(abs(x) * special.log_softmax(exactly(x), -1)).sum(-1).mean()


def eltwise(call, x):
    return call(pl.eltwise, x.shape, x, "logistic"), special.expit(exactly(x))


def transposition(call, x):
    return call(pl.reorder, (76, 36), x[:36, :76].copy().T, dst_scale=0.25), 4 * exactly(x[:36, :76].T)


def layer_norm(call, x):
    """The bias keeps the results away from 0, where no relative error holds."""
    total, weight, bias = exactly(x + x[::-1]), np.tanh(x[0]), np.full(x.shape[1], 16, np.float32)
    y = call(pl.layer_norm, x.shape, x, weight=weight, bias=bias, residual=x[::-1].copy())
    return y, weight * (total - total.mean(-1, keepdims=True)) / np.sqrt(total.var(-1, keepdims=True) + 1e-5) + 16


def split_layer_norm(call, x):
    return layer_norm(call, noise((2, 70001)))


def weight_gradient(call, x):
    x, diff_weight = abs(x), np.full(x.shape[1], np.nan, np.float32)
    call(pl.rms_norm_backward, x.shape, x, x, diff_weight=diff_weight)
    squares = exactly(x) ** 2
    return diff_weight, (squares / np.sqrt(squares.mean(-1, keepdims=True) + 1e-6)).sum(0)


def reduce(call, x):
    return call(pl.reduce, x.shape[:1], x, "norm_lp_sum", 1, p=2), np.linalg.norm(exactly(x), axis=1)


def sampler(call, x):
    """The draw's kernel runs too, and must choose among the few tokens that are left."""
    x, options = noise((3, 5000)), {"top_k": 4, "top_p": 0.999}
    expected = special.softmax(np.where(x >= np.sort(x)[:, -4:-3], exactly(x), -np.inf), -1)
    tokens = call(lambda *arguments, out, **rest: pl.sample(*arguments, **rest), (), x, seed=1, **options)
    assert expected[np.arange(3), tokens].all()
    return call(pl.sampling_probabilities, x.shape, x, **options), expected


def gated(call, x):
    return call(pl.gated, x.shape, x, x), exactly(x) ** 2 * special.expit(exactly(x))


@pytest.mark.parametrize(
    "operation",
    [
        *(mask_and_dropout, logsumexp, split_logsumexp, cross_entropy, eltwise, transposition, layer_norm, reduce),
        *(pytest.param(each, marks=pytest.mark.full) for each in (split_layer_norm, weight_gradient, gated, sampler)),
        *(pytest.param(each, marks=pytest.mark.full) for each in (log_probs_gradient, entropy, soft_targets)),
        kl_divergence,
    ],
)
def test_the_other_kernels(engine, device, operation):
    def run(compiled):
        def call(function, shape, *arguments, **options):
            options |= {"out": np.full(shape, np.nan, np.float32), "engine": compiled, "impl": compiled.device.compiler}
            return function(*arguments, **options)

        result, expected = operation(call, noise((37, 77)))
        np.testing.assert_allclose(result, expected, rtol=1e-5)
        return result

    assert_compilers_agree(configured_as(engine, device), run)


@pytest.mark.parametrize(("chosen", "compiler"), [("", "dpex"), ("dpex", "dpex"), ("spirv", "spirv")])
def test_the_variable_chooses_and_the_header_says_which(engine, chosen, compiler):
    require_compiler(compiler)
    script = """
        import sys, numpy as np, primlet as pl
        with pl.tracing("profile_exec"):
            pl.softmax(np.ones((2, 4), "f4"), engine=sys.argv[1])
        print("numba" in sys.modules)
    """
    printed = run_script(script, engine.name, PRIMLET_SYCL_COMPILER=chosen, PRIMLET_CACHE_LIMIT_MB="0")
    assert f",compiler:{compiler}," in printed
    assert f",softmax,{compiler}:rows," in printed
    assert printed.endswith(f"{compiler == 'dpex'}\n")


def test_without_numba_dpex_the_tracer_is_the_default_and_asking_for_it_says_why_not(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_dpex", None)
    monkeypatch.delenv("PRIMLET_SYCL_COMPILER")
    assert chosen_compiler() == "spirv"
    monkeypatch.setenv("PRIMLET_SYCL_COMPILER", "dpex")
    with pytest.raises(pl.EngineError, match=r"numba-dpex is not installed.*unset the variable"):
        chosen_compiler()
    monkeypatch.setenv("PRIMLET_SYCL_COMPILER", "numba")
    with pytest.raises(pl.EngineError, match="is 'numba' but must be dpex or spirv"):
        chosen_compiler()
