"""The coefficient-difference statistic: forward selection proposes columns, and a lasso refits them.

The constants were tuned for power against a cross-validated lasso. No choice of them can affect the FDR.
"""

import math
from typing import Any

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.path import Path
from fastfwd._greedy.task import fractions_at
from fastfwd._linalg.matrices import team_for
from fastfwd._linalg.products import product
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.threads import thread_map
from fastfwd.knockoffs.partitions import sum_by
from fastfwd.knockoffs.statistics.rivals import Rivals, winners

F_ENTER = 4.0
_SHORT_PATH = 300
EXTRA_ROUNDS = 2
_MAX_SWEEPS = 200
_CALL_WORK = 1 << 28  # multiply-adds in one kernel call; Ctrl-C is heard between calls
_TOLERANCE = 3e-3  # of a sweep's largest change, relative to the penalty
LEAST_RSS = 1e-12


def coefficient_difference(rivals: Rivals, y: Vector, groups: Indices | None = None) -> Vector:
    """W. Everything here sees the columns in the order of `rivals`, so a swap changes only their owners."""
    return _difference(rivals, y, proposing_path(rivals, y), groups)


def proposing_path(rivals: Rivals, y: Vector) -> Path:
    return rivals.path(y, "partial_f", **_limits(rivals))


def coefficient_differences(rivals: Rivals, responses: Matrix, groups: Indices) -> list[Vector]:
    """W for each row of `responses`, with the columns prepared once."""
    if len(responses) == 1:
        return [coefficient_difference(rivals, responses[0], groups)]
    paths = rivals.paths(responses.T, "partial_f", **_limits(rivals))
    return thread_map(lambda i: _difference(rivals, responses[i], paths[i], groups), range(len(responses)), None)


def _difference(rivals: Rivals, y: Vector, path: Path, groups: Indices | None) -> Vector:
    sizes = np.zeros(rivals.design.n_columns)
    if len(path.order):
        with team_for(2 * rivals.design.n_rows * len(sizes) + rivals.design.n_rows * len(path.order) ** 2):
            columns, coef = _refit(rivals.design, y, path, rivals.n)
        sizes[columns] = np.abs(coef)
    return contrast(rivals, sizes, y, groups)


def contrast(rivals: Rivals, sizes: Vector, y: Vector, groups: Indices | None) -> Vector:
    """W, from the sizes of the coefficients by position."""
    importances = rivals.importances(sizes, y)
    if groups is not None:
        importances = np.array([sum_by(groups, row) for row in importances])
    ordered = np.sort(importances, axis=0)
    return winners(importances) * (ordered[-1] - ordered[len(ordered) // 2 - 1])


def lack_of_fit(rivals: Rivals, y: Vector) -> float:
    """The least risk inflation criterion along the path, for a response of unit norm. No swap can change it."""
    rss = np.maximum(proposing_path(rivals, y).rss, LEAST_RSS)
    return float((rivals.n * np.log(rss) + 2 * math.log(rivals.design.n_columns) * np.arange(len(rss))).min())


def _limits(rivals: Rivals) -> dict[str, Any]:
    """Where the path that proposes columns ends."""
    n, width = rivals.n, rivals.design.n_columns
    # Forward selection cannot find many more than n / log(p) signals; later steps would only fit noise.
    most = max(1, min(n // 2, width, int(2 * n / math.log(width))))
    f_enter = np.full(most, F_ENTER)
    if most > _SHORT_PATH:
        from scipy.special import ndtri

        # A long path also ends at an F that noise alone would pass for a quarter of its steps.
        f_enter[_SHORT_PATH:] = np.maximum(F_ENTER, ndtri(np.arange(_SHORT_PATH, most) / (8 * width)) ** 2)
    return {"max_steps": most, "min_fraction": fractions_at(f_enter, n - 2, most)}


def _refit(design: Columns, y: Vector, path: Path, n: int) -> tuple[Indices, Vector]:
    """The lasso on the path's columns. Twice, those that the path missed may take the place of zeros."""
    p = design.n_columns // 2
    target, columns, rate = design.standardize(y[None])[0], path.order, penalty_rate(path, n, p)
    coef = _clear_coefficients(path, n, p)
    for rounds_left in range(EXTRA_ROUNDS, -1, -1):
        Z = design.load(columns)[:, : len(columns)]
        penalty = _lasso(product(Z.T, Z), product(target, Z)[0], rate, coef)
        if not rounds_left or not penalty:
            break
        newcomers = newcomers_among(design, target - np.einsum("ij,j->i", Z, coef), columns, penalty, n)
        if not len(newcomers):
            break
        columns, coef = np.append(columns[coef != 0], newcomers), np.append(coef[coef != 0], 0.0 * newcomers)
    return columns, coef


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
    return float((1.1 + 0.35 * math.log1p(p / n)) * outside / math.sqrt(n))


def _clear_coefficients(path: Path, n: int, p: int) -> Vector:
    """Least squares up to the last step that noise could not explain. Descent from zero would be slow."""
    k = len(path.order)
    is_clear = path.projections**2 > fractions_at(2 * math.log(2 * p) + 8, n - 2, k) * path.rss[:-1]
    n_clear = int(np.flatnonzero(np.append(True, is_clear))[-1])
    return np.append(path.standardized_coef(n_clear), np.zeros(k - n_clear))


def _lasso(gram: Matrix, products: Vector, rate: float, coef: Vector) -> float:
    """Improve `coef` in place. Returns the penalty, or 0 if the descent has not settled."""
    slope = products - np.einsum("jk,k->j", gram, coef)
    n_sweeps = max(1, min(_MAX_SWEEPS, _CALL_WORK // gram.size))
    for _ in range(_MAX_SWEEPS // n_sweeps):
        if penalty := descend(gram, products, rate, n_sweeps, coef, slope):
            return penalty
    return 0.0


@kernel
def descend(gram: Matrix, products: Vector, rate: float, n_sweeps: int, coef: Vector, slope: Vector) -> float:
    """Sweep with the penalty `rate * sqrt(RSS)`. Returns that once settled, else 0.

    The response has unit norm. `slope` must hold `products - gram @ coef`, and is kept so.
    """
    for _ in range(n_sweeps):
        rss = 1.0
        for j in range(len(coef)):
            rss -= coef[j] * (products[j] + slope[j])
        penalty, largest = rate * math.sqrt(rss if rss > LEAST_RSS else LEAST_RSS), 0.0
        for j in range(len(coef)):
            free = coef[j] + slope[j]
            shrunk = free - penalty if free > penalty else free + penalty if free < -penalty else 0.0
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
