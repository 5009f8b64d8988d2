"""`fixed_knockoffs`, and the shapes that it accepts."""

from typing import Any

from fastfwd._inputs import options
from fastfwd._inputs.covariance import check_dense_size
from fastfwd._inputs.data import as_numeric
from fastfwd._native.arrays import Matrix
from fastfwd._native.threads import limit_threads
from fastfwd._random import stream
from fastfwd.knockoffs.covariance.clustering import groups_of
from fastfwd.knockoffs.covariance.variables import variables_of
from fastfwd.knockoffs.samplers.construction import check_draw_fits
from fastfwd.knockoffs.samplers.fixed_x import FixedX
from fastfwd.knockoffs.samplers.solvers import METHODS


def check_fixed_shape(n: int, p: int, n_joint: int = 1, n_adjusted: int = 0) -> None:
    """`n` rows are left after adjusting for `n_adjusted` columns."""
    if n < (needed := (n_joint + 1) * p + 1):
        what = "fixed-X knockoffs" if n_joint == 1 else f"{n_joint} joint fixed-X copies"
        more = f" and {n_adjusted} more for forced columns and covariates" if n_adjusted else ""
        raise ValueError(
            f"{what} need at least {n_joint + 1}p + 1 = {needed} rows{more}, but X has {n + n_adjusted}; "
            "model-X knockoffs, the filter's default, take any shape"
        )
    check_dense_size(p, "X")


def fixed_knockoffs(
    X: Any, rng: Any = None, *, method: str = "maxent", groups: Any = None, n_threads: int | None = None
) -> Matrix:
    """Knockoffs that need no model of X, in X's own units. X must have at least 2p + 1 rows.

    They have X's column means, and once both are centred, `X_k'X_k = X'X` and `X'X_k = X'X - diag(s)`. The
    filter then controls the FDR exactly in a linear model with an intercept and independent Gaussian errors
    of one variance. A constant, duplicated or collinear column is its own knockoff.

    Parameters
    ----------
    method : How s is chosen: "maxent", "mvr", "sdp" or "equi".
    groups : As in `knockoff_filter`, which must be given the same. `diag(s)` becomes a matrix that is zero
        between groups, and copies or relations within a group do no harm.
    n_threads : By default, all that the process may use.
    """
    table, random, method = as_numeric(X), stream(rng, "knockoffs"), options.choice(method, "method", METHODS)
    check_fixed_shape(*table.shape)
    check_draw_fits(table.shape)
    with limit_threads(options.threads(n_threads)):
        numbers = groups_of(variables := variables_of(table), groups, None)
        return FixedX(variables, numbers, method, follows_tails=False).prepare(table).draw(random)
