"""The vector s of a knockoff construction, from a correlation matrix R.

`[X, X_k]` has covariance `[[R, R - S], [R - S, R]]` with `S = diag(s)`, so s must be positive and leave
`2R - S` positive definite. With `M = inv(2R - S)`, the methods minimise

    maxent   logdet(M) - sum(log s)      Gimenez and Zou 2019
    mvr      trace(M) + sum(1 / s)       Spector and Janson 2022
    sdp      -sum(s), with s <= 1        Barber and Candes 2015
    equi     the same, with all s equal

One damped Newton method solves the first three; "sdp" is a sequence of barrier problems.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastfwd._linalg.cholesky import back_substitute, cholesky, inverse, inverse_of
from fastfwd._linalg.matrices import multiply, plus_diagonal
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.constructions.interface import placing
from fastfwd.knockoffs.constructions.variates import canonical_variates, congruent
from fastfwd.knockoffs.partitions import has_company

METHODS = ("maxent", "mvr", "sdp", "equi")

_MAX_STEPS = 100
_BARRIER_GROWTH = 20.0
_BARRIER_END = 1e6  # the mean of s ends within 3 / _BARRIER_END of its maximum
_TIE_BREAK = 1e-4  # for a matrix from data, whose rounding depends on how that was held
_MARGIN = 1e-6  # keeps the knockoffs' conditional covariance positive definite


class Point(NamedTuple):
    """A feasible s, with `logdet(M)` and M."""

    s: Vector
    log_determinant: float
    M: Matrix


class Objective(NamedTuple):
    value: Callable[[Point], float]
    derivatives: Callable[[Point], tuple[Vector, Matrix]]
    ceiling: float = np.inf


def solve_s(correlation: Matrix, precision: Matrix, method: str) -> Vector:
    """s for a positive definite correlation matrix, whose inverse is `precision`."""
    p = len(correlation)
    if method == "equi":
        # Single precision drops the digits that depend on LAPACK's thread count.
        largest = float(np.float32(np.linalg.eigvalsh(precision)[-1]))
        return np.full(p, min(1.0, 2 * (1 - _MARGIN) / largest))
    # Conditional variances bound s from above, within a factor of two, and are usually close to it.
    s = (0.5 if method == "sdp" else 0.85) / np.diag(precision)
    while (point := _point(correlation, s)) is None:
        s *= 0.6
    if method == "maxent":
        return _minimise(Objective(_entropy, _entropy_derivatives), correlation, point, 1e-4).s
    if method == "mvr":
        objective = Objective(_variance, _variance_derivatives)
        return _minimise(objective, correlation, point, 1e-8 * _variance(point)).s
    weight = 1.0
    while weight < _BARRIER_END:
        weight *= _BARRIER_GROWTH
        objective = Objective(partial(_barrier, weight), partial(_barrier_derivatives, weight), ceiling=1.0)
        point = _minimise(objective, correlation, point, 0.5)
    return point.s * (1 - _MARGIN)


def solve_groups(
    correlation: Matrix, precision: Matrix, groups: Indices, method: str, tie_break: float = 0.0
) -> tuple[csr_array, Matrix]:
    """B and C with `S = B B'` and `C'C = 2S - S @ precision @ S`, the covariance of the noise.

    Within a group, S is diagonal in the canonical variates.
    """
    if not has_company(groups).any():
        s, root = solve_with_root(correlation, precision, method)
        return placing(np.sqrt(s)), root
    forward, backward, _ = canonical_variates(groups, correlation, precision, tie_break)
    s, root = solve_with_root(congruent(forward, correlation), congruent(backward.T, precision), method)
    return backward @ placing(np.sqrt(s)), root @ backward.T


def solve_conditional(precision: Matrix, groups: Indices, method: str) -> tuple[csr_array, Matrix]:
    """`solve_groups` for some variables given the rest, from their block of the precision matrix."""
    if not len(precision):
        return placing(np.empty(0)), precision
    covariance = inverse_of(precision)
    assert covariance is not None
    unit = np.sqrt(np.diag(covariance))
    units = np.outer(unit, unit)
    s_root, root = solve_groups(covariance / units, precision * units, groups, method, _TIE_BREAK)
    return placing(unit) @ s_root, root * unit


def solve_with_root(correlation: Matrix, precision: Matrix, method: str) -> tuple[Vector, Matrix]:
    s, margin = solve_s(correlation, precision, method), _MARGIN
    # On a nearly singular matrix, rounding can put an s that touches its bound just outside it.
    while (root := cholesky(plus_diagonal(-s[:, None] * precision * s, 2 * s))) is None:
        margin = min(10 * margin, 0.5)
        s = s * (1 - margin)
    return s, root


def _point(correlation: Matrix, s: Vector) -> Point | None:
    if (factor := cholesky(plus_diagonal(2 * correlation, -s))) is None:
        return None
    return Point(s, -2 * np.log(np.diag(factor)).sum(), inverse(factor))


def _minimise(objective: Objective, correlation: Matrix, point: Point, tolerance: float) -> Point:
    """Newton steps, until one promises to gain less than `tolerance` or rounding stops the descent."""
    for _ in range(_MAX_STEPS):
        gradient, hessian = objective.derivatives(point)
        if (factor := cholesky(np.column_stack([hessian, -gradient]))) is None:
            break
        step = back_substitute(factor, factor[:, -1:].copy())[:, 0]
        del hessian, factor
        promise = -(gradient * step).sum()
        if (better := _line_search(objective, correlation, point, step, promise)) is None:
            break
        point = better
        if promise < tolerance:
            break
    return point


def _line_search(objective: Objective, correlation: Matrix, point: Point, step: Vector, promise: float) -> Point | None:
    # The fraction of the way to 0 or to the ceiling that a whole step would go.
    reach = np.maximum(-step / point.s, step / (objective.ceiling - point.s)).max()
    length, value = 0.95 / max(reach, 0.95), objective.value(point)
    for _ in range(20):
        trial = _point(correlation, point.s + length * step)
        if trial is not None and objective.value(trial) <= value - 0.1 * length * promise:
            return trial
        length /= 2
    return None


def _entropy(point: Point) -> float:
    return point.log_determinant - np.log(point.s).sum()


def _entropy_derivatives(point: Point) -> tuple[Vector, Matrix]:
    s, _, M = point
    return np.diag(M) - 1 / s, plus_diagonal(M * M, s**-2)


def _variance(point: Point) -> float:
    return np.trace(point.M) + (1 / point.s).sum()


def _variance_derivatives(point: Point) -> tuple[Vector, Matrix]:
    s, _, M = point
    square = multiply(M, M)
    gradient = np.diag(square) - s**-2
    square *= 2 * M
    return gradient, plus_diagonal(square, 2 * s**-3)


def _barrier(weight: float, point: Point) -> float:
    return _entropy(point) - np.log1p(-point.s).sum() - weight * point.s.sum()


def _barrier_derivatives(weight: float, point: Point) -> tuple[Vector, Matrix]:
    gradient, hessian = _entropy_derivatives(point)
    room = 1 - point.s
    return gradient + 1 / room - weight, plus_diagonal(hessian, room**-2)
