"""The few directions that many variables share: factors, population structure and relatedness."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastfwd._linalg.cholesky import cholesky
from fastfwd._linalg.matrices import bands, map_bands, multiply, plus_diagonal, row_products
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._random import stream
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariance.tails import row_scales
from fastfwd.knockoffs.covariates import Residuals

Times = Callable[[Matrix], Matrix]  # `scores @ Z.T @ Z`, for variables Z and scores that have a row each

_SPARE = 8  # directions iterated beyond those that may be kept
_ITERATIONS = 4
_NO_GAP_YET = 1.1  # neighbouring variances that are all this close will show no gap later
_SAMPLED = 16_000  # columns
_BAND = 256  # columns


def _orthonormal(rows: Matrix) -> Matrix:
    """Gram-Schmidt, by Cholesky's method. A row that earlier ones span comes out near zero."""
    rows = rows / np.sqrt(np.maximum(np.einsum("ki,ki->k", rows, rows), 1e-300))[:, None]
    solved = cholesky(np.hstack([plus_diagonal(row_products(rows, rows), 1e-13), rows]))
    assert solved is not None
    return np.ascontiguousarray(solved[:, len(rows) :])


def _start(count: int, n: int) -> Matrix:
    return stream(0, "components").standard_normal((count, n))


def _iterate(times: Times, scores: Matrix) -> tuple[Matrix, Vector]:
    """A step of subspace iteration: better scores, of any length, and the old span's variances, largest first."""
    images = times(scores := _orthonormal(scores))
    variances, turns = np.linalg.eigh(row_products(images, scores))
    return multiply(turns.T[::-1], images), np.maximum(variances[::-1], 1e-14 * variances[-1])


def _above_the_gap(times: Times, n: int, p: int) -> tuple[Matrix, Vector]:
    """The scores and variances of the principal components above the last gap in the spectrum."""
    if not (most := min(n // 3, p // 3, tuning.MOST_FACTORS)):
        return np.empty((0, n)), np.empty(0)
    scores = times(_start(min(most + _SPARE, n - 1, p), n))
    for _ in range(_ITERATIONS - 1):
        scores, variances = _iterate(times, scores)
        if (ratios := variances[:most] / np.maximum(variances[1 : most + 1], 1e-300)).max() < _NO_GAP_YET:
            break
    count = int(np.flatnonzero(np.append(True, ratios > tuning.FACTOR_GAP))[-1])
    return _orthonormal(scores[:count]), variances[:count]


class Components(NamedTuple):
    scores: Matrix  # k x n, orthonormal
    kept: Vector  # the fraction of each one's variance that is ordinary for a direction

    def remove_from(self, Z: Matrix) -> Matrix:
        """Cut them down in place, though not to zero, which would leave Z singular.

        Returns the p x k loadings U for which `Z Z'` falls by `U U'`.
        """
        if not len(self.kept):
            return np.empty((len(Z), 0))
        projections = multiply(Z, self.scores.T)
        multiply(projections * (1 - np.sqrt(self.kept)), self.scores, Z, SUBTRACT)
        return projections * np.sqrt(1 - self.kept)


def leading_components(Z: Matrix) -> Components:
    """Of variables that have a row each."""
    scores, variances = _above_the_gap(lambda scores: _times(Z, scores), *Z.shape[::-1])
    total = np.einsum("ji,ji->", Z, Z)
    ordinary = max(total - variances.sum(), 1e-12 * total) / max(len(Z) - len(scores), 1)
    return Components(scores, np.minimum(ordinary / variances, 1))


def _times(Z: Matrix, scores: Matrix) -> Matrix:
    return multiply(multiply(Z, scores.T).T, Z)


class _Levelled:
    """Residuals with the rows brought to one scale, so that a large row makes no component."""

    def __init__(self, residuals: Residuals, columns: Indices) -> None:
        self.residuals, scales = residuals, observation_scales(residuals, columns)
        self.scales = np.ones(residuals.n) if scales is None else scales

    def times(self, columns: Indices, scores: Matrix) -> Matrix:
        weighted, n = scores / self.scales, len(self.scales)

        def part(band: slice) -> Matrix:
            own = columns[band]
            return sum((_times(self.residuals.rows(own[at]), weighted) for at in bands(len(own), 1, _BAND)), 0 * scores)

        return np.sum(map_bands(part, len(columns), n, n * max(_BAND, len(columns) // 8)), axis=0) / self.scales

    def given(self, scores: Matrix) -> Residuals:
        """With these components among the covariates."""
        if not len(scores):
            return self.residuals
        return self.residuals._replace(covariates=self.residuals.covariates.joined((scores * self.scales).T))


def factor_components(residuals: Residuals, varying: Indices) -> Residuals:
    """The residuals given the factors of columns in no known order."""
    levelled = _Levelled(residuals, sample := _evenly(varying, _SAMPLED))
    return levelled.given(_above_the_gap(partial(levelled.times, sample), residuals.n, len(sample))[0])


def population_components(residuals: Residuals, ordered: Indices) -> Residuals:
    """The same for variants in genome order.

    Local linkage makes large components too. So of the directions that are large on the start of the genome, only
    those count that are large on its end as well.
    """
    sample = _evenly(ordered, _SAMPLED)
    first, _, second = np.split(sample, [len(sample) * 9 // 20, len(sample) * 11 // 20])
    if not (most := min(tuning.MOST_OF_A_GENOME, min(residuals.n, len(second)) // tuning.ROWS_A_COMPONENT)):
        return residuals
    levelled, scores = _Levelled(residuals, sample), _start(most + _SPARE, residuals.n)
    for columns in [first] * (_ITERATIONS - 1) + [second]:
        scores, variances = _iterate(partial(levelled.times, columns), scores)
    ordinary = len(second) / np.square(levelled.scales).sum()  # the variance along a direction of no account
    if not (count := min(most, int(np.count_nonzero(variances > tuning.SHARED * ordinary)))):
        return residuals
    return levelled.given(_orthonormal(_iterate(partial(levelled.times, sample), scores[:count])[0]))


def _evenly(columns: Indices, most: int) -> Indices:
    return columns[:: 1 + len(columns) // most]


def observation_scales(residuals: Residuals, ordered: Indices) -> Vector | None:
    """`row_scales`, from a sample of the columns."""
    sample = _evenly(ordered, 8 * _BAND)
    return row_scales(residuals.rows(sample[band]) for band in bands(len(sample), 1, _BAND))


def ancestry_of(residuals: Residuals, ordered: Indices) -> Matrix:
    """Each row's place along the directions of the covariates, components too, in which the columns differ."""
    sample, basis = _evenly(ordered, 8 * _BAND), residuals.covariates.basis
    gram = np.zeros((len(basis), len(basis)))
    for band in bands(len(sample) * bool(gram.size), 1, _BAND):
        along = multiply(basis, residuals.design.load(sample[band]))
        gram += row_products(along, along)
    variances, axes = np.linalg.eigh(gram)
    is_shared = variances > tuning.SHARED * len(sample) / residuals.design.n_rows
    return multiply(basis.T, axes[:, is_shared] * np.sqrt(variances[is_shared]))[: residuals.n]
