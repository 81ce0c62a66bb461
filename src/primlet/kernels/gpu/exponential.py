"""The exponential of a GPU's row kernels."""

from primlet.core.data_types import DataType
from primlet.core.ops import DeviceMath, Value
from primlet.kernels.formulas import elementary


def quick_exp(math: DeviceMath, x: Value, *, by_hardware: bool) -> Value:
    """e^x for x <= 0. In f32 its error grows with |x|, as does that from rounding x."""
    if math.real is DataType.F64:
        return elementary.exp(math, x)
    return math.exp2(x * elementary.LOG2_E) if by_hardware else elementary.exp_below_one(math, x)
