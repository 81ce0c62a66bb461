"""The exceptions."""

import pickle

import pytest

import primlet as pl


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (pl.InvalidArgumentError, ValueError),
        (pl.UnimplementedError, NotImplementedError),
        (pl.EngineError, RuntimeError),
    ],
)
def test_each_error_is_ours_and_a_builtin(error, builtin):
    assert issubclass(error, pl.Error)
    assert issubclass(error, builtin)


def test_rejections_survive_the_trip_from_a_worker_process():
    rejection = pl.Rejection("ref:any", "unsupported datatype", "dst is s32", "softmax.py", 7)
    error = pickle.loads(pickle.dumps(pl.UnimplementedError("nothing takes it", [rejection])))
    assert (str(error), error.rejections) == ("nothing takes it", (rejection,))
    assert str(rejection) == "ref:any: unsupported datatype (dst is s32)"
