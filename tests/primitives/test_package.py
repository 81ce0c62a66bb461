"""What `import primlet` gives, and what it leaves unloaded."""

import inspect
import subprocess
import sys

import pytest

import primlet as pl

PUBLIC = """
    softmax log_softmax softmax_backward log_softmax_backward SoftmaxForward SoftmaxBackward PrimitiveDesc
    Engine DeviceInfo list_engines Memory MemoryDesc Attr AttrMask EltwiseOp BinaryOp SumOp PreluOp
    explain Report Rejection tracing set_verbose get_primitive_cache_capacity set_primitive_cache_capacity
    get_num_threads set_num_threads get_batch_invariant set_batch_invariant Dropout PreOps
    eltwise eltwise_backward threshold threshold_backward powi powi_backward binary reorder
    EltwiseForward EltwiseBackward Binary Reorder
    logsumexp logsumexp_backward cross_entropy cross_entropy_backward
    LogsumexpForward LogsumexpBackward CrossEntropyForward CrossEntropyBackward
    log_probs log_probs_backward entropy entropy_backward kl_divergence kl_divergence_backward
    LogProbsForward LogProbsBackward EntropyForward EntropyBackward KlDivergenceForward KlDivergenceBackward
    SoftCrossEntropyForward SoftCrossEntropyBackward
    sample sampling_probabilities Sample SamplingProbabilities
    Error InvalidArgumentError UnimplementedError EngineError
    GatedBackward GatedForward LayerNormBackward LayerNormForward Reduction gated gated_backward layer_norm
    layer_norm_backward reduce rms_norm rms_norm_backward
"""
HEAVY = {"numba", "numba_dpex", "llvmlite", "dpctl", "dpnp", "cuda", "cupy", "torch", "scipy"}


def test_the_public_names():
    assert sorted(pl.__all__) == sorted(PUBLIC.split())
    assert dir(pl) == sorted(pl.__all__)
    assert all(getattr(pl, name).__name__ == name for name in pl.__all__)
    exposed = {name for name, value in vars(pl).items() if not name.startswith("_") and not inspect.ismodule(value)}
    assert exposed == set(pl.__all__)


@pytest.mark.parametrize("code", ["", "primlet.softmax([1, 2], impl='ref')"], ids=["import", "reference"])
def test_no_compiler_device_runtime_or_framework_is_loaded(code):
    script = f"import sys, primlet\n{code}\nprint(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "primlet" in modules
    assert HEAVY.isdisjoint(modules)
    assert "primlet.kernels.gpu" not in modules
    assert ("primlet.kernels.ref" in modules) == ("primlet.primitives" in modules) == bool(code)


def test_list_engines_has_the_cpu_first_and_each_engine_once_under_its_name(engine):
    engines = pl.list_engines()
    assert engines[0] == pl.Engine("cpu")
    assert engines.count(engine) == 1
    assert [pl.Engine(each.name) for each in engines] == engines
