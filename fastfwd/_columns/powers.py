"""Passes that add up each column's squares and fourth powers, under weights that change from pass to pass."""

from fastfwd._columns.moments import CHUNK, GAIN, MEAN, SCALE, SHIFT
from fastfwd._columns.packed_products import multiply_panels
from fastfwd._columns.packing import PANEL_WIDTH
from fastfwd._native.arrays import ConstVector, Indices, Matrix, Packed, Products, Rows, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.powers import POWERS_WIDTH, add_int8_powers, add_int16_powers

SQUARES, FOURTHS = range(2)
POWERS_ERROR = 1e-5  # relative; a chunk is summed in float32


@subroutine
def _weigh_panel(
    task: int, worker: int, first: int, n_pairs: int, packed: Packed, vectors: Packed, weights: Products,
    products: Products, powers: Matrix,
) -> None:  # fmt: skip
    """The products come first, and leave the panel in cache."""
    panel, per_column = first + task, packed.shape[1] // PANEL_WIDTH
    multiply_panels(task, worker, first, 1, n_pairs, (panel + 1) * PANEL_WIDTH, packed, vectors, products)
    for top in range(0, n_pairs, CHUNK // 2):
        depth = smaller(CHUNK // 2, n_pairs - top)
        for j in range(0, PANEL_WIDTH, POWERS_WIDTH):
            layout = (
                block_address(packed, panel * n_pairs + top, j * per_column, depth, POWERS_WIDTH * per_column),
                packed.strides[0],
                depth,
                block_address(weights, 0, 2 * top, 1, 2 * depth),
                block_address(powers, SQUARES, panel * PANEL_WIDTH + j, 1, POWERS_WIDTH),
                block_address(powers, FOURTHS, panel * PANEL_WIDTH + j, 1, POWERS_WIDTH),
            )
            if per_column == 1:
                add_int8_powers(layout)
            else:
                add_int16_powers(layout)


@kernel
def weigh_packed(
    board: Board, left: int, right: int, n_pairs: int, packed: Packed, vectors: Packed, weights: Products,
    products: Products, powers: Matrix,
) -> None:  # fmt: skip
    """`multiply_packed`, which also adds to the columns' `powers`. `weights` has one row."""
    work = job(_weigh_panel, (left // PANEL_WIDTH, n_pairs, packed, vectors, weights, products, powers))
    share_out(board, (right - left) // PANEL_WIDTH, work)


@kernel
def weigh_sparse(
    starts: Indices, rows: Rows, values: ConstVector, moments: Matrix, weights: Vector, total: float, powers: Matrix
) -> None:
    """Fill in the `powers` of standardised CSC columns. `total` is the sum of the weights."""
    for j in range(starts.size - 1):
        gain, centre, scale = moments[GAIN, j], moments[SHIFT, j] + moments[MEAN, j], moments[SCALE, j]
        squares = fourths = 0.0
        absent = total * (1 - 1e-12)  # what rounding leaves of a full column's must not count
        for entry in range(starts[j], starts[j + 1]):
            weight, value = weights[rows[entry]], (values[entry] * gain - centre) * scale
            if weight > 0:
                squares += weight * value**2
                fourths += weight * value**4
                absent -= weight
        square = (centre * scale) ** 2 if absent > 0 else 0.0
        powers[SQUARES, j], powers[FOURTHS, j] = squares + absent * square, fourths + absent * square**2
