"""Forward selection for one response."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal

from numpy.typing import ArrayLike

from fastfwd._inputs import options
from fastfwd._inputs.problem import NOTHING, Problem
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import RuleOptions, check_rule
from fastfwd.selection.search import rule_for, search

Criterion = Literal["aic", "bic", "ebic"]
ColumnLabels = Hashable | Iterable[Hashable]
Grouping = Mapping[Any, ColumnLabels] | Iterable[Any]


def forward_select(
    X: Any,
    y: ArrayLike | None = None,
    *,
    size: int | None = None,
    f_enter: float | None = None,
    p_enter: float | None = None,
    criterion: Criterion | None = None,
    max_size: int | None = None,
    force: ColumnLabels = NOTHING,
    exclude: ColumnLabels = NOTHING,
    groups: Grouping | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    n_threads: int | None = None,
) -> Selection:
    """Build a linear model by adding, at each step, the term that improves it most.

    Every eligible candidate is scored against the current model by its partial F test. Among terms of one
    width the largest F wins. Among different widths, the one that lowers the criterion most wins, or under
    the other rules the smallest p-value. Ties go to the lowest position. A term that is constant, or that
    the model already spans, never enters.

    Give at most one of `size`, `f_enter`, `p_enter` and `criterion`. With none, `criterion` is "ebic".

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or CrossProducts, n x p
        The candidates. A text or categorical column of a frame is one term, which enters whole.
    y : array-like, length n
        The response. Leave it out with `CrossProducts`.
    size : int, optional
        Add this many terms whatever their scores, or as many as are eligible.
    f_enter : float, optional
        The best candidate enters if its F is at least this.
    p_enter : float, optional
        The best candidate enters if its p-value is at most this.
    criterion : {"aic", "bic", "ebic"}, optional
        The best candidate enters if the criterion falls. "ebic" is BIC up to sqrt(n) candidates, and beyond
        that also charges for the number of models of each size, which keeps noise out when p is far above n.
    max_size : int, optional
        A cap on the number of terms that a rule adds.
    force : label, position or a collection of them
        ColumnLabels or groups that are in the model from the start. They do not count toward a size. An integer
        that is a column label means that column.
    exclude : label, position or a collection of them
        ColumnLabels or groups that are never read or entered.
    groups : dict, list of lists, or one label for each column, optional
        ColumnLabels that enter together as one term: ``{"age": ["age", "age2"]}``, ``[[0, 1], [4, 5]]`` or
        ``[0, 0, 1, 2, 3, 3]``.
    weights : array-like, length n, optional
        Precisions, as in R's ``lm``: row i has variance proportional to ``1 / weights[i]``. A zero drops
        the row.
    intercept : bool
        Whether the model has an intercept.
    n_threads : int, optional
        Threads to use. The default is the cores that the process is allowed.

    Returns
    -------
    Selection
        The terms in order of entry, each step's scores, why the search stopped, and the fitted model.

    Raises
    ------
    ValueError, TypeError
        For missing or infinite values, columns that would be misread, and options that are out of range or
        conflict. The message names the argument or column.

    Examples
    --------
    >>> import numpy as np, fastfwd as ff
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 1000))
    >>> y = 3 * X[:, 7] - 2 * X[:, 42] + rng.normal(size=100)
    >>> ff.forward_select(X, y).selected
    array([ 7, 42])
    """
    rule = check_rule(size, f_enter, p_enter, criterion, max_size)
    n_threads = options.threads(n_threads)
    return _select(Problem(X, force, exclude, groups, weights, intercept), y, rule, n_threads)


def select_with_counts(
    X: Any,
    y: ArrayLike,
    counts: ArrayLike | None,
    *,
    size: int | None = None,
    f_enter: float | None = None,
    p_enter: float | None = None,
    criterion: Criterion | None = None,
    max_size: int | None = None,
    force: ColumnLabels = NOTHING,
    exclude: ColumnLabels = NOTHING,
    groups: Grouping | None = None,
    intercept: bool = True,
    n_threads: int | None = None,
) -> Selection:
    """`forward_select` as if row i were repeated `counts[i]` times, as scikit-learn reads weights."""
    rule = check_rule(size, f_enter, p_enter, criterion, max_size)
    problem = Problem(X, force, exclude, groups, counts, intercept, weights_are_counts=True)
    return _select(problem, y, rule, options.threads(n_threads))


def _select(problem: Problem, y: ArrayLike | None, rule: RuleOptions, n_threads: int | None) -> Selection:
    return search(problem, problem.response(y), rule_for(problem, rule), n_threads)
