import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastfwd as ff

METHODS = ["maxent", "mvr", "sdp", "equi"]


def wishart(p, n, seed=0):
    return np.corrcoef(np.random.default_rng(seed).standard_normal((p, n)))


CORRELATIONS = {
    "ar1": ff.make_covariance(30, "ar1", 0.7),
    "equi": ff.make_covariance(30, "equi", 0.6),
    "block": ff.make_covariance(30, "block", 0.8),
    "wishart": wishart(30, 60),
}
HARD = {"ar1 0.9999": ff.make_covariance(40, "ar1", 0.9999), "barely full rank": wishart(40, 41)}


@pytest.mark.parametrize("R", (CORRELATIONS | HARD).values(), ids=list(CORRELATIONS | HARD))
class TestOptimality:
    def test_maximum_entropy_has_zero_gradient(self, R):
        s = ff.GaussianKnockoffs(R).s
        assert_allclose(s * np.diag(np.linalg.inv(2 * R - np.diag(s))), 1, atol=1e-3)

    def test_minimum_variance_has_zero_gradient(self, R):
        s = ff.GaussianKnockoffs(R, method="mvr").s
        M = np.linalg.inv(2 * R - np.diag(s))
        assert_allclose(s**2 * np.diag(M @ M), 1, atol=1e-3)

    def test_equicorrelated_is_twice_the_least_eigenvalue(self, R):
        s = ff.GaussianKnockoffs(R, method="equi").s
        assert_allclose(s, min(1, 2 * np.linalg.eigvalsh(R)[0]), rtol=1e-5)

    def test_sdp_is_feasible_and_has_the_largest_sum(self, R):
        sums = {method: ff.GaussianKnockoffs(R, method=method).s.sum() for method in METHODS}
        s = ff.GaussianKnockoffs(R, method="sdp").s
        assert s.min() > 0
        assert s.max() <= 1
        assert np.linalg.eigvalsh(2 * R - np.diag(s))[0] > 0
        assert sums["sdp"] >= max(sums.values()) * (1 - 1e-3)


@pytest.mark.parametrize("R", CORRELATIONS.values(), ids=list(CORRELATIONS))
@pytest.mark.parametrize("method", ["maxent", "mvr", "sdp"])
def test_s_matches_knockpy(R, method):
    with warnings.catch_warnings(action="ignore"):
        smatrix = pytest.importorskip("knockpy.smatrix")
        theirs = np.diag(smatrix.compute_smatrix(R, method=method))
    ours = ff.GaussianKnockoffs(R, method=method).s
    if method == "sdp":  # its optimum need not be unique, and knockpy stops short of the boundary
        assert 1 - 1e-5 <= ours.sum() / theirs.sum() < 1.02
    else:
        assert_allclose(ours, theirs, rtol=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_s_follows_the_units_of_the_variables(method):
    R, units = CORRELATIONS["wishart"], 10.0 ** np.linspace(-60, 60, 30)
    scaled = ff.GaussianKnockoffs(R * units * units[:, None], method=method).s
    assert_allclose(scaled / units**2, ff.GaussianKnockoffs(R, method=method).s, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("p", [1, 4])
def test_independent_variables_get_independent_knockoffs(method, p):
    assert_allclose(ff.GaussianKnockoffs(4 * np.eye(p), method=method).s, 4, rtol=1e-4)
