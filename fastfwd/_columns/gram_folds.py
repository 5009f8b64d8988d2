"""Training folds whose inner products are those of all rows, less those of the rows held out.

Where that difference would cancel digits, and for any vector but the response, a fold reads its true rows.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastfwd._columns.dense import DenseColumns
from fastfwd._columns.first_pass import Correction, keeps_digits, provisional
from fastfwd._columns.fold import FoldColumns, may_subtract, measure_from_sums, room_for
from fastfwd._columns.gathering import load_rows
from fastfwd._columns.gram import GramSource
from fastfwd._columns.moments import CHUNK, SCALE, origins_of
from fastfwd._columns.streamed import Streamed
from fastfwd._linalg.products import ADD, mirror, multiply_into
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.memory import aligned, padded
from fastfwd._native.team import board, team
from fastfwd._native.threads import thread_map

_TILE_ELEMENTS = 1 << 16
_MOST_PARTS = 8  # in which rows are multiplied side by side, if the folds do not divide them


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
    """Answers from a fold's joint Gram matrix, but for the `doubtful` columns."""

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
