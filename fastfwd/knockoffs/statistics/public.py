"""Statistics as functions of X, its knockoffs and y: the `stat_` functions, and the caller's own."""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from fastfwd._inputs import options
from fastfwd._inputs.arrays import real_array
from fastfwd._inputs.covariance import check_same_order
from fastfwd._inputs.data import as_numeric, as_response, as_responses, check_same_rows
from fastfwd._inputs.table import Table
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import limit_threads, thread_map
from fastfwd.knockoffs.partitions import sum_by
from fastfwd.knockoffs.request import Statistic
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.statistics.coef_diff import coefficient_difference
from fastfwd.knockoffs.statistics.entry_order import Pairs
from fastfwd.knockoffs.statistics.rivals import Draw, TableRivals


def as_knockoffs(X_k: Any, originals: Table, argument: str = "X_k") -> Table:
    knockoffs = as_numeric(X_k, argument)
    if knockoffs.shape != originals.shape:
        raise ValueError(f"{argument} has shape {knockoffs.shape}, but X has shape {originals.shape}")
    check_same_rows(knockoffs, originals)
    check_same_order(knockoffs.names, originals, argument)
    return knockoffs


def _is_many(y: Any) -> bool:
    return len(shape := np.shape(y)) == 2 and shape[1] > 1


def _many_responses(y: Any, originals: Table) -> Matrix:
    count = np.shape(y)[1]
    check_memory(16 * count * originals.shape[1], f"keeping W for {count:,} responses", "pass fewer at a time")
    return as_responses(y, originals, "y")


def _order_statistic(X: Any, X_k: Any, y: Any, rule: str, max_steps: int | None, n_threads: int | None) -> Vector:
    max_steps = None if max_steps is None else options.count(max_steps, "max_steps")
    n_threads, originals = options.threads(n_threads), as_numeric(X, "X")
    pairs = Pairs(originals, as_knockoffs(X_k, originals))
    if _is_many(y):
        return pairs.order_statistics(_many_responses(y, originals), rule, max_steps, n_threads)
    return pairs.order_statistic(as_response(y, originals), rule, max_steps, n_threads=n_threads)


def stat_forward_selection(
    X: Any, X_k: Any, y: Any, omp: bool = False, *, max_steps: int | None = None, n_threads: int | None = None
) -> Vector:
    """The knockoff statistic W from matching pursuit, or orthogonal matching pursuit, on `[X, X_k]`.

    The first of the 2p columns to enter has `Z = 2p`, the next `2p - 1`, and one that never enters has 0.
    `W[j] = max(Z[j], Z[j + p]) * sign(Z[j] - Z[j + p])`. Swapping any pairs of columns flips exactly their
    signs, on tied data too, and a pair of identical columns has `W = 0`.

    Parameters
    ----------
    X, X_k : The n x p variables and their knockoffs.
    y : The response. An n x m matrix of several responses gives an m x p result, for one preparation of X.
    omp : Refit on all entered columns after each step, instead of subtracting only the newest.
    max_steps : End the path here. It also ends once the residual norm is under 1e-8 of its start.
    n_threads : By default, all that the process may use.
    """
    return _order_statistic(X, X_k, y, "omp" if options.flag(omp, "omp") else "mp", max_steps, n_threads)


def stat_partial_f(X: Any, X_k: Any, y: Any, *, max_steps: int | None = None, n_threads: int | None = None) -> Vector:
    """Like `stat_forward_selection`, with each step taking the column of largest partial F score."""
    return _order_statistic(X, X_k, y, "partial_f", max_steps, n_threads)


def stat_coef_diff(X: Any, X_k: Any, y: Any, *, n_threads: int | None = None) -> Vector:
    """The knockoff statistic `W[j] = abs(b[j]) - abs(b[j + p])`, with about a cross-validated lasso's power.

    Forward selection on `[X, X_k]` proposes columns until the entering F is under 4. The coefficients b are a
    lasso refit on standardised columns and response, with a penalty set from the residual norm, so no random
    numbers are used. Swapping pairs flips exactly their signs. An n x m `y` gives an m x p result.
    """
    n_threads, originals = options.threads(n_threads), as_numeric(X, "X")
    pairs = Pairs(originals, as_knockoffs(X_k, originals))
    if _is_many(y):
        responses = np.ascontiguousarray(_many_responses(y, originals).T)
        return np.array(thread_map(partial(coefficient_difference, pairs), responses, n_threads))
    with limit_threads(n_threads):
        return coefficient_difference(pairs, as_response(y, originals))


def built_in_name(statistic: Any) -> str | None:
    """The filter's name for one of these functions, or for a `partial` of it."""
    function, keywords = (statistic.func, statistic.keywords) if isinstance(statistic, partial) else (statistic, {})
    if function is stat_forward_selection:
        return "omp" if options.flag(keywords.get("omp", False), "omp") else "mp"
    return "coef_diff" if function is stat_coef_diff else "partial_f" if function is stat_partial_f else None


class OwnStatistic:
    """The caller's function, which sees the adjusted columns over the observations."""

    def __init__(self, function: Statistic, groups: Indices, sample: Sample, X: Table) -> None:
        self._function, self._groups, self._X, self._positions = function, groups, X, sample.positions
        self._outcome = None if built_in_name(function) else sample.outcome  # those take the null residual

    def __call__(self, draw: Draw, random: Generator) -> list[Vector]:
        assert isinstance(draw.rivals, TableRivals)
        rows, p, n_groups = draw.rows(random), len(self._groups), self._groups.max() + 1
        X, X_k = (_read_only(rows.restore(table.dense())) for table in draw.rivals.tables)
        y = rows.restore(draw.responses.T)[:, 0] if self._outcome is None else self._outcome
        W = real_array(self._function(X, X_k, _read_only(y)), "the statistic's result")
        if W.shape not in ((p,), (n_groups,)):
            by_group = f", or of length {n_groups}, one a group" if n_groups < p else ""
            raise ValueError(
                f"statistic must return a vector of length {p}, one W a variable{by_group}, "
                f"but returned shape {W.shape}"
            )
        for j in np.flatnonzero(~np.isfinite(W)).tolist():
            place = self._X.place(int(self._positions[j])) if len(W) == p else f"group {j}"
            raise ValueError(f"statistic returned NaN or inf ({W[j]}) for {place}")
        return [sum_by(self._groups, W) if len(W) == p else W.astype(np.float64)]


def _read_only(array: Matrix) -> Matrix:
    view = array.view()
    view.flags.writeable = False
    return view
