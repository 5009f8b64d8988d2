"""The deviance, gradient and Hessian of any family, on directions that are held as rows."""

from typing import Any

import numpy as np

from fastfwd._families.binomial import Binomial, Proportions, as_proportions, evaluate_binomial
from fastfwd._families.cox import EVENT_WEIGHT, Cox, evaluate_cox, risk_set_means
from fastfwd._families.family import BINOMIAL, COX, CURVATURE, ETA, OFFSET, Family, Likelihood
from fastfwd._families.poisson import Poisson, evaluate_poisson
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import also_in_kernels, kernel, subroutine, unchecked_kernel
from fastfwd._native.jobs import WORKERS, Board, job, share_out
from fastfwd._native.lanes import LANES, load, load_from, spread_out, store, total
from fastfwd._native.machine import smaller

GRAM_BLOCK = 4  # a Gram matrix has this many spare rows and columns
_SHARED_VALUES = 1 << 16
_RUN = 512  # observations that stay in cache while all pairs of directions meet


def family_of(name: str, y: np.ndarray, weights: Vector | None = None, offset: Vector | None = None) -> Family:
    weights = np.ones(len(y)) if weights is None else weights
    if name == "binomial":
        y, weights = as_proportions(y, weights)
        return (Proportions if (y % 1).any() else Binomial)(y, weights, offset)
    return (Cox if name == "cox" else Poisson)(y, weights, offset)


@unchecked_kernel
def evaluate_deviance(likelihood: Likelihood, point: Matrix) -> float:
    """The deviance at the point's ETA. Fills in its other rows."""
    if likelihood.kind == COX:
        return evaluate_cox(likelihood, point)
    if likelihood.kind == BINOMIAL:
        return evaluate_binomial(likelihood.data, point)
    return evaluate_poisson(likelihood.data, point)


def point_at(family: Family, eta: Vector | float) -> tuple[Matrix, float]:
    """The point and the deviance for a linear predictor over the family's rows, to which the offset is added."""
    point = np.zeros((family.point_rows, family.width))
    point[ETA, : family.n_rows] = eta + family.likelihood.data[OFFSET, : family.n_rows]
    return point, evaluate_deviance(family.likelihood, point)


@also_in_kernels
def _add_products(sums: Any, left: Any, right: Any) -> Any:
    return sums[0] + left * right[0], sums[1] + left * right[1], sums[2] + left * right[2], sums[3] + left * right[3]


@also_in_kernels
def _load_four(rows: Any, first: Any, at: Any) -> Any:
    """Past the end, the last row repeats."""
    last = len(rows) - 1
    second, third, fourth = smaller(first + 1, last), smaller(first + 2, last), smaller(first + 3, last)
    return load(rows, first, at), load(rows, second, at), load(rows, third, at), load(rows, fourth, at)


@also_in_kernels
def _add_totals(out: Any, first: Any, sums: Any, sign: Any) -> None:
    for j in range(GRAM_BLOCK):
        out[first + j] += sign * total(sums[j])


@subroutine
def add_row_products(rows: Matrix, vector: Vector, out: Vector) -> None:
    """`out += rows @ vector`. `out` has GRAM_BLOCK spare entries."""
    zero = spread_out(0.0)
    for j in range(0, len(rows), GRAM_BLOCK):
        sums = zero, zero, zero, zero
        for at in range(0, len(vector), LANES):
            sums = _add_products(sums, load_from(vector, at), _load_four(rows, j, at))
        _add_totals(out, j, sums, 1.0)


@subroutine
def _add_blocks(
    task: int, worker: int, n_tasks: int, rows: Matrix, first: int, weights: Vector, sign: float, gram: Matrix
) -> None:
    """The tasks take the blocks in turn."""
    zero = spread_out(0.0)
    for top in range(0, len(weights), _RUN):
        for i in range(first, len(rows), GRAM_BLOCK):
            left_edge = (task + i // GRAM_BLOCK) % n_tasks * GRAM_BLOCK
            for j in range(left_edge, smaller(i + GRAM_BLOCK, len(rows)), n_tasks * GRAM_BLOCK):
                s0 = s1 = s2 = s3 = zero, zero, zero, zero
                for at in range(top, smaller(top + _RUN, len(weights)), LANES):
                    weight, left, right = load_from(weights, at), _load_four(rows, i, at), _load_four(rows, j, at)
                    s0, s1 = _add_products(s0, left[0] * weight, right), _add_products(s1, left[1] * weight, right)
                    s2, s3 = _add_products(s2, left[2] * weight, right), _add_products(s3, left[3] * weight, right)
                _add_totals(gram[i], j, s0, sign)
                _add_totals(gram[i + 1], j, s1, sign)
                _add_totals(gram[i + 2], j, s2, sign)
                _add_totals(gram[i + 3], j, s3, sign)


@subroutine
def add_gram(board: Board, rows: Matrix, first: int, weights: Vector, sign: float, gram: Matrix) -> None:
    """Add or subtract `rows @ diag(weights) @ rows.T` in the lower triangle, from row `first` on."""
    n_tasks = board[WORKERS] if len(weights) * len(rows) >= _SHARED_VALUES else 1
    share_out(board, n_tasks, job(_add_blocks, (n_tasks, rows, first, weights, sign, gram)))


@subroutine
def fill_hessian(
    board: Board, likelihood: Likelihood, point: Matrix, basis: Matrix, first: int, hessian: Matrix, scratch: Matrix
) -> float:
    """Its lower triangle from row `first` on. Returns the size of the terms that it was summed from.

    For Cox, `scratch` has four more rows than `basis`.
    """
    for i in range(first, len(basis) + GRAM_BLOCK):
        for j in range(len(basis) + GRAM_BLOCK):
            hessian[i, j] = 0.0
    add_gram(board, basis, first, point[CURVATURE], 1.0, hessian)
    size = 0.0
    for i in range(len(basis)):
        size = hessian[i, i] if hessian[i, i] > size else size
    if likelihood.kind == COX:
        means = scratch[4 : 4 + len(basis)]
        width = risk_set_means(likelihood, point, basis, scratch, means)
        add_gram(board, means, first, likelihood.data[EVENT_WEIGHT, :width], -1.0, hessian)
    return size


@kernel
def combine_rows(rows: Matrix, coef: Vector, out: Matrix, row: int) -> None:
    """`out[row] = coef @ rows`."""
    for top in range(0, out.shape[1], _RUN):
        bottom = smaller(top + _RUN, out.shape[1])
        for at in range(top, bottom, LANES):
            store(out, row, at, 0.0)
        for j in range(0, len(rows), GRAM_BLOCK):
            c0, c1 = coef[j], coef[j + 1] if j + 1 < len(rows) else 0.0
            c2, c3 = coef[j + 2] if j + 2 < len(rows) else 0.0, coef[j + 3] if j + 3 < len(rows) else 0.0
            for at in range(top, bottom, LANES):
                a, b, c, d = _load_four(rows, j, at)
                store(out, row, at, load(out, row, at) + a * c0 + b * c1 + c * c2 + d * c3)
