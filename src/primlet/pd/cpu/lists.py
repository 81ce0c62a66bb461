"""The implementations of each primitive on the `cpu` engine: best first, the reference last."""

from primlet.pd import directions
from primlet.pd.cpu.strategies import Blocked, Columns, Elementwise, Reduce, Ref, Rows, Strided
from primlet.pd.implementation import each_with

_ELEMENTWISE = Elementwise, Ref

IMPLEMENTATIONS = {
    "softmax": each_with(
        (Rows, Columns, Strided, Blocked, Ref), (directions.SoftmaxForward, directions.SoftmaxBackward)
    ),
    "eltwise": each_with(_ELEMENTWISE, (directions.EltwiseForward, directions.EltwiseBackward)),
    "binary": each_with(_ELEMENTWISE, (directions.Binary,)),
    "reorder": each_with(_ELEMENTWISE, (directions.Reorder,)),
    "logsumexp": each_with((Reduce, Ref), (directions.LogsumexpForward,))
    + each_with((Rows, Columns, Strided, Ref), (directions.LogsumexpBackward,))
    + each_with(_ELEMENTWISE, (directions.LogsumexpBackwardByElement,)),
    "cross_entropy": each_with((Reduce, Ref), (directions.CrossEntropyForward,))
    + each_with((Rows, Columns, Strided, Ref), (directions.CrossEntropyBackward,)),
}
