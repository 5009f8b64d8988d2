"""Each guard of the default filter on a design that needs it, and then turned off, to show that it does."""

import numpy as np
import pytest

import fastfwd as ff
from bench.designs import simulate
from fastfwd.knockoffs import curves, tuning
from fastfwd.knockoffs.constructions import reduced
from fastfwd.knockoffs.statistics import coef_diff


def measure(design, response, n_replicates, **options):
    """Power and FDR."""
    scores = []
    for rng in np.random.default_rng(0).spawn(n_replicates):
        X, y, truth, own = simulate(rng, design, response) if isinstance(design, str) else design(rng)
        scores.append(ff.evaluate(ff.knockoff_filter(X, y, rng=rng, n_threads=1, **own, **options).selected, truth))
    return np.mean(scores, axis=0)


def marked_pairs(rng):
    """Null flags that tell, with errors, whether two causes occur together."""
    flags = rng.random((1200, 60)) < 0.45
    both = flags[:, :8] & flags[:, 8:16]
    flags[:, 16:24] = both ^ (rng.random(both.shape) < 0.06)
    return flags, 0.3 * flags[:, :16].sum(axis=1) + 1.2 * both.sum(axis=1) + rng.normal(size=1200), range(16), {}


def wave(rng):
    """A curve with no square in it, in a column that has no linear effect."""
    X = rng.normal(size=(900, 70))
    X[:, 0] = rng.uniform(-1, 1, 900)
    X[:, 60:] += (curve := np.sin(4.5 * X[:, 0]))[:, None] / 2
    return X, X[:, 1:13].sum(axis=1) / 3 + curve + rng.normal(size=900), range(13), {}


def near_twins(rng):
    X = rng.normal(size=(400, 60))
    X[:, 30:42] = X[:, 18:30] + 0.02 * X[:, 30:42]
    return X, X[:, :12].sum(axis=1) / 3 + X[:, 18:30].sum(axis=1) + rng.normal(size=400), range(12), {}


def no_loadings(Z, errors):
    return np.ones(Z.shape[1])


ONE = {"n_copies": 1}
FDR_GUARDS = {
    "products": (marked_pairs, None, 8, {}, curves, "_PRODUCT_ROUNDS", 0),
    "hinges": (wave, None, 10, {}, tuning, "FALSE_CURVES", 0.0),
    "hinges of a covariate": ("Curved covariate", "scattered", 10, {}, tuning, "FALSE_CURVES", 0.0),
    "one row a unit": ("Repeated visits", "three", 6, {}, tuning, "Z_OF_SHARED_NOISE", np.inf),
    "loadings": ("Noisy site, wide", "three", 15, {}, coef_diff, "loadings_of", no_loadings),
    "sandwich": ("Noisy site", "three", 30, {}, reduced.ReducedFixedX, "shrink", lambda self, loadings: None),
    "totals": ("Total of 45 items", "scattered", 10, ONE, tuning, "FEWEST_ITEMS", 10**6),
}


@pytest.mark.parametrize("guard", FDR_GUARDS)
def test_a_guard_holds_the_fdr(guard, monkeypatch):
    design, response, n_replicates, options, *off = FDR_GUARDS[guard]
    power, fdr = measure(design, response, n_replicates, **options)
    monkeypatch.setattr(*off)
    assert power > 0.25
    assert fdr < 0.15 < 0.19 < measure(design, response, n_replicates, **options)[1]


POWER_GUARDS = {
    "normal scores": ("Wild y", "scattered", tuning, "SKEWED", np.inf),
    "components": ("40 factors", "scattered", tuning, "FACTOR_GAP", np.inf),
    "separation weights": (near_twins, None, tuning, "WELL_SEPARATED", 1e-12),
}


@pytest.mark.parametrize("guard", POWER_GUARDS)
def test_a_guard_keeps_the_power(guard, monkeypatch):
    design, response, *off = POWER_GUARDS[guard]
    power = measure(design, response, 8, **ONE)[0]
    monkeypatch.setattr(*off)
    assert power > measure(design, response, 8, **ONE)[0] + 0.07


def test_pooled_fixed_copies_get_more_noise_than_one_has(monkeypatch):
    fdr = measure("AR(1) 0.8, n = 5p", "scattered", 10)[1]
    monkeypatch.setattr(tuning, "POOLED_NOISE", 1.0)
    assert fdr < measure("AR(1) 0.8, n = 5p", "scattered", 10)[1]


def test_the_square_of_a_flag_is_no_covariate():
    rng = np.random.default_rng(0)
    X, y, _, _ = marked_pairs(rng)
    result = ff.knockoff_filter(X, y + 0.25 * X[:, 40], rng=0)
    assert set(result.curved) >= set(range(16))
    assert not len(result.collinear)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_rows_that_repeat_by_chance_or_share_no_noise_all_stay(family):
    rng = np.random.default_rng(0)
    few_flags, means = rng.random((3000, 7)) < np.linspace(0.1, 0.5, 7), rng.normal(size=(300, 30)).repeat(3, axis=0)
    for X, effect in (few_flags, few_flags[:, 0] * few_flags[:, 1]), (means, 0):
        y = 0.5 * X[:, :4].sum(axis=1) + effect + rng.normal(size=len(X))
        result = ff.knockoff_filter(X, y if family == "gaussian" else y > 0.5, family=family, rng=0)
        assert result.n_merged == 0
        assert set(range(4)) <= set(result.selected)


def test_merged_rows_are_counted_and_printed():
    X, y, _, _ = simulate(np.random.default_rng(0), "Repeated visits", "scattered")
    result = ff.knockoff_filter(X, y, rng=0)
    assert result.n_merged == len(X) - len(np.unique(X, axis=0))
    assert f"Merged: {result.n_merged} rows" in str(result)
