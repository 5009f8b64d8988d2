"""Products with columns that are standardised on the fly, a cache-sized tile at a time."""

from fastfwd._columns.moments import CHUNK, standardize_tile
from fastfwd._columns.reading import read_tile
from fastfwd._linalg.products import ADD, multiply_block
from fastfwd._native.arrays import ConstStrided, IndexMatrix, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES
from fastfwd._native.machine import smaller

GROUP = 512  # columns in a tile, at most


@subroutine
def _stream_task(
    task: int, worker: int, catalogue: IndexMatrix, moments: Matrix, root_weights: Vector, top: int, bottom: int,
    n_segments: int, vectors: ConstStrided, chosen: IndexMatrix, chosen_moments: Matrix, is_square: bool,
    tiles: Matrix, chosen_tiles: Matrix, sums: Matrix,
) -> None:  # fmt: skip
    segment, first = task % n_segments, task // n_segments * GROUP
    width, at = smaller(GROUP, catalogue.shape[0] - first), worker * CHUNK
    n_vectors, n_chosen = vectors.shape[0], chosen.shape[0]
    n_chunks, row = (bottom - top + CHUNK - 1) // CHUNK, segment * (n_vectors + n_chosen)
    span = (width + LANES - 1) // LANES * LANES
    for chunk in range(n_chunks * segment // n_segments, n_chunks * (segment + 1) // n_segments):
        start = top + chunk * CHUNK
        height = smaller(CHUNK, bottom - start)
        read_tile(catalogue, first, width, start, height, tiles, at, 0)
        standardize_tile(tiles, at, 0, start, height, root_weights, moments, first, width)
        tile = tiles[at : at + height, :span]
        out = sums[row : row + n_vectors, first : first + span]
        multiply_block(0, 0, out, vectors[:, start : start + height], tile, ADD, False, n_vectors, span)
        if n_chosen:
            if not is_square:
                read_tile(chosen, 0, n_chosen, start, height, chosen_tiles, at, 0)
                standardize_tile(chosen_tiles, at, 0, start, height, root_weights, chosen_moments, 0, n_chosen)
            left = (tiles if is_square else chosen_tiles)[at : at + height]
            out = sums[row + n_vectors : row + n_vectors + n_chosen, first : first + span]
            multiply_block(0, 0, out, left.T, tile, ADD, is_square, n_chosen, span)


@kernel
def stream_products(
    board: Board, catalogue: IndexMatrix, moments: Matrix, root_weights: Vector, top: int, bottom: int,
    n_segments: int, vectors: ConstStrided, chosen: IndexMatrix, chosen_moments: Matrix, is_square: bool,
    tiles: Matrix, chosen_tiles: Matrix, sums: Matrix,
) -> None:  # fmt: skip
    """Add to `sums` the products of `vectors`, then of the `chosen` columns, with all columns over some rows.

    The rows are cut into segments, each with its own rows of `sums`. `is_square` says that the chosen columns are
    all the columns, which fit one tile; then only the upper triangle is filled. Tiles are scratch, one per worker.
    """
    arguments = (
        catalogue, moments, root_weights, top, bottom, n_segments, vectors, chosen, chosen_moments, is_square,
        tiles, chosen_tiles, sums,
    )  # fmt: skip
    share_out(board, n_segments * ((catalogue.shape[0] + GROUP - 1) // GROUP), job(_stream_task, arguments))
