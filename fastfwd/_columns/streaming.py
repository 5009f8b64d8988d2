"""Products with columns that are standardised on the fly, a cache-sized tile at a time."""

from collections.abc import Iterator

import numpy as np

from fastfwd._columns.moments import CHUNK, load_standardized, standardize_tile, take_moments
from fastfwd._columns.reading import RawColumns, read_tile
from fastfwd._linalg.products import ADD, CALL_WORK, multiply_block
from fastfwd._native.arrays import ConstStrided, IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned, padded
from fastfwd._native.team import board, n_workers

GROUP = 512  # columns in a tile, at most
_TILE_ELEMENTS = 1 << 18


@subroutine
def _stream_task(
    task: int, worker: int, addresses: IndexMatrix, moments: Matrix, root_weights: Vector, top: int, bottom: int,
    n_segments: int, vectors: ConstStrided, chosen: IndexMatrix, chosen_moments: Matrix, is_square: bool,
    tiles: Matrix, chosen_tiles: Matrix, sums: Matrix,
) -> None:  # fmt: skip
    segment, first = task % n_segments, task // n_segments * GROUP
    width, at = smaller(GROUP, addresses.shape[0] - first), worker * CHUNK
    n_vectors, n_chosen = vectors.shape[0], chosen.shape[0]
    n_chunks, row = (bottom - top + CHUNK - 1) // CHUNK, segment * (n_vectors + n_chosen)
    span = (width + LANES - 1) // LANES * LANES
    for chunk in range(n_chunks * segment // n_segments, n_chunks * (segment + 1) // n_segments):
        start = top + chunk * CHUNK
        height = smaller(CHUNK, bottom - start)
        read_tile(addresses, first, width, start, height, tiles, at, 0)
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
    board: Board, addresses: IndexMatrix, moments: Matrix, root_weights: Vector, top: int, bottom: int,
    n_segments: int, vectors: ConstStrided, chosen: IndexMatrix, chosen_moments: Matrix, is_square: bool,
    tiles: Matrix, chosen_tiles: Matrix, sums: Matrix,
) -> None:  # fmt: skip
    """Add to `sums` the products of `vectors`, then of the `chosen` columns, with all columns over some rows.

    The rows are cut into segments, each with its own rows of `sums`. `is_square` says that the chosen columns are
    all the columns, which fit one tile; then only the upper triangle is filled. Tiles are scratch, one per worker.
    """
    arguments = (
        addresses, moments, root_weights, top, bottom, n_segments, vectors, chosen, chosen_moments, is_square,
        tiles, chosen_tiles, sums,
    )  # fmt: skip
    share_out(board, n_segments * ((addresses.shape[0] + GROUP - 1) // GROUP), job(_stream_task, arguments))


def stream(raw: RawColumns, vectors: Matrix, chosen: Indices | None = None, is_square: bool = False) -> Matrix:
    """The products of `vectors`, then of the `chosen` columns, with all columns. Rows are padded."""
    part = columns_at(raw, np.empty(0, np.int64) if chosen is None else chosen)
    n_columns, n_chosen = len(raw.addresses), len(part.addresses)
    n_products, width = len(vectors) + n_chosen, padded(n_columns)
    # The cut into segments fixes the order of summation, so it must not depend on the thread count.
    n_segments = max(1, min(16 * GROUP // max(GROUP, width), raw.n_rows // (8 * CHUNK)))
    sums = np.zeros((n_segments * n_products, width))
    tiles = aligned((n_workers() * CHUNK, padded(min(GROUP, n_columns))))
    chosen_tiles = aligned((len(tiles), 0 if is_square else padded(n_chosen)))
    height = CHUNK * n_segments * (1 + CALL_WORK // (CHUNK * n_segments * width * (n_products + 30)))
    for top in range(0, raw.n_rows, height):
        stream_products(
            board(), raw.addresses, raw.moments, raw.root_weights, top, min(top + height, raw.n_rows),
            n_segments, vectors, part.addresses, part.moments, is_square, tiles, chosen_tiles, sums,
        )  # fmt: skip
    return sums if n_segments == 1 else sums.reshape(n_segments, n_products, width).sum(axis=0)


def tiles_of(raw: RawColumns, columns: Indices) -> Iterator[tuple[slice, Matrix]]:
    """Standardised columns, a few rows at a time. Each tile overwrites the last."""
    part, width = columns_at(raw, columns), padded(len(columns))
    tile = aligned((min(raw.n_rows, CHUNK * (1 + _TILE_ELEMENTS // (CHUNK * max(1, width)))), width))
    tile[:, len(columns) :] = 0
    for top in range(0, raw.n_rows, len(tile)):
        rows = tile[: raw.n_rows - top]
        load_standardized(board(), part.addresses, top, raw.root_weights, part.moments, rows, 0)
        yield slice(top, top + len(rows)), rows


def columns_at(raw: RawColumns, columns: Indices) -> RawColumns:
    return raw._replace(addresses=raw.addresses.take(columns, axis=0), moments=take_moments(raw.moments, columns))
