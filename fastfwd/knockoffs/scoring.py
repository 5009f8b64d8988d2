"""What the filter measures on a draw: W by group, and the signs of the effects."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.interface import Columns
from fastfwd._inputs.arrays import real_array
from fastfwd._linalg.cholesky import ridge_coefficients
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.adjustment import Adjustment
from fastfwd.knockoffs.covariance.variables import has_company, sum_by
from fastfwd.knockoffs.statistics.coef_diff import coefficient_differences
from fastfwd.knockoffs.statistics.pairs import Pairs
from fastfwd.knockoffs.statistics.rivals import Rivals

Statistic = Callable[[Any, Any, Any], Any]
Scorer = Callable[[Rivals, Matrix], list[Vector]]  # W for each row of responses

_WELL_SEPARATED = 0.04
_MINOR = 0.3  # of its group's largest coefficient; the sign of a smaller one is mostly noise
_RIDGE_ALONE, _RIDGE_IN_GROUP = 1e-8, 0.1


def built_in_scorer(rule: str, groups: Indices, settle: tuple[float, int], least_wins: int) -> Scorer:
    """With single columns and one copy, an order statistic's path ends once the selection is settled."""
    if rule == "coef_diff":
        return partial(coefficient_differences, groups=groups)

    def score(rivals: Rivals, y: Vector) -> Vector:
        if isinstance(rivals, Pairs) and not has_company(groups).any():
            return sum_by(groups, rivals.order_statistic(y, rule, settle=settle, least_wins=least_wins))
        return rivals.first_entries(y, rule, groups)

    return lambda rivals, responses: [score(rivals, y) for y in responses]


def custom_scorer(statistic: Statistic, groups: Indices, adjustment: Adjustment, place: Callable[[int], str]) -> Scorer:
    """`place` names a tested column."""
    p, n_groups = len(groups), groups.max() + 1

    def score(rivals: Rivals, y: Vector) -> Vector:
        X, X_k = (_read_only(adjustment.restore(table.dense())) for table in rivals.tables)
        W = real_array(statistic(X, X_k, _read_only(adjustment.restore(y[:, None])[:, 0])), "the statistic's result")
        if W.shape not in ((p,), (n_groups,)):
            by_group = f", or of length {n_groups}, one a group" if n_groups < p else ""
            raise ValueError(
                f"statistic must return a vector of length {p}, one W a variable{by_group}, "
                f"but returned shape {W.shape}"
            )
        for j in np.flatnonzero(~np.isfinite(W)).tolist():
            raise ValueError(f"statistic returned NaN or inf ({W[j]}) for {place(j) if len(W) == p else f'group {j}'}")
        return sum_by(groups, W) if len(W) == p else W.astype(np.float64)

    return lambda rivals, responses: [score(rivals, y) for y in responses]


def _read_only(array: Matrix) -> Matrix:
    view = array.view()
    view.flags.writeable = False
    return view


def rank_weights(separation: Vector, groups: Indices, totals: Sequence[Indices]) -> Vector:
    """Factors for W that no swap can change.

    Between near twins the winner is a toss-up however large the coefficient, and a few large losses would raise
    the threshold for all. So such groups rank lower. Beside a total, even null items have large coefficients.
    """
    enough = np.full(len(separation), _WELL_SEPARATED)
    for members in totals:
        enough[groups[members]] = 1
    return np.sqrt(np.minimum(separation / enough, 1))


def effect_signs(design: Columns, y: Vector, groups: Indices, is_selected: NDArray[np.bool_]) -> Indices:
    """By column, from least squares on the selected ones. A ridge keeps look-alikes in a group from cancelling."""
    signs, columns = np.zeros(len(groups), np.int64), np.flatnonzero(is_selected)
    if len(columns):
        Z, ridge = design.load(columns)[:, : len(columns)], np.where(has_company(groups), _RIDGE_IN_GROUP, _RIDGE_ALONE)
        coef = ridge_coefficients(Z, design.standardize(y[None])[0].T, ridge[columns])[:, 0]
        largest = np.zeros(groups.max() + 1)
        np.maximum.at(largest, groups[columns], np.abs(coef))
        signs[columns] = np.sign(coef) * (np.abs(coef) > _MINOR * largest[groups[columns]])
    return signs
