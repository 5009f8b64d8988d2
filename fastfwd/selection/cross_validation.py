"""Choosing the number of terms by cross-validation, with the search repeated inside each fold."""

from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import numpy as np

from fastfwd._columns.observed import ObservedColumns
from fastfwd._greedy.folds import search_folds
from fastfwd._inputs import options
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.problem import Problem
from fastfwd._native.arrays import Indices, Matrix, Vector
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


def fold_labels(folds: Any) -> Any:
    """`folds` if it has a label for each row, else None."""
    return None if isinstance(folds, int | np.integer | float | str) or hasattr(folds, "split") else folds


def make_folds(folds: Any, labels: Any, problem: Problem, y: Vector, rng: Any) -> list[Fold]:
    if problem.is_summary:
        raise ValueError('criterion="cv" needs the rows, which CrossProducts does not hold')
    rows = np.arange(len(y))
    used = rows if problem.weights is None else np.flatnonzero(problem.weights)
    if hasattr(folds, "split") and not isinstance(folds, str):
        splits = folds.split(np.empty((len(y), 0)), y)
        found = [Fold(np.setdiff1d(rows, rows[train]), np.intersect1d(used, rows[test])) for train, test in splits]
    else:
        if labels is None:
            count = options.count(folds, "folds", 2)
            if count > len(used):
                raise ValueError(f"folds is {count}, but there are only {plural(len(used), 'row')}")
            codes = stream(rng, "folds").permutation(len(used)) % count
        else:
            codes = _codes_of(labels, len(y))[used]
        found = [Fold(*[used[codes == code]] * 2) for code in np.unique(codes)]
    if len(found := [fold for fold in found if len(fold.tested)]) < (1 if hasattr(folds, "split") else 2):
        raise ValueError("folds must divide the rows into at least two parts")
    largest = [fold.held_out for fold in found if len(fold.held_out) > len(used) - 2]
    if any(len(np.setdiff1d(used, held_out, assume_unique=True)) < 2 for held_out in largest):
        raise ValueError("folds leaves a search fewer than two rows")
    return found


def _codes_of(labels: Any, n: int) -> Indices:
    values = np.asarray(labels)
    if values.shape != (n,):
        raise ValueError(
            f"folds must be a count, a splitter, or a label for each of {n} rows; got shape {values.shape}"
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

    def fit_without(columns: ObservedColumns, rows: Indices) -> Selection:
        lost = float(counts[rows].sum())
        own = rule._replace(n=rule.n - lost, dimension=rule.dimension - lost)
        if scheme is None:
            return search(problem, columns, space, y, own, None)
        own_weights = weights.copy()
        own_weights[rows] = 0
        return search_moves(Terms(problem, columns, own_weights), space, y, own, scheme, None)

    held_out = [fold.held_out for fold in folds]
    full_fit, *fits = search_folds(design, y, held_out, rule.limit or 0, fit_without, n_threads)
    unit, errors = full_fit._steps.path.y_norm or 1.0, []
    for (_, rows), fit in zip(folds, fits, strict=True):
        residuals = (held_out_predictions(fit, design, rows) - y[rows, None]) / unit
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
