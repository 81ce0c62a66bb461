"""The copy that the cpu engine is compared with."""

import ml_dtypes
import numpy as np

from primlet.bench import host_clock


def test_the_threaded_copy_moves_every_byte():
    source = np.random.default_rng(0).standard_normal((7, 11)).astype(ml_dtypes.bfloat16)
    target = np.full_like(source, np.nan)
    host_clock._threaded_copy(target, source, 3).run()
    assert target.tobytes() == source.tobytes()
