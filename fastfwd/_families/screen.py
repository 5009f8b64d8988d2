"""How far each column could lower the deviance, from its score statistic in one pass over the integer store.

The statistic is `c^2 / d`, for c the column's product with the residual and d its weighted squared norm outside the
model. Both are bounded against the store's rounding. The bound of `newton.py` would also need the largest change that
the column makes to any row's linear predictor. A typical change, from the column's fourth powers, stands in for it, so
this screen is no proof.
"""

import math

import numpy as np

from fastfwd._columns.interface import WeighingStore
from fastfwd._columns.packing import ERROR, LENGTH, UNIT
from fastfwd._columns.powers import FOURTHS, POWERS_ERROR, SQUARES
from fastfwd._families.family import CURVATURE, RESIDUAL, Family
from fastfwd._families.model import FittedModel
from fastfwd._families.newton import allowance
from fastfwd._linalg.vectors import norm_of
from fastfwd._native.arrays import Indices, Matrix, Products, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.lanes import LANES, if_less, larger, load, load_from, magnitude, root, spread_out, store
from fastfwd._native.memory import aligned

SCORE, UPPER = range(2)
_LEAST_ALLOWANCE, _LARGEST_ALLOWANCE = 1.02, 2.75
_MARGIN = 1.5  # on the allowance's excess, as a typical change is not the largest
# Past this mean squared change, a few rows may hold most of d, and hide what the column does for the others.
_MOST_CHANGE = 0.5
_NEAR_SPAN = 1 / 32  # with less of its squares outside the model, a column's own fourth powers say too little


@kernel
def _bound_drops(
    products: Products, units: Vector, errors: Vector, peak_weight: float, scales: Matrix, powers: Matrix,
    most_change: Vector, out: Matrix,
) -> None:  # fmt: skip
    """The last vector is the residual. `errors` has the error of the others together, then its own, then its norm."""
    k = len(units) - 1
    for j in range(0, out.shape[1], LANES):
        unit, error, length = load(scales, UNIT, j), load(scales, ERROR, j), load(scales, LENGTH, j)
        inside = spread_out(0.0)
        for t in range(k):
            along = load(products, t, j) * units[t]
            inside += along * along
        inside = root(inside) * unit + length * errors[0]
        stored = load(powers, SQUARES, j)
        squares = stored * unit * unit * peak_weight
        outside = root(larger(0.0, squares * (1 - POWERS_ERROR) - inside * inside)) - error * math.sqrt(peak_weight)
        slope = magnitude(load(products, k, j)) * unit * units[k]
        highest = (slope + length * errors[1] + error * errors[2]) / outside
        score = highest * highest
        change = score * load(powers, FOURTHS, j) / (stored * stored * peak_weight)
        # The part outside the model may sit on fewer rows than the column does.
        highest_change = change * squares / (outside * outside)
        change = larger(change, highest_change * _NEAR_SPAN)
        factor = (allowance(root(highest_change)) - 1.0) * _MARGIN + _LEAST_ALLOWANCE
        upper = score * if_less(factor, _LARGEST_ALLOWANCE, factor, _LARGEST_ALLOWANCE)
        upper = if_less(0.0, outside, if_less(change, load_from(most_change, j), upper, math.inf), math.inf)
        store(out, UPPER, j, if_less(0.0, unit, upper, -1.0))
        store(out, SCORE, j, if_less(0.0, outside, slope * slope / (outside * outside), 0.0))


class ScoreScreen:
    def __init__(self, family: Family, store: WeighingStore, n_rows: int) -> None:
        self._store, self._n_rows = store, n_rows
        # Cox's weights overstate d, most of all for the last few rows at risk.
        self._most_change = np.full(store.width, _MOST_CHANGE / (1 + family.is_shift_invariant))
        self._is_learnt = np.zeros(store.width, bool)
        self._vectors, self._products = np.empty((0, 0)), np.empty((0, 0), np.float32)

    def bounds(self, model: FittedModel) -> Matrix:
        """Each column's SCORE, and an UPPER limit on its drop in deviance that is negative if it is constant."""
        family, store, point, k = model.family, self._store, model.state.point, model.rank + model.intercept
        if len(self._products) < k + 2:
            self._vectors = aligned((k + 16, family.width))
            self._products = aligned((k + 16, store.width + 16 * (store.width % 128 == 0)), np.float32)
        vectors, units = self._vectors[: k + 1], np.empty(k + 1)
        model.weighted_directions(vectors[:k])
        vectors[k], peak = point[RESIDUAL], float(point[CURVATURE].max())
        weights = family.in_data_order(point[CURVATURE, None] / peak, self._n_rows)[0, : self._n_rows]
        powers, out = np.zeros((2, store.width)), np.empty((2, store.width))
        error = store.weigh(family.in_data_order(vectors, self._n_rows), weights, self._products, units, powers)
        norm = norm_of(vectors[k])  # the squared norm of each other vector is at most the peak weight
        errors = np.array([error * math.sqrt(k * peak), error * norm, norm])
        _bound_drops(self._products, units, errors, peak, store.scales, powers, self._most_change, out)
        return out

    def unlearnt(self, columns: Indices) -> Indices:
        return columns[~self._is_learnt[columns]]

    def learn(self, columns: Indices, rows: Matrix) -> None:
        """Note which of these are indicators or allele counts. However rare, they have no outlier to hide behind."""
        low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
        steps = 2 * (rows - low) / np.where(high > low, high - low, 1.0)
        self._most_change[columns[np.abs(steps - np.rint(steps)).max(axis=1) < 1e-12]] = math.inf
        self._is_learnt[columns] = True
