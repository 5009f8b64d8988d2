"""Curves, which the default filter takes out as covariates when X is skewed.

Knockoffs that copy only means and covariances cannot follow a null column that is a square or a product of signals.
It would win by standing in for their curves. With those curves in every model, it has nothing left to stand in for.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.path import Path
from fastfwd._greedy.task import fractions_at
from fastfwd._linalg.cholesky import ridge_coefficients
from fastfwd._linalg.matrices import multiply
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.samples import Sample, Tested
from fastfwd.knockoffs.variables import Variables, variables_of

_FEWEST_KNOTS, _MOST_KNOTS, _ROWS_A_KNOT = 3, 9, 200
_MOST_EFFECTS = 100  # that are examined, strongest first
_FALSE_ALARMS = 0.005  # of each test, when y is linear
_F_KEPT = 0.5  # once there are curves, those too slight to prove are likely too, and they add up
_ROWS_A_COLUMN = 5
_MOST_STEPS = 300
ROUNDING = 1e-6  # a residual norm below this fraction of y's holds nothing more
_RIDGE = 1e-10
_TYPICAL = 0.95  # of the rows


class Curves(NamedTuple):
    hinges: Matrix  # n x k
    columns: Indices  # the tested columns whose curves are certain


def find_curves(tested: Tested, sample: Sample, y: Vector) -> Curves:
    """Hinges that improve a linear fit of `y`, which is one of the sample's responses.

    They bend first the fitted value, as a link function would, and then the clear effects and the covariates.
    """
    pilot = pilot_fit(sample, y)
    fitted = sample.adjustment.restore((pilot.y - pilot.residual)[:, None])
    link, _ = _hinges(variables_of(fitted), np.arange(1))
    link, model, _ = _improving(link, pilot.values, sample, pilot.y)

    effects, owners = _hinges(tested.variables, pilot.columns[:_MOST_EFFECTS])
    if tested.covariates is not None:
        effects = np.vstack([effects, _hinges(tested.covariates, np.arange(tested.covariates.p))[0]])
    effects, _, is_certain = _improving(effects, model, sample, pilot.y)
    return Curves(np.vstack([link, effects]).T, np.unique(owners[is_certain[: len(owners)]]))


def _improving(hinges: Matrix, model: Matrix, sample: Sample, y: Vector) -> tuple[Matrix, Matrix, NDArray[np.bool_]]:
    """The hinges to keep, the model with them, and which of all are certain on their own."""
    if not len(hinges):
        return hinges, model, np.zeros(0, bool)
    reduced = variables_of(sample.adjustment.reduce_table(variables_of(hinges.T).table))
    candidates, width = reduced.design.load(np.arange(reduced.p))[:, : reduced.p], model.shape[1]
    (is_certain, is_curved), chosen = _score_tests(model, candidates, y), np.empty(0, np.int64)
    if is_curved:
        entered = steps_above(columns_of([np.hstack([model, candidates])]), y, sample.n, _F_KEPT, width).order
        chosen = entered[entered >= width] - width
    return hinges[chosen], np.hstack([model, candidates[:, chosen]]), is_certain


def _score_tests(model: Matrix, candidates: Matrix, y: Vector) -> tuple[NDArray[np.bool_], bool]:
    """Which candidates stand out alone, and whether any does or all do together.

    The variances are sandwich estimates, so that noisy rows do not pass for a curve.
    """
    from scipy.special import chdtri

    outside = residuals_on(model, np.column_stack([y, candidates]))
    terms = outside[:, 1:] * outside[:, :1]
    norms = np.sqrt(np.einsum("ij,ij->j", terms, terms))
    terms /= np.where(norms > ROUNDING / len(y), norms, np.inf)
    is_certain = np.square(terms.sum(axis=0)) > chdtri(1, _FALSE_ALARMS / len(norms))
    together = len(y) - np.square(residuals_on(terms, np.ones((len(y), 1)))).sum()
    return is_certain, bool(is_certain.any() or together > chdtri(len(norms), _FALSE_ALARMS))


def _hinges(variables: Variables, columns: Indices) -> tuple[Matrix, Indices]:
    """Rows of `max(x - knot, 0)` less their regression on x, and the column of each. Two values allow no curve.

    Being uncorrelated with x, they leave its linear effect to be tested.
    """
    scaling = variables.scaling.subset(columns)
    scaling = scaling.subset(scaling.spread > 0)
    count, rows, owners = np.clip(variables.n // _ROWS_A_KNOT, _FEWEST_KNOTS, _MOST_KNOTS), [], []
    for column, x in zip(scaling.used, variables.load(scaling), strict=True):
        knots = np.unique(np.quantile(x, (np.arange(count) + 0.5) / count, method="lower"))
        for knot in knots[(x.min() < knots) & (knots < x.max())]:
            hinge = np.maximum(x - knot, 0)
            rows.append(hinge - x * np.mean(x * hinge))
            owners.append(column)
    return np.reshape(rows, (len(rows), variables.n)), np.array(owners, np.int64)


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
