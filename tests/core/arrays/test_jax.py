"""JAX arrays on the host. JAX starts threads that make a fork unsafe, so it runs in a process of its own."""

import importlib.util
import os
import sys

from tests.support.optional import absent
from tests.support.processes import run_script

SCRIPT = """
    import jax, jax.numpy as jnp, numpy as np, pytest
    import primlet as pl
    from tests.support import oracle, samples

    first, second = jax.devices("cpu")
    for dtype in "float32", "bfloat16", "float16":
        for device in first, second:
            x = jax.device_put(jnp.asarray(samples.noise((6, 37)), dtype), device)
            y = pl.softmax(x)
            assert (isinstance(y, jax.Array), y.dtype, y.devices()) == (True, x.dtype, {device})
            oracle.assert_softmax(np.asarray(y), np.asarray(x))
    assert pl.softmax(jnp.zeros(4, "bfloat16")).tolist() == [0.25] * 4
    assert pl.reorder(jnp.ones(2), dtype="f8_e4m3").tolist() == [1, 1]
    assert pl.softmax(jnp.zeros((0, 3))).shape == (0, 3)
    total = pl.logsumexp(jax.device_put(jnp.zeros(1, "bfloat16"), second))
    assert (total.shape, total.devices(), float(total)) == ((), {second}, 0)

    memory = pl.Memory(pl.MemoryDesc((2, 2), "bf16"))
    memory.copy_from([[1, 2], [3, 4]])
    assert jnp.from_dlpack(memory).tolist() == [[1, 2], [3, 4]]

    def refused(words, call):
        with pytest.raises(pl.InvalidArgumentError, match=words):
            call()

    x, deleted, mesh = jnp.zeros((2, 4)), jnp.zeros(3), jax.sharding.Mesh([first, second], "rows")
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
    deleted.delete()
    refused("sharded, gather it", lambda: pl.softmax(sharded))
    refused("sharded, gather it", lambda: pl.softmax(x, bias=sharded))
    refused("deleted or donated", lambda: pl.softmax(deleted))
    refused("read-only", lambda: pl.softmax(x, out=x))
    for transform in jax.jit, jax.vmap, jax.grad:
        refused("tracer.*outside jax.jit", lambda: transform(pl.softmax)(x))
    refused("tracer.*outside jax.jit", lambda: jax.jit(lambda mask: pl.softmax(x, mask=mask))(x > 0))
    refused("cannot be read", lambda: jax.jit(lambda number: pl.softmax([number, number]))(1.0))
    assert jax.jit(lambda x: jax.pure_callback(pl.softmax, x, x))(x).tolist() == [[0.25] * 4] * 2
    print("done")
"""


def test_jax_arrays_on_the_host_are_right_or_refused():
    if not importlib.util.find_spec("jax"):
        absent("jax")
    environment = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert run_script(SCRIPT, **environment).strip() == "done"
