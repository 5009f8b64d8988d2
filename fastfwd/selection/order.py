"""The bare order of entry under each greedy rule."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastfwd._columns.formats import columns_of
from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.task import RULES
from fastfwd._inputs import options
from fastfwd._inputs.data import as_numeric, as_response


def entry_order(
    X: Any,
    y: ArrayLike,
    rule: Literal["mp", "omp", "partial_f"] = "partial_f",
    max_steps: int | None = None,
    *,
    intercept: bool = True,
    n_threads: int | None = None,
) -> NDArray[np.int64]:
    """The positions of X's columns in the order that a greedy rule enters them.

    Columns are centred and scaled to unit norm, and the residual r starts as the centred `y`. A column enters
    at most once, a constant one never, and ties go to the lowest position. The order ends early when r is
    rounding noise or no column is eligible.

    Parameters
    ----------
    X : array-like, sparse matrix or numeric data frame, n x p
    y : array-like, length n
    rule : {"partial_f", "omp", "mp"}
        "partial_f" takes the largest drop in RSS, and "omp" the largest ``abs(x'r)``; both then refit on all
        entered columns, and skip any in their span. "mp" takes the largest ``abs(x'r)`` and subtracts only
        that column's share from r.
    max_steps : int, optional
        The most columns to enter.
    intercept : bool
        Whether to centre the columns and `y`.
    n_threads : int, optional
        Threads to use. The default is the cores that the process is allowed.

    Returns
    -------
    ndarray of int64
    """
    options.choice(rule, "rule", RULES)
    n_threads = options.threads(n_threads)
    table = as_numeric(X)
    steps = table.shape[1] if max_steps is None else options.count(max_steps, "max_steps")
    design = columns_of(table.blocks, intercept=options.flag(intercept, "intercept"), explain=table.non_finite_error)
    return greedy_path(design, as_response(y, table), rule, steps, factor=False, n_threads=n_threads).order
