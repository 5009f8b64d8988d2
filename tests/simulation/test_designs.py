import numpy as np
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
