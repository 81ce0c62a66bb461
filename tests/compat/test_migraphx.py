"""The MIGraphX front."""

import numpy as np
import pytest

from primlet.compat import migraphx
from tests.support import oracle
from tests.support.samples import noise

X = noise((2, 5, 12)) + 100
VIEWS = {
    "packed": X,
    "transposed": X.transpose(2, 0, 1),
    "sliced": X[:, 1:, ::2],
    "broadcast": np.broadcast_to(X[:, :1], X.shape),
}


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("arg", VIEWS.values(), ids=VIEWS)
def test_each_operand_goes_by_its_own_strides(arg, axis):
    result = np.full(arg.shape, np.nan, "f4", order="F")
    assert migraphx.softmax(result, arg, axis) is result
    oracle.assert_softmax(result, arg, axis=axis)


def test_the_default_axis_is_1_and_a_row_of_minus_infinity_gives_nan(engine):
    arg = X.copy()
    arg[0, :, 0] = -np.inf
    result = migraphx.softmax(np.zeros_like(arg), arg, engine=engine)
    assert np.isnan(result[0, :, 0]).all()
    oracle.assert_softmax(result, arg, axis=1)


@pytest.mark.parametrize(
    ("arg", "strides"), [(X.transpose(2, 0, 1), (4, 240, 48)), (X[..., ::2].transpose(2, 0, 1), (4, 120, 24))]
)
def test_a_new_result_is_dense_in_the_order_of_the_input(arg, strides):
    result = migraphx.softmax(None, arg)
    assert result.strides == strides
    oracle.assert_softmax(result, arg, axis=1)


@pytest.mark.parametrize(
    ("arg", "axis", "message"),
    [
        (X, 3, "bad axis"),
        (X, -4, "bad axis"),
        (X, (1, 2), "one integer"),
        (X, None, "one integer"),
        (X[:1], 1, "shape"),
        (None, 1, "arg is None"),
    ],
)
def test_a_bad_argument_is_a_runtime_error_and_writes_nothing(arg, axis, message):
    with pytest.raises(migraphx.MigraphxError, match=message) as caught:
        migraphx.softmax(result := np.full_like(X, np.nan), arg, axis)
    assert isinstance(caught.value, RuntimeError)
    assert np.isnan(result).all()
