import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff


def written_out(p, cov, rho):
    entry = {
        "ar1": lambda j, k: rho ** abs(j - k),
        "equi": lambda j, k: rho,
        "block": lambda j, k: rho * (j // 5 == k // 5),
        "identity": lambda j, k: 0,
    }[cov]
    return np.array([[1 if j == k else entry(j, k) for j in range(p)] for k in range(p)])


@pytest.mark.parametrize("cov", ["ar1", "equi", "block", "identity"])
@pytest.mark.parametrize("rho", [0.7, 0.0, -0.05])
def test_design_has_the_stated_covariance(cov, rho):
    expected = written_out(13, cov, rho)
    assert_allclose(ff.make_covariance(13, cov, rho), expected)
    X = ff.make_design(40_000, 13, cov, rho, rng=1)
    assert_allclose(X.T @ X / len(X), expected, atol=0.03)


LOADINGS = np.array([[1.0, 2.0], [0.5, -1.0], [1.5, 1.0], [0.0, 0.0]])  # the third row is the sum of the first two
SINGULAR = LOADINGS @ LOADINGS.T


@pytest.mark.parametrize("wrap", [np.array, np.float32, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("cov", [SINGULAR, SINGULAR + np.diag([1, 2, 3, 4])])
def test_design_has_any_given_covariance(cov, wrap):
    given = wrap(cov)
    X = ff.make_design(100_000, 4, given, rng=1)
    assert_allclose(X.T @ X / len(X), cov, atol=0.08)
    assert_array_equal(given, cov)
    assert_array_equal(ff.make_covariance(4, given), cov)


def test_a_singular_covariance_gives_exact_dependence_in_any_units():
    units = np.array([1e-9, 1, 1e9, 1])
    X = ff.make_design(1000, 4, SINGULAR * np.outer(units, units), rng=1) / units
    assert_allclose(X[:, 2], X[:, 0] + X[:, 1], atol=1e-12)
    assert_allclose(X.var(axis=0), np.diag(SINGULAR), rtol=0.15)


def test_snr_is_the_variance_of_the_signal_over_that_of_the_noise():
    X = ff.make_design(200, 12, "equi", 0.7, rng=0) * np.arange(1, 13)
    y, beta = ff.make_response(X, 5, snr=2.5, rng=0)
    assert beta @ np.corrcoef(X.T) @ beta == pytest.approx(2.5)
    assert_allclose(y, ff.make_response(X, 5, abs(beta[0]), rng=0)[0])
    assert not ff.make_response(X, 5, snr=0, rng=0)[1].any()


def test_seeds_give_the_data_of_the_first_release():
    X = ff.make_design(3, 2, "equi", rng=1)
    assert_allclose(
        ff.make_response(X, 2, 0.7, 1)[0], [0.8616845213229987, -0.8991127062891818, -1.0034374706536375], rtol=1e-12
    )


def test_response_is_the_standardised_signal_plus_unit_noise():
    X = ff.make_design(20_000, 12, rng=0)
    y, beta = ff.make_response(X * 1e200 + 3e200, 8, 2.5, rng=0)
    assert_array_equal(np.abs(beta), [2.5] * 8 + [0] * 4)
    assert set(np.sign(beta)) == {-1, 0, 1}
    noise = y - (X - X.mean(axis=0)) / X.std(axis=0) @ beta
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert np.abs(noise @ X).max() / len(X) < 0.03


def test_no_signals_give_pure_noise():
    y, beta = ff.make_response(np.ones((500, 3)), 0, 1.0, rng=0)
    assert not beta.any()
    assert y.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "seed",
    [
        lambda: 3,
        lambda: [3, 4],
        lambda: np.random.default_rng(3),
        lambda: np.random.SeedSequence(3),
        lambda: np.random.PCG64(3),
        lambda: np.random.RandomState(3),
    ],
)
def test_any_seed_repeats_and_differs_from_the_users_own_stream(seed):
    X = ff.make_design(50, 4, "identity", rng=seed())
    assert_array_equal(X, ff.make_design(50, 4, "identity", rng=seed()))
    assert not np.isin(X, np.random.default_rng(3).standard_normal(200)).any()


def test_a_generator_moves_on():
    rng = np.random.default_rng(0)
    assert not np.isin(ff.make_design(5, 4, rng=rng), ff.make_design(5, 4, rng=rng)).any()


def test_evaluate_counts_by_hand():
    assert ff.evaluate([0, 1, 7, 7], range(4)) == (0.5, 1 / 3)
    assert ff.evaluate([], {1, 2}) == (0, 0)
    assert ff.evaluate(np.array([3]), []) == (0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ff.make_design(0, 3), "n must be at least 1"),
        (lambda: ff.make_design(5, 3, "toeplitz"), "cov must be one of"),
        (lambda: ff.make_design(5, 3, rho=1), "rho must be"),
        (lambda: ff.make_design(5, 11, "equi", rho=-0.2), "rho must be above -0.1"),
        (lambda: ff.make_design(5, 3, rng=0.5), "rng must be"),
        (lambda: ff.make_design(5, 3, rng=-1), "rng must be at least 0"),
        (lambda: ff.make_design(5, 3, np.eye(2)), "cov must be a 3 x 3 matrix"),
        (lambda: ff.make_design(5, 2, [[1, 0.5], [0.2, 1]]), "cov is not symmetric"),
        (lambda: ff.make_design(5, 2, [[1, 2], [2, 1]]), "not positive semi-definite.*eigenvalue -1"),
        (lambda: ff.make_design(5, 2, [[0, 0.1], [0.1, 1]]), r"cov\[0, 0\] is 0"),
        (lambda: ff.make_design(5, 2, [[1, 0], [0, -1]]), r"variance cov\[1, 1\] is -1"),
        (lambda: ff.make_design(5, 2, [[1, 0], [0, np.nan]]), "column 1 of cov has 1 missing"),
        (lambda: ff.make_response(np.eye(3), 1), "exactly one of amplitude and snr"),
        (lambda: ff.make_response(np.eye(3), 1, 1, snr=1), "exactly one of amplitude and snr"),
        (lambda: ff.make_response(np.eye(3), 1, snr=-1), "snr must be at least 0"),
        (lambda: ff.make_response(np.eye(3), 0, snr=1), "n_signals is 0"),
        (lambda: [ff.make_response(np.eye(2), 2, snr=1, rng=seed) for seed in range(20)], "cancel"),
        (lambda: ff.make_response(np.eye(3), 4, 1), "only 3 columns"),
        (lambda: ff.make_response(np.full((3, 2), 0.1), 1, 1), "column 0 of X is constant"),
        (lambda: ff.make_response([[1, np.nan], [2, 3]], 2, 1), "column 1 of X has 1 missing"),
        (lambda: ff.evaluate([1], [0.0, 3.0]), "truth must hold integer indices"),
        (lambda: ff.evaluate([True, False], [0]), "flatnonzero"),
        (lambda: ff.evaluate([-1], [0]), "at least 0"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
