"""What distant columns share: population structure, relatedness, and the scale of each row."""

import numpy as np

from fastfwd._linalg.matrices import bands, map_bands, multiply
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._random import stream
from fastfwd.knockoffs.blocks.residuals import Residuals
from fastfwd.knockoffs.covariance.components import left_singular
from fastfwd.knockoffs.covariance.heavy_tails import row_scales

_ROWS_A_COMPONENT = 20
_SAMPLED = 16_000  # columns
_SPARE = 6  # directions iterated beyond those that may be kept
_ITERATIONS = 3
_SHARED = 2.0  # times an ordinary direction's variance, among columns that had no part in finding the component
_BAND = 256  # columns


def shared_components(residuals: Residuals, ordered: Indices, most: int) -> Matrix:
    """At most `most` principal components, as orthonormal rows.

    Local linkage makes large components too. So their number is how many of those found on the first half of the
    `ordered` columns also hold on the second.
    """
    first, second = np.array_split(_evenly(ordered, _SAMPLED), 2)
    n_rows, most = residuals.design.n_rows, min(most, min(residuals.n, len(second)) // _ROWS_A_COMPONENT)
    if not most:
        return np.empty((0, n_rows))
    scores = stream(0, "population").standard_normal((n_rows, most + _SPARE))
    for _ in range(_ITERATIONS):
        scores = left_singular(_spread(residuals, first, scores))[0]
    held_out = _spread(residuals, second, scores)
    count = min(most, np.count_nonzero(np.einsum("ik,ik->k", scores, held_out) > _SHARED * len(second) / residuals.n))
    if not count:
        return np.empty((0, n_rows))
    scores = left_singular(held_out + _spread(residuals, first, scores))[0]
    scores, values = left_singular(_spread(residuals, np.append(first, second), scores))
    count = min(count, np.count_nonzero(values > 1e-8 * values[0]))
    return np.ascontiguousarray(scores[:, :count].T)


def _evenly(columns: Indices, most: int) -> Indices:
    return columns[:: 1 + len(columns) // most]


def _spread(residuals: Residuals, columns: Indices, scores: Matrix) -> Matrix:
    """`Z @ Z.T @ scores`, for some columns."""

    def part(band: slice) -> Matrix:
        total = np.zeros(scores.shape)
        for start in range(band.start, band.stop, _BAND):
            rows = residuals.rows(columns[start : min(start + _BAND, band.stop)])
            total += multiply(rows.T, multiply(rows, scores))
        return total

    n_rows = len(scores)
    return np.sum(map_bands(part, len(columns), n_rows, n_rows * max(_BAND, len(columns) // 8)), axis=0)


def observation_scales(residuals: Residuals, ordered: Indices) -> Vector | None:
    """`row_scales`, from a sample of the columns."""
    sample = _evenly(ordered, 8 * _BAND)
    return row_scales(residuals.rows(sample[band]) for band in bands(len(sample), 1, _BAND))
