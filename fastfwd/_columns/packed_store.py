"""The screening store of dense columns: int16, or int8 if they are bytes."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastfwd._columns.moments import CALL_ELEMENTS, CHUNK, blank_moments
from fastfwd._columns.packing import ERROR, N_SCALES, PANEL_WIDTH, pack, pack_vectors, replace_columns
from fastfwd._columns.reading import RawColumns, addresses_of
from fastfwd._native.arrays import Indices, Matrix, Packed, Products, Vector
from fastfwd._native.compiling import kernel, shared_subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.memory import aligned, padded, reused, whole_vectors
from fastfwd._native.team import board, n_workers
from fastfwd._native.tile import PAIR_EDGE_WIDTH, PAIR_WIDTH, TILE_ROWS, int8_tile, int16_edge_tile, int16_tile

_CALL_WORK = 1 << 35  # multiply-adds in one kernel call; Ctrl-C is heard between calls
_RETAINED_ROWS = 4096  # up to here a raw panel stays in cache between measuring and packing
_CACHED_STORE = 1 << 18  # entries; a store this small needs little prefetching
_RUN = 64  # pairs of rows that stay in cache while all of a panel's columns are written


class PackedStore:
    def __init__(self, packed: Packed, scales: Matrix, n_rows: int, root_weights: Vector) -> None:
        self.packed, self.scales, self.width, self.n_pairs = packed, scales, scales.shape[1], (n_rows + 1) // 2
        is_bytes = packed.shape[1] == PANEL_WIDTH
        # Bytes are stored as they are, so their weights go on the vectors. Being at most 1, they add no error.
        self._root_weights = root_weights if is_bytes and root_weights.size else None
        self.can_requantize = not is_bytes
        self._is_shared = False

    def borrowed(self) -> Self:
        view = copy.copy(self)
        view._is_shared = True
        return view

    def rescaled(self, ratios: Vector, noise: Vector) -> Self:
        """A borrowed view of the columns times `ratios`, where their values have this noise."""
        view, p = self.borrowed(), len(ratios)
        view.scales = self.scales.copy()
        view.scales[:, :p] *= ratios
        view.scales[ERROR, :p] += 8 * noise
        return view

    def multiply(self, vectors: Matrix, products: Products, units: Vector) -> float:
        count, n = vectors.shape
        padded_vectors = np.zeros((count, whole_vectors(n)))
        padded_vectors[:, :n] = vectors if self._root_weights is None else vectors * self._root_weights

        def multiply_part(team: Board, left: int, right: int, rounded: Packed, _: float) -> None:
            multiply_packed(team, left, right, self.n_pairs, self.packed, rounded, products)

        return self.run(multiply_part, padded_vectors, units)

    def run(self, kernel: Callable[..., None], vectors: Matrix, units: Vector, *arguments: Any) -> float:
        """Round padded vectors, and give a kernel each range of whole panels with them and their error."""
        count, n = vectors.shape
        rounded = np.zeros((count + count % 2, n), np.int16)
        error = pack_vectors(vectors, rounded, units)
        step = PANEL_WIDTH * (1 + _CALL_WORK // (PANEL_WIDTH * n * (count + 8)))
        for left in range(0, self.width, step):
            kernel(board(), left, min(left + step, self.width), rounded, error, *arguments)
        return error

    def requantize(self, columns: Indices, outside: Matrix, norms: Vector, noise: Vector) -> None:
        if self._is_shared:
            self.packed, self.scales, self._is_shared = self.packed.copy(), self.scales.copy(), False
        fresh = pack_matrix(outside)
        replace_columns(self.packed, columns, fresh.packed, self.n_pairs)
        self.scales[:, columns] = fresh.scales[:, : len(columns)] * norms
        self.scales[ERROR, columns] += 8 * noise + 1e-14


def _allocate_store(n: int, p: int, is_bytes: bool, workers: int) -> tuple[Packed, Matrix, Matrix]:
    """The store, its scales, and a tile for each worker."""
    n_panels, tile_height = -(-p // PANEL_WIDTH), n if n <= _RETAINED_ROWS else CHUNK
    packed = aligned((n_panels * ((n + 1) // 2), PANEL_WIDTH * (2 - is_bytes)), np.int16)
    tile = aligned((workers * tile_height, padded(min(p, PANEL_WIDTH))))
    return packed, aligned((N_SCALES, n_panels * PANEL_WIDTH)), tile


def pack_store(raw: RawColumns, is_bytes: bool, refuse: Callable[[int], Exception], is_brief: bool) -> PackedStore:
    """Pack the columns, and fill in their moments."""
    n, p, workers = raw.n_rows, len(raw.addresses), n_workers()
    sizes = n, p, is_bytes, workers
    packed, scales, tile = reused(_allocate_store, (n + 10) * (p + 64), *sizes) if is_brief else _allocate_store(*sizes)
    n_panels, tile_height = scales.shape[1] // PANEL_WIDTH, len(tile) // workers
    step = workers * (1 + CALL_ELEMENTS // (PANEL_WIDTH * n * workers))
    for first in range(0, n_panels, step):
        bad = pack(
            board(), first, min(step, n_panels - first), raw.addresses, n, raw.root_weights, raw.total_weight,
            raw.moments, tile, tile_height, scales, packed,
        )  # fmt: skip
        if bad >= 0:
            raise refuse(bad)
    return PackedStore(packed, scales, n, raw.root_weights)


def pack_matrix(matrix: Matrix) -> PackedStore:
    """The store of finite columns, scaled to unit norm and not centred."""
    raw = RawColumns(addresses_of([matrix]), blank_moments(matrix.shape[1]), np.empty(0), 0.0, len(matrix))
    return pack_store(raw, False, AssertionError, False)


@shared_subroutine
def multiply_panels(
    task: int, worker: int, first: int, count: int, n_pairs: int, n_columns: int, packed: Packed, vectors: Packed,
    products: Products,
) -> None:  # fmt: skip
    """Each task takes `count` panels, starting from panel `first`."""
    n_vectors, is_bytes = vectors.shape[0], packed.shape[1] == PANEL_WIDTH
    b_stride, a_stride, c_stride = packed.strides[0], vectors.strides[0], products.strides[0]
    per_column = 1 if is_bytes else 2
    ahead = b_stride * (32 if packed.size > _CACHED_STORE else 4)
    for panel in range(first + task * count, first + (task + 1) * count):
        width = smaller(PANEL_WIDTH, n_columns - panel * PANEL_WIDTH)
        for top in range(0, n_pairs, CHUNK // 2):
            depth = smaller(CHUNK // 2, n_pairs - top)
            for j in range(0, width, PAIR_WIDTH):
                b = block_address(packed, panel * n_pairs + top, j * per_column, depth, PAIR_WIDTH * per_column)
                for t in range(0, n_vectors, TILE_ROWS):
                    rows = smaller(TILE_ROWS, n_vectors - t)
                    c = block_address(products, t, panel * PANEL_WIDTH + j, rows, PAIR_WIDTH)
                    a = block_address(vectors, t, 2 * top, rows, 2 * depth)
                    layout = c, c_stride, a, a_stride, 4, b, b_stride, rows, PAIR_WIDTH, depth, ahead
                    if is_bytes:
                        int8_tile(layout, top == 0, 1.0)
                    elif n_vectors == 2 and width - j <= PAIR_EDGE_WIDTH:
                        int16_edge_tile(layout, top == 0, 1.0)
                    else:
                        int16_tile(layout, top == 0, 1.0)


@kernel
def multiply_packed(
    board: Board, left: int, right: int, n_pairs: int, packed: Packed, vectors: Packed, products: Products
) -> None:
    """Multiply the stored columns `left:right`, which are whole panels, by an even number of packed vectors."""
    work = job(multiply_panels, (left // PANEL_WIDTH, 8, n_pairs, right, packed, vectors, products))
    share_out(board, ((right - left) // PANEL_WIDTH + 7) // 8, work)


def n_panels(n_columns: int) -> int:
    return -(-n_columns // PANEL_WIDTH)


def blank_panels(n_rows: int, n_columns: int) -> Packed:
    return aligned((n_panels(n_columns) * ((n_rows + 1) // 2), PANEL_WIDTH), np.int16)


@kernel
def write_columns(pairs: Packed, n_pairs: int, first: int, packed: Packed) -> None:
    """Each row of `pairs` becomes a column of the store, from column `first` on."""
    start, end = first, first + len(pairs)
    while start < end:
        panel = start // PANEL_WIDTH
        stop = smaller(end, (panel + 1) * PANEL_WIDTH)
        for top in range(0, n_pairs, _RUN):
            for j in range(start, stop):
                source, lane, base = np.uint64(j - first), np.uint64(j % PANEL_WIDTH), np.uint64(panel * n_pairs)
                for pair in range(np.uint64(top), np.uint64(smaller(top + _RUN, n_pairs))):
                    packed[base + pair, lane] = pairs[source, pair]
        start = stop


@kernel
def read_columns(packed: Packed, columns: Indices, pairs: Packed) -> None:
    """Each of the store's `columns` becomes a row of `pairs`."""
    n_pairs = pairs.shape[1]
    for row in range(len(columns)):
        top, lane = columns[row] // PANEL_WIDTH * n_pairs, columns[row] % PANEL_WIDTH
        for pair in range(n_pairs):
            pairs[row, pair] = packed[top + pair, lane]


@kernel
def multiply_exactly(packed: Packed, vector: Vector, first_panel: int, out: Matrix) -> None:
    """Add to each row of `out` the float64 products of one panel with `vector`, which has an even length."""
    n_pairs = len(vector) // 2
    for row in range(len(out)):
        for pair in range(n_pairs):
            at, even, odd = np.uint64((first_panel + row) * n_pairs + pair), vector[2 * pair], vector[2 * pair + 1]
            for lane in range(np.uint64(out.shape[1])):
                both = packed[at, lane]
                out[row, lane] += np.int8(both) * even + np.int8(both >> 8) * odd
