"""The dropout mask that benchdnn's Philox gives. It shares nothing with the kernels'."""

from math import prod

import numpy as np

from primlet.cli.case import Dropout
from primlet.cli.checking.philox import kept


def keep_mask(shape, dropout):
    as_in_kernels = Dropout(float(np.float32(dropout.p)), dropout.seed, offset=dropout.offset)
    return kept(as_in_kernels, np.arange(prod(shape))).reshape(shape)
