"""Fixed-X knockoffs (Barber and Candes 2015)."""

from typing import Any

from fastfwd._inputs import options
from fastfwd._inputs.covariance import check_dense_size
from fastfwd._inputs.data import as_numeric
from fastfwd._inputs.table import Table
from fastfwd._native.arrays import Matrix
from fastfwd._native.threads import limit_threads
from fastfwd._random import stream
from fastfwd.knockoffs.columns import ColumnSummary, summarize
from fastfwd.knockoffs.samplers.fixed_x import FixedX, fit_fixed_x
from fastfwd.knockoffs.samplers.solvers import METHODS


def fixed_model(table: Table, columns: ColumnSummary, method: str = "maxent") -> FixedX:
    n, p = table.shape
    if n < 2 * p + 1:
        raise ValueError(
            f"fixed-X knockoffs need at least 2p + 1 = {2 * p + 1} rows, but X has {n}; "
            "model-X knockoffs, the filter's default, take any shape"
        )
    check_dense_size(p, "X")
    return fit_fixed_x(table.dense(None), columns, method, follows_tails=False)


def fixed_knockoffs(X: Any, rng: Any = None, *, method: str = "maxent", n_threads: int | None = None) -> Matrix:
    """Knockoffs that need no model of X, in X's own units. X must have at least 2p + 1 rows.

    They have X's column means, and once both are centred, `X_k'X_k = X'X` and `X'X_k = X'X - diag(s)`. The
    filter then controls the FDR exactly in a linear model with an intercept and independent Gaussian errors
    of one variance. A constant, duplicated or collinear column is its own knockoff.

    Parameters
    ----------
    method : How s is chosen: "maxent", "mvr", "sdp" or "equi".
    n_threads : By default, all that the process may use.
    """
    table, random, method = as_numeric(X), stream(rng, "knockoffs"), options.choice(method, "method", METHODS)
    with limit_threads(options.threads(n_threads)):
        return fixed_model(table, summarize(table), method).prepare(table.dense(None))(random)
