"""The knockoff filter with a family."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff
from fastfwd._families.derivatives import family_of
from fastfwd._families.lasso import Lasso, NullModel
from fastfwd._inputs.arguments import Data
from fastfwd.knockoffs.constructions.reduced import Lift, ReducedCopies
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.sample import Sample
from tests.families import naive

pytestmark = pytest.mark.filterwarnings("error")

FAMILIES = ["binomial", "poisson", "cox"]
AMPLITUDES = {"binomial": 0.7, "poisson": 0.25, "cox": 0.4}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_swap_flips_the_sign_to_the_bit(family):
    rng = np.random.default_rng(0)
    X, X_k = rng.normal(size=(2, 300, 60))
    y, swapped = ff.make_response(X, 12, AMPLITUDES[family], rng, family=family)[0], rng.random(20) < 0.5
    mask = swapped.repeat(3)
    for options, flips in (
        ({}, mask),
        ({"groups": np.arange(60) // 3, "covariates": rng.normal(size=(300, 2))}, swapped),
    ):
        options |= {"family": family}
        W = ff.knockoff_filter(X, y, X_k, **options).W
        assert np.count_nonzero(W[0, flips]) > 2
        after = ff.knockoff_filter(np.where(mask, X_k, X), y, np.where(mask, X, X_k), **options)
        assert_array_equal(after.W, np.where(flips, -W, W))
        assert after.family == family


@pytest.mark.parametrize("family", FAMILIES)
def test_the_lasso_meets_its_optimality_conditions(family):
    X = ff.make_design(200, 31, rng=0)
    y, Z = ff.make_response(X, 6, 0.5, rng=0, family=family)[0], X - X.mean(axis=0)
    Z /= np.linalg.norm(Z, axis=0)
    null = NullModel(family_of(family, y), Z[:, :1].T)
    lasso = Lasso(null, 0.1)
    penalty, coef = lasso.fit(Z[:, 1:].copy(), 30), lasso.coef
    eta = naive.fit(family, y, np.ones(200), Z[:, 1:] @ coef, Z[:, :1]).eta
    slopes = naive.derivatives(family, y, np.ones(200), eta, Z[:, 1:])[1] / penalty
    assert 4 < np.count_nonzero(coef) < 25
    assert_allclose(slopes[coef != 0], np.sign(coef[coef != 0]), atol=0.03)
    assert np.abs(slopes).max() < 1.03


def test_lifted_knockoffs_keep_every_inner_product():
    rng = np.random.default_rng(0)
    X, covariates = ff.make_design(80, 10, rng=rng), rng.normal(size=(80, 2))
    problem = (data := Data(X, None, (), (), None, None, True, covariates)).problem()
    request, sample = (
        Request(data, problem, "fixed", "coef_diff", 0.1, 1, 1, "evalue", False, False),
        Sample.of(problem),
    )
    copies, adjustment, variables = ReducedCopies(sample, request, np.arange(10)), sample.covariates, sample.adjusted
    lift, both = Lift(copies, rng), np.hstack([copies.reduced.X, *copies.reduced.copies])
    residuals, carried, lifted = adjustment.restore(rng.normal(size=(78, 3))).T, [], []
    for residual, columns in zip(residuals, np.split(both, [13, 16], axis=1), strict=True):
        carried.append(lift.carry(residual))
        lifted.append(lift.restore(columns))
    rows = np.hstack(lifted)
    assert_allclose(rows.T @ rows, both.T @ both, atol=1e-10)
    assert_allclose(np.linalg.norm(carried, axis=1), np.linalg.norm(residuals, axis=1))
    assert_allclose(residuals @ rows, carried @ both, atol=1e-10)
    assert_allclose(rows[:, :10], adjustment.restore(variables.design.load(np.arange(10))[:, :10]), atol=1e-10)
    assert_allclose(covariates.T @ rows, 0, atol=1e-10)


@pytest.mark.parametrize(
    ("p", "options"),
    [
        (300, {}),
        (60, {}),
        (100, {"knockoffs": "fixed", "n_copies": 2, "aggregate": "joint"}),
        (60, {"n_copies": 3}),
        (60, {"statistic": "partial_f"}),
    ],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_signals_are_found_beside_a_confounder(family, p, options):
    trials = []
    for rng in np.random.default_rng(0).spawn(4):
        confounder = rng.normal(size=(700, 1))
        X = rng.normal(size=(700, p)) + confounder * rng.normal(size=p) / 2
        y, beta = ff.make_response(np.hstack([confounder, X]), 21, AMPLITUDES[family], rng, family=family)
        result = ff.knockoff_filter(X, y, family=family, covariates=confounder, fdr=0.2, rng=rng, **options)
        assert_array_equal(result.signs[:20] * beta[1:21] >= 0, True)
        trials.append(ff.evaluate(result.selected, range(20)))
    power, fdr = np.mean(trials, axis=0)
    assert power > 0.8
    assert fdr < 0.33


@pytest.mark.parametrize("family", FAMILIES)
def test_genotypes(family):
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, 0.3, (800, 400)).astype(np.int8)
    y = ff.make_response(calls, 20, AMPLITUDES[family], rng, family=family)[0]
    options = {"family": family, "covariates": rng.normal(size=800), "n_copies": 3, "rng": 0}
    result = ff.knockoff_filter(ff.Genotypes(calls), y, n_threads=1, **options)
    assert ff.evaluate(result.selected, range(20))[0] > 0.8
    assert_array_equal(ff.knockoff_filter(ff.Genotypes(calls), y, n_threads=3, **options).W, result.W)


@pytest.mark.parametrize("options", [{}, {"family": "cox", "force": [0]}])
def test_a_statistic_of_ones_own_gets_times_and_events(options):
    X = ff.make_design(100, 10, rng=0)
    survival, seen = ff.make_response(X, 2, 1.0, rng=0, family="cox")[0], []

    def statistic(X, X_k, y):
        seen.append(y)
        return np.abs(y[:, 0] @ X) - np.abs(y[:, 0] @ X_k)

    ff.knockoff_filter(X, survival, statistic=statistic, rng=0, **options)
    assert_array_equal(seen, [survival])
    assert not seen[0].flags.writeable


def test_responses_that_cannot_be_filtered():
    X = ff.make_design(100, 10, rng=0)
    with pytest.raises(ValueError, match="separate y perfectly"):
        ff.knockoff_filter(X, X[:, 0] > 0, family="binomial", force=[0])
    with pytest.raises(ValueError, match='family="cox"'):
        ff.knockoff_filter(X, np.ones((100, 2)))
    assert not len(ff.knockoff_filter(X, np.full(100, 3), family="poisson", rng=0).selected)
