"""What counts as rounding. Every route fractions these, so that all give the same path."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from fastfwd._columns.moments import EPSILON
from fastfwd._native.arrays import Vector

# A pivot this many times `span_floor` is real, whatever the combination of columns nearest to it.
SUSPECT_MARGIN = 1e4
# The rounding of the user's numbers excuses at most this relative difference between tied scores. Without the
# limit, a column with few digits left outside the model would tie with clearly better ones.
WIDEST_TIE = 1e-6
# Up to here, the noise that entering columns leave in the residual need not be worked out with care.
SMALL_DRIFT = 1e-12


@register_jitable
def product_rounding(n_rows: int) -> float:
    """A generous bound on the relative error of an inner product summed in chunks."""
    return EPSILON * (32 + n_rows / 256)


@register_jitable
def perfect_fit_floor(y_noise: float) -> float:
    """The residual norm left by the arithmetic and by the rounding of y itself."""
    return 1e-14 + 2 * y_noise


@register_jitable
def span_floor(noise: float | Vector) -> float | Vector:
    """A unit column with no more than this outside the model lies in its span.

    NIST's Filip problem has a real column at 1e-9.
    """
    return 1e-12 + 4 * noise


def negligible_score(residual_norm: float) -> float:
    """Once no column scores more than this, the rest are tied at zero."""
    return 1e-14 + 1e-11 * residual_norm


def inherited_noise(coefficients: np.ndarray, model_noise: Vector) -> Any:
    """The rounding that a combination of the model's columns carries, or each of a matrix's columns."""
    return np.einsum("i,i...->...", model_noise, np.abs(coefficients))
