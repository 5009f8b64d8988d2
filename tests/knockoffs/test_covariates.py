import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastfwd as ff
from fastfwd.sklearn import KnockoffSelector


def confounded(n):
    rng = np.random.default_rng(0)
    C = np.column_stack([rng.standard_normal(n), rng.integers(3, size=(n, 1)) == [1, 2]])
    X = ff.make_design(n, 60, rho=0.3, rng=0) + C @ rng.standard_normal((3, 60))
    return X, X[:, :15].sum(axis=1) + 5 * C.sum(axis=1) + rng.standard_normal(n), C


def residuals(values, C):
    design = np.column_stack([np.ones(len(C)), C])
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]


@pytest.mark.parametrize(("n", "knockoffs"), [(120, None), (400, None), (200, "fixed")])
def test_covariates_equal_forced_columns_and_their_effects_change_nothing(n, knockoffs):
    X, y, C = confounded(n)
    result = ff.knockoff_filter(X, y, knockoffs, covariates=C, rng=0)
    assert set(range(15)) <= set(result.selected)
    forced = ff.knockoff_filter(np.hstack([C, X]), y, knockoffs, force=[0, 1, 2], rng=0)
    assert_array_equal(forced.groups, np.r_[-1, -1, -1, :60])
    assert_array_equal(forced.selected, result.selected + 3)
    assert_allclose(forced.W, result.W, atol=1e-9)
    moved = ff.knockoff_filter(X + C[:, :1], y - 9 * C[:, 0], knockoffs, covariates=C * 1e80 + 1e81, rng=0)
    assert_allclose(moved.W, result.W, atol=1e-7)


def test_a_users_statistic_gets_residuals_and_exact_fixed_knockoffs_of_them():
    (X, y, C), seen = confounded(130), []

    def statistic(*data):
        seen.extend(data)
        return np.zeros(59)

    ff.knockoff_filter(X, y, "fixed", covariates=C, exclude=59, statistic=statistic)
    Z, Z_k, response = seen
    assert_allclose(Z, residuals(X[:, :59], C), atol=1e-10)
    assert_allclose(response, residuals(y, C), atol=1e-10)
    assert_allclose(Z_k, residuals(Z_k, C), atol=1e-10)
    assert_allclose(Z_k.T @ Z_k, Z.T @ Z, atol=1e-8)
    assert_allclose(np.triu(Z.T @ Z_k, 1), np.triu(Z.T @ Z, 1), atol=1e-8)


def test_covariates_may_come_in_any_form():
    X, y, C = confounded(120)
    expected = ff.knockoff_filter(X, y, covariates=C, rng=0).W
    columns = {"age": C[:, 0], "site": np.array(["a", "b", "c"])[(C[:, 1:] @ [1, 2]).astype(int)]}
    redundant = np.column_stack([C, 1 - C[:, 1] - C[:, 2], np.ones(120)])
    for same in (pd.DataFrame(columns), pl.DataFrame(columns), sparse.csr_array(C), C.tolist(), redundant):
        assert_allclose(ff.knockoff_filter(X, y, covariates=same, rng=0).W, expected, atol=1e-8)
    expected = ff.knockoff_filter(X, y, covariates=C[:, :1], rng=0).W
    for same in (C[:, 0], pd.Series(C[:, 0]), pl.Series(C[:, 0]), C[:, 0].tolist()):
        assert_allclose(ff.knockoff_filter(X, y, covariates=same, rng=0).W, expected, atol=1e-8)


@pytest.mark.parametrize("n", [120, 400])
def test_excluded_columns_are_not_read(n):
    X, y, _ = confounded(n)
    table = pd.DataFrame(X).add_prefix("v").assign(note=[f"row {i}" for i in range(n)], gaps=np.nan)
    result = ff.knockoff_filter(table, y, exclude=["note", "gaps", "v0"], rng=0)
    assert_allclose(result.W, ff.knockoff_filter(X[:, 1:], y, rng=0).W, atol=1e-9)
    assert result.to_frame()["W"].isna().tolist() == [True] + 59 * [False] + 2 * [True]


def test_a_given_sampler_describes_the_forced_and_excluded_columns_too():
    X = ff.make_design(150, 60, rng=0)
    y, sampler = ff.make_response(X, 15, 1.0, rng=0)[0], ff.GaussianKnockoffs(ff.make_covariance(60))
    result = ff.knockoff_filter(pd.DataFrame(X), y, sampler, force=0, exclude=59, rng=0)
    expected = ff.knockoff_filter(X[:, 1:59], y, sampler.sample(X, rng=0)[:, 1:59], covariates=X[:, 0])
    assert_allclose(result.W, expected.W, atol=1e-9)


def test_a_column_that_the_covariates_span_is_collinear():
    X, y, C = confounded(120)
    X[:, 7] = C @ [1, 2, 3]
    result = ff.knockoff_filter(X, y, covariates=C, rng=0)
    assert (result.collinear.tolist(), len(result.constant), result.W[0, 7]) == ([7], 0, 0)
    assert not ff.knockoff_filter(X, C[:, 0], covariates=C, rng=0).W.any()


def test_the_selector_takes_covariates_and_keeps_forced_columns():
    X, y, C = confounded(120)
    X[0, 58] = np.nan
    selector = KnockoffSelector(force=[59], exclude=[58], groups="auto", random_state=0).fit(X, y, covariates=C)
    expected = ff.knockoff_filter(X, y, force=[59], exclude=[58], groups="auto", covariates=C, rng=0).selected
    assert_array_equal(selector.transform(X), X[:, [*expected, 59]])
