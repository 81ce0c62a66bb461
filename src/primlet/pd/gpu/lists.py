"""The implementations of each primitive on the GPU engines: best first, the reference last."""

from primlet.pd import directions as common
from primlet.pd.gpu.directions import SoftmaxBackward, SoftmaxForward
from primlet.pd.gpu.strategies import Columns, Elementwise, Long, Ref, Rows
from primlet.pd.implementation import each_with

_ROWS = Rows, Long, Columns, Ref
_ELEMENTWISE = Elementwise, Ref

IMPLEMENTATIONS = {
    "softmax": each_with(_ROWS, (SoftmaxForward, SoftmaxBackward)),
    "eltwise": each_with(_ELEMENTWISE, (common.EltwiseForward, common.EltwiseBackward)),
    "binary": each_with(_ELEMENTWISE, (common.Binary,)),
    "reorder": each_with(_ELEMENTWISE, (common.Reorder,)),
    "logsumexp": each_with(_ROWS, (common.LogsumexpForward, common.LogsumexpBackward))
    + each_with(_ELEMENTWISE, (common.LogsumexpBackwardByElement,)),
    "cross_entropy": each_with(_ROWS, (common.CrossEntropyForward, common.CrossEntropyBackward)),
}
