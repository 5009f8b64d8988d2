"""The few directions that many variables share: factors, population structure and relatedness."""

from typing import NamedTuple

import numpy as np

from fastfwd._linalg.matrices import bands, map_bands, multiply, row_products
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._random import stream
from fastfwd.knockoffs.adjustment import basis_of
from fastfwd.knockoffs.blocks.residuals import Residuals
from fastfwd.knockoffs.covariance.heavy_tails import row_scales
from fastfwd.knockoffs.variables import variables_of

MAX_COMPONENTS = 56
_SPARE = 8  # directions iterated beyond those that may be kept
_ITERATIONS = 4
_FLAT = 1.15  # leading values this close together will show no gap later
_GAP = 1.5  # a component stands this far above the next; local correlation alone gives no such gap
_MOST_OF_A_GENOME = 10  # among relatives, more would take too much of each effect with them
_ROWS_A_COMPONENT = 20
_SAMPLED = 16_000  # columns
_BLOCK_SPARE, _BLOCK_ITERATIONS = 6, 3
_SHARED = 2.0  # times an ordinary direction's variance, among columns that had no part in finding the component
_BAND = 256  # columns


class Components(NamedTuple):
    scores: Matrix  # k x n, orthonormal
    kept: Vector  # the fraction of each one's variance that is ordinary for a direction

    def remove_from(self, Z: Matrix) -> Matrix:
        """Cut them down in place, though not to zero, which would leave Z singular.

        Returns the p x k loadings U for which `Z Z'` falls by `U U'`.
        """
        projections = multiply(Z, self.scores.T)
        multiply(projections * (1 - np.sqrt(self.kept)), self.scores, Z, SUBTRACT)
        return projections * np.sqrt(1 - self.kept)


def leading_components(Z: Matrix) -> Components:
    """The principal components above the last gap in the spectrum, by subspace iteration."""
    p, n = Z.shape
    most = min(n // 3, p // 3, MAX_COMPONENTS)
    if most == 0:
        return Components(np.empty((0, n)), np.empty(0))
    scores = stream(0, "components").standard_normal((n, min(most + _SPARE, n - 1, p)))
    for iteration in range(_ITERATIONS):
        directions = left_singular(multiply(Z, scores))[0]
        scores, values = left_singular(np.ascontiguousarray(multiply(directions.T, Z).T))
        if iteration and values[0] < _FLAT * values[most]:
            break
    k = count_above_gap(values, most)
    total = np.einsum("ji,ji->", Z, Z)
    ordinary = max(total - values[:k].sum(), 1e-12 * total) / (p - k)
    return Components(np.ascontiguousarray(scores[:, :k].T), np.minimum(ordinary / values[:k], 1))


def count_above_gap(values: Vector, most: int) -> int:
    """How many of some descending variances, at most `most`, stand above the last gap."""
    return int(np.flatnonzero(np.append(True, values[:most] > _GAP * values[1 : most + 1]))[-1])


def left_singular(columns: Matrix) -> tuple[Matrix, Vector]:
    """The left singular vectors and the squared singular values, largest first."""
    values, vectors = np.linalg.eigh(multiply(columns.T, columns))
    values = np.maximum(values[::-1], 1e-14 * values[-1])
    return multiply(columns, vectors[:, ::-1] / np.sqrt(values)), values


def population_components(residuals: Residuals, ordered: Indices) -> Matrix:
    """Principal components of variants in genome order, as orthonormal rows.

    Local linkage makes large components too. So of the directions that are large on the start of the genome, only
    those count that are large on its end as well.
    """
    sample = _evenly(ordered, _SAMPLED)
    first, _, second = np.split(sample, [len(sample) * 9 // 20, len(sample) * 11 // 20])
    if not (most := min(_MOST_OF_A_GENOME, min(residuals.n, len(second)) // _ROWS_A_COMPONENT)):
        return residuals.basis[:0]
    spectrum = _Spectrum(residuals, sample)
    scores = spectrum.iterate(first, spectrum.start(most), _BLOCK_ITERATIONS)[0]
    variances, turns = np.linalg.eigh(multiply(scores.T, spectrum.times(second, scores)))
    count = min(most, int(np.count_nonzero(variances > _SHARED * len(second) * spectrum.ordinary)))
    if not count:
        return residuals.basis[:0]
    scores = spectrum.iterate(second, multiply(scores, turns[:, -count:]), 1)[0]
    return spectrum.directions(spectrum.iterate(sample, scores, 1)[0])


def factor_components(residuals: Residuals, varying: Indices) -> Matrix:
    """The same for columns in no known order: the components above the last gap in the spectrum."""
    sample = _evenly(varying, _SAMPLED)
    if (most := min(MAX_COMPONENTS, min(residuals.n, len(sample)) // 4 - _BLOCK_SPARE)) <= 0:
        return residuals.basis[:0]
    spectrum = _Spectrum(residuals, sample)
    scores, squared_values = spectrum.iterate(sample, spectrum.start(most), _BLOCK_ITERATIONS + 1)
    return spectrum.directions(scores[:, : count_above_gap(np.sqrt(squared_values), most)])


class _Spectrum:
    """Subspace iteration, with the rows brought to one scale so that a large row makes no component."""

    def __init__(self, residuals: Residuals, sample: Indices) -> None:
        self.residuals, scales = residuals, observation_scales(residuals, sample)
        self.scales = np.ones((residuals.design.n_rows, 1)) if scales is None else scales[:, None]
        self.ordinary = 1 / np.square(self.scales).sum()  # a column's variance along a direction of no account

    def start(self, most: int) -> Matrix:
        return stream(0, "population").standard_normal((len(self.scales), most + _BLOCK_SPARE))

    def times(self, columns: Indices, scores: Matrix) -> Matrix:
        """`Z @ Z.T @ scores`, for some columns."""
        weighted, n_rows = scores / self.scales, len(scores)

        def part(band: slice) -> Matrix:
            total = np.zeros(scores.shape)
            for start in range(band.start, band.stop, _BAND):
                rows = self.residuals.rows(columns[start : min(start + _BAND, band.stop)])
                total += multiply(rows.T, multiply(rows, weighted))
            return total

        parts = map_bands(part, len(columns), n_rows, n_rows * max(_BAND, len(columns) // 8))
        return np.sum(parts, axis=0) / self.scales

    def iterate(self, columns: Indices, scores: Matrix, count: int) -> tuple[Matrix, Vector]:
        """Better scores, and the squares of their variances."""
        squared_values = np.empty(0)
        for _ in range(count):
            scores, squared_values = left_singular(self.times(columns, scores))
        return scores, squared_values

    def directions(self, scores: Matrix) -> Matrix:
        """In the rows' own scales, as rows that extend the residuals' basis."""
        if not scores.size:
            return self.residuals.basis[:0]
        rows = self.residuals.standardize(np.ascontiguousarray((scores * self.scales).T))[0]
        return basis_of(variables_of(rows.T), len(scores))


def _evenly(columns: Indices, most: int) -> Indices:
    return columns[:: 1 + len(columns) // most]


def observation_scales(residuals: Residuals, ordered: Indices) -> Vector | None:
    """`row_scales`, from a sample of the columns."""
    sample = _evenly(ordered, 8 * _BAND)
    return row_scales(residuals.rows(sample[band]) for band in bands(len(sample), 1, _BAND))


def ancestry_of(residuals: Residuals, ordered: Indices) -> Matrix:
    """Each observation's place along the directions of the basis, covariates too, in which the columns differ."""
    sample, gram = _evenly(ordered, 8 * _BAND), np.zeros((len(residuals.basis), len(residuals.basis)))
    for band in bands(len(sample) * bool(gram.size), 1, _BAND):
        along = multiply(residuals.basis, residuals.design.load(sample[band]))
        gram += row_products(along, along)
    variances, axes = np.linalg.eigh(gram)
    is_shared = variances > _SHARED * len(sample) / residuals.design.n_rows
    return multiply(residuals.basis.T, axes[:, is_shared] * np.sqrt(variances[is_shared]))
