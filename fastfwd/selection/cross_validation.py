"""Choosing the number of terms by cross-validation, with the search repeated inside each fold."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.observed import ObservedColumns
from fastfwd._greedy.folds import search_folds
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._inputs import options
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.problem import Problem
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.threads import thread_map
from fastfwd._random import stream
from fastfwd.selection.moving import Scheme
from fastfwd.selection.result import Curve, Selection
from fastfwd.selection.rules import StoppingRule
from fastfwd.selection.search import search, search_moves
from fastfwd.selection.space import ModelSpace
from fastfwd.selection.terms import Terms


class Fold(NamedTuple):
    held_out: Indices  # the rows that its search does not see
    tested: Indices
    repeated: Indices = NO_COLUMNS  # a row for each further time that its search sees one

    def counts(self, n: int) -> Vector:
        """How often its search sees each row."""
        counts = np.ones(n) + np.bincount(self.repeated, minlength=n)
        counts[self.held_out] = 0
        return counts


class Splits(list[tuple[Any, Any]]):
    """Pairs of training and test rows, as a splitter of their own."""

    def split(self, X: Any, y: Any) -> Self:
        return self


def checked_folds(folds: Any) -> Any:
    """A collection of pairs of rows as `Splits`. Anything else comes back as it is."""
    if isinstance(folds, list | tuple | Iterator):
        folds = list(folds)
        if folds and all(isinstance(pair, list | tuple) and len(pair) == 2 and np.ndim(pair[0]) for pair in folds):
            return Splits(folds)
    return folds


def fold_labels(folds: Any) -> Any:
    """`folds` if it has a label for each row, else None."""
    return None if isinstance(folds, int | np.integer | float | str) or hasattr(folds, "split") else folds


def make_folds(folds: Any, data: Data, problem: Problem, y: Vector, rng: Any) -> list[Fold]:
    if problem.is_summary:
        raise ValueError('criterion="cv" needs the rows, which CrossProducts does not hold')
    n, is_splitter = len(y), hasattr(folds, "split") and not isinstance(folds, str)
    used = np.arange(n) if problem.weights is None else np.flatnonzero(problem.weights)
    if is_splitter:
        # Given splits number the rows from before any were dropped.
        kept = data.kept_rows if isinstance(folds, Splits) and data.n_dropped else np.ones(n, bool)
        found = [_fold_of(train, test, kept, used) for train, test in folds.split(np.empty((n, 0)), y)]
    else:
        if data.by_row is None:
            count = options.count(folds, "folds", 2)
            if count > len(used):
                raise ValueError(f"folds is {count}, but there are only {plural(len(used), 'row')}")
            codes = stream(rng, "folds").permutation(len(used)) % count
        else:
            codes = _codes_of(data.by_row, n)[used]
        found = [Fold(*[used[codes == code]] * 2) for code in np.unique(codes)]
    if len(found := [fold for fold in found if len(fold.tested)]) < (1 if is_splitter else 2):
        raise ValueError("folds must divide the rows into at least two parts")
    largest = [fold.held_out for fold in found if len(fold.held_out) > len(used) - 2]
    if any(len(np.setdiff1d(used, held_out, assume_unique=True)) < 2 for held_out in largest):
        raise ValueError("folds leaves a search fewer than two rows")
    return found


def _fold_of(train: Any, test: Any, kept: NDArray[np.bool_], used: Indices) -> Fold:
    """From positions or masks, which may name a row several times."""
    try:
        trained, tested = (np.arange(len(kept))[np.asarray(rows) if len(rows) else []] for rows in (train, test))
    except IndexError as error:
        raise ValueError(f"folds has a split that is not positions among the {len(kept)} rows: {error}") from None
    trained, tested = (np.bincount(rows, minlength=len(kept))[kept] for rows in (trained, tested))
    repeated = np.arange(len(trained)).repeat(np.maximum(trained - 1, 0))
    return Fold(np.flatnonzero(trained == 0), used.repeat(tested[used]), repeated)


def _codes_of(labels: Any, n: int) -> Indices:
    values = np.asarray(labels)
    if values.shape != (n,):
        raise ValueError(
            f"folds must be a count, a splitter, a list of splits, or a label for each of {n} rows; got shape "
            f"{values.shape}"
        )
    code_of: dict[Hashable, int] = {}
    if any(label is None or label != label for label in values.tolist()):
        raise ValueError("folds has a missing label")
    return np.array([code_of.setdefault(label, len(code_of)) for label in values.tolist()])


def row_counts(problem: Problem) -> Vector:
    """What each row adds to the sample size."""
    weights = np.ones(problem.table.shape[0]) if problem.weights is None else problem.weights
    return weights if problem.n == weights.sum() else (weights > 0).astype(float)


def capped_rule(problem: Problem, rule: StoppingRule, folds: list[Fold], has_products: bool) -> StoppingRule:
    """The rule for the search in each fold, which runs to the largest size that is compared."""
    counts, n_terms = row_counts(problem), problem.n_candidates
    least_n = problem.n - max(counts[fold.held_out].sum() for fold in folds)
    if has_products:
        n_terms = n_terms * (n_terms + 1 + 2 * len(problem.forced)) // 2
    return rule._replace(level=len(folds), limit=min(n_terms, int(least_n) // 2 if rule.limit is None else rule.limit))


def cross_validate(
    problem: Problem, space: ModelSpace, y: Vector, rule: StoppingRule, folds: list[Fold], scheme: Scheme | None,
    n_threads: int | None,
) -> Selection:  # fmt: skip
    """With a `scheme`, the searches add products too."""
    design, counts = cast(ObservedColumns, problem.design), row_counts(problem)
    weights = np.ones(len(y)) if problem.weights is None else problem.weights
    rule = capped_rule(problem, rule, folds, scheme is not None)

    def fit(columns: ObservedColumns, times: Vector) -> Selection:
        lost = rule.n - float((counts * times).sum())
        own = rule._replace(n=rule.n - lost, dimension=rule.dimension - lost)
        if scheme is None:
            return search(problem, columns, space, y, own, None)
        return search_moves(Terms(problem, columns, weights * times), space, y, own, scheme, None)

    if any(len(fold.repeated) for fold in folds):  # such a fold is no part of the whole, and can share no work
        every = [np.ones(len(y)), *(fold.counts(len(y)) for fold in folds)]
        full_fit, *fits = thread_map(lambda times: fit(problem.reweighted(weights * times), times), every, n_threads)
    else:
        full_fit, *fits = search_folds(
            design, y, [fold.held_out for fold in folds], rule.limit or 0,
            lambda columns, rows: fit(columns, Fold(rows, rows).counts(len(y))), n_threads,
        )  # fmt: skip
    unit, errors = full_fit._steps.path.y_norm or 1.0, []
    for (_, rows, _), found in zip(folds, fits, strict=True):
        residuals = (held_out_predictions(found, design, rows) - y[rows, None]) / unit
        errors.append(np.einsum("i,ij->j", weights[rows], np.square(residuals)))
    return choose_size(full_fit, errors, np.array([weights[fold.tested].sum() for fold in folds]), unit)


def held_out_predictions(fit: Selection, design: ObservedColumns, rows: Indices) -> Matrix:
    """The linear predictor on some rows, with a column for each model on the path."""
    keep = fit._space.keep
    return fit._path_model.predict_from(
        lambda slots: design.values_at(slots if keep is None else np.searchsorted(keep, slots), rows)
    )


def choose_size(full_fit: Selection, by_fold: list[Vector], sizes: Vector, unit: float) -> Selection:
    """From each fold's summed errors by model, in squares of `unit`, and the weight of its tested rows."""
    steps = np.arange(full_fit.n_steps + 1)
    errors = np.array([own[np.minimum(steps, len(own) - 1)] for own in by_fold])  # a short path keeps its last model
    mean = errors.sum(axis=0) / sizes.sum()
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        spread = np.sqrt(sizes @ np.square(errors / sizes[:, None] - mean) / sizes.sum() / np.float64(len(sizes) - 1))
        curve = Curve(mean * unit * unit, spread * unit * unit)
    best = int(np.argmax(mean <= mean.min() + 1e-12 * abs(mean.min())))
    return type(full_fit)(best, "cv", full_fit._steps, full_fit._space, curve)
