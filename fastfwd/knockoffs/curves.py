"""Curves in y, which the default filter finds with a pilot fit and takes out as covariates.

Knockoffs that copy only means and covariances cannot follow a null column that is a square or a product of signals.
It would win by standing in for their curves. With those curves in every model, it has nothing left to stand in for.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.task import fractions_at
from fastfwd._linalg.cholesky import ridge_coefficients
from fastfwd._linalg.matrices import multiply
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.variables import Variables

_ROUNDING = 1e-6  # a residual norm below this fraction of y's holds nothing more
_RIDGE = 1e-10


class Pilot(NamedTuple):
    """Least squares on the covariates, and on the tested columns that pass the risk inflation criterion."""

    columns: Indices
    model: Matrix  # the covariates and then those columns; like y, centred and of unit norm
    y: Vector
    residual: Vector
    criterion: float

    @classmethod
    def of(cls, sample: Sample) -> Self:
        design, p, k = sample.variables.design, sample.variables.p, sample.covariates.rank
        if k:
            blocks = [*sample.variables.table.blocks, sample.covariates.basis.T]
            design = columns_of(blocks, keep=np.roll(np.arange(p + k), k))
        penalty = 2 * math.log(max(p, 8))
        columns = _steps_above(design, sample.y, penalty, k)
        model, y = _loaded(design, np.append(np.arange(k), columns)), design.standardize(sample.y[None])[0][0]
        residual = _residuals_on(model, y[:, None])[:, 0]
        rss = max(np.square(residual).sum(), _ROUNDING**2)
        return cls(columns - k, model, y, residual, sample.n * math.log(rss) + penalty * len(columns))

    def fits_only_outliers(self) -> bool:
        """Whether the rows with typical values of y are worse off for the fit."""
        distances = np.abs(self.y - np.median(self.y))
        is_typical = distances <= np.quantile(distances, tuning.TYPICAL_ROWS)
        return bool(self.residual[is_typical].var() > self.y[is_typical].var())


def find_hinges(sample: Sample, pilot: Pilot, columns: Indices) -> tuple[Matrix, list[int]]:
    """Hinges that improve the pilot, and the tested columns whose curves are certain.

    They bend first the fitted value, as a link function would, and then `columns` and the covariates.
    """
    link, _ = _hinges(Variables((pilot.y - pilot.residual)[:, None]), np.arange(1))
    link, model, _ = _improving(link, pilot.model, pilot.y)
    effects, owners = _hinges(sample.variables, columns)
    if sample.given is not None:
        effects = np.vstack([effects, _hinges(sample.given, np.arange(sample.given.p))[0]])
    effects, _, is_certain = _improving(effects, model, pilot.y)
    return np.vstack([link, effects]).T, np.unique(owners[is_certain[: len(owners)]]).tolist()


def _improving(hinges: Matrix, model: Matrix, y: Vector) -> tuple[Matrix, Matrix, NDArray[np.bool_]]:
    """The hinges to keep, the model with them, and which of all are certain on their own."""
    if not len(hinges):
        return hinges, model, np.zeros(0, bool)
    candidates, width = _loaded(columns_of([hinges.T]), np.arange(len(hinges))), model.shape[1]
    (is_certain, is_curved), chosen = _score_tests(model, candidates, y), np.empty(0, np.int64)
    if is_curved:
        chosen = _steps_above(columns_of([model, candidates]), y, tuning.F_OF_A_HINGE, width) - width
    return hinges[chosen], np.hstack([model, candidates[:, chosen]]), is_certain


def _score_tests(model: Matrix, candidates: Matrix, y: Vector) -> tuple[NDArray[np.bool_], bool]:
    """Which candidates stand out alone, and whether any does or all do together.

    The variances are sandwich estimates, so that noisy rows do not pass for a curve.
    """
    from scipy.special import chdtri

    outside = _residuals_on(model, np.column_stack([y, candidates]))
    terms = outside[:, 1:] * outside[:, :1]
    norms = np.sqrt(np.einsum("ij,ij->j", terms, terms))
    terms /= np.where(norms > _ROUNDING / len(y), norms, np.inf)
    is_certain = np.square(terms.sum(axis=0)) > chdtri(1, tuning.FALSE_CURVES / len(norms))
    together = len(y) - np.square(_residuals_on(terms, np.ones((len(y), 1)))).sum()
    return is_certain, bool(is_certain.any() or together > chdtri(len(norms), tuning.FALSE_CURVES))


def _hinges(variables: Variables, columns: Indices) -> tuple[Matrix, Indices]:
    """Rows of `max(x - knot, 0)` less their regression on x, and the column of each. Two values allow no curve.

    Being uncorrelated with x, they leave its linear effect to be tested.
    """
    scaling = variables.scaling.subset(columns)
    scaling, n = scaling.subset(scaling.spread > 0), variables.n
    count = min(max(n // tuning.ROWS_A_KNOT, tuning.FEWEST_KNOTS), tuning.MOST_KNOTS)
    Z = variables.load(scaling)
    ordered = np.sort(Z, axis=1)
    knots = ordered[:, ((np.arange(count) + 0.5) / count * (n - 1)).astype(int)]
    owners, places = np.nonzero((np.diff(knots, prepend=ordered[:, :1]) > 0) & (knots < ordered[:, -1:]))
    hinges = np.maximum((Z := Z[owners]) - knots[owners, places, None], 0)
    hinges -= Z * (np.einsum("ji,ji->j", Z, hinges) / n)[:, None]
    return hinges, scaling.used[owners]


def _loaded(design: Columns, columns: Indices) -> Matrix:
    return design.load(columns)[:, : len(columns)]


def _residuals_on(model: Matrix, targets: Matrix) -> Matrix:
    """What least squares on columns of unit norm leaves of each target."""
    return multiply(model, ridge_coefficients(model, targets, _RIDGE), targets.copy(), SUBTRACT)


def _steps_above(design: Columns, y: Vector, f_enter: float, n_forced: int) -> Indices:
    """What forward selection adds to the first `n_forced` columns, for as long as F reaches `f_enter`."""
    n = design.n_rows
    most = min((n - n_forced) // tuning.PILOT_ROWS_A_STEP, tuning.PILOT_STEPS)
    fractions = fractions_at(f_enter, n - 2 - n_forced, most + 1)
    path = greedy_path(design, y, "partial_f", most, forced=range(n_forced), min_fraction=fractions, floor=_ROUNDING)
    return path.order[path.n_forced : len(path.order) - (path.end == "small_drop")]
