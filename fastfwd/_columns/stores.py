"""All columns at low precision, for multiplying by a block of vectors in one fast pass."""

import copy

import numpy as np

from fastfwd._columns import sparse
from fastfwd._columns.dense import CALL_ELEMENTS, Design
from fastfwd._columns.moments import CHUNK, NOISE, SCALE
from fastfwd._columns.packed_products import multiply_packed
from fastfwd._columns.packing import ERROR, LENGTH, N_SCALES, PANEL_WIDTH, UNIT, pack, pack_vectors, replace_columns
from fastfwd._native.arrays import Indices, Matrix, Packed, Products, Vector
from fastfwd._native.memory import aligned, padded, reused, whole_vectors
from fastfwd._native.team import board, n_workers

_FLOAT32_ERROR = 1e-6  # well above the rounding of a product to float32
_RETAINED_ROWS = 4096  # up to here a raw panel stays in cache between measuring and packing


def _holds_bytes(design: Design) -> bool:
    """Whether int8 can hold the data exactly, once columns are shifted as an intercept allows."""
    return design.blocks[0].itemsize == 1 and all(
        block.itemsize == 1 and (design.mass or block.dtype != np.uint8 or block.max() < 128) for block in design.blocks
    )


def _allocate_store(n: int, p: int, is_bytes: bool, workers: int) -> tuple[Packed, Matrix, Matrix]:
    """The store, its scales, and a tile for each worker."""
    n_panels, tile_height = -(-p // PANEL_WIDTH), n if n <= _RETAINED_ROWS else CHUNK
    packed = aligned((n_panels * ((n + 1) // 2), PANEL_WIDTH * (2 - is_bytes)), np.int16)
    tile = aligned((workers * tile_height, padded(min(p, PANEL_WIDTH))))
    return packed, aligned((N_SCALES, n_panels * PANEL_WIDTH)), tile


class PackedStore:
    """Dense columns as int16, or as int8 if they are bytes. Packing also measures the design.

    A store that `is_brief` lasts only until this thread makes another such store.
    """

    def __init__(self, design: Design, is_brief: bool = False) -> None:
        self.root_weights, n, p, workers = design.root_weights, design.n_rows, design.n_columns, n_workers()
        self.is_bytes = _holds_bytes(design)
        sizes = n, p, self.is_bytes, workers
        arrays = reused(_allocate_store, (n + 10) * (p + 64), *sizes) if is_brief else _allocate_store(*sizes)
        (self.packed, self.scales, tile), moments = arrays, design.blank_moments()
        self.n_pairs, self.width = (n + 1) // 2, self.scales.shape[1]
        n_panels, tile_height = self.width // PANEL_WIDTH, len(tile) // workers
        step = workers * (1 + CALL_ELEMENTS // (PANEL_WIDTH * n * workers))
        for first in range(0, n_panels, step):
            bad = pack(
                board(), first, min(step, n_panels - first), design.catalogue, n, design.root_weights, design.mass,
                moments, tile, tile_height, self.scales, self.packed,
            )  # fmt: skip
            if bad >= 0:
                design.refuse(bad)
        design.adopt(moments)
        self.can_sharpen = not self.is_bytes
        self._is_shared = False

    def borrowed(self) -> "PackedStore":
        """A view for one response's search, which copies the data before it changes any."""
        view = copy.copy(self)
        view._is_shared = True
        return view

    def multiply(self, vectors: Matrix, products: Products, units: Vector) -> float:
        """Fill in the products of vectors with the columns, and the unit of each row. Returns their relative error."""
        count, n = vectors.shape
        padded_vectors = np.zeros((count, whole_vectors(n)))
        # Bytes are stored as they are, so their weights go on the vectors. Being at most 1, they add no error.
        padded_vectors[:, :n] = vectors * self.root_weights if self.is_bytes and self.root_weights.size else vectors
        rounded = np.zeros((count + count % 2, whole_vectors(n)), np.int16)
        error = pack_vectors(padded_vectors, rounded, units)
        multiply_packed(board(), self.n_pairs, self.packed, rounded, products)
        return error

    def sharpen(self, columns: Indices, outside: Matrix, norms: Vector, noise: Vector) -> None:
        """Store only the columns' parts outside the model, so that all sixteen bits describe what is left."""
        if self._is_shared:
            self.packed, self.scales, self._is_shared = self.packed.copy(), self.scales.copy(), False
        fresh = PackedStore(Design([outside], intercept=False))
        replace_columns(self.packed, columns, fresh.packed, self.n_pairs)
        self.scales[:, columns] = fresh.scales[:, : len(columns)] * norms
        self.scales[ERROR, columns] += 8 * noise + 1e-14


class SparseStore:
    """Sparse columns, multiplied as they are."""

    can_sharpen = False

    def __init__(self, design: Design) -> None:
        self.design, self.width = design, design.moments.shape[1]
        self.scales = np.zeros((N_SCALES, self.width))
        self.scales[UNIT] = design.moments[SCALE] > 0
        # Centring after the product cancels digits in a column with a large offset.
        self.scales[LENGTH] = 1 + (64 + design.n_rows) * design.moments[NOISE] / _FLOAT32_ERROR

    def borrowed(self) -> "SparseStore":
        return self

    def multiply(self, vectors: Matrix, products: Products, units: Vector) -> float:
        design = self.design
        sparse.multiply(design.sparse, design.root_weights, design.moments, vectors, products)
        units[:] = 1.0
        return _FLOAT32_ERROR


Store = PackedStore | SparseStore


def store_of(design: Design) -> Store:
    return PackedStore(design) if design.sparse is None else SparseStore(design)
