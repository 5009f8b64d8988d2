"""The scores of every single addition to a given model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastfwd._display.numbers import fixed_text, label_text, p_text, rss_text
from fastfwd._display.tables import text_table
from fastfwd._greedy.rounding import UnresolvedError
from fastfwd._greedy.terms.paths import term_scores
from fastfwd._inputs import options
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.problem import NOTHING, Problem
from fastfwd._inputs.row_labels import check_pairing
from fastfwd._native.arrays import Indices
from fastfwd._stored import Stored
from fastfwd.selection.f_distribution import Floats, f_ratio, log_p_value, p_value
from fastfwd.selection.forward import ColumnLabels
from fastfwd.selection.resolution import check_resolved, unresolved_error
from fastfwd.selection.steps import in_user_units

_MAX_LISTED = 20


@dataclass(frozen=True, eq=False, repr=False)
class CandidateScores(Stored):
    """What adding each column of X to a model would do. Printing it lists the best.

    Each array has length p. A column that is not eligible has a `df` of 0 and NaN elsewhere: it is in the
    model or its span, is constant or excluded, would leave no residual degree of freedom, or the fit
    is exact already.

    Attributes
    ----------
    rss : ndarray
        The residual sum of squares after the addition.
    f : ndarray
        Its partial F statistic.
    df : ndarray
        Its degrees of freedom: 1 for a numeric column, and for a factor its rank given the model.
    model_rss, model_df_resid : float
        The RSS and residual degrees of freedom before any addition.
    """

    rss: Floats
    f: Floats
    df: Indices
    model_rss: float
    model_df_resid: float
    _names: Sequence[Hashable] | None = field(repr=False)

    @cached_property
    def p_value(self) -> Floats:
        """The p-value of each `f`."""
        return p_value(self.f, self.df, self.model_df_resid - self.df)

    @cached_property
    def log_p_value(self) -> Floats:
        """The natural log of `p_value`, which stays finite where that underflows to 0."""
        return log_p_value(self.f, self.df, self.model_df_resid - self.df)

    @cached_property
    def names(self) -> list[Hashable]:
        """The columns' labels."""
        return [column_label(self._names, position) for position in range(len(self.f))]

    def __repr__(self) -> str:
        eligible = np.flatnonzero(self.df)
        best = eligible[np.argsort(self.log_p_value[eligible], kind="stable")[:_MAX_LISTED]]
        additions = plural(len(eligible), "eligible addition")
        heading = f"The best {len(best)} of {additions} to a model with RSS {self.model_rss:.7g}"
        return f"{heading}\n\n{text_table(('term', 'df', 'RSS', 'F', 'p'), list(map(self._row, best)), left={0})}"

    def _row(self, j: int) -> list[str]:
        test = fixed_text(self.f[j], 3), p_text(self.log_p_value[j])
        return [label_text(self.names[j]), str(self.df[j]), rss_text(self.rss[j], self.model_rss), *test]


def score_candidates(
    X: Any,
    y: ArrayLike | None = None,
    model: ColumnLabels = NOTHING,
    *,
    exclude: ColumnLabels = NOTHING,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    n_threads: int | None = None,
) -> CandidateScores:
    """Score the addition of each column of X to a model, as R's ``add1(test="F")`` does.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or CrossProducts, n x p
    y : array-like, length n
    model : label, position or a collection of them
        The columns already in the model.
    exclude, weights, intercept, n_threads
        As in `forward_select`.

    Returns
    -------
    CandidateScores
        `rss`, `f` and `p_value` of length p, with NaN where a column is not eligible.
    """
    n_threads = options.threads(n_threads)
    check_pairing(X, {"y": y, "weights": weights})
    problem = Problem(X, model, exclude, None, weights, intercept, force_name="model")
    response, layout = problem.response(y), problem.layout
    forced = np.asarray(problem.forced, np.int64)
    try:
        path, drops, left, ranks = term_scores(problem.design, response, problem.term_of, forced, n_threads)
    except UnresolvedError as error:
        raise unresolved_error(problem, error.args[0], "every score", "exclude it") from None
    if problem.design.resolution:
        check_resolved(problem, path, np.array([len(path.order)]))
    df_resid = int(problem.n) - layout.intercept - len(path.order)
    columns = np.flatnonzero((ranks > 0) & (ranks < df_resid) & (path.end != "fitted"))
    at = layout.positions_of(layout.kept_slots(columns))
    rss, f, df = (np.full(layout.width, np.nan), np.full(layout.width, np.nan), np.zeros(layout.width, np.int64))
    rss[at], df[at] = in_user_units(left[columns], path), ranks[columns]
    f[at] = f_ratio(drops[columns], left[columns], df[at], df_resid - df[at])
    return CandidateScores(rss, f, df, float(in_user_units(path.rss, path)[-1]), df_resid, layout.names)
