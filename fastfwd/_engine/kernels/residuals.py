"""Small float64 routines that go back to explicit vectors when inner products have lost digits."""

import math

from fastfwd._runtime.jit import ConstMatrix, Indices, Matrix, Vector, kernel, reducing_kernel

from .lanes import LANES, load, spread_out, store
from .machine import ConstStrided, Strided
from .state import MP, PENDING, PROJECTION, RSS, C, State


@reducing_kernel
def back_substitute(factor: ConstMatrix, order: Indices, target: Vector) -> None:
    """Overwrite `target` with the solution of `triu(factor[:k, order]) @ x = target`."""
    for i in range(order.size - 1, -1, -1):
        known = 0.0
        for later in range(i + 1, order.size):
            known += factor[i, order[later]] * target[later]
        target[i] = (target[i] - known) / factor[i, order[i]]


@reducing_kernel
def subtract_columns(data: Matrix, chosen: Indices, coefficients: Vector, target: Vector) -> float:
    """`target -= data[:, chosen] @ coefficients`. Returns the squared norm of what is left."""
    squares = 0.0
    for i in range(data.shape[0]):
        fitted = 0.0
        for position in range(chosen.size):
            fitted += data[i, chosen[position]] * coefficients[position]
        target[i] -= fitted
        squares += target[i] * target[i]
    return squares


@kernel
def absorb(walk: State, columns: Matrix, steps: Matrix, order: Indices, factor: Matrix, squares: float) -> None:
    """Resume from an explicit residual with squared norm `squares`, whose inner products are in C.

    What it still holds of the model's columns is a correction to the projections.
    """
    state = walk[0]
    state.magnitude = squares
    for i in range(state.n_steps):
        correction = 0.0
        if state.rule != MP:
            correction = columns[C, order[i]] / factor[i, order[i]]
            for at in range(0, columns.shape[1], LANES):
                store(columns, C, at, load(columns, C, at) - load(factor, i, at) * correction)
        steps[PROJECTION, i] += correction
        steps[PENDING, i] = correction
        squares -= correction * correction
    steps[RSS, state.n_steps] = squares if squares > 0 else 0.0


@kernel
def column_norms(data: Matrix, out: Matrix) -> None:
    for j in range(0, data.shape[1], LANES):
        store(out, 0, j, 0.0)
    for top in range(0, data.shape[0], 64):
        for j in range(0, data.shape[1], LANES):
            squares = spread_out(0.0)
            for i in range(top, top + 64 if top + 64 < data.shape[0] else data.shape[0]):
                squares += load(data, i, j) * load(data, i, j)
            store(out, 0, j, load(out, 0, j) + squares)
    for j in range(data.shape[1]):
        out[0, j] = math.sqrt(out[0, j])


@kernel
def copy_columns(target: Strided, into: Indices, source: ConstStrided, taken: Indices) -> None:
    """`target[:, into] = source[:, taken]`, several times faster than NumPy."""
    for i in range(source.shape[0]):
        for position in range(into.size):
            target[i, into[position]] = source[i, taken[position]]


@kernel
def reflection_weights(vectors: ConstStrided, out: Matrix) -> None:
    """`[G S, G]` for `G = inv(S + V1')`, where V1 is the leading square of orthonormal rows.

    Each sign in S is chosen to push its pivot away from zero, which makes pivoting needless.
    """
    count = vectors.shape[0]
    for i in range(count):
        for j in range(count):
            out[i, j], out[i, count + j] = vectors[j, i], 1.0 if i == j else 0.0
    for i in range(count):
        sign = math.copysign(1.0, out[i, i])
        inverse = 1.0 / (out[i, i] + sign)
        for j in range(i + 1, 2 * count):
            out[i, j] *= inverse
        for other in range(count):
            for j in range(i + 1, 2 * count if other != i else 0):
                out[other, j] -= out[other, i] * out[i, j]
        out[i, i] = sign
    for j in range(count):
        sign = out[j, j]
        for i in range(count):
            out[i, j] = out[i, count + j] * sign
