"""What the filter measures on a draw: W by group."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from fastfwd._inputs.arrays import real_array
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.adjustment import Adjustment
from fastfwd.knockoffs.constructions.reduced import Lift, Span
from fastfwd.knockoffs.partitions import has_company, sum_by
from fastfwd.knockoffs.statistics.coef_diff import coefficient_differences
from fastfwd.knockoffs.statistics.entry_order import Pairs
from fastfwd.knockoffs.statistics.rivals import Rivals, TableRivals

Statistic = Callable[[Any, Any, Any], Any]
Scorer = Callable[[Rivals, Matrix], list[Vector]]  # W for each row of responses

_WELL_SEPARATED = 0.04


def built_in_scorer(rule: str, groups: Indices, settle: tuple[float, int], least_wins: int) -> Scorer:
    """With single columns and one copy, an order statistic's path ends once the selection is settled."""
    if rule == "coef_diff":
        return partial(coefficient_differences, groups=groups)

    def score(rivals: Rivals, y: Vector) -> Vector:
        if isinstance(rivals, Pairs) and not has_company(groups).any():
            return sum_by(groups, rivals.order_statistic(y, rule, settle=settle, least_wins=least_wins))
        return rivals.first_entries(y, rule, groups)

    return lambda rivals, responses: [score(rivals, y) for y in responses]


def family_scorer(
    family: str, y: np.ndarray, groups: Indices, adjustment: Adjustment, span: Span | None, random: Generator
) -> Scorer:
    """The family's lasso. With a `span`, the rivals are coordinates, which each draw lifts to rows in its own way."""
    from fastfwd.knockoffs.statistics.family import coefficient_difference, null_model

    null = null_model(family, y, adjustment.basis)

    def score(rivals: Rivals) -> Vector:
        rows = adjustment if span is None else Lift(span, adjustment, random)
        return coefficient_difference(rivals, null, rows, groups)

    return lambda rivals, responses: [score(rivals) for _ in responses]


def custom_scorer(
    statistic: Statistic, groups: Indices, adjustment: Adjustment, place: Callable[[int], str],
    outcome: np.ndarray | None,
) -> Scorer:  # fmt: skip
    """`place` names a tested column. A family's `outcome` is passed on as it is."""
    p, n_groups = len(groups), groups.max() + 1

    def score(rivals: Rivals, y: Vector) -> Vector:
        assert isinstance(rivals, TableRivals)
        X, X_k = (_read_only(adjustment.restore(table.dense())) for table in rivals.tables)
        response = adjustment.restore(y[:, None])[:, 0] if outcome is None else outcome
        W = real_array(statistic(X, X_k, _read_only(response)), "the statistic's result")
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
