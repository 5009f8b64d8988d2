"""The user's columns as the engine sees them: centred, weighted and of unit norm, with no copy made."""

import copy
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from fastfwd._columns import sparse
from fastfwd._columns.entries import standardize_responses
from fastfwd._columns.moments import BAND, CHUNK, EPSILON, GAIN, N_MOMENTS, NOISE, SCALE, load_standardized, measure
from fastfwd._columns.pairing import COMPARED_AT_ONCE, HALF, ORIGIN, interleave_halves
from fastfwd._columns.reading import catalogue_of
from fastfwd._columns.streaming import GROUP, stream_products
from fastfwd._linalg.products import CALL_WORK
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.lanes import LANES
from fastfwd._native.memory import aligned, padded, whole_vectors
from fastfwd._native.team import board, n_workers

CALL_ELEMENTS = 1 << 26  # read in one kernel call; Ctrl-C is heard between calls
SMALL_SPARSE = 1 << 20  # elements; a sparse matrix no larger than this is faster as a dense one
_TILE_ELEMENTS = 1 << 18
_NO_WEIGHTS = np.empty(0)


class NonFiniteColumn(ValueError):
    """`column` is a position in the blocks of a `Design`."""

    def __init__(self, column: int) -> None:
        super().__init__(column)
        self.column = column

    def __str__(self) -> str:
        return f"column {self.column} holds NaN or inf"


class Design:
    """Arrays or CSC matrices side by side. `keep` picks and orders their columns; all indices refer to it.

    Columns are measured on first use, which raises `NonFiniteColumn` if one holds NaN or inf.
    """

    def __init__(
        self,
        blocks: Sequence[Any],
        *,
        keep: Indices | None = None,
        weights: Vector | None = None,
        intercept: bool = True,
    ) -> None:
        self.n_rows: int = blocks[0].shape[0]
        self.sparse: Any = None
        is_dense = all(isinstance(block, np.ndarray) for block in blocks)
        if not is_dense and sum(prod(block.shape) for block in blocks) <= SMALL_SPARSE:
            blocks = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
            is_dense = True
        self.blocks, self.keep = blocks, keep
        if is_dense:
            self.catalogue = catalogue_of(blocks) if keep is None else catalogue_of(blocks).take(keep, axis=0)
            self.n_columns = len(self.catalogue)
        else:
            self.sparse = sparse.as_one_matrix(blocks, keep)
            self.n_columns = self.sparse.shape[1]

        self.root_weights, self.weight_unit = _NO_WEIGHTS, 1.0
        total_weight, n_used = float(self.n_rows), self.n_rows
        if weights is not None:
            self.weight_unit = float(np.sqrt(weights.max()))
            self.root_weights = np.sqrt(weights) / self.weight_unit
            total_weight, n_used = float(np.square(self.root_weights).sum()), int(np.count_nonzero(weights))
        self.mass = total_weight if intercept else 0.0
        self.dimension = n_used - intercept
        self._moments: Matrix | None = None

    def interleave_halves(self) -> Indices:
        """Move columns j and j + p to 2j and 2j + 1, in an order that only their contents decide.

        The column that is smaller at the first row where they differ comes first. Returns, by new position,
        +1 for the first half, -1 for the second, and 0 where the two are identical. Call it before any other use.
        """
        outcome = np.zeros((2, self.n_columns), np.int64)
        if self.sparse is None:
            catalogue, self.catalogue = self.catalogue, np.empty_like(self.catalogue)
            tile = np.empty((64, 2 * COMPARED_AT_ONCE + LANES))
            interleave_halves(catalogue, self.n_rows, tile, self.catalogue, outcome)
        else:
            sparse.order_halves(self.sparse, outcome)
            self.sparse = self.sparse[:, outcome[ORIGIN]]
        self.keep = outcome[ORIGIN]
        return outcome[HALF]

    @property
    def moments(self) -> Matrix:
        """The rows named in `kernels.standardize`, for every column."""
        if self._moments is None:
            moments = self.blank_moments()
            if self.sparse is None:
                self._measure(moments, aligned((n_workers() * CHUNK, padded(BAND))), keep=False)
            else:
                sparse.measure(self.sparse, self.root_weights, self.mass, moments)
                for column in np.flatnonzero(np.isnan(moments[NOISE]))[:1]:
                    self.refuse(column)
                self.adopt(moments)
        assert self._moments is not None
        return self._moments

    def blank_moments(self) -> Matrix:
        return np.zeros((N_MOMENTS, padded(self.n_columns)))

    def adopt(self, moments: Matrix) -> None:
        """Take moments that were measured in the course of another pass."""
        self._moments = moments

    def refuse(self, column: int) -> None:
        raise NonFiniteColumn(int(column if self.keep is None else self.keep[column]))

    def _measure(self, moments: Matrix, out: Matrix, keep: bool) -> None:
        width = BAND * (1 + CALL_ELEMENTS // (BAND * self.n_rows))
        for left in range(0, self.n_columns, width):
            right = min(left + width, self.n_columns)
            weighting = self.root_weights, self.mass
            column = measure(board(), self.catalogue, left, right, self.n_rows, *weighting, moments, out, keep)
            if column >= 0:
                self.refuse(column)
        self._moments = moments

    def load_all(self) -> Matrix:
        """`load` for every dense column, reading each once."""
        rows = aligned((N_MOMENTS + self.n_rows, width := padded(self.n_columns)))
        if width >= self.n_columns + LANES:
            rows[:, -LANES:] = 0
        self._measure(rows[:N_MOMENTS], data := rows[N_MOMENTS:], keep=True)
        return data

    def sample(self, columns: Indices, n_rows: int) -> Matrix:
        """The first rows of some dense columns, standardised on their own. Zeros if any is not finite."""
        part = copy.copy(self)
        part.catalogue, part.n_columns, part.n_rows = self.catalogue.take(columns, axis=0), len(columns), n_rows
        part.root_weights, part.mass, part.keep = _NO_WEIGHTS, n_rows * float(self.mass > 0), None
        try:
            return part.load_all()
        except NonFiniteColumn:  # the full pass reports it, unless its row has no weight
            return np.zeros((n_rows, len(columns)))

    def rounding_of(self, columns: Indices) -> Vector:
        """The columns' NOISE, without the part due to an offset where the values are exact.

        Values that all leave their last two bits unused, such as whole numbers, were not rounded to fit.
        """
        as_stored = np.zeros((N_MOMENTS, padded(len(columns))))
        as_stored[[GAIN, SCALE]] = 1
        values = self._read(columns, (self.root_weights > 0).astype(float), as_stored)[:, : len(columns)]
        is_rounded = (values % (4 * np.spacing(values))).any(axis=0)
        return np.where(is_rounded, self.moments[NOISE, columns], EPSILON)

    def moments_of(self, columns: Indices) -> Matrix:
        moments = np.zeros((N_MOMENTS, padded(len(columns))))
        moments[:, : len(columns)] = self.moments.take(columns, axis=1)
        return moments

    def load(self, columns: Indices) -> Matrix:
        """Standardised columns, in a matrix whose rows are padded with zeros."""
        return self._read(columns, self.root_weights, self.moments_of(columns))

    def _read(self, columns: Indices, root_weights: Vector, moments: Matrix) -> Matrix:
        out = aligned((self.n_rows, padded(len(columns))))
        if out.shape[1] >= len(columns) + LANES:
            out[:, -LANES:] = 0
        if self.sparse is None:
            catalogue = self.catalogue.take(columns, axis=0)
        else:
            dense = self.sparse[:, columns].toarray()
            catalogue = catalogue_of([dense])
        load_standardized(board(), catalogue, 0, root_weights, moments, out, 0)
        return out

    def tiles(self, columns: Indices) -> Iterator[tuple[slice, Matrix]]:
        """Standardised dense columns, a few rows at a time. Each tile overwrites the last."""
        catalogue, moments = self.catalogue.take(columns, axis=0), self.moments_of(columns)
        width = padded(len(catalogue))
        tile = aligned((min(self.n_rows, CHUNK * (1 + _TILE_ELEMENTS // (CHUNK * max(1, width)))), width))
        tile[:, len(catalogue) :] = 0
        for top in range(0, self.n_rows, len(tile)):
            part = tile[: self.n_rows - top]
            load_standardized(board(), catalogue, top, self.root_weights, moments, part, 0)
            yield slice(top, top + len(part)), part

    def products(self, vectors: Matrix) -> Matrix:
        """`vectors @ Z` for the standardised columns Z, in one pass."""
        if self.sparse is None:
            return self.stream(vectors)[:, : self.n_columns]
        out = np.empty((len(vectors), self.n_columns))
        sparse.multiply(self.sparse, self.root_weights, self.moments, vectors, out)
        return out

    def stream(self, vectors: Matrix, chosen: Indices | None = None, is_square: bool = False) -> Matrix:
        """The products of `vectors`, then of the `chosen` columns, with all dense columns. Rows are padded."""
        chosen = np.empty(0, np.int64) if chosen is None else chosen
        n_products, width = len(vectors) + len(chosen), padded(self.n_columns)
        # The cut into segments fixes the order of summation, so it must not depend on the thread count.
        n_segments = max(1, min(16 * GROUP // max(GROUP, width), self.n_rows // (8 * CHUNK)))
        sums = np.zeros((n_segments * n_products, width))
        tiles = aligned((n_workers() * CHUNK, padded(min(GROUP, self.n_columns))))
        chosen_tiles = aligned((len(tiles), 0 if is_square else padded(len(chosen))))
        height = CHUNK * n_segments * (1 + CALL_WORK // (CHUNK * n_segments * width * (n_products + 30)))
        for top in range(0, self.n_rows, height):
            stream_products(
                board(), self.catalogue, self.moments, self.root_weights, top, min(top + height, self.n_rows),
                n_segments, vectors, self.catalogue.take(chosen, axis=0), self.moments_of(chosen), is_square,
                tiles, chosen_tiles, sums,
            )  # fmt: skip
        return sums if n_segments == 1 else sums.reshape(n_segments, n_products, width).sum(axis=0)

    def standardize(self, responses: Matrix) -> tuple[Matrix, Matrix]:
        """Rows of responses, treated like the columns, and their moments."""
        out, moments = (
            np.empty((len(responses), whole_vectors(self.n_rows))),
            np.zeros((N_MOMENTS, padded(len(responses)))),
        )
        standardize_responses(responses, self.root_weights, self.mass, moments, out)
        return out[:, : self.n_rows], moments
