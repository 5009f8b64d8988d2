"""The least-squares fit on the first columns of a path, in the user's units."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fastfwd._columns.moments import GAIN, MEAN, SHIFT
from fastfwd._greedy.path import Path
from fastfwd._inputs.layout import Layout
from fastfwd._inputs.prediction import as_fitted
from fastfwd._inputs.table import Table
from fastfwd.selection.f_distribution import Floats

_CHUNK_ELEMENTS = 1 << 16


class LinearFit:
    """Predictions are made about the columns' centres, so that a large offset cancels no digits."""

    def __init__(self, path: Path, rank: int, layout: Layout) -> None:
        self.layout = layout
        self.slots = layout.kept_slots(path.order[:rank])
        self.values = path.standardized_coef(rank) * (path.y_norm / path.norms[:rank])
        self.centres, self.y_centre = path.centres[:rank], path.y_centre
        # What rounding took from each centre. It matters where the offset is a billion times the spread.
        shift, mean, gain = path.moments[[SHIFT, MEAN, GAIN], :rank]
        self.centre_errors = (shift - self.centres * gain + mean) / gain

    def intercept(self) -> float:
        return self.y_centre - float((self.centres * self.values).sum())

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
        total = _combine(table, where[: len(numeric)], self.centres[~is_indicator], self.values[~is_indicator])
        for position, at in zip(factors, where[len(numeric) :], strict=True):
            total += self._level_effects(position, positions == position)[table.column(at)]
        return total + (self.y_centre - (self.centre_errors * self.values).sum())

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
        effects = np.zeros(len(self.layout.levels[position]))
        effects[codes] = self.values[is_own]
        return effects - (self.centres[is_own] * self.values[is_own]).sum()


def _combine(table: Table, columns: Sequence[int], centres: Floats, values: Floats) -> Floats:
    """`(table[:, columns] - centres) @ values`, refusing NaN and inf in those columns."""
    total = np.zeros(table.shape[0])
    with np.errstate(invalid="ignore", over="ignore"):
        if len(columns) and isinstance(array := table.blocks[0], np.ndarray) and array.ndim == 2:
            height, chosen = max(64, _CHUNK_ELEMENTS // len(columns)), np.array(columns)
            for top in range(0, len(total), height):
                rows = slice(top, top + height)
                np.einsum("ij,j->i", array[rows, chosen] - centres, values, out=total[rows])
        else:
            for column, centre, value in zip(columns, centres, values, strict=True):
                total += (table.column(column) - centre) * value
    if not np.isfinite(total).all() and not all(np.isfinite(table.column(column)).all() for column in columns):
        raise table.error({}, columns)
    return total
