"""The coefficient-difference statistic: forward selection proposes columns, and a lasso refits them.

Everything here sees the columns in the order of `Rivals`, so a swap changes only their owners.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from fastfwd._columns.interface import Columns
from fastfwd._greedy.path import Path
from fastfwd._greedy.task import fractions_at
from fastfwd._linalg.matrices import team_for
from fastfwd._linalg.products import product
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.threads import thread_map
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.partitions import sum_by
from fastfwd.knockoffs.statistics.rivals import Draw, Rivals, winners

_MAX_SWEEPS = 200
_CALL_WORK = 1 << 28  # multiply-adds in one kernel call; Ctrl-C is heard between calls
_TOLERANCE = 3e-3  # of a sweep's largest change, relative to the penalty
LEAST_RSS = 1e-12


def coefficient_difference(rivals: Rivals, y: Vector) -> Vector:
    return CoefficientDifference().of(rivals, y, proposing_path(rivals, y))


@dataclass
class CoefficientDifference:
    groups: Indices | None = None
    has_loadings: bool = False

    def __call__(self, draw: Draw, random: Generator) -> list[Vector]:
        rivals, responses = draw.rivals, draw.responses
        if len(responses) == 1:
            return [self.of(rivals, responses[0], proposing_path(rivals, responses[0]))]
        paths = rivals.paths(responses.T, "partial_f", **_limits(rivals))
        return thread_map(lambda i: self.of(rivals, responses[i], paths[i]), range(len(responses)), None)

    def of(self, rivals: Rivals, y: Vector, path: Path) -> Vector:
        sizes = np.zeros(rivals.design.n_columns)
        if len(path.order):
            with team_for(2 * rivals.design.n_rows * len(sizes) + rivals.design.n_rows * len(path.order) ** 2):
                columns, coef = _refit(rivals.design, y, path, rivals.n, self.has_loadings)
            sizes[columns] = np.abs(coef)
        return contrast(rivals, sizes, self.groups)


def proposing_path(rivals: Rivals, y: Vector) -> Path:
    return rivals.path(y, "partial_f", **_limits(rivals))


def contrast(rivals: Rivals, sizes: Vector, groups: Indices | None) -> Vector:
    """W, from the sizes of the coefficients by position."""
    importances = rivals.by_owner(sizes)
    if groups is not None:
        importances = np.array([sum_by(groups, row) for row in importances])
    if len(importances) == 2:
        return importances[0] - importances[1]
    ordered = np.sort(importances, axis=0)
    return winners(importances) * (ordered[-1] - ordered[len(ordered) // 2 - 1])


def rank_weights(separation: Vector, groups: Indices, totals: Sequence[Indices]) -> Vector:
    """Factors for W that no swap can change.

    Between near twins the winner is a toss-up however large the coefficient, and a few large losses would raise
    the threshold for all. So such groups rank lower. Beside a total, even null items have large coefficients.
    """
    enough = np.full(groups.max() + 1, tuning.WELL_SEPARATED)
    for members in totals:
        enough[groups[members]] = 1
    return np.sqrt(np.minimum(sum_by(groups, separation) / np.bincount(groups) / enough, 1))


def path_errors(Z: Matrix, target: Vector, path: Path, n: int, p: int) -> Matrix:
    """Residuals of mean square 1, on all the path's columns Z and on the clear ones.

    The first may have fitted the noisiest rows away, and the second still holds the weak signals.
    """
    coef = np.array([path.standardized_coef(len(path.order)), _clear_coefficients(path, n, p)])
    errors = target - np.einsum("ij,kj->ki", Z, coef)
    return errors / np.sqrt(np.maximum(np.square(errors).sum(axis=1, keepdims=True), LEAST_RSS) / len(target))


def loadings_of(Z: Matrix, errors: Matrix) -> Vector:
    """How many times the usual noise each column meets, and at least 1 (Belloni, Chen, Chernozhukov and Hansen 2012).

    A null column that is large where y is noisy would beat a knockoff that is not. So each pays a penalty, and counts,
    in its own standard errors. Its own effect is first taken from each row of `errors`.
    """
    squares = Z * Z
    slopes, noise, cubes = product(errors, Z), product(errors * errors, squares), product(errors, squares * Z)
    return np.sqrt((noise - slopes * (2 * cubes - slopes * np.einsum("ij,ij->j", squares, squares))).max(0, initial=1))


def _limits(rivals: Rivals) -> dict[str, Any]:
    """Where the path that proposes columns ends."""
    n, width = rivals.n, rivals.design.n_columns
    # Forward selection cannot find many more than n / log(p) signals; later steps would only fit noise.
    most = max(1, min(n // 2, width, int(2 * n / math.log(width))))
    f_enter = np.full(most, tuning.F_PROPOSED)
    if most > tuning.SHORT_PATH:
        from scipy.special import ndtri

        # A long path also ends at an F that noise alone would pass for a quarter of its steps.
        f_enter[tuning.SHORT_PATH :] = np.maximum(
            tuning.F_PROPOSED, ndtri(np.arange(tuning.SHORT_PATH, most) / (8 * width)) ** 2
        )
    return {"max_steps": most, "min_fraction": fractions_at(f_enter, n - 2, most)}


def _refit(design: Columns, y: Vector, path: Path, n: int, has_loadings: bool) -> tuple[Indices, Vector]:
    """The lasso on the path's columns. Twice, those that the path missed may take the place of zeros."""
    p = design.n_columns // 2
    target, columns, rate = design.standardize(y[None])[0], path.order, penalty_rate(path, n, p)
    coef, Z = _clear_coefficients(path, n, p), design.load(columns)[:, : len(columns)]
    errors = path_errors(Z, target[0], path, n, p) if has_loadings else None

    def loadings_for(Z: Matrix) -> Vector:
        return np.ones(Z.shape[1]) if errors is None else loadings_of(Z, errors)

    loadings = loadings_for(Z)
    for rounds_left in range(tuning.EXTRA_ROUNDS, -1, -1):
        penalty = _lasso(product(Z.T, Z), product(target, Z)[0], rate, loadings, coef)
        if not rounds_left or not penalty:
            break
        newcomers = newcomers_among(design, target - np.einsum("ij,j->i", Z, coef), columns, penalty, n)
        if not len(newcomers):
            break
        is_kept = coef != 0
        columns, coef = np.append(columns[is_kept], newcomers), np.append(coef[is_kept], 0.0 * newcomers)
        Z = design.load(columns)[:, : len(columns)]
        loadings = np.append(loadings[is_kept], loadings_for(Z[:, -len(newcomers) :]))
    return columns, coef / loadings


def newcomers_among(design: Columns, residual: Matrix, columns: Indices, penalty: float, n: int) -> Indices:
    """The best of the other columns that the lasso would take. `residual` has one row."""
    # Among very many columns, the best newcomers are mostly noise.
    if (most := n * n // (4 * max(n, design.n_columns // 2))) < 4:
        return columns[:0]
    slopes = np.abs(design.products(residual)[0])
    slopes[columns] = 0
    violators = np.flatnonzero(slopes > penalty)
    return violators[np.argsort(-slopes[violators], kind="stable")[:most]]


def penalty_rate(path: Path, n: int, p: int) -> float:
    """The penalty per unit of residual norm.

    It grows with p / n, as cross-validation's does. Correlated columns show only their parts outside the
    model to the residual, so it is scaled by the typical norm of that part, relative to independent columns'.
    """
    assert path.factor is not None
    k = len(path.order)
    outside = np.sort(np.abs(path.factor.diagonal()) / np.sqrt(1 - np.arange(k) / n))[k // 2]
    return float((tuning.PENALTY + tuning.PENALTY_GROWTH * math.log1p(p / n)) * outside / math.sqrt(n))


def _clear_coefficients(path: Path, n: int, p: int) -> Vector:
    """Least squares up to the last step that noise could not explain. Descent from zero would be slow."""
    k = len(path.order)
    is_clear = path.projections**2 > fractions_at(2 * math.log(2 * p) + 8, n - 2, k) * path.rss[:-1]
    n_clear = int(np.flatnonzero(np.append(True, is_clear))[-1])
    return np.append(path.standardized_coef(n_clear), np.zeros(k - n_clear))


def _lasso(gram: Matrix, products: Vector, rate: float, loadings: Vector, coef: Vector) -> float:
    """Improve `coef` in place. Returns the penalty, or 0 if the descent has not settled."""
    slope = products - np.einsum("jk,k->j", gram, coef)
    n_sweeps = max(1, min(_MAX_SWEEPS, _CALL_WORK // gram.size))
    for _ in range(_MAX_SWEEPS // n_sweeps):
        if penalty := descend(gram, products, rate, loadings, n_sweeps, coef, slope):
            return penalty
    return 0.0


@kernel
def descend(
    gram: Matrix, products: Vector, rate: float, loadings: Vector, n_sweeps: int, coef: Vector, slope: Vector
) -> float:
    """Sweep the scaled lasso (Sun and Zhang 2012). Returns its penalty, `rate * sqrt(RSS)`, once settled, else 0.

    The response has unit norm. `slope` must hold `products - gram @ coef`, and is kept so.
    """
    for _ in range(n_sweeps):
        rss = 1.0
        for j in range(len(coef)):
            rss -= coef[j] * (products[j] + slope[j])
        penalty, largest = rate * math.sqrt(rss if rss > LEAST_RSS else LEAST_RSS), 0.0
        for j in range(len(coef)):
            free, own = coef[j] + slope[j], penalty * loadings[j]
            shrunk = free - own if free > own else free + own if free < -own else 0.0
            change = shrunk - coef[j]
            if change != 0:
                coef[j] = shrunk
                for k in range(len(coef)):
                    slope[k] -= change * gram[j, k]
                if abs(change) > largest:
                    largest = abs(change)
        if largest < _TOLERANCE * penalty:
            return penalty
    return 0.0
