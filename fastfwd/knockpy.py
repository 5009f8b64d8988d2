"""fastfwd's order statistics for knockpy: `KnockoffFilter(fstat=ForwardStatistic())`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._extras import require
from fastfwd._greedy.task import RULES
from fastfwd._inputs import options
from fastfwd._inputs.data import as_numeric, as_response
from fastfwd.knockoffs.statistics.entry_order import Pairs
from fastfwd.knockoffs.statistics.public import as_knockoffs

require("knockpy", "fastfwd.knockpy")

from knockpy.knockoff_stats import FeatureStatistic  # noqa: E402

__all__ = ["ForwardStatistic"]


class ForwardStatistic(FeatureStatistic):
    """A knockpy feature statistic from the order in which a greedy rule enters the columns of `[X, Xk]`.

    Parameters
    ----------
    rule : "partial_f" gives the W of `stat_partial_f`; "mp" and "omp" those of `stat_forward_selection`.
    max_steps : End the path here.
    n_threads : By default, all that the process may use.

    Attributes
    ----------
    Z : For X's columns and then Xk's: 2p for the first to enter, 2p - 1 for the next, and 0 if it never does.
    W : For each variable, the larger Z of its pair, signed by which it is.
    score, score_type : None, since no predictive model is fitted.
    """

    def __init__(self, rule: str = "partial_f", *, max_steps: int | None = None, n_threads: int | None = None) -> None:
        super().__init__()
        self.rule = options.choice(rule, "rule", RULES)
        self.max_steps = None if max_steps is None else options.count(max_steps, "max_steps")
        self.n_threads = options.threads(n_threads)

    def fit(self, X: Any, Xk: Any, y: Any, groups: Any = None) -> NDArray[np.float64]:
        """Compute and return W. With `groups`, each group has the W of its first column to enter."""
        originals = as_numeric(X, "X")
        pairs = Pairs(originals, as_knockoffs(Xk, originals, "Xk"))
        if groups is not None and np.shape(groups) != (pairs.p,):
            raise ValueError(f"groups needs a label for each of {pairs.p} columns, got shape {np.shape(groups)}")
        response = as_response(y, originals)
        order = pairs.path(response, self.rule, self.max_steps, factor=False, n_threads=self.n_threads).order
        W = pairs.statistic_of(order)
        self.Z, self.groups = _entry_scores(pairs, order), groups
        self.W = W if groups is None else _first_in_each_group(W, np.asarray(groups))
        return self.W


def _entry_scores(pairs: Pairs, order: NDArray[np.int64]) -> NDArray[np.float64]:
    """Z. Two identical columns keep 0, as their W does."""
    Z, signs = np.zeros(2 * pairs.p), pairs.signs[order]
    Z[order // 2 + pairs.p * (signs < 0)] = (2 * pairs.p - np.arange(len(order))) * np.abs(signs)
    return Z


def _first_in_each_group(W: NDArray[np.float64], groups: NDArray[Any]) -> NDArray[np.float64]:
    """Sums over a group could tie, and knockpy's threshold does not hold the FDR on ties."""
    by_size = np.argsort(-np.abs(W), kind="stable")
    return W[by_size[np.unique(groups[by_size], return_index=True)[1]]]
