import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastfwd as ff
from fastfwd.knockoffs.statistics.coef_diff import _lasso
from tests import naive
from tests.sparse_route import kept_sparse


def problem(n, p, n_signals=10, amplitude=0.5, seed=0):
    X = ff.make_design(n, p, rng=seed)
    X_k = ff.GaussianKnockoffs(ff.make_covariance(p)).sample(X, seed)
    return X, X_k, *ff.make_response(X, n_signals, amplitude, seed)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([2, 3, 8, 40, 130]),
    p=st.sampled_from([1, 3, 25, 400]),
    levels=st.sampled_from([2, 3, 10**6]),
)
def test_swapping_pairs_flips_exactly_their_signs(seed, n, p, levels):
    rng = np.random.default_rng(seed)
    X, X_k = rng.integers(levels, size=(2, n, p))
    y, swapped = X[:, :3].sum(axis=1) + rng.integers(levels, size=n), rng.random(p) < 0.5
    W = ff.stat_coef_diff(X, X_k, y)
    flipped = ff.stat_coef_diff(np.where(swapped, X_k, X), np.where(swapped, X, X_k), y)
    assert_array_equal(flipped, np.where(swapped, -W, W))


def test_the_descent_meets_the_scaled_lassos_optimality_conditions():
    X, _, y, _ = problem(100, 40)
    Z, target = naive.standardize(X), naive.standardize(y[:, None])[:, 0]
    coef = np.zeros(40)
    penalty = _lasso(Z.T @ Z, target @ Z, 0.12, loadings := np.linspace(1, 1.3, 40), coef)
    residual, is_in = target - Z @ coef, coef != 0
    assert 5 < is_in.sum() < 35
    assert penalty == pytest.approx(0.12 * np.linalg.norm(residual), rel=1e-2)
    assert_allclose((residual @ Z / loadings)[is_in], penalty * np.sign(coef[is_in]), rtol=2e-2)
    assert np.abs(residual @ Z / loadings)[~is_in].max() < 1.02 * penalty


def test_without_noise_w_is_the_standardised_coefficient():
    X, X_k, _, beta = problem(80, 100)
    y = (X / X.std(axis=0)) @ beta
    assert_allclose(ff.stat_coef_diff(X, X_k, y), np.abs(beta) / y.std(), atol=1e-5)


def test_it_has_more_power_than_the_order_of_entry():
    powers = []
    for seed in range(20):
        X, X_k, y, beta = problem(300, 150, 25, 0.26, seed)
        results = (ff.knockoff_filter(X, y, X_k, statistic=name) for name in ("coef_diff", "partial_f"))
        powers.append([ff.evaluate(result.selected, np.flatnonzero(beta))[0] for result in results])
    by_coefficients, by_order = np.mean(powers, axis=0)
    assert by_coefficients > by_order + 0.1


def test_units_threads_and_storage_change_nothing():
    X, X_k, y, _ = problem(400, 300)
    W, units = ff.stat_coef_diff(X, X_k, y, n_threads=1), 10.0 ** np.linspace(-100, 100, 300)
    assert_array_equal(ff.stat_coef_diff(X, X_k, y, n_threads=3), W)
    assert_allclose(ff.stat_coef_diff((X + 9) * units, (X_k + 9) * units, 1e50 * y), W, atol=1e-9)
    with kept_sparse(sparse.csr_array(X)) as originals:
        assert_allclose(ff.stat_coef_diff(originals, X_k, y), W, atol=1e-9)


def test_many_responses_equal_single_calls():
    X, X_k, y, _ = problem(60, 30)
    Y = np.column_stack([y, y[::-1], X[:, 7], np.ones(60)])
    assert_array_equal(ff.stat_coef_diff(X, X_k, Y), [ff.stat_coef_diff(X, X_k, column) for column in Y.T])


def test_identical_pairs_and_a_constant_response_give_zeros():
    X, X_k, y, _ = problem(60, 30)
    assert not ff.stat_coef_diff(X, X, y).any()
    assert not ff.stat_coef_diff(X, X_k, np.full(60, 0.1)).any()
