"""oneDNN's texts for refusals. Tools search logs for them, so they stay exact; the values go in a separate detail."""

from enum import StrEnum


class Reason(StrEnum):
    """Texts with `{}` take names and numbers through `format`."""

    # The request is wrong.
    MISSING_ARGUMENT = "one of the mandatory arguments is nullptr"
    ALGORITHM = "bad algorithm"
    FLAGS = "bad flags"
    AXIS = "bad axis"
    ALPHA_BETA = "alpha and beta parameters are not properly set"
    RANKS = "tensors {} and {} have inconsistent number of dimensions ({}) and ({})"
    DIMENSION = "bad dimension {}:{}"
    EXTENTS = "dimension {}:{} is inconsistent with {}:{}"

    # It is sound, but this implementation does not take it.
    PROP_KIND = "bad propagation kind"
    ISA = "unsupported isa"
    DATA_TYPE = "unsupported datatype"
    DATA_TYPES = "tensors {} and {} have inconsistent datatypes"
    FORMAT_KIND = "unsupported format kind"
    TAG = "unsupported format tag for {}"
    LAYOUT = "unsupported {} tensor layout"
    ATTR = "unsupported attribute"
    SCALES = "unsupported scales configuration"
    POST_OPS = "unsupported post-ops"
    DROPOUT = "unsupported dropout configuration"
    OUT_OF_RANGE = "out-of-range dimensions for {}"
    SHAPE = "failed shape restrictions"

    # The arguments of an execution do not fit the primitive.
    ARGUMENT_COUNT = "bad number of {} (expected {} got {})"
    UNUSED_ARGUMENT = "unused primitive execution argument ({})"
    DESCRIPTORS = "inconsistent {} and {} mds"
    PARAMETER = "bad parameter {}"
    ENGINE = "bad engine kind"
