"""Fixed-X knockoffs from cross-products, and joint copies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff
from fastfwd._inputs.data import as_numeric
from fastfwd.knockoffs.constructions.fixed_x import fixed_x_recipe
from fastfwd.knockoffs.constructions.interface import joint_copies
from fastfwd.knockoffs.constructions.reduced import ReducedFixedX
from fastfwd.knockoffs.statistics.coef_diff import coefficient_difference
from fastfwd.knockoffs.statistics.rivals import TableRivals
from tests import naive


def problem(n, p=40, n_signals=15):
    X = ff.make_design(n, p, rng=0)
    return X, ff.make_response(X, n_signals, 1.0, rng=0)[0]


def reduced(X, y, m, groups):
    Z, target = naive.standardize(X), naive.standardize(y[:, None]).T
    return ReducedFixedX(Z.T @ Z, fixed_x_recipe(Z.T @ Z, groups, "maxent"), (target @ Z)[0], 1.0, len(X), m)


@pytest.mark.parametrize("m", [1, 2, 4])
@pytest.mark.parametrize("size", [1, 3])
def test_the_reduced_columns_have_the_gram_matrix_of_exchangeable_copies(m, size):
    (X, y), groups = problem(100, 9, 3), np.arange(9) // size
    made, gram = reduced(X, y, m, groups), np.corrcoef(X.T)
    everyone = np.hstack([made.X, *made.copies])
    S = gram - made.X.T @ made.copies[0]
    assert_allclose(everyone.T @ everyone, np.tile(gram - S, (m + 1, m + 1)) + np.kron(np.eye(m + 1), S), atol=1e-10)
    assert_allclose(S[groups != groups[:, None]], 0, atol=1e-10)
    assert np.diag(S).min() > 0.1


def test_a_reduced_draw_is_distributed_like_an_explicit_one():
    (X, y), rng = problem(12, 3, 1), np.random.default_rng(0)
    made, target = reduced(X, y, 1, np.arange(3)), naive.standardize(y[:, None])[:, 0]
    responses = np.vstack([made.draw(rng) for _ in range(20_000)])
    assert_allclose(np.linalg.norm(responses, axis=1), 1)
    assert_allclose(responses[0] @ made.X, target @ naive.standardize(X))
    explicit = np.array([target @ naive.standardize(ff.fixed_knockoffs(X, rng)) for _ in range(600)])
    products = responses @ made.copies[0]
    assert_allclose(products.mean(axis=0), explicit.mean(axis=0), atol=0.15 * explicit.std(axis=0).max())
    assert_allclose(products.std(axis=0), explicit.std(axis=0), rtol=0.1)


@pytest.mark.parametrize(
    "options",
    [{}, {"force": [0, 30], "exclude": 39}, {"groups": "auto"}, {"n_copies": 3}, {"n_copies": 3, "aggregate": "joint"}],
)
def test_cross_products_give_the_result_of_the_rows(options):
    X, y = problem(200)
    X[:, 20], X[:, 31] = 5, X[:, 32]
    options = {"aggregate": "pooled"} | options
    sums = ff.CrossProducts.from_chunks([(X[:70], y[:70]), (X[70:], y[70:])])
    result, expected = ff.knockoff_filter(sums, rng=0, **options), ff.knockoff_filter(X, y, "fixed", rng=0, **options)
    assert_allclose(result.W, expected.W, atol=1e-6)
    assert result.W[0, 1:14].min() > 0
    for field in ("selected", "groups", "signs", "constant", "duplicated", "collinear"):
        assert_array_equal(getattr(result, field), getattr(expected, field))


@pytest.mark.parametrize(
    ("n", "options", "message"),
    [
        (60, {}, r"2p \+ 1 = 81 rows, but X has 60"),
        (200, {"statistic": ff.stat_coef_diff}, "statistic of your own needs the rows"),
        (200, {"knockoffs": np.ones((200, 40))}, "other than 'fixed' need the rows"),
        (200, {"covariates": np.ones(200)}, "name them in force"),
        (200, {"y": np.ones(200)}, "y must be left out"),
    ],
)
def test_what_cross_products_cannot_do_is_named(n, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ff.knockoff_filter(ff.CrossProducts.from_chunks([problem(n)]), **options)


def test_copies_scored_together_do_not_depend_on_the_thread_count():
    X, y = problem(2000, 300)
    one, three = (ff.knockoff_filter(X, y, n_copies=34, rng=0, n_threads=k).W for k in (1, 3))
    assert_array_equal(one, three)
    assert len(np.unique(one[:, 0])) == 34


def test_joint_copies_of_gaussian_rows_are_exchangeable():
    cov, rng = ff.make_covariance(4, rho=0.7), np.random.default_rng(0)
    X, sampler = ff.make_design(200_000, 4, rho=0.7, rng=0), ff.GaussianKnockoffs(cov)
    contrasts = rng.standard_normal((2, *X.shape)) * np.sqrt(sampler.s)
    S, everyone = np.diag(sampler.s) * 4 / 6, np.hstack([X, *joint_copies(X, sampler.sample(X, rng), contrasts, 3)])
    assert_allclose(np.cov(everyone.T), np.tile(cov - S, (4, 4)) + np.kron(np.eye(4), S), atol=0.015)


def test_reordering_joint_copies_changes_only_who_wins():
    rng = np.random.default_rng(0)
    copies = rng.standard_normal((4, 60, 25))
    y = copies[0, :, :5].sum(axis=1) + rng.standard_normal(60)
    orders = rng.permuted(np.tile(np.arange(4)[:, None], 25), axis=0)
    shuffled = np.take_along_axis(copies, orders[:, None], axis=0)
    before, after = (coefficient_difference(TableRivals(list(map(as_numeric, each))), y) for each in (copies, shuffled))
    assert (before[:5] > 0).all()
    assert_array_equal(np.abs(after), np.abs(before))
    assert_array_equal(after[:5] > 0, orders[0, :5] == 0)


@pytest.mark.parametrize("statistic", ["coef_diff", "partial_f"])
@pytest.mark.parametrize("n", [100, 170, 400])
@pytest.mark.parametrize("is_known", [False, True])
def test_joint_copies_find_five_signals(statistic, n, is_known):
    X = ff.make_design(n, 40, rho=0.2, rng=0)
    y = ff.make_response(X, 5, 1.5, rng=0)[0]
    knockoffs = ff.GaussianKnockoffs(ff.make_covariance(40, rho=0.2)) if is_known else None
    result = ff.knockoff_filter(X, y, knockoffs, statistic=statistic, n_copies=5, aggregate="joint", rng=0)
    assert set(range(5)) <= set(result.selected)
    W = result.W[0]
    passing = [t for t in np.abs(W[W != 0]) if (1 + sum(-t >= W)) / 5 / max(1, sum(t <= W)) <= 0.1]
    assert_array_equal(result.selected, np.flatnonzero(min(passing) <= W))
    assert "5 joint copies" in str(result)
