"""A quick, seeded share of bench/validity.py. The broken filters show that it can fail."""

import numpy as np
import pytest

import fastfwd as ff
from bench.designs import simulate


def power_and_fdr(design, knockoffs=lambda X, rng: None, signals="clustered", n_replicates=40, **options):
    """The FDR is lowered by two standard errors."""
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(n_replicates):
        X, y, truth = simulate(rng, design, signals)
        outcomes.append(ff.evaluate(ff.knockoff_filter(X, y, knockoffs(X, rng), rng=rng, **options).selected, truth))
    power, fdr = np.mean(outcomes, axis=0)
    return power, fdr - 2 * np.std(outcomes, axis=0)[1] / n_replicates**0.5


@pytest.mark.parametrize(
    "design",
    ["AR(1) 0.8", "Equicorrelated 0.5", "t3 rows", "Rare events", "t3 rows, n = 5p", "Dense covariance, n = 3p"],
)
def test_the_default_holds_the_fdr_with_power(design):
    power, fdr = power_and_fdr(design)
    assert fdr <= 0.1
    assert power > 0.85


def test_evalues_over_fixed_knockoffs_hold_the_fdr_with_power():
    power, fdr = power_and_fdr("AR(1) 0.8, n = 5p", lambda X, rng: "fixed", n_copies=3, fdr=0.2)
    assert fdr <= 0.2
    assert power > 0.7


@pytest.mark.parametrize(
    ("design", "knockoffs"),
    [
        ("Rare events", lambda X, rng: ff.GaussianKnockoffs(np.diag(X.var(axis=0) + 1e-3))),
        ("t3 rows", lambda X, rng: ff.GaussianKnockoffs.estimate(X, "shrink", "equi")),
    ],
)
def test_knockoffs_that_ignore_the_structure_of_x_are_caught(design, knockoffs):
    assert power_and_fdr(design, knockoffs, n_replicates=20, statistic="partial_f")[1] > 0.1
