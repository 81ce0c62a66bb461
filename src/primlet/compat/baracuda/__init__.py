"""baracuda's parameterised unary plans: threshold and integer power, forward and backward."""

from primlet.compat.baracuda.errors import (
    BaracudaError,
    BufferTooSmall,
    CutlassInternal,
    Driver,
    InvalidProblem,
    MisalignedOperand,
    Unsupported,
    WorkspaceTooSmall,
    check_status,
)
from primlet.compat.baracuda.plans import UnaryParamBackwardPlan, UnaryParamPlan
from primlet.compat.baracuda.records import KernelSku, PrecisionGuarantee, UnaryKind, UnaryParamDescriptor
from primlet.compat.baracuda.views import TensorView

__all__ = [
    "BaracudaError",
    "BufferTooSmall",
    "CutlassInternal",
    "Driver",
    "InvalidProblem",
    "KernelSku",
    "MisalignedOperand",
    "PrecisionGuarantee",
    "TensorView",
    "UnaryKind",
    "UnaryParamBackwardPlan",
    "UnaryParamDescriptor",
    "UnaryParamPlan",
    "Unsupported",
    "WorkspaceTooSmall",
    "check_status",
]
