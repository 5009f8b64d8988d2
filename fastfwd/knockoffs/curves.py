"""Curves in y, which the default filter finds with a pilot fit and takes out as covariates.

Knockoffs that copy only means and covariances cannot follow a null column that is a square or a product of signals.
It would win by standing in for their curves. With those curves in every model, it has nothing left to stand in for.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.task import fractions_at
from fastfwd._linalg.cholesky import ridge_coefficients
from fastfwd._linalg.matrices import bands, map_bands, multiply
from fastfwd._linalg.products import ADD, SUBTRACT
from fastfwd._native.arrays import Cube, Indices, Matrix, Strided, Vector
from fastfwd._native.compiling import kernel
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.variables import Variables

_ROUNDING = 1e-6  # a residual norm below this fraction of y's holds nothing more
_RIDGE = 1e-10
_BINS, _BINS_A_DEVIATION = 8, 1.5
_PRODUCT_WORK = 1 << 26  # multiply-adds, which decide how many columns' products are scored
_CANDIDATE_VALUES = 1 << 19
_PRODUCT_ROUNDS = 3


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


class _Suspects(NamedTuple):
    """The columns whose products are examined: clear effects, covariates, and then those that bend the most."""

    values: Matrix
    columns: Indices  # among the tested ones, or -1 for a covariate
    n_clear: int
    is_bent: NDArray[np.bool_]

    @classmethod
    def of(cls, sample: Sample, pilot: Pilot) -> Self:
        from scipy.special import chdtri

        design, given, (n, p) = sample.variables.design, sample.given, sample.variables.table.shape
        clear, covariates = pilot.columns[: tuning.MOST_CURVED], np.empty((n, 0))
        if given is not None:
            covariates = _loaded(given.design, given.varying().used[: tuning.MOST_CURVED])

        def measure(band: slice) -> Vector:
            return _bends(_loaded(design, np.arange(band.start, band.stop)), pilot.residual)

        bends = np.concatenate(map_bands(measure, p, n, max(16 * n, 1 << 17)))
        n_clear = len(clear) + covariates.shape[1]
        others = np.delete(np.arange(p), clear)
        others = others[np.argsort(-bends[others], kind="stable")[: max(8, math.isqrt(_PRODUCT_WORK // n) - n_clear)]]
        is_bent = np.append(
            np.append(bends[clear], _bends(covariates, pilot.residual))
            > chdtri(_BINS - 2, tuning.FALSE_SUSPICIONS / max(n_clear, 1)),
            bends[others] > chdtri(_BINS - 2, tuning.FALSE_CURVES / p),
        )
        values = np.hstack([_loaded(design, clear), covariates, _loaded(design, others)])
        return cls(values, np.concatenate([clear, np.full(covariates.shape[1], -1), others]), n_clear, is_bent)


def seems_curved(sample: Sample, pilot: Pilot | None) -> bool:
    """A quick look, at no more rows than it needs."""
    if (step := sample.variables.n // max(tuning.SCREENED_ROWS, 4 * sample.variables.p)) > 1:
        sample, pilot = sample.rows_at(slice(None, None, step)), None
    suspects = _Suspects.of(sample, pilot := pilot or Pilot.of(sample))
    return bool(suspects.is_bent.any() or _products(suspects, pilot.model, pilot.residual, False)[1])


def without_curves(sample: Sample, pilot: Pilot, seeks_products: bool) -> Sample:
    """The sample with all that improves the pilot among its covariates.

    First hinges of the fitted value, as a link function would make; then products; then hinges of single columns.
    """
    link, _ = _hinges(Variables((pilot.y - pilot.residual)[:, None]), np.arange(1), tuning.VALUES_A_LINK_KNOT)
    link, model, _ = _improving(link, pilot.model, pilot.y)
    found, curved, examined = [link.T], set[int](), pilot.columns[: tuning.MOST_CURVED]
    if seeks_products:
        suspects = _Suspects.of(sample, pilot)
        examined = np.union1d(examined, suspects.columns[suspects.is_bent & (suspects.columns >= 0)])
        for number in range(_PRODUCT_ROUNDS):
            products, factors = _products(suspects, model, _residuals_on(model, pilot.y[:, None])[:, 0], number > 0)
            if not factors:
                break
            found, model = [*found, products], np.hstack([model, products])
            curved.update(suspects.columns[factors].tolist())
    hinges, owners = _hinges(sample.variables, examined)
    if sample.given is not None:
        hinges = np.vstack([hinges, _hinges(sample.given, np.arange(sample.given.p))[0]])
    hinges, _, is_certain = _improving(hinges, model, pilot.y)
    curved.update(owners[is_certain[: len(owners)]].tolist())
    curves = np.hstack([*found, hinges.T])
    return replace(sample, curves=curves, curved=sorted(curved - {-1})) if curves.size else sample


@kernel
def _add_by_bin(Z: Strided, residual: Vector, sums: Cube) -> None:
    scale = _BINS_A_DEVIATION * math.sqrt(len(Z))
    for i in range(len(Z)):
        for j in range(Z.shape[1]):
            at = np.uint64(min(max(Z[i, j] * scale + _BINS / 2, 0.0), _BINS - 1.0))
            sums[j, at, 0] += residual[i]
            sums[j, at, 1] += residual[i] * residual[i]
            sums[j, at, 2] += 1.0


def _bends(Z: Matrix, residual: Vector) -> Vector:
    """For each column, about a chi-square: how far the residual's means in its bins are from a line."""
    _add_by_bin(Z, residual, sums := np.zeros((Z.shape[1], _BINS, 3)))
    variance = _variance(residual)
    by_bin = sums[..., 0] ** 2 / np.maximum(sums[..., 1], variance * np.maximum(sums[..., 2], 1))
    return by_bin.sum(axis=1) - np.einsum("ij,i->j", Z, residual) ** 2 / variance


def _variance(residual: Vector) -> float:
    return max(np.square(residual).mean(), _ROUNDING**2)


def _likely_pairs(suspects: _Suspects, residual: Vector) -> tuple[Indices, Indices]:
    """By `Z' diag(e) Z`, which scores every square and product at once."""
    Z, n_clear, (clear, others) = suspects.values, suspects.n_clear, tuning.LEAST_PRODUCT_SCORES
    sums, spreads = np.zeros((2, Z.shape[1], Z.shape[1]))
    noise = (residual**2 + _variance(residual)) / 2
    for rows in bands(len(Z), Z.shape[1], 1 << 18):
        multiply(Z[rows].T, Z[rows] * residual[rows, None], sums, ADD)
        multiply((squares := np.square(Z[rows])).T, squares * noise[rows, None], spreads, ADD)
    scores = np.abs(sums) / np.sqrt(spreads + 1e-300)
    scores[:n_clear, :n_clear] += others - clear
    first, second = np.nonzero(np.triu(scores > others))
    best = np.argsort(-scores[first, second], kind="stable")[: max(32, min(256, _CANDIDATE_VALUES // len(Z)))]
    return first[best], second[best]


def _products(suspects: _Suspects, model: Matrix, residual: Vector, has_some: bool) -> tuple[Matrix, list[int]]:
    """Squares and products that enter in turn past a Bonferroni bound, and their factors among the suspects."""
    from scipy.special import ndtri

    (first, second), (n, count), n_clear = _likely_pairs(suspects, residual), suspects.values.shape, suspects.n_clear
    products = _less_its_factors(suspects.values[:, first], suspects.values[:, second])
    outside, residual, entered = _residuals_on(model, products), residual.copy(), list[int]()
    left = np.einsum("ij,ij->j", outside, outside)
    has_stand_in = (left > _ROUNDING) & (left < (1 - tuning.STOOD_IN_FOR) * (1 - model.shape[1] / n))
    n_rivals = np.where(second < n_clear, n_clear * (n_clear + 1), count * (count + 1)) / 2
    n_rivals[has_stand_in & (second < n_clear)] = np.count_nonzero(has_stand_in)
    strict = -ndtri(tuning.FALSE_CURVES / 2 / n_rivals)
    lenient = np.where(second < n_clear, -ndtri(tuning.FURTHER_PRODUCTS / 2 / np.maximum(n_rivals, 5)), strict)
    while len(entered) < min(len(first), n // tuning.PILOT_ROWS_A_STEP - model.shape[1] // 2):
        # Sandwich variances, but never less than the usual ones: a rare product may meet only equal residuals.
        lengths, along = np.einsum("ij,ij->j", outside, outside), np.einsum("ij,i->j", outside, residual)
        spreads = np.maximum(np.einsum("ij,ij,i->j", outside, outside, residual**2), lengths * _variance(residual))
        sizes = np.abs(along) / np.sqrt(np.where(lengths > _ROUNDING, spreads, np.inf))
        if not (sizes := sizes * (sizes > (lenient if has_some or entered else strict))).any():
            break
        entered.append(j := int(sizes.argmax()))
        direction = outside[:, j] / lengths[j]
        residual -= direction * along[j]
        outside -= np.outer(direction, np.einsum("ij,i->j", outside, outside[:, j]))
    return products[:, entered], [*first[entered], *second[entered]]


def _less_its_factors(first: Matrix, second: Matrix) -> Matrix:
    """Their products, which leave the linear effects to be tested. The square of a flag is the flag, and becomes 0."""
    products = first * second
    products -= products.mean(axis=0)
    before = np.einsum("ij,ij->j", products, products)
    for factor in (first, second - first * np.einsum("ij,ij->j", first, second)):
        lengths = np.einsum("ij,ij->j", factor, factor)
        products -= factor * (np.einsum("ij,ij->j", factor, products) / np.where(lengths > _RIDGE, lengths, np.inf))
    after = np.einsum("ij,ij->j", products, products)
    return products / np.sqrt(np.where(after > _ROUNDING * before + _RIDGE / len(products), after, np.inf))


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


def _hinges(variables: Variables, columns: Indices, values_a_knot: int = 1) -> tuple[Matrix, Indices]:
    """Rows of `max(x - knot, 0)` less their regression on x, and the column of each. Two values allow no curve.

    Being uncorrelated with x, they leave its linear effect to be tested.
    """
    scaling = variables.scaling.subset(columns)
    scaling, n = scaling.subset(scaling.spread > 0), variables.n
    count = min(max(n // tuning.ROWS_A_KNOT, tuning.FEWEST_KNOTS), tuning.MOST_KNOTS)
    Z = variables.load(scaling)
    ordered = np.sort(Z, axis=1)
    if values_a_knot > 1:
        count = min(count, int(np.count_nonzero(np.diff(ordered) > _ROUNDING)) // values_a_knot)
    knots = ordered[:, ((np.arange(count) + 0.5) / max(count, 1) * (n - 1)).astype(int)]
    owners, places = np.nonzero(
        (np.diff(knots, prepend=ordered[:, :1]) > _ROUNDING) & (knots < ordered[:, -1:] - _ROUNDING)
    )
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
