"""Whole paths on data whose rank runs out: the right answer, with no more than a few float64 passes."""

import numpy as np
import pytest
from scipy import sparse

from fastfwd._columns.formats import columns_of
from fastfwd._columns.observed import ObservedColumns
from fastfwd._columns.streamed import Streamed
from fastfwd._greedy import basis
from fastfwd._greedy.dispatch import greedy_path
from tests import naive


def one_repeated_row(rng, X):
    return X[np.r_[0, : len(X) - 1]]


def bootstrap(rng, X):
    return X[rng.integers(len(X), size=len(X))]


def low_rank(rng, X):
    rank = min(X.shape) // 3
    return X[:, :rank] @ rng.normal(size=(rank, X.shape[1]))


def repeated_columns(rng, X):
    p = X.shape[1]
    return X[:, rng.integers(min(X.shape) // 2, size=p)] * rng.choice([1, -1, 0.3], p)


def rank_hidden_in_a_few_columns(rng, X):
    X = bootstrap(rng, X)
    X[:, -3:] = rng.normal(size=(len(X), 3))
    return X


DEFECTS = [one_repeated_row, bootstrap, low_rank, repeated_columns, rank_hidden_in_a_few_columns]


def problem(defect, n, p):
    rng = np.random.default_rng(n)
    return defect(rng, rng.normal(size=(n, p))), rng.normal(size=n)


def assert_is_greedy(X, y, rule, path):
    """Scores near rounding cannot be ordered, so this checks each step instead of comparing with one order."""
    *steps, (_, norms_left) = naive.scores_along(X, y, rule, path.order)
    for j, (scores, norms) in zip(path.order, steps, strict=True):
        assert norms[j] > 1e-12
        assert scores[j] >= scores[norms > 1e-6].max() * (1 - 1e-7) - 1e-8
    assert path.end == "fitted" or norms_left.max() < 1e-8
    if rule != "mp":
        assert path.end == "fitted" or len(path.order) == np.linalg.matrix_rank(naive.standardize(X), 1e-9)
        left = naive.outside_of(naive.standardize(X[:, path.order]), naive.standardize(y[:, None])[:, 0])
        assert path.rss[-1] == pytest.approx(left @ left, rel=1e-7, abs=1e-20)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("rule", ["mp", "omp", "partial_f"])
@pytest.mark.parametrize("defect", DEFECTS)
@pytest.mark.parametrize(("n", "p"), [(48, 500), (90, 70)])
def test_every_step_is_the_best_and_the_path_ends_at_the_rank(n, p, defect, rule):
    X, y = problem(defect, n, p)
    assert_is_greedy(X, y, rule, greedy_path(columns_of([X]), y, rule, p))


@pytest.mark.usefixtures("route")
def test_columns_with_nothing_to_add_enter_in_order():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(30, 400)), 2, axis=0)
    X[:, 2] = X[:, 0] + X[:, 1]
    y = X[:, 250] + np.tile([1.0, -1.0], 30)
    assert greedy_path(columns_of([X]), y, "partial_f", 20).order.tolist() == [250, 0, 1, *range(3, 20)]


@pytest.mark.usefixtures("route")
def test_a_near_copy_among_true_copies_still_enters():
    rng = np.random.default_rng(0)
    X, detail = np.tile(rng.normal(size=(80, 12)), 20), rng.normal(size=80)
    X[:, 203] += 1e-7 * detail
    y = X[:, :12] @ 1.5 ** np.arange(12, 0, -1) + 0.5 * detail + 0.01 * rng.normal(size=80)
    path = greedy_path(columns_of([X]), y, "partial_f", 240)
    assert sorted(path.order) == [*range(12), 203]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("defect", DEFECTS)
@pytest.mark.parametrize("rule", ["omp", "partial_f"])
def test_wide_data_is_projected_a_few_times_at_most(monkeypatch, rule, defect, is_sparse):
    X, y = problem(defect, 80, 14_000)
    counts, load = [], ObservedColumns.load
    monkeypatch.setattr(
        ObservedColumns, "load", lambda self, columns: counts.append(len(columns)) or load(self, columns)
    )
    path = greedy_path(columns_of([sparse.csc_array(X) if is_sparse else X]), y, rule, 120)
    assert 0 < sum(counts) < 6 * X.shape[1]
    assert len(path.order) == np.linalg.matrix_rank(naive.standardize(X), 1e-9)
    assert path.order[:8].tolist() == naive.greedy_path(X, y, rule, 8)[0]


def test_dependent_columns_of_tall_data_share_their_check(monkeypatch):
    X, y = problem(repeated_columns, 30_000, 120)
    calls, misfit = [], Streamed.misfit
    monkeypatch.setattr(Streamed, "misfit", lambda *arguments: calls.append(1) or misfit(*arguments))
    path = greedy_path(columns_of([X]), y, "partial_f", 120)
    assert len(calls) == 2
    assert len(path.order) == np.linalg.matrix_rank(X[:500])


def test_dependent_columns_are_skipped_in_bulk(monkeypatch):
    X, y = problem(low_rank, 60, 3000)
    calls, propose = [], basis.Basis.propose
    monkeypatch.setattr(basis.Basis, "propose", lambda *arguments: calls.append(1) or propose(*arguments))
    model = basis.Basis(columns_of([X]), y)
    assert model.extend(np.arange(3000)) == 20
    assert len(calls) <= 3
