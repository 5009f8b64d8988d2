"""The screening store of dense columns: int16, or int8 if they are bytes."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastfwd._columns.moments import CALL_ELEMENTS, CHUNK, blank_moments
from fastfwd._columns.packed_products import multiply_packed
from fastfwd._columns.packing import ERROR, N_SCALES, PANEL_WIDTH, pack, pack_vectors, replace_columns
from fastfwd._columns.reading import RawColumns, addresses_of
from fastfwd._native.arrays import Indices, Matrix, Packed, Products, Vector
from fastfwd._native.jobs import Board
from fastfwd._native.memory import aligned, padded, reused, whole_vectors
from fastfwd._native.team import board, n_workers

_CALL_WORK = 1 << 35  # multiply-adds in one kernel call; Ctrl-C is heard between calls
_RETAINED_ROWS = 4096  # up to here a raw panel stays in cache between measuring and packing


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
