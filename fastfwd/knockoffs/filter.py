"""The knockoff filter: from X and y to a selection with a controlled false discovery rate."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._display.progress import progress_bar
from fastfwd._inputs import options
from fastfwd._inputs.arrays import real_array
from fastfwd._inputs.data import as_numeric, as_response
from fastfwd._inputs.table import Table
from fastfwd._native.arrays import Vector
from fastfwd._native.threads import limit_threads
from fastfwd._random import stream
from fastfwd.knockoffs.aggregation import evalues_of, least_discoveries, select_by_evalues
from fastfwd.knockoffs.columns import summarize
from fastfwd.knockoffs.result import KnockoffResult
from fastfwd.knockoffs.sources import source_of
from fastfwd.knockoffs.statistics.coef_diff import coefficient_difference
from fastfwd.knockoffs.statistics.pairs import Pairs
from fastfwd.knockoffs.threshold import check_level, knockoff_threshold

STATISTICS = ("coef_diff", "partial_f", "omp", "mp")
Statistic = Callable[[Any, Any, Any], Any]


def knockoff_filter(
    X: Any,
    y: Any,
    knockoffs: Any = None,
    *,
    statistic: str | Statistic = "coef_diff",
    fdr: float = 0.1,
    offset: int = 1,
    n_copies: int = 1,
    aggregate: str = "evalue",
    rng: Any = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> KnockoffResult:
    """Select the variables that y depends on, so that on average at most `fdr` of the selection is false.

    Parameters
    ----------
    X, y : n x p numeric variables, as an array or a data frame, and the response.
    knockoffs : None estimates a sampler from X. Otherwise a sampler, "fixed" for fixed-X knockoffs, an n x p
        array, or a sequence of such arrays.
    statistic : "coef_diff", "partial_f", "omp", "mp", or any `f(X, X_k, y) -> W` that flips the sign of
        `W[j]` when column j is swapped with its knockoff. A function receives read-only float64 arrays.
    fdr : The target false discovery rate.
    offset : 1 (knockoff+) controls the FDR, and selects either nothing or at least `1 / fdr` variables. 0
        controls only a modified FDR.
    n_copies : How many knockoff copies to draw. More copies make the selection depend less on `rng`.
    aggregate : With several copies, "evalue" keeps the FDR guarantee and needs about `2 / fdr` discoveries.
        "frequency" takes the variables that more than half the copies select, and has no guarantee.
    rng : A seed or a NumPy Generator.
    n_threads : By default, all that the process may use. It never changes the result.
    progress : Show progress cutoffs. By default a long run shows them on a terminal.
    """
    (fdr, offset), n_copies = check_level(fdr, offset), options.count(n_copies, "n_copies", 1)
    aggregate = options.choice(aggregate, "aggregate", ("evalue", "frequency"))
    progress = None if progress is None else options.flag(progress, "progress")
    if not callable(statistic):
        statistic = options.choice(statistic, "statistic", STATISTICS)
    table, random = as_numeric(X), stream(rng, "knockoffs")
    y = as_response(y, table)

    with limit_threads(options.threads(n_threads)):
        columns = summarize(table)
        copies, n_copies, frozen = source_of(knockoffs, X, table, columns, n_copies, random, progress)
        by_evalues = n_copies > 1 and aggregate == "evalue"
        score = _scorer(statistic, table, y, (fdr, offset), least_discoveries(fdr / 2) if by_evalues else 0)
        W = np.empty((n_copies, table.shape[1]))
        with progress_bar(n_copies, progress, "copy") as advance:
            for row in W:
                row[:] = score(next(copies))
                advance(1)

    threshold = np.array([knockoff_threshold(row, fdr, offset) for row in W])
    frequency = np.count_nonzero(threshold[:, None] <= W, axis=0)
    evalues = np.mean([evalues_of(row, fdr, offset) for row in W], axis=0) if by_evalues else None
    is_collinear = (columns.scaling.spread > 0) & ~columns.is_duplicated
    return KnockoffResult(
        selected=np.flatnonzero(2 * frequency > n_copies) if evalues is None else select_by_evalues(evalues, fdr),
        W=W,
        threshold=threshold,
        frequency=frequency,
        evalues=evalues,
        constant=columns.constant,
        duplicated=np.flatnonzero(columns.is_duplicated),
        collinear=frozen[is_collinear[frozen]],
        fdr=fdr,
        offset=offset,
        statistic=statistic if isinstance(statistic, str) else getattr(statistic, "__name__", "custom"),
        labels=None if table.names is None else list(table.names),
    )


def _scorer(
    statistic: str | Statistic, table: Table, y: Vector, settle: tuple[float, int], least_wins: int
) -> Callable[[Table], Vector]:
    """W as a function of one knockoff copy."""
    if not isinstance(statistic, str):
        X = _read_only(table.dense())
        return lambda copy: _checked(statistic(X, _read_only(copy.dense()), _read_only(y)), table)
    if statistic == "coef_diff":
        return lambda copy: coefficient_difference(Pairs(table, copy), y)
    return lambda copy: Pairs(table, copy).order_statistic(y, statistic, settle=settle, least_wins=least_wins)


def _read_only(array: NDArray[np.float64]) -> NDArray[np.float64]:
    view = array.view()
    view.flags.writeable = False
    return view


def _checked(values: Any, table: Table) -> Vector:
    W, p = real_array(values, "the statistic's result"), table.shape[1]
    if W.shape != (p,):
        raise ValueError(
            f"statistic must return a vector of length {p}, one W a variable, but returned shape {W.shape}"
        )
    for position in np.flatnonzero(~np.isfinite(W)).tolist():
        raise ValueError(f"statistic returned NaN or inf ({W[position]}) for {table.place(position)}")
    return W
