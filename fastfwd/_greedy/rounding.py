"""What counts as rounding: ties, the span of the model and a perfect fit. Every route asks here."""

import math
from typing import Any

import numpy as np

from fastfwd._columns.moments import EPSILON
from fastfwd._linalg.vectors import norm_of
from fastfwd._native.arrays import Vector
from fastfwd._native.compiling import also_in_kernels

# The rounding of the user's numbers excuses at most this relative difference between tied scores. Without the
# limit, a column with few digits left outside the model would tie with clearly better ones.
WIDEST_TIE = 1e-6
# Up to here, the noise that entering columns leave in the residual need not be worked out with care.
SMALL_DRIFT = 1e-12


@also_in_kernels
def tie_errors(dimension: int, rounding: float, rss: float, magnitude: float) -> tuple[float, float]:
    """The error of a column's inner product with the residual, per unit of its norm and per unit of its noise.

    The residual has `dimension` directions left, and its RSS is a difference of terms as large as `magnitude`.
    """
    # Noise in a column or in the residual points in no particular direction, so little of it lies along the other.
    along = 4.0 / math.sqrt(dimension)
    return along * EPSILON + rounding * math.sqrt(magnitude), along * math.sqrt(rss)


@also_in_kernels
def most_noise_in_a_tie(norm_outside: Any) -> Any:
    return norm_outside * WIDEST_TIE + EPSILON


def negligible_score(residual_norm: float) -> float:
    """Once no column scores more than this, the rest are tied at zero."""
    return 1e-14 + 1e-11 * residual_norm


@also_in_kernels
def perfect_fit_floor(y_noise: float, wanted: float) -> float:
    """The residual norm left by the arithmetic and by the rounding of y itself, or `wanted` if that is more."""
    least = 1e-14 + 2 * y_noise
    return least if least > wanted else wanted


@also_in_kernels
def span_floor(noise: Any) -> Any:
    """A unit column with no more than this outside the model lies in its span.

    NIST's Filip problem has a real column at 1e-9.
    """
    return 1e-12 + 4 * noise


@also_in_kernels
def is_near_span(norm_outside: Any, model_noise: float) -> Any:
    """If not, a column is real whatever the combination of the model's columns nearest to it."""
    return norm_outside <= 1e4 * span_floor(model_noise)


def inherited_noise(coefficients: np.ndarray, model_noise: Vector) -> Any:
    """The rounding that a combination of the model's columns carries, or each of a matrix's columns."""
    return np.einsum("i,i...->...", model_noise, np.abs(coefficients))


def is_spanned(norm_outside: Any, noise: Any, coefficients: np.ndarray, model_noise: Vector) -> Any:
    """Whether the model's columns, with these coefficients, reproduce a column to rounding."""
    return ~(norm_outside > span_floor(noise + inherited_noise(coefficients, model_noise)))


class UnresolvedError(ValueError):
    """The data's `resolution` is too coarse to score the column that is this error's argument."""


def is_resolved(magnification: Any, resolution: float) -> Any:
    """Whether four digits of a sum of squares survive, when it magnifies the data's errors so much."""
    return magnification * resolution < 1e-4


def sizes_to_come(projections: Vector, residual: Vector) -> Vector:
    """Before each step and after the last: the summed sizes of the terms that add up to the residual then."""
    return np.abs(np.append(projections, norm_of(residual))[::-1]).cumsum()[::-1]
