"""Linear fits in the user's units, and their predictions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastfwd._columns.moments import GAIN, MEAN, SHIFT, centres_of
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.data import as_columns, as_offset
from fastfwd._inputs.layout import Layout
from fastfwd._inputs.prediction import as_fitted
from fastfwd._inputs.row_labels import check_pairing
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import bands, multiply
from fastfwd._native.arrays import Indices, Matrix
from fastfwd._upgrade import old_names
from fastfwd.selection.f_distribution import Floats
from fastfwd.selection.space import ModelSpace

_CHUNK_ELEMENTS = 1 << 17
_PART_ELEMENTS = 1 << 20  # of columns stored apart, copied at a time


class LinearFit:
    """Predictions are made about the columns' centres, so that a large offset cancels no digits.

    `values` and `moments` go with `slots`. For several models, `values` has a column for each, and may be sparse.
    """

    def __init__(self, space: ModelSpace, slots: Indices, values: Any, moments: Matrix, y_centre: Any) -> None:
        self.space, self.slots, self.values, self.moments, self.y_centre = space, slots, values, moments, y_centre

    def intercept(self) -> Any:
        return self.y_centre - _times(centres_of(self.moments), self.values)

    def coef_rows(self) -> Any:
        """For several models, each one's `coef` as a row of a CSR array."""
        from scipy.sparse import csc_array, csr_array

        has_place, places = self.space.coef_places(self.slots)
        values = self.values if self.space.covariates is None else self.values[has_place]
        columns = csc_array(values) if isinstance(values, np.ndarray) else values
        buffers = columns.data.copy(), places[columns.indices], columns.indptr.copy()
        matrix = csr_array(buffers, (columns.shape[1], self.space.n_coef))
        matrix.sort_indices()
        return matrix

    def predict(self, X: Any, covariates: Any, offset: Any = None) -> Floats:
        if offset is None and self.space.has_offset:
            raise ValueError("the model was fitted with an offset, so predict needs one too; offset=0 leaves it out")
        if np.isnan(self.y_centre).any():
            raise ValueError("predict needs the means, so give CrossProducts its x_mean and y_mean")
        space, slots = self.space, self.slots
        if (covariates is None) != (space.covariates is None):
            raise ValueError(
                f"the model was fitted {'without' if space.covariates is None else 'with'} covariates, "
                "so predict must be called the same way"
            )
        check_pairing(X, {"covariates": covariates, "offset": offset})
        is_own, is_product = slots < space.layout.n_slots, slots >= space.first_product
        total = self._predict_part(is_own, 0, space.layout, X, "X")
        if space.covariates is not None:
            part = ~is_own & ~is_product, space.layout.n_slots, space.covariates, as_columns(covariates), "covariates"
            if len(further := self._predict_part(*part)) != len(total):
                raise ValueError(f"covariates has {plural(len(further), 'row')}, but X has {len(total)}")
            total += further
        if is_product.any():
            total += self._apply(is_product, partial(self._slot_values, X))
        total += self._constant()
        if offset is not None:
            np.add(total.T, as_offset(offset, Table([], (len(total), 0), "X")), out=total.T)
        return total

    def predict_from(self, read: Callable[[Indices], Matrix]) -> Floats:
        """`predict`, given a function that reads the values of slots other than products."""
        is_product = self.slots >= self.space.first_product
        total = self._apply(~is_product, read)
        if is_product.any():
            total += self._apply(is_product, read)
        total += self._constant()
        return total

    def _apply(self, chosen: Any, read: Callable[[Indices], Matrix]) -> Floats:
        """For products alone, or for none."""
        slots, first = self.slots[chosen], self.space.first_product
        if len(slots) and slots[0] >= first:
            parts, at = np.unique(self.space.pairs[slots - first].ravel(), return_inverse=True)
            values = read(parts)
            values = values[:, at[::2]] * values[:, at[1::2]]
        else:
            values = read(slots)
        return _times(values - centres_of(self.moments)[chosen], self.values[chosen])

    def _constant(self) -> Any:
        # What rounding took from each centre matters where the offset is a billion times the spread.
        shift, mean, gain = self.moments[[SHIFT, MEAN, GAIN]]
        return self.y_centre - _times((shift - centres_of(self.moments) * gain + mean) / gain, self.values)

    def _predict_part(self, chosen: Any, first: int, layout: Layout, X: Any, argument: str) -> Floats:
        """For the chosen slots, which are those of `layout` from `first` on."""
        slots, centres, values = self.slots[chosen] - first, centres_of(self.moments)[chosen], self.values[chosen]
        positions = layout.positions_of(slots)
        is_numeric = ~np.isin(positions, list(layout.levels)) if layout.levels else np.ones(len(slots), bool)
        numeric, factors = positions[is_numeric].tolist(), sorted(set(positions[~is_numeric].tolist()))
        table, where = as_fitted(X, layout, numeric + factors, argument, self._means)
        total = _combine(table, where[: len(numeric)], centres[is_numeric], values[is_numeric])
        for position, at in zip(factors, where[len(numeric) :], strict=True):
            own = positions == position
            total += _times(_indicators(layout, position, slots[own]) - centres[own], values[own])[table.column(at)]
        return total

    def _slot_values(self, X: Any, slots: Indices) -> Matrix:
        layout = self.space.layout
        positions = layout.positions_of(slots).tolist()
        used = sorted(set(positions))
        table, where = as_fitted(X, layout, used, "X", self._means)
        values = np.empty((table.shape[0], len(slots)))
        for i, position in enumerate(positions):
            column = table.column(where[used.index(position)])
            values[:, i] = (
                _indicators(layout, position, slots[i : i + 1])[column, 0] if position in layout.levels else column
            )
        return values

    def _means(self, layout: Layout) -> Floats:
        """By position in X or in the covariates. NaN outside the model, or if columns were not centred."""
        means = np.full(layout.width, np.nan)
        slots = self.slots - (0 if layout is self.space.layout else self.space.layout.n_slots)
        is_known = (slots >= 0) & (slots < layout.n_slots) & layout.intercept
        means[layout.positions_of(slots[is_known])] = centres_of(self.moments)[is_known]
        return means

    def effect_sizes(self) -> Floats:
        """By position: the size of its coefficient or the range of its levels' effects, plus its products' sizes."""
        layout, sizes = self.space.layout, np.zeros(self.space.layout.width)
        is_own = self.slots < layout.n_slots
        slots, values, positions = self.slots[is_own], self.values[is_own], layout.positions_of(self.slots[is_own])
        sizes[positions] = np.abs(values)
        for position in layout.levels:
            own = positions == position
            sizes[position] = np.ptp(_indicators(layout, position, slots[own]) @ values[own])
        for at in np.flatnonzero(self.slots >= self.space.first_product):
            sizes[self.space.factors_of(self.slots[at])] += abs(self.values[at])
        return sizes


def _indicators(layout: Layout, position: int, slots: Indices) -> Matrix:
    """For each level of a factor, the values of some of its slots."""
    codes = slots - layout.starts[position] + layout.first_coded(position)
    return (np.arange(len(layout.levels[position]))[:, None] == codes).astype(float)


def _times(left: Floats, values: Any) -> Any:
    """`left @ values`, without waking BLAS's threads, which would then spin beside the next search."""
    if not isinstance(values, np.ndarray):
        return left @ values
    if values.ndim == 1:
        return np.einsum("...j,j->...", left, values)
    return multiply(left, values) if left.ndim == 2 else np.einsum("j,jm->m", left, values)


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


__getattr__ = old_names(__name__)
