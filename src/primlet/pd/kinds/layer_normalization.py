"""Layer norm and RMS norm."""

from primlet.pd.rows import RowProblem


class LayerNormProblem(RowProblem):
    kind = "layer_normalization"
