"""The coefficient-difference statistic: forward selection proposes columns, and a lasso refits them.

The constants were tuned for power against a cross-validated lasso. No choice of them can affect the FDR.
"""

import math

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.path import Path
from fastfwd._linalg.matrices import team_for
from fastfwd._linalg.products import product
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.statistics.lasso import descend
from fastfwd.knockoffs.statistics.pairs import Pairs

F_ENTER = 4.0
_EXTRA_ROUNDS = 2
_MAX_SWEEPS = 200
_CALL_WORK = 1 << 28  # multiply-adds in one kernel call; Ctrl-C is heard between calls


def coefficient_difference(pairs: Pairs, y: Vector) -> Vector:
    """W. Everything here sees the columns in the order of `pairs`, so a swap changes only `pairs.signs`."""
    n, p = pairs.design.n_rows, pairs.p
    # Forward selection cannot find many more than n / log(p) signals; later steps would only fit noise.
    most = max(1, min(n // 2, 2 * p, int(2 * n / math.log(2 * p))))
    path = pairs.path(y, "partial_f", most, min_fraction=_fractions(F_ENTER, n, most))
    sizes = np.zeros(2 * p)
    if len(path.order):
        with team_for(4 * n * p + n * len(path.order) ** 2):
            columns, coef = _refit(pairs.design, y, path)
        sizes[columns] = np.abs(coef)
    return (sizes * pairs.signs).reshape(p, 2).sum(axis=1)


def _fractions(f: float, n: int, n_steps: int) -> Vector:
    """The share of the RSS that each step removes if its F is `f`."""
    return f / (f + np.maximum(n - 2 - np.arange(n_steps), 1))


def _refit(design: Columns, y: Vector, path: Path) -> tuple[Indices, Vector]:
    """The lasso on the path's columns. Twice, those that the path missed may take the place of zeros."""
    n, p = design.n_rows, design.n_columns // 2
    target, columns, rate = design.standardize(y[None])[0], path.order, _penalty_rate(path, n, p)
    coef = _clear_coefficients(path, n, p)
    # Among very many columns, the best newcomers are mostly noise.
    n_newcomers = n * n // (4 * max(n, p))
    for rounds_left in range(_EXTRA_ROUNDS if n_newcomers >= 4 else 0, -1, -1):
        Z = design.load(columns)[:, : len(columns)]
        penalty = _lasso(product(Z.T, Z), product(target, Z)[0], rate, coef)
        if not rounds_left or not penalty:
            break
        slopes = np.abs(design.products(target - np.einsum("ij,j->i", Z, coef))[0])
        slopes[columns] = 0
        violators = np.flatnonzero(slopes > penalty)
        if not len(violators):
            break
        newcomers = violators[np.argsort(-slopes[violators], kind="stable")[:n_newcomers]]
        columns, coef = np.append(columns[coef != 0], newcomers), np.append(coef[coef != 0], 0.0 * newcomers)
    return columns, coef


def _penalty_rate(path: Path, n: int, p: int) -> float:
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
    is_clear = path.projections**2 > _fractions(2 * math.log(2 * p) + 8, n, k) * path.rss[:-1]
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
