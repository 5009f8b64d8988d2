"""Newton's method with step halving, which gives up on a model once it is proved to fit too badly.

Let a Newton step change the linear predictor by delta, and promise a fall of `decrement` in the deviance. If no
`abs(delta)` is above 1, the step's linearised means are valid means that satisfy the score equations. By duality, the
deviance can then fall by at most twice their Kullback-Leibler divergence from the current ones, which is at most
`decrement * allowance(max(abs(delta)))`. For Cox the same holds of each risk set, with the range of delta.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastfwd._families.cox import orders_events
from fastfwd._families.derivatives import GRAM_BLOCK, add_row_products, combine_rows, evaluate_deviance, fill_hessian
from fastfwd._families.family import COX, ETA, RESIDUAL, Family, Likelihood
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.compiling import (
    also_in_kernels,
    kernel,
    reducing_subroutine,
    shared_kernel,
    subroutine,
    unchecked_kernel,
)
from fastfwd._native.jobs import Board
from fastfwd._native.lanes import LANES, larger, largest, load, spread_out, store

_TOLERANCE = 1e-11  # of the decrement, in the likelihood's units
RIDGE = 1e-13  # relative; where some rows are separated, the Hessian is singular to rounding
_MAX_STEPS = 200
_MAX_HALVINGS = 120
_SAFE_REACH = 0.5  # a step this short always lowers the deviance, even if rounding hides that
_CLEAR_PIVOT = 1e-5  # squared and relative; above it, the ridge and rounding leave a fit most of its digits
DELTA, ORIGIN = range(2)  # rows of scratch


class Iterate(NamedTuple):
    """A fit on some directions. `point` and `hessian` are those at `coef`, and `step` is Newton's next."""

    coef: Vector
    step: Vector
    point: Matrix
    hessian: Matrix
    factor: Matrix  # lower triangular


def blank_iterate(family: Family, k: int) -> Iterate:
    """For up to k directions."""
    rows, square = np.empty((family.point_rows, family.width)), np.empty((2, k + GRAM_BLOCK, k + GRAM_BLOCK))
    return Iterate(np.zeros(k + GRAM_BLOCK), np.empty(k + GRAM_BLOCK), rows, square[0], square[1])


@also_in_kernels
def allowance(reach: Any) -> Any:
    """A bound on `2 ((1 + u) log(1 + u) - u) / u^2`, for `abs(u) <= reach <= 1`."""
    return 1.0 + reach * (1.0 + 2.0 * reach) * (1 / 3)


@reducing_subroutine
def _dot(left: Vector, right: Vector, count: int) -> float:
    value = 0.0
    for i in range(np.uint64(count)):
        value += left[i] * right[i]
    return value


@subroutine
def factorize(gram: Matrix, first: int, k: int, ridge: float, factor: Matrix) -> None:
    """Rows `first:k` of the lower Cholesky factor of a small matrix plus a ridge, which no squared pivot is under."""
    for i in range(first, k):
        for j in range(i):
            factor[i, j] = (gram[i, j] - _dot(factor[i], factor[j], j)) / factor[j, j]
        left = gram[i, i] - _dot(factor[i], factor[i], i)
        factor[i, i] = math.sqrt(ridge + (left if left > 0 else 0.0))


@kernel
def invert_lower(factor: Matrix, first: int, inverse: Matrix) -> None:
    """Fill a zero matrix with the transposed inverse of the triangle that starts at `factor[first, first]`."""
    for j in range(len(inverse)):
        for i in range(j, len(inverse)):
            known = _dot(factor[first + i, first + j :], inverse[j, j:], i - j)
            inverse[j, i] = ((i == j) - known) / factor[first + i, first + i]


@subroutine
def _solve(factor: Matrix, k: int, step: Vector) -> float:
    """Turn a gradient into Newton's step. Returns the decrement."""
    for i in range(k):
        step[i] = (step[i] - _dot(factor[i], step, i)) / factor[i, i]
    decrement = _dot(step, step, k)
    for i in range(k - 1, -1, -1):
        value = step[i] = step[i] / factor[i, i]
        for j in range(np.uint64(i)):
            step[j] -= value * factor[i, j]
    return decrement


@kernel
def reach_of(kind: int, changes: Matrix, row: int) -> float:
    """How far a change in the linear predictor moves any row, or for Cox any row against another."""
    up = down = spread_out(0.0)
    for at in range(0, changes.shape[1], LANES):
        up, down = larger(up, load(changes, row, at)), larger(down, 0.0 - load(changes, row, at))
    return largest(up) + largest(down) if kind == COX else largest(larger(up, down))


@subroutine
def move(likelihood: Likelihood, scratch: Matrix, length: float, point: Matrix) -> float:
    """Evaluate the point at `length` times DELTA from ORIGIN."""
    for at in range(0, point.shape[1], LANES):
        store(point, ETA, at, load(scratch, ORIGIN, at) + load(scratch, DELTA, at) * length)
    return evaluate_deviance(likelihood, point)


@subroutine
def set_origin(point: Matrix, scratch: Matrix) -> None:
    for at in range(0, point.shape[1], LANES):
        store(scratch, ORIGIN, at, load(point, ETA, at))


@shared_kernel
def minimize(
    board: Board, likelihood: Likelihood, basis: Matrix, start: Iterate, n_known: int, deviance: float, cutoff: float,
    enough: float, fit: Iterate, scratch: Matrix,
) -> float:  # fmt: skip
    """Fit the rows of `basis`. Returns the least deviance, or inf once that is sure to be above `cutoff`.

    A deviance under `enough` is returned at once, with `fit` unfinished. `start` has this `deviance`. Its Hessian is
    known for the first `n_known` rows, and it has zeros for coefficients past its own.
    """
    k, point, is_stuck = len(basis), start.point, False
    for i in range(k):
        fit.coef[i] = start.coef[i] if i < len(start.coef) else 0.0
        for j in range(np.uint64(i + 1 if i < n_known else 0)):
            fit.hessian[i, j], fit.factor[i, j] = start.hessian[i, j], start.factor[i, j]
    for n_steps in range(_MAX_STEPS + 1):
        first = 0 if n_steps else n_known
        size = fill_hessian(board, likelihood, point, basis, first, fit.hessian, scratch)
        factorize(fit.hessian, first, k, RIDGE * size + 1e-24 * likelihood.unit, fit.factor)
        for i in range(k + GRAM_BLOCK):
            fit.step[i] = 0.0
        add_row_products(basis, point[RESIDUAL], fit.step)
        decrement = _solve(fit.factor, k, fit.step)
        is_perfect = deviance <= likelihood.least + likelihood.slack
        is_perfect |= likelihood.kind == COX and orders_events(likelihood, point)
        if n_steps and (is_perfect or decrement <= _TOLERANCE * likelihood.unit or is_stuck or n_steps == _MAX_STEPS):
            for i in range(k if decrement > 1e-6 * likelihood.unit else 0):
                fit.step[i] = 0.0
            return likelihood.least if is_perfect else deviance
        combine_rows(basis, fit.step, scratch, DELTA)
        reach = reach_of(likelihood.kind, scratch, DELTA)
        if reach <= 1 and deviance - decrement * allowance(reach) > cutoff:
            break
        set_origin(point, scratch)
        point, length, before = fit.point, 1.0, deviance
        for n_halvings in range(_MAX_HALVINGS + 1):
            length *= n_halvings < _MAX_HALVINGS
            deviance = move(likelihood, scratch, length, point)
            if deviance <= before - 0.1 * length * decrement or length * reach <= _SAFE_REACH:
                break
            length /= 2
        if deviance < enough:
            return deviance
        is_stuck = length == 0
        for i in range(k):
            fit.coef[i] += length * fit.step[i]
    return math.inf


@unchecked_kernel
def first_contender(
    board: Board, likelihood: Likelihood, rows: Matrix, chosen: Indices, basis: Matrix, start: Iterate, deviance: float,
    cutoff: float, fit: Iterate, scratch: Matrix,
) -> int:  # fmt: skip
    """The first of the `chosen` rows that might bring the deviance down to `cutoff`, or their number if none can.

    Each in turn is the last row of `basis`. It is not made orthogonal, so one near the others' span always might.
    """
    k = len(basis) - 1
    for position in range(chosen.size):
        for at in range(0, basis.shape[1], LANES):
            store(basis, k, at, load(rows, chosen[position], at))
        least = minimize(board, likelihood, basis, start, k, deviance, cutoff, cutoff, fit, scratch)
        if least <= cutoff or not fit.factor[k, k] * fit.factor[k, k] > _CLEAR_PIVOT * fit.hessian[k, k]:
            return position
    return chosen.size
