"""Products with columns that are standardised on the fly, a cache-sized tile at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastfwd._columns.moments import (
    CHUNK,
    band_tiles,
    blank_moments,
    load_standardized,
    measure,
    standardize_tile,
    take_moments,
)
from fastfwd._columns.reading import RawColumns, addresses_of, read_tile
from fastfwd._linalg.products import ADD, CALL_WORK, multiply_block
from fastfwd._native.arrays import ConstStrided, Indices, Matrix
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned, padded
from fastfwd._native.team import board, n_workers

GROUP = 640  # columns in a tile, at most
_TILE_ELEMENTS = 1 << 18


class _Factors(NamedTuple):
    """What multiplies the columns, in the order of the rows of the result."""

    weights: ConstStrided  # no row, or the root weights
    vectors: ConstStrided
    chosen: RawColumns
    is_square: bool  # the chosen columns are all the columns, and only the upper triangle is wanted


@subroutine
def _stream_task(
    task: int, worker: int, raw: RawColumns, factors: _Factors, part: int, n_parts: int, n_segments: int, tiles: Matrix,
    chosen_tiles: Matrix, sums: Matrix,
) -> None:  # fmt: skip
    segment, first, chosen = task % n_segments, task // n_segments * GROUP, factors.chosen
    width, at, n_chosen = smaller(GROUP, raw.addresses.shape[0] - first), worker * CHUNK, chosen.addresses.shape[0]
    n_chunks, span = (raw.n_rows + CHUNK - 1) // CHUNK, (width + LANES - 1) // LANES * LANES
    piece, n_pieces = segment * n_parts + part, n_segments * n_parts
    for chunk in range(n_chunks * piece // n_pieces, n_chunks * (piece + 1) // n_pieces):
        start, row = chunk * CHUNK, segment * sums.shape[0] // n_segments
        height = smaller(CHUNK, raw.n_rows - start)
        read_tile(raw.addresses, first, width, start, height, tiles, at, 0)
        standardize_tile(tiles, at, 0, start, height, raw.root_weights, raw.moments, first, width)
        tile = tiles[at : at + height, :span]
        for which in range(2):
            vectors = factors.vectors if which else factors.weights
            count = vectors.shape[0]
            out, row = sums[row : row + count, first : first + span], row + count
            if count:
                multiply_block(0, 0, out, vectors[:, start : start + height], tile, ADD, False, count, span)
        if n_chosen:
            if not factors.is_square:
                read_tile(chosen.addresses, 0, n_chosen, start, height, chosen_tiles, at, 0)
                standardize_tile(chosen_tiles, at, 0, start, height, raw.root_weights, chosen.moments, 0, n_chosen)
            left = (tiles if factors.is_square else chosen_tiles)[at : at + height]
            out = sums[row : row + n_chosen, first : first + span]
            multiply_block(0, 0, out, left.T, tile, ADD, factors.is_square, n_chosen, span)


@kernel
def _stream_part(
    board: Board, raw: RawColumns, weights: ConstStrided, vectors: ConstStrided, chosen: RawColumns, is_square: bool,
    part: int, n_parts: int, n_segments: int, tiles: Matrix, chosen_tiles: Matrix, sums: Matrix,
) -> None:  # fmt: skip
    """Add to `sums` the products over one part of each segment of rows. Each segment has its own rows of `sums`."""
    arguments = raw, _Factors(weights, vectors, chosen, is_square), part, n_parts, n_segments, tiles, chosen_tiles, sums
    share_out(board, n_segments * ((raw.addresses.shape[0] + GROUP - 1) // GROUP), job(_stream_task, arguments))


def weight_rows(raw: RawColumns, count: int) -> Matrix:
    """`count` copies of the root weights, in no memory. A column's product with them is its weighted sum."""
    return np.broadcast_to(raw.root_weights if raw.root_weights.size else 1.0, (count, raw.n_rows))


def stream_products(
    raw: RawColumns, vectors: Matrix, chosen: RawColumns | None = None, is_square: bool = False, n_sums: int = 0
) -> Matrix:
    """The products with all columns of `n_sums` weight rows, `vectors`, and the `chosen` columns. Rows are padded.

    `is_square` says that the chosen columns are all the columns, which fit one tile.
    """
    chosen = chosen or raw._replace(addresses=raw.addresses[:0])
    n_columns, n_chosen = len(raw.addresses), len(chosen.addresses)
    n_products, width = n_sums + len(vectors) + n_chosen, padded(n_columns)
    # The cut into segments fixes the order of summation, so it depends on nothing but the shape of the columns.
    n_segments = max(1, min(16 * GROUP // max(GROUP, width), raw.n_rows // (8 * CHUNK)))
    sums, weights = np.zeros((n_segments * n_products, width)), weight_rows(raw, 1) if n_sums else vectors[:0]
    tiles = aligned((n_workers() * CHUNK, padded(min(GROUP, n_columns))))
    scratch = tiles, aligned((len(tiles), 0 if is_square else padded(n_chosen)))
    n_parts = 1 + raw.n_rows * width * (n_products + 30) // CALL_WORK
    for part in range(n_parts):
        _stream_part(board(), raw, weights, vectors, chosen, is_square, part, n_parts, n_segments, *scratch, sums)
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


def columns_like(raw: RawColumns, values: Matrix) -> RawColumns:
    """Finite `values` as measured columns, under the weights of `raw`. They are valid while `values` lives."""
    count = values.shape[1]
    addresses, moments = addresses_of([values]), blank_moments(count)
    measure(board(), addresses, 0, count, raw.n_rows, raw.root_weights, raw.total_weight, moments, band_tiles(), False)
    return raw._replace(addresses=addresses, moments=moments)


def columns_at(raw: RawColumns, columns: Indices) -> RawColumns:
    return raw._replace(addresses=raw.addresses.take(columns, axis=0), moments=take_moments(raw.moments, columns))
