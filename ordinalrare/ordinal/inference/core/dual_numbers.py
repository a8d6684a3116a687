"""Arithmetic on dual numbers: the last axis holds a value, then its derivatives.

Sums and differences are NumPy's.
"""

import numpy as np

from ordinalrare.arrays import FloatArray


def multiply_dual(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the product of the dual numbers ``first`` and ``second``."""
    result = first * second[..., :1]
    result[..., 1:] += first[..., :1] * second[..., 1:]
    return result


@np.errstate(all="ignore")  # under separation a probability may be 0
def divide_dual(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Return the quotient of the dual numbers ``numerator`` and ``denominator``."""
    result = numerator / denominator[..., :1]
    result[..., 1:] -= result[..., :1] * denominator[..., 1:] / denominator[..., :1]
    return result
