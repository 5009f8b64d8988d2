"""The lasso of any family, by coordinate descent on its weights, with a penalty that follows the residual's norm."""

import math

import numpy as np

from fastfwd._columns.moments import blank_moments
from fastfwd._families.derivatives import combine_rows, evaluate_deviance
from fastfwd._families.family import CURVATURE, ETA, RESIDUAL, Family
from fastfwd._families.model import FittedModel, Term, as_rows
from fastfwd._linalg.vectors import norm_of
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.lanes import LANES, load, load_from, spread_out, store_in, total

_TOLERANCE = 1e-2  # of the largest change in a slope, relative to the penalty
_MAX_ROUNDS, _MAX_HALVINGS = 40, 30
_LEAST_SCALE = 0.5  # of the null model's; a penalty that kept falling would end in separation


@kernel
def _sweep(rows: Matrix, n_free: int, weights: Vector, penalty: float, coef: Vector, residual: Vector) -> float:
    """Move each coefficient in turn, and the weighted `residual` with it. Returns the largest change in a slope."""
    largest = 0.0
    for j in range(len(rows)):
        slopes = squares = spread_out(0.0)
        for at in range(0, len(weights), LANES):
            x = load(rows, j, at)
            slopes, squares = slopes + x * load_from(residual, at), squares + x * x * load_from(weights, at)
        curvature, own = total(squares), penalty if j >= n_free else 0.0
        free = coef[j] * curvature + total(slopes)
        shrunk = (free - own if free > own else free + own if free < -own else 0.0) / (curvature + 1e-12)
        change = shrunk - coef[j]
        if change != 0:
            coef[j], largest = shrunk, max(largest, abs(change) * curvature)
            for at in range(0, len(weights), LANES):
                fitted = load(rows, j, at) * load_from(weights, at) * change
                store_in(residual, at, load_from(residual, at) - fitted)
    return largest


class NullModel:
    """The fit of an intercept and covariates, which are orthonormal and centred rows over all the data's."""

    def __init__(self, family: Family, covariates: Matrix) -> None:
        count, self.n_rows = covariates.shape
        columns = np.column_stack([np.full(self.n_rows, self.n_rows**-0.5), *covariates])
        self.family, self.rows = family, as_rows(family, columns, count + 1)
        model = FittedModel(family, True, {0: Term(self.rows[1:], blank_moments(count)[:, :count])})
        model.fit()
        self.point, self.deviance, self.is_perfect = model.state.point, model.deviance, model.is_perfect

    def residual(self, point: Matrix | None = None) -> Vector:
        """Over all the data's rows."""
        rows = (self.point if point is None else point)[RESIDUAL, None]
        return self.family.in_data_order(rows, self.n_rows)[0, : self.n_rows].copy()


class Lasso:
    """Its columns may change between fits, as long as those that go have no coefficient."""

    def __init__(self, null: NullModel, rate: float) -> None:
        """The penalty on columns of unit norm is `rate` times the residual's norm."""
        self._null, self._rate, self._point, self._deviance = null, rate, null.point.copy(), null.deviance
        self._rows, self._coef = null.rows, np.zeros(len(null.rows))
        self._least_scale = _LEAST_SCALE * min(math.sqrt(null.point[CURVATURE].sum()), norm_of(null.point[RESIDUAL]))

    @property
    def coef(self) -> Vector:
        return self._coef[len(self._null.rows) :]

    @property
    def residual(self) -> Vector:
        return self._null.residual(self._point)

    def curvatures(self) -> Vector:
        """Along each column, relative to one of unit norm that is spread evenly over the rows."""
        rows, weights = self._rows[len(self._null.rows) :], self._point[CURVATURE]
        return np.einsum("ji,ji,i->j", rows, rows, weights) * (self._null.n_rows / weights.sum())

    def fit(self, newcomers: Matrix, count: int) -> float:
        """Drop the columns with no coefficient, add the first `count` of these, and descend. Returns the penalty."""
        family, n_free, point = self._null.family, len(self._null.rows), self._point
        is_kept = np.append(np.ones(n_free, bool), self.coef != 0)
        rows = self._rows = np.vstack([self._rows[is_kept], as_rows(family, newcomers, count)])
        coef = self._coef = np.append(self._coef[is_kept], np.zeros(count))
        for _ in range(_MAX_ROUNDS):
            penalty = self._rate * max(norm_of(point[RESIDUAL]), self._least_scale)
            before, residual = coef.copy(), point[RESIDUAL].copy()
            is_settled = _sweep(rows, n_free, point[CURVATURE], penalty, coef, residual) < _TOLERANCE * penalty
            if not is_settled:  # a second sweep on the same weights costs less than new ones
                _sweep(rows, n_free, point[CURVATURE], penalty, coef, residual)
            objective = self._deviance / 2 + penalty * np.abs(before[n_free:]).sum()
            for _ in range(_MAX_HALVINGS):
                combine_rows(rows, coef, point, ETA)
                point[ETA] += self._null.point[ETA]
                self._deviance = evaluate_deviance(family.likelihood, point)
                if self._deviance / 2 + penalty * np.abs(self.coef).sum() <= objective + 1e-9 * abs(objective):
                    break
                coef[:] = (coef + before) / 2
            if is_settled:
                break
        return penalty
