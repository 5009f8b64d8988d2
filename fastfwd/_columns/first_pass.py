"""Measuring tall columns in the same pass that multiplies them.

The pass standardises by *provisional* moments, from a sample of rows. Its sums then give the true moments, and
correct the products.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastfwd._columns.moments import MEAN, SCALE, SHIFT, band_tiles, blank_moments, conclude, measure
from fastfwd._columns.reading import STRIDE, RawColumns
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.lanes import LANES, load, load_from, store
from fastfwd._native.team import board

_SAMPLE_ROWS = 256


def provisional(raw: RawColumns) -> RawColumns | None:
    """Columns with about mean 0 and variance 1. None if the sample is not finite."""
    count, p = min(_SAMPLE_ROWS, raw.n_rows), len(raw.addresses)
    spread_out, moments = raw.addresses.copy(), blank_moments(p)
    spread_out[:, STRIDE] *= raw.n_rows // count
    total_weight = count * float(raw.total_weight > 0)
    if measure(board(), spread_out, 0, p, count, raw.root_weights[:0], total_weight, moments, band_tiles(), False) >= 0:
        return None
    moments[SHIFT] += moments[MEAN]
    moments[MEAN] = 0.0
    moments[SCALE, :p] = np.where(moments[SCALE, :p] > 0, moments[SCALE, :p] * math.sqrt(count), 1.0)
    return raw._replace(moments=moments)


class Correction(NamedTuple):
    """A standardised column is `factor` times the provisional one, less `offset` times the root weights."""

    moments: Matrix
    factor: Vector
    offset: Vector
    total_weight: float

    def gram(self, gram: Matrix) -> Matrix:
        """In place."""
        _correct_gram(gram, self.factor, self.offset * math.sqrt(self.total_weight))
        return gram

    def products(self, products: Matrix) -> Matrix:
        """Of vectors that are centred like the columns."""
        return products * self.factor


@kernel
def _correct_gram(gram: Matrix, factor: Vector, offset: Vector) -> None:
    for i in range(factor.size):
        for j in range(0, factor.size, LANES):
            scaled = load(gram, i, j) * (load_from(factor, j) * factor[i])
            store(gram, i, j, scaled - load_from(offset, j) * offset[i])


def keeps_digits(sums: Any, squares: Any, magnitudes: Any, total_weight: float) -> Any:
    """Whether centring leaves a fair share of `magnitudes`, the largest terms that `squares` were worked out from."""
    return squares - (sums * sums / total_weight if total_weight else 0.0) >= 0.2 * magnitudes


def correction_for(
    rough: RawColumns, sums: Vector, squares: Vector, measure_apart: Callable[[Indices], Matrix]
) -> Correction | None:
    """From the provisional columns' weighted sums and squares. None if the sample misled, so that they lack digits."""
    correction, doubtful = partial_correction(rough, sums, squares, squares, measure_apart)
    return None if correction.moments[SCALE, doubtful].any() else correction  # constant columns need no digits


def partial_correction(
    rough: RawColumns, sums: Vector, squares: Vector, magnitudes: Vector, measure_apart: Callable[[Indices], Matrix]
) -> tuple[Correction, Indices]:
    """Also returns the columns whose sums lack digits. Their moments are right, but not their corrected products."""
    p, moments, total_weight = len(rough.addresses), rough.moments.copy(), rough.total_weight
    scale = np.where(moments[SCALE] > 0, moments[SCALE], 1.0)
    with np.errstate(all="ignore"):
        moments[MEAN], moments[SCALE] = sums / scale * (total_weight > 0), squares / scale / scale
        is_in_range = (np.minimum(squares, moments[SCALE]) > 1e-240) & (np.maximum(squares, moments[SCALE]) < 1e280)
        is_sound = is_in_range & keeps_digits(sums, squares, magnitudes, total_weight)
    conclude(moments, 0, p, total_weight)
    if len(doubtful := np.flatnonzero(~is_sound[:p])):
        moments[:, doubtful] = measure_apart(doubtful)[:, : len(doubtful)]
    return Correction(moments, moments[SCALE] / scale, moments[MEAN] * moments[SCALE], total_weight), doubtful
