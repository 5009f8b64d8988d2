"""Variables that are nearly sums of many others, such as a total beside its items.

Given the total, every item depends on every other. Each of those edges is too weak for the graph's search, but
together they let null items stand in for the others. A regression of the total on all variables finds the set.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.interface import Columns
from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.task import fractions_at
from fastfwd._linalg.cholesky import inverse
from fastfwd._linalg.matrices import team_for
from fastfwd._linalg.products import SUBTRACT, product
from fastfwd._native.arrays import Indices, Vector
from fastfwd.knockoffs import tuning

_N_CANDIDATES, _MAX_STEPS = 2000, 300
_CLIQUE_WORK = 1_000_000  # the sum of cubed sizes, which the fit's time follows; more is dense dependence, not totals
_EXACT = 1e-6


class Totals(NamedTuple):
    """Each set is a total and then its items."""

    cliques: list[Indices]
    exact: list[Indices]  # the total has no noise
    too_large: list[Indices]  # to model
    noisy: list[int]  # totals whose items were not all found, so that they would beat their knockoffs


class Clue(NamedTuple):
    """Variables to regress on `design`, likeliest first, and the fraction of each column that the model leaves."""

    suspects: Indices
    design: Columns
    unexplained: Vector
    is_conclusive: NDArray[np.bool_] | None = None  # a total even if no regression finds its items


class _Regression(NamedTuple):
    certain: Indices
    plausible: Indices  # those, and weaker ones
    variance: float  # of the residual on the certain ones


_NOTHING_FOUND = _Regression(np.arange(0), np.arange(0), 1.0)


def residual_clues(design: Columns, unexplained: Vector, degrees: Indices, diffuse: Vector) -> list[Clue]:
    """Strong items give a total many neighbours, and weak ones a large sum of squared correlations.

    `diffuse` is that sum beside the shortlist.
    """
    p, n = design.n_columns, design.n_rows

    def surprises(sums: Vector) -> Vector:
        excess = sums - np.median(sums)
        return (excess > tuning.TOTAL_EXCESS) * excess / max(1.48 * np.median(np.abs(excess)), np.sqrt(2 * p) / n)

    weak, overall = surprises(diffuse), surprises(diffuse - unexplained)
    # One strong neighbour raises the overall sum too, so that counts only beside some weak ones.
    chance = np.sqrt(2 * np.log(max(p, 300))) + tuning.TOTAL_SUSPICION
    is_conclusive = np.maximum(weak, overall * (weak > 1.5)) > chance + tuning.TOTAL_CERTAINTY
    return [
        Clue(_largest(weak, chance), design, unexplained, is_conclusive),
        Clue(_largest(overall, chance), design, unexplained, is_conclusive),
        Clue(_largest(degrees, max(tuning.TOTAL_DEGREE, 3 * np.median(degrees))), design, unexplained),
    ]


def factor_clue(design: Columns, unexplained: Vector, leverages: Vector) -> Clue:
    """Correlated items make a total the best measure of their factor. It shows only with the factors left in."""
    return Clue(_largest(leverages, tuning.TOTAL_LEVERAGE), design, unexplained)


def _largest(values: NDArray[Any], least: float) -> Indices:
    return np.argsort(-values, kind="stable")[: np.count_nonzero(values >= least)]


def find_totals(clues: list[Clue]) -> Totals:
    totals, accounted = Totals([], [], [], []), set[int]()
    for suspects, design, unexplained, is_conclusive in clues:
        patience, room = tuning.TOTAL_PATIENCE, min(tuning.MOST_ITEMS, design.n_rows // 3)
        for j in (j for j in suspects.tolist() if j not in accounted):
            if sum(len(members) ** 3 for members in totals.cliques) > _CLIQUE_WORK:
                return totals
            items, plausible, variance = _regress(design, j)
            is_found = len(items) >= tuning.FEWEST_ITEMS and variance < tuning.TOTAL_IMPROVEMENT * unexplained[j]
            is_total = is_found or (is_conclusive is not None and is_conclusive[j])
            is_noisy = is_total and variance > tuning.NOISY_TOTAL and len(totals.noisy) < tuning.MOST_NOISY_TOTALS
            if is_noisy:
                totals.noisy.append(j)
                accounted.add(j)
            if is_found:
                # An item that is left out would beat its knockoff. Far more than were certain is overfitting.
                members = np.append(j, plausible if len(plausible) < min(room, 1.5 * len(items)) else items)
                kind = totals.exact if variance < _EXACT else totals.cliques if len(items) < room else totals.too_large
                kind.append(members)
                accounted.update(members.tolist())
            patience = tuning.TOTAL_PATIENCE if is_found or is_noisy else patience - 1
            if not patience:
                break
    return totals


def _regress(design: Columns, j: int) -> _Regression:
    """The variables that j depends on, and its residual variance: forward selection, then backward elimination.

    Items stand out only once most of the others are in, so entry is lenient and staying is not.
    """
    n, p = design.n_rows, design.n_columns
    most = min(_MAX_STEPS, n // 2, p - 1)
    if most < tuning.FEWEST_ITEMS:
        return _NOTHING_FOUND
    with team_for(8 * n * p):
        target = design.load(np.array([j]))[:, 0].copy()
        strengths = np.abs(design.products(target[None])[0])
    strengths[j] = -1
    candidates = np.sort(_largest(strengths, 0)[:_N_CANDIDATES])
    fractions = fractions_at(tuning.ITEM_F_ENTER, n - 2, most)
    path = greedy_path(design.take(candidates), target, "partial_f", most, min_fraction=fractions, floor=_EXACT)
    assert path.factor is not None
    k, rss = len(path.order), float(path.rss[-1])
    coef, covariance = path.standardized_coef(k), inverse(np.triu(path.factor[:k, :k]))
    kept, plausible = np.arange(k), np.arange(0)
    while len(kept):
        rises = coef[kept] ** 2 / covariance[kept, kept]
        least_f = rises.min() * (n - 1 - len(kept)) / max(rss, _EXACT**2)
        if least_f > tuning.ITEM_F_PLAUSIBLE and not len(plausible):
            plausible = kept
        if least_f > max(2 * np.log(p), tuning.ITEM_F_PLAUSIBLE):
            break
        weakest = kept[rises.argmin()]
        along = covariance[weakest] / covariance[weakest, weakest]
        coef -= along * coef[weakest]
        product(along[:, None], covariance[[weakest]], covariance, SUBTRACT)
        kept, rss = kept[kept != weakest], rss + rises.min()
    if len(kept) and _could_be_chance(rss, n, p, len(kept)):
        return _NOTHING_FOUND
    variance, found = rss * (n - 1) / (n - 1 - len(kept)), candidates[path.order]
    return _Regression(found[kept], found[plausible], variance)


def _could_be_chance(rss: float, n: int, p: int, k: int) -> bool:
    """Whether some k of p independent variables would be expected to fit as well, by Chernoff's bound."""
    fitted, typical = max(rss, _EXACT**2), 1 - k / (n - 1)
    log_sets = math.lgamma(p + 1) - math.lgamma(k + 1) - math.lgamma(p - k + 1)
    surprise = (n - 1 - k) * math.log(typical / fitted) + k * math.log((1 - typical) / (1 - fitted))
    return surprise < 2 * log_sets
