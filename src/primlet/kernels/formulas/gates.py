"""The logistic function and its derivatives, which several activations use to gate their input."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from primlet.core.ops import Math, Value
from primlet.kernels.formulas.elementary import exact_product, exp, exp_of_sum


class Gate(NamedTuple):
    """The logistic function at one argument. The constructors make up for the rounding of that argument."""

    math: Math
    argument: Value
    decay: Value
    """e^-|argument|, in whose terms nothing overflows or cancels."""

    @staticmethod
    def at(math: Math, x: Value) -> Gate:
        return Gate(math, x, exp(math, -math.abs(x)))

    @staticmethod
    def at_product(math: Math, factor: Value, x: Value) -> Gate:
        return Gate(math, factor * x, exp_of_sum(math, *exact_product(math, -math.abs(factor), math.abs(x))))

    @staticmethod
    def at_cubic(math: Math, x: Value, linear: float, cubic: float) -> Gate:
        """At linear * x + cubic * x^3, with positive coefficients. `argument` has only that number's sign."""
        # With few bits in `coarse`, its difference from `factor` is exact.
        coarse, rounded = round(linear * 2**18) / 2**18, float(np.array(cubic, math.real.numpy))
        square, square_error = exact_product(math, x, x)
        factor = math.fma(square, rounded, coarse)
        left_out = math.fma(square_error, rounded, math.fma(square, cubic - rounded, linear - coarse))
        if not math.has_fma:  # then the product in `factor` was rounded too
            left_out = left_out + exact_product(math, square, math.convert(rounded, math.real))[1]
        factor_error = math.fma(square, rounded, coarse - factor) + left_out
        negative = -math.abs(x)
        product, error = exact_product(math, negative, factor)
        return Gate(math, x, exp_of_sum(math, product, math.fma(negative, factor_error, error)))

    def value(self) -> Value:
        return self.math.quotient(self._numerator(), self.decay + 1.0)

    def slope(self) -> Value:
        return self.math.quotient(self.decay, self._squared_denominator())

    def slope_of_gated(self, steepness: Value) -> Value:
        """The derivative of x * logistic(t(x)), given x * t'(x)."""
        math, numerator = self.math, self._numerator()
        terms = math.fma(self.decay, math.where(self.decay == 0.0, 0.0, steepness) + numerator, numerator)
        return math.quotient(terms, self._squared_denominator())

    def _numerator(self) -> Value:
        return self.math.where(self.argument >= 0.0, 1.0, self.decay)

    def _squared_denominator(self) -> Value:
        return self.math.fma(self.decay, self.decay + 2.0, 1.0)
