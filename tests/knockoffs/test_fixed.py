import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff


def assert_gram_identities(X, X_k):
    """Returns s, for columns of unit norm."""
    mean, norm = X.mean(axis=0), np.linalg.norm(X - X.mean(axis=0), axis=0)
    Z, Z_k = (X - mean) / norm, (X_k - mean) / norm
    gram = Z.T @ Z
    s = np.diag(gram - Z.T @ Z_k)
    assert_allclose(Z_k.sum(axis=0), 0, atol=1e-9)
    assert_allclose(Z_k.T @ Z_k, gram, atol=1e-9)
    assert_allclose(Z.T @ Z_k, gram - np.diag(s), atol=1e-9)
    return s


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    p=st.integers(1, 25),
    spare=st.sampled_from([0, 1, 40]),
    rho=st.sampled_from([0, 0.5, 0.99]),
    method=st.sampled_from(["maxent", "mvr", "sdp", "equi"]),
)
def test_gram_identities_hold_in_any_units(seed, p, spare, rho, method):
    rng = np.random.default_rng(seed)
    X = (ff.make_design(2 * p + 1 + spare, p, rho=rho, rng=rng) + 10) * 10.0 ** rng.integers(-50, 50, p)
    assert assert_gram_identities(X, ff.fixed_knockoffs(X, rng, method=method)).min() > 0


def test_s_is_that_of_the_sample_correlation():
    X = ff.make_design(100, 20, rng=0)
    s = assert_gram_identities(X, ff.fixed_knockoffs(X, rng=0))
    assert_allclose(s, ff.GaussianKnockoffs(np.corrcoef(X.T)).s, rtol=1e-6)


def test_degenerate_columns_are_their_own_knockoffs_and_spare_the_rest():
    X = ff.make_design(60, 12, rng=0)
    X[:, 1], X[:, 4], X[:, 11] = 3 - 2 * X[:, 0], X[:, 2] + X[:, 3], 0.1
    X_k, frozen = ff.fixed_knockoffs(X, rng=0), [0, 1, 2, 3, 4, 11]
    assert_array_equal(X_k[:, frozen], X[:, frozen])
    assert assert_gram_identities(X[:, :11], X_k[:, :11])[5:].min() > 0.1


def test_the_default_sampler_is_exact_on_tall_data_that_is_not_gaussian():
    X = (np.random.default_rng(0).random((400, 30)) < 0.05).astype(float)
    assert assert_gram_identities(X, ff.GaussianKnockoffs.estimate(X).sample(X, rng=0)).min() > 0.3


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match=r"at least 2p \+ 1 = 21 rows, but X has 20"):
        ff.fixed_knockoffs(ff.make_design(20, 10))
