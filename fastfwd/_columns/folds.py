"""Training folds that borrow work from all rows: their inner products, or their packed store."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from fastfwd._columns.dense import DenseColumns
from fastfwd._columns.gram import GramSource
from fastfwd._columns.interface import Store
from fastfwd._columns.moments import BAND, CALL_ELEMENTS, CHUNK, GAIN, MEAN, NOISE, SCALE, SHIFT, band_tiles, origins_of
from fastfwd._columns.observed import load_rows
from fastfwd._columns.packed_store import PackedStore
from fastfwd._columns.reading import RawColumns, read_tile
from fastfwd._columns.streamed import Correction, Streamed, keeps_digits, partial_correction, provisional
from fastfwd._linalg.products import ADD, mirror, multiply_into
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.jobs import Board, job, share_out
from fastfwd._native.lanes import LANES, load, spread_out, store
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned, padded
from fastfwd._native.team import board, team
from fastfwd._native.threads import thread_map

_WORKSPACE = 1 << 22  # elements
_TILE_ELEMENTS = 1 << 16
_MOST_PARTS = 8  # in which rows are multiplied side by side, if the folds do not divide them
_LARGEST_RATIO = 1e3  # of a column's norms; beyond it the store has next to no bits for the training rows


class FoldColumns(DenseColumns):
    """Measured columns that read their true rows for whatever a subclass does not borrow."""

    def __init__(self, training: DenseColumns) -> None:
        vars(self).update(vars(training))
        self._training = training

    # What is borrowed fits only these rows and columns, so any part of them is plain.

    def take(self, columns: Indices) -> DenseColumns:  # type: ignore[override]
        return self._training.take(columns)

    def without_rows(self, rows: Indices) -> DenseColumns:  # type: ignore[override]
        return self._training.without_rows(rows)


def room_for(design: DenseColumns) -> int:
    """How many float64 numbers may be kept for all folds together: some workspace, or a quarter of the size of X."""
    return max(_WORKSPACE, design.n_rows * design.n_columns * design.bytes_per_value() // 32)


def may_subtract(design: DenseColumns, training: DenseColumns) -> bool:
    """Whether to sum the rows held out. With fewer rows left it saves no time, and with less weight it spoils means."""
    return 3 * training.dimension >= design.dimension and 3 * training.total_weight >= design.total_weight


def measure_from_sums(
    training: DenseColumns, origins: Matrix, sums: Vector, squares: Vector, magnitudes: Vector
) -> tuple[Correction, Indices]:
    """`partial_correction`, for sums of the columns as the moments `origins` standardise them. Adopts the result."""
    rough = training.unmeasured()._replace(moments=origins)
    correction, doubtful = partial_correction(
        rough, sums, squares, magnitudes, lambda columns: training.take(columns).moments
    )
    training.adopt(correction.moments)
    return correction, doubtful


class SharedGram:
    """The *joint* Gram matrix of the provisional columns, the response and the root weights, in that order.

    If the held-out sets are few and disjoint, it is the sum of theirs, and so each row is multiplied only once.
    """

    def __init__(self, design: DenseColumns, y: Vector, held_out: Sequence[Indices], n_threads: int | None) -> None:
        self._design, self._y, self._held_out = design, np.ascontiguousarray(y, float), held_out
        self._response, self._width = design.standardize(self._y[None])[0][0], padded(design.n_columns + 2)
        rough = None if design.is_measured else provisional(design.unmeasured())
        if rough:
            self._multiply(rough.moments, n_threads)
        if not rough or self._has_misled():
            with team(n_threads):
                origins = origins_of(design.moments)
            self._multiply(origins, n_threads)

    def _multiply(self, origins: Matrix, n_threads: int | None) -> None:
        n, held_out = self._design.n_rows, self._held_out
        room = room_for(self._design) // self._width**2
        is_left = np.ones(n, bool)
        for rows in held_out if len(held_out) <= room else ():
            is_left[rows] = False
        if n - np.count_nonzero(is_left) != sum(map(len, held_out)):
            held_out, is_left[:] = (), True
        left = np.flatnonzero(is_left)
        n_parts = min(math.ceil(_MOST_PARTS * len(left) / n), max(2, room - len(held_out)))
        self._origins = origins
        parts = thread_map(self._joint, [*held_out, *(np.array_split(left, n_parts) if n_parts else ())], n_threads)
        self._kept, self._total = parts[: len(held_out)], parts[0].copy()
        with np.errstate(all="ignore"):
            for part in parts[1:]:
                self._total += part

    def _joint(self, rows: Indices) -> Matrix:
        """Over some rows. Only the upper triangle is right."""
        design, p, width = self._design, self._design.n_columns, self._width
        height, addresses = CHUNK * max(1, _TILE_ELEMENTS // (CHUNK * width)), design.unmeasured().addresses
        joint, scratch = aligned((width, width)), aligned((min(height, len(rows)), width))
        joint[:] = scratch[:, p:] = 0
        response, root_weights = self._response[rows], design.root_weights_at(rows)
        for top in range(0, len(rows), height):
            at, tile = slice(top, top + height), scratch[: len(rows) - top]
            load_rows(addresses, rows[at], root_weights[at], self._origins, tile)
            tile[:, p], tile[:, p + 1] = response[at], root_weights[at] if root_weights.size else 1.0
            multiply_into(board(), joint[: p + 2], tile.T[: p + 2], tile, ADD, True)
        return joint

    def _has_misled(self) -> bool:
        """Whether the provisional moments cost some column its digits. Finding out measures the columns."""
        _, doubtful = _measure(self._design, self._origins, self._total, self._total.diagonal())
        return bool(self._design.moments[SCALE, doubtful].any())

    def fold(self, number: int) -> DenseColumns:
        """The columns with one of the sets held out."""
        design, joint, magnitudes = self._design, self._total, self._total.diagonal()
        if len(rows := self._held_out[number]):
            design = design.without_rows(rows)
            if may_subtract(self._design, design):
                with np.errstate(all="ignore"):
                    joint = joint - (self._kept[number] if self._kept else self._joint(rows))
            else:
                joint = self._joint(np.flatnonzero(design.root_weights))
                magnitudes = joint.diagonal()
        correction, doubtful = _measure(design, self._origins, joint, magnitudes)
        return GramFold(design, _Downdated(design, self._y, joint, magnitudes, correction, doubtful))


def _measure(design: DenseColumns, origins: Matrix, joint: Matrix, magnitudes: Vector) -> tuple[Correction, Indices]:
    p, by_column = design.n_columns, np.zeros((3, origins.shape[1]))
    by_column[:, :p] = joint[:p, p + 1], joint.diagonal()[:p], magnitudes[:p]
    return measure_from_sums(design, origins, *by_column)


class _Downdated(Streamed):
    """Answers from a fold's joint Gram matrix, but for the `doubtful` columns.

    That is the matrix of all rows, less that of the rows held out. Where the difference would cancel digits, and for
    any vector but the response, a fold reads its true rows.
    """

    def __init__(
        self, training: DenseColumns, y: Vector, joint: Matrix, magnitudes: Vector, correction: Correction,
        doubtful: Indices,
    ) -> None:  # fmt: skip
        super().__init__(training)
        self._joint, self._to_fold, self._doubtful = joint, correction, doubtful
        self._varying = doubtful[training.moments[SCALE, doubtful] > 0]
        self._p = p = training.n_columns
        self._response, y_moments = training.standardize(y[None])
        has_digits = keeps_digits(joint[p, p + 1], joint[p, p], magnitudes[p], training.total_weight)
        self._knows_response = bool(has_digits and joint[p, p] > 1e-240 and y_moments[SCALE, 0] > 0)

    def correlate(self, vectors: Matrix) -> Matrix:
        joint, p, total_weight = self._joint, self._p, self._to_fold.total_weight
        products = np.zeros((len(vectors), len(self._to_fold.factor)))
        if not len(vectors):
            return products
        if not (self._knows_response and np.array_equal(vectors, self._response)):
            return super().correlate(vectors)
        mean = joint[p, p + 1] / total_weight if total_weight else 0.0
        with np.errstate(all="ignore"):
            products[0, :p] = (joint[:p, p] - mean * joint[:p, p + 1]) / math.sqrt(joint[p, p] - mean * joint[p, p + 1])
            products = self._to_fold.products(products)
        products[:, self._doubtful] = 0
        if len(self._varying):
            products[:, self._varying] = self._design.take(self._varying).products(vectors)
        return products

    def gram(self, vectors: Matrix) -> tuple[Matrix, Matrix]:
        p, width = self._p, len(self._to_fold.factor)
        if 2 * len(self._varying) > p:
            return super().gram(vectors)
        gram = aligned((width, width))
        gram[:p, :p], gram[p:], gram[:p, p:] = self._joint[:p, :p], 0, 0
        mirror(board(), gram)
        self._to_fold.gram(gram)
        if len(self._doubtful):
            gram[self._doubtful] = gram[:, self._doubtful] = 0
        if len(self._varying):
            gram[self._varying] = rows = self.rows(self._varying)
            gram[:, self._varying] = rows.T
        return gram, self.correlate(vectors)

    sketch = gram


class GramFold(FoldColumns):
    has_gram = True

    def __init__(self, training: DenseColumns, source: GramSource) -> None:
        super().__init__(training)
        self._source = source

    def gram_source(self, may_copy: bool) -> GramSource:
        return self._source


class SharedStore:
    """The store of all rows.

    A fold's vectors are centred, and zero on the rows held out. Their products with a column are therefore the same
    however it is centred and whatever it holds in those rows. Only its norm differs from fold to fold.
    """

    def __init__(self, design: DenseColumns, held_out: Sequence[Indices]) -> None:
        self._design, self._held_out, self._store = design, held_out, cast(PackedStore, design.screening_store())
        moments = design.moments
        self._origins, self._sums = origins_of(moments), moments[MEAN] * design.total_weight
        # A constant column gets no squares, so every fold measures it apart.
        self._squares = np.where(moments[SCALE] > 0, moments[SCALE], np.inf) ** -2
        self._squares += moments[MEAN] * self._sums * (moments[SCALE] > 0)
        can_keep = 2 * len(held_out) * design.n_columns <= room_for(design)
        self._kept = sums_over(design.raw(), held_out) if can_keep else None

    def fold(self, number: int) -> DenseColumns:
        """The columns with one of the sets held out."""
        design, p, rows = self._design, self._design.n_columns, self._held_out[number]
        if not len(rows):
            return StoreFold(design, self._store)
        if may_subtract(design, training := design.without_rows(rows)):
            sums, squares = sums_over(design.raw(), [rows])[0] if self._kept is None else self._kept[number]
            measure_from_sums(training, self._origins, self._sums - sums, self._squares - squares, self._squares)
        own, overall = training.moments[:, :p], design.moments[:, :p]
        with np.errstate(all="ignore"):
            ratios = np.where(own[SCALE] > 0, own[SCALE] / overall[SCALE] * (own[GAIN] / overall[GAIN]), 0.0)
        if not (ratios <= _LARGEST_RATIO).all():
            return training
        return StoreFold(training, self._store.rescaled(ratios, own[NOISE]))


class StoreFold(FoldColumns):
    has_store = True

    def __init__(self, training: DenseColumns, store: PackedStore) -> None:
        super().__init__(training)
        self._store = store

    def screening_store(self, is_brief: bool = False) -> Store:
        return self._store.borrowed()


class _Sets(NamedTuple):
    rows: Indices  # of one set after another
    starts: IndexMatrix  # by set and CHUNK of rows: where in `rows` they begin


@subroutine
def _add_rows(raw: RawColumns, rows: Indices, top: int, tile: Matrix, first: int, width: int, out: Matrix) -> None:
    """Add to the sums and squares in the two rows of `out`. The tile's first row is row `top` of the data."""
    for j in range(first, first + width, LANES):
        gain, shift = load(raw.moments, GAIN, j), load(raw.moments, SHIFT, j)
        sums = squares = spread_out(0.0)
        for i in range(rows.size):
            weight = raw.root_weights[rows[i]] if raw.root_weights.size else 1.0
            if weight:
                value = (load(tile, rows[i] - top, j - first) * gain - shift) * weight
                sums, squares = sums + value * weight, squares + value * value
        store(out, 0, j, load(out, 0, j) + sums)
        store(out, 1, j, load(out, 1, j) + squares)


@subroutine
def _sum_band(task: int, worker: int, raw: RawColumns, sets: _Sets, left: int, tiles: Matrix, out: Matrix) -> None:
    first, tile = left + task * BAND, tiles[worker * CHUNK :]
    width = smaller(BAND, raw.addresses.shape[0] - first)
    for top in range(0, raw.n_rows, CHUNK):
        is_read = False
        for number in range(sets.starts.shape[0]):
            rows = sets.rows[sets.starts[number, top // CHUNK] : sets.starts[number, top // CHUNK + 1]]
            if rows.size:
                if not is_read:
                    read_tile(raw.addresses, first, width, top, smaller(CHUNK, raw.n_rows - top), tile, 0, 0)
                    is_read = True
                _add_rows(raw, rows, top, tile, first, width, out[2 * number :])


@kernel
def _sum_bands(board: Board, raw: RawColumns, sets: _Sets, left: int, right: int, tiles: Matrix, out: Matrix) -> None:
    share_out(board, (right - left + BAND - 1) // BAND, job(_sum_band, (raw, sets, left, tiles, out)))


def sums_over(raw: RawColumns, row_sets: Sequence[Indices]) -> np.ndarray:
    """For each set of sorted rows, the columns' weighted sums and squares, after GAIN and SHIFT alone."""
    p, tops, offsets = len(raw.addresses), np.arange(0, raw.n_rows + CHUNK, CHUNK), np.cumsum([0, *map(len, row_sets)])
    starts = np.array([np.searchsorted(rows, tops) for rows in row_sets]) + offsets[:-1, None]
    sets, out = _Sets(np.concatenate(row_sets), starts), np.zeros((2 * len(row_sets), padded(p)))
    tiles, width = band_tiles(), BAND * (1 + CALL_ELEMENTS // (BAND * raw.n_rows))
    for left in range(0, p, width):
        _sum_bands(board(), raw, sets, left, min(left + width, p), tiles, out)
    return out.reshape(len(row_sets), 2, -1)
