"""The drivers."""

from primlet.cli.drivers.base import BenchdnnCase, ReplayCase
from primlet.cli.drivers.binary import BinaryCase
from primlet.cli.drivers.eltwise import EltwiseCase
from primlet.cli.drivers.layer_norm import LayerNormCase
from primlet.cli.drivers.reduction import ReductionCase
from primlet.cli.drivers.reorder import ReorderCase
from primlet.cli.drivers.softmax import SoftmaxCase

_ALL: tuple[type[ReplayCase], ...] = (SoftmaxCase, EltwiseCase, LayerNormCase, ReductionCase, BinaryCase, ReorderCase)

REPLAYED = {each.kind: each for each in _ALL}
"""By the primitive's name in a verbose line."""
DRIVERS = {each.driver: each for each in _ALL if issubclass(each, BenchdnnCase)}
"""By benchdnn's name."""
