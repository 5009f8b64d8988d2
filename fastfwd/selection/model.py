"""The least-squares fit on the first columns of a path, in the user's units."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from fastfwd._columns.moments import GAIN, MEAN, SHIFT, centres_of
from fastfwd._greedy.path import Path
from fastfwd._inputs.layout import Layout
from fastfwd._inputs.prediction import as_fitted
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import bands
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.selection.f_distribution import Floats

_CHUNK_ELEMENTS = 1 << 17
_PART_ELEMENTS = 1 << 20  # of columns stored apart, copied at a time


class LinearFit:
    """Predictions are made about the columns' centres, so that a large offset cancels no digits.

    `values` and `moments` go with `slots`. For several responses, `values` is sparse, with a column for each.
    """

    def __init__(self, layout: Layout, slots: Indices, values: Any, moments: Matrix, y_centre: Any) -> None:
        self.layout, self.slots, self.values, self.moments, self.y_centre = layout, slots, values, moments, y_centre

    @classmethod
    def of_path(cls, path: Path, rank: int, layout: Layout) -> Self:
        values = path.standardized_coef(rank) * (path.y_norm / path.norms[:rank])
        return cls(layout, layout.kept_slots(path.order[:rank]), values, path.moments[:, :rank], path.y_centre)

    def intercept(self) -> Any:
        return self.y_centre - _times(centres_of(self.moments), self.values)

    def labels(self) -> list[Hashable]:
        layout, positions = self.layout, self.layout.positions_of(self.slots)
        of_position = {position: layout.slot_labels(position) for position in set(positions.tolist())}
        offsets = self.slots - (layout.starts[positions] if layout.levels else positions)
        return [of_position[position][offset] for position, offset in zip(positions, offsets, strict=True)]

    def predict(self, X: Any) -> Floats:
        if np.isnan(self.y_centre).any():
            raise ValueError("predict needs the means, so give CrossProducts its x_mean and y_mean")
        layout = self.layout
        positions = layout.positions_of(self.slots)
        is_indicator = np.isin(positions, list(layout.levels))
        numeric, factors = positions[~is_indicator].tolist(), np.unique(positions[is_indicator]).tolist()
        table, where = as_fitted(X, layout.names, layout.width, layout.levels, numeric + factors)
        centres = centres_of(self.moments)
        total = _combine(table, where[: len(numeric)], centres[~is_indicator], self.values[~is_indicator])
        for position, at in zip(factors, where[len(numeric) :], strict=True):
            total += self._level_effects(position, positions == position)[table.column(at)]
        # What rounding took from each centre. It matters where the offset is a billion times the spread.
        shift, mean, gain = self.moments[[SHIFT, MEAN, GAIN]]
        total += self.y_centre - _times((shift - centres * gain + mean) / gain, self.values)
        return total

    def effect_sizes(self) -> Floats:
        """By position: the size of a numeric column's coefficient, or the range of a factor's level effects."""
        positions = self.layout.positions_of(self.slots)
        sizes = np.zeros(self.layout.width)
        sizes[positions] = np.abs(self.values)
        for position in self.layout.levels:
            sizes[position] = np.ptp(self._level_effects(position, positions == position))
        return sizes

    def _level_effects(self, position: int, is_own: np.ndarray) -> Floats:
        codes = self.slots[is_own] - self.layout.starts[position] + self.layout.first_coded(position)
        indicators = np.arange(len(self.layout.levels[position]))[:, None] == codes
        return _times(indicators - centres_of(self.moments)[is_own], self.values[is_own])


def _times(left: Floats, values: Any) -> Any:
    """`left @ values`, without waking BLAS's threads, which would then spin beside the next search."""
    return np.einsum("...j,j->...", left, values) if values.ndim == 1 else left @ values


def _combine(table: Table, columns: Sequence[int], centres: Floats, values: Any) -> Floats:
    """`(table[:, columns] - centres) @ values`, refusing NaN and inf in those columns."""
    total = np.zeros((table.shape[0], *values.shape[1:]))
    if not len(columns):
        return total
    array, chosen = table.blocks[0], np.array(columns)
    is_one_array = isinstance(array, np.ndarray) and array.ndim == 2
    with np.errstate(invalid="ignore", over="ignore"):
        for part in bands(len(chosen), 1 if is_one_array else len(total), _PART_ELEMENTS):
            source = array if is_one_array else np.array([table.column(j) for j in chosen[part]], float).T
            at, own = chosen[part] if is_one_array else slice(None), values[part]
            for rows in bands(len(total), max(part.stop - part.start, total[0].size), _CHUNK_ELEMENTS):
                total[rows] += _times(source[rows, at] - centres[part], own)
    if not np.isfinite(total).all() and not all(np.isfinite(table.column(column)).all() for column in columns):
        raise table.error({}, columns)
    return total
