"""Curves, which the default filter takes out as covariates when X is skewed.

Knockoffs that copy only means and covariances cannot follow a null column that is a square or a product of signals.
It would win by standing in for their curves. With those curves in every model, it has nothing left to stand in for.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.formats import columns_of
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.covariance.variables import Variables, variables_of
from fastfwd.knockoffs.pilot import ROUNDING, pilot_fit, residuals_on, steps_above
from fastfwd.knockoffs.samples import Sample, Tested

_FEWEST_KNOTS, _MOST_KNOTS, _ROWS_A_KNOT = 3, 9, 200
_MOST_EFFECTS = 100  # that are examined, strongest first
_FALSE_ALARMS = 0.005  # of each test, when y is linear
_F_KEPT = 0.5  # once there are curves, those too slight to prove are likely too, and they add up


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
