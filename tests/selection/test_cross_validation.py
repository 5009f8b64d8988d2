import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, TimeSeriesSplit

import fastfwd as ff
from tests import naive
from tests.selection import naive_terms

pytestmark = pytest.mark.filterwarnings("error")


def problem(n, p):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 4
    return X, X[:, :4] @ [3, -2, 1, 0.5] + rng.normal(size=n)


def naive_errors(X, y, splits, most, weights, forced):
    """By fold and size, the weighted sum of held-out squared errors."""
    for train, test in splits:
        order, _ = naive.greedy_path(X[train], y[train], "partial_f", most, weights=weights[train], forced=forced)
        used = np.isin(np.arange(len(y)), train) * weights
        fits = [naive_terms.refit([X[:, order[: len(forced) + k]]], y, used, True)[2] for k in range(most + 1)]
        yield [weights[test] @ (y - fitted)[test] ** 2 for fitted in fits]


@pytest.mark.parametrize("splitter", [KFold(5, shuffle=True, random_state=0), TimeSeriesSplit(3)])
@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize(("n", "p"), [(83, 300), (400, 12)])
def test_errors_are_those_of_searching_each_fold_anew(n, p, is_plain, splitter):
    X, y = problem(n, p)
    weights, forced = (np.ones(n), []) if is_plain else (np.arange(n) % 7 / 3, [9])
    fit = ff.forward_select(
        X, y, criterion="cv", folds=splitter, max_size=8, force=forced, weights=None if is_plain else weights
    )
    errors = np.array(list(naive_errors(X, y, splitter.split(X), 8, weights, forced)))
    sizes = np.array([weights[test].sum() for _, test in splitter.split(X)])
    assert_allclose(fit.cv_error, errors.sum(axis=0) / sizes.sum(), rtol=1e-8)
    variance = np.average((errors / sizes[:, None] - fit.cv_error) ** 2, axis=0, weights=sizes)
    assert_allclose(fit.cv_se, np.sqrt(variance / (len(sizes) - 1)), rtol=1e-6)
    assert (fit.n_steps, fit.stop_reason) == (fit.cv_error.argmin(), "cv")
    assert_allclose(fit.coef, ff.forward_select(X, y, size=fit.n_steps, force=forced, weights=weights).coef)


def test_a_count_is_dealt_by_rng_and_labels_are_taken_as_given(pyplot):
    X, y = problem(100, 30)
    first, again, other = (ff.forward_select(X, y, criterion="cv", rng=seed) for seed in (1, 1, 2))
    assert first.cv_error.tolist() == again.cv_error.tolist() != other.cv_error.tolist()
    assert (len(first.cv_error), set(first.names) >= {"x0", "x1", "x2"}) == (31, True)
    assert "cross-validation in 10 folds" in repr(first)
    assert first.plot().lines[0].get_ydata().tolist() == first.cv_error.tolist()
    labelled, split = (
        ff.forward_select(X, y, criterion="cv", folds=f) for f in (np.repeat(list("dcba"), 25), KFold(4))
    )
    assert_allclose(labelled.cv_error, split.cv_error)
    (many,) = ff.forward_select_many(X, y[:, None], criterion="cv", rng=1)
    assert many.cv_error.tolist() == first.cv_error.tolist()


@pytest.mark.parametrize("interactions", [False, True])
@pytest.mark.parametrize("rare", ["a", "z"])
def test_a_level_that_a_training_fold_lacks_stops_nothing(rare, interactions):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=90), "noise": rng.normal(size=90), "g": [rare, *"mn" * 44, "m"]})
    y = X["x"] * (2 + 2 * (X["g"] == "n")) + 3 * (X["g"] == "n") + rng.normal(size=90)
    fit = ff.forward_select(X, y, criterion="cv", rng=0, interactions=interactions)
    assert fit.names[: 2 + interactions] == ["x", "g", "x:g"][: 2 + interactions]
    assert fit.cv_error[2 + interactions] < (1.6 if interactions else 2.8) < fit.cv_error[0]


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "at least 2"),
        (41, "only 40 rows"),
        ([0] * 40, "two parts"),
        ([0, 1], "each of 40 rows"),
        (2.5, "an integer"),
    ],
)
def test_bad_folds_are_named(folds, message):
    with pytest.raises((ValueError, TypeError), match=f"folds.*{message}"):
        ff.forward_select(*problem(40, 5), criterion="cv", folds=folds)
