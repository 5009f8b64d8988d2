"""Training folds that share one packed store.

A fold's vectors are centred, and zero on the rows held out. Their products with a column are therefore the same
however it is centred and whatever it holds in those rows. Only its norm differs from fold to fold.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from fastfwd._columns.dense import DenseColumns
from fastfwd._columns.fold import FoldColumns, may_subtract, measure_from_sums, room_for
from fastfwd._columns.interface import Store
from fastfwd._columns.moments import GAIN, MEAN, NOISE, SCALE, origins_of
from fastfwd._columns.packed_store import PackedStore
from fastfwd._columns.row_sums import sums_over
from fastfwd._native.arrays import Indices

_LARGEST_RATIO = 1e3  # of a column's norms; beyond it the store has next to no bits for the training rows


class SharedStore:
    """The store of all rows."""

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
