"""Gram-Schmidt on vectors held as rows, padded with zeros to whole vectors."""

import math

from fastfwd._linalg.products import SUBTRACT, product
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import LANES, load, spread_out, store, total


@subroutine
def dot(left: Matrix, left_row: int, right: Matrix, right_row: int) -> float:
    width = left.shape[1]
    even = odd = spread_out(0.0)
    for at in range(0, width - LANES, 2 * LANES):
        even += load(left, left_row, at) * load(right, right_row, at)
        odd += load(left, left_row, at + LANES) * load(right, right_row, at + LANES)
    if width % (2 * LANES):
        even += load(left, left_row, width - LANES) * load(right, right_row, width - LANES)
    return total(even + odd)


@subroutine
def project_row(vectors: Matrix, row: int, first: int, count: int, coordinates: Vector) -> float:
    """Take `count` orthonormal rows out of another, adding to its `coordinates`. Returns its squared norm."""
    squares = 0.0
    for _ in range(2):  # twice is enough, and the second time is needed only if much was removed
        removed = 0.0
        for group in range(0, count, 4):
            # A short last group repeats its first row, with no weight.
            i0 = first + group
            i1, i2, i3 = i0 + (group + 1 < count), i0 + 2 * (group + 2 < count), i0 + 3 * (group + 3 < count)
            sum0 = sum1 = sum2 = sum3 = spread_out(0.0)
            for at in range(0, vectors.shape[1], LANES):
                x = load(vectors, row, at)
                sum0, sum1 = sum0 + x * load(vectors, i0, at), sum1 + x * load(vectors, i1, at)
                sum2, sum3 = sum2 + x * load(vectors, i2, at), sum3 + x * load(vectors, i3, at)
            h0, h1, h2, h3 = (total(sum0), total(sum1) * (i1 > i0), total(sum2) * (i2 > i0), total(sum3) * (i3 > i0))
            for at in range(0, vectors.shape[1], LANES):
                x = load(vectors, row, at) - load(vectors, i0, at) * h0 - load(vectors, i1, at) * h1
                store(vectors, row, at, x - load(vectors, i2, at) * h2 - load(vectors, i3, at) * h3)
            coordinates[i0 - first] += h0
            coordinates[i1 - first] += h1
            coordinates[i2 - first] += h2
            coordinates[i3 - first] += h3
            removed += h0 * h0 + h1 * h1 + h2 * h2 + h3 * h3
        squares = dot(vectors, row, vectors, row)
        if squares > removed:
            break
    return squares


@subroutine
def take_direction(
    vectors: Matrix, row: int, norm: float, projection: float, residuals: Matrix, before: int, after: int
) -> float:
    """Normalise a row, and take a residual's `projection` on it out. Returns the squared norm of what is left."""
    inverse, squares = 1.0 / norm, spread_out(0.0)
    for at in range(0, vectors.shape[1], LANES):
        direction = load(vectors, row, at) * inverse
        left = load(residuals, before, at) - direction * projection
        store(vectors, row, at, direction)
        store(residuals, after, at, left)
        squares += left * left
    return total(squares)


@kernel
def orthonormalize(
    vectors: Matrix, orthogonal: bool, residuals: Matrix, coordinates: Matrix, projections: Vector, rss: Vector
) -> int:
    """Turn rows into directions, and take each from the residual in turn. Returns the number of rows done.

    Row t of `coordinates` receives column t of R, and row t + 1 of `residuals` what step t leaves. Stops before a
    row that nearly cancels, since that magnifies what it holds of any directions outside this block.
    """
    for t in range(vectors.shape[0]):
        before = dot(vectors, t, vectors, t)
        squares = project_row(vectors, t, 0, t if orthogonal else 0, coordinates[t])
        if t > 0 and not squares > 1e-6 * before:
            return t
        norm = coordinates[t, t] = math.sqrt(squares)
        projections[t] = dot(vectors, t, residuals, t) / norm
        rss[t] = take_direction(vectors, t, norm, projections[t], residuals, t, t + 1)
    return vectors.shape[0]


def project_out(directions: Matrix, data: Matrix) -> Matrix:
    """Take orthonormal directions out of columns in place, and return the coordinates removed."""
    coordinates = product(directions, data)
    product(directions.T, coordinates, data, SUBTRACT)
    return coordinates
