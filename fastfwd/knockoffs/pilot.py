"""A quick linear fit of y on X alone, from which the default filter judges the scale of y and any curves."""

import math
from typing import NamedTuple

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.path import Path
from fastfwd._greedy.task import fractions_at
from fastfwd._linalg.cholesky import ridge_coefficients
from fastfwd._linalg.matrices import multiply
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.samples import Sample

_ROWS_A_COLUMN = 5
_MOST_STEPS = 300
ROUNDING = 1e-6  # a residual norm below this fraction of y's holds nothing more
_RIDGE = 1e-10
_TYPICAL = 0.95  # of the rows


class Pilot(NamedTuple):
    columns: Indices
    values: Matrix  # of those columns; like y, centred and of unit norm
    y: Vector
    residual: Vector
    criterion: float  # of risk inflation

    @property
    def fits_only_outliers(self) -> bool:
        """Whether the rows with typical values of y are worse off for the fit."""
        distances = np.abs(self.y - np.median(self.y))
        is_typical = distances <= np.quantile(distances, _TYPICAL)
        return bool(self.residual[is_typical].var() > self.y[is_typical].var())


def pilot_fit(sample: Sample, y: Vector) -> Pilot:
    """Least squares on the columns that pass the risk inflation criterion."""
    design = sample.variables.design
    penalty = 2 * math.log(max(design.n_columns, 8))
    columns = steps_above(design, y, sample.n, penalty).order
    values, target = design.load(columns)[:, : len(columns)], design.standardize(y[None])[0][0]
    residual = residuals_on(values, target[:, None])[:, 0]
    rss = max(np.square(residual).sum(), ROUNDING**2)
    return Pilot(columns, values, target, residual, sample.n * math.log(rss) + penalty * len(columns))


def usable_responses(sample: Sample) -> range:
    """Which scales of y may be chosen. One enormous y is easy to fit, and would pass for the better scale."""
    count = len(sample.responses)
    return range(int(count > 1 and pilot_fit(sample, sample.responses[0]).fits_only_outliers), count)


def residuals_on(model: Matrix, targets: Matrix) -> Matrix:
    """What least squares on columns of unit norm leaves of each target."""
    return multiply(model, ridge_coefficients(model, targets, _RIDGE), targets.copy(), SUBTRACT)


def steps_above(design: Columns, y: Vector, n: int, f_enter: float, n_forced: int = 0) -> Path:
    """Forward selection from the first `n_forced` columns, for as long as F reaches `f_enter`."""
    most = min(n // _ROWS_A_COLUMN, _MOST_STEPS)
    fractions = fractions_at(f_enter, n - 2 - n_forced, most + 1)
    path = greedy_path(design, y, "partial_f", most, forced=range(n_forced), min_fraction=fractions, floor=ROUNDING)
    return path._replace(order=path.order[:-1]) if path.end == "small_drop" else path
