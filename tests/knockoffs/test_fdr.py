"""A quick, seeded share of bench/validity.py. The broken filters show that it can fail."""

from itertools import count

import numpy as np
import pytest

import fastfwd as ff
from bench.designs import simulate
from fastfwd.knockoffs import tuning
from tests.genomes.cohorts import linked_calls, trait

EXCESS = 1.25  # an FDR of this many times the target must fail
ODDS = 1000  # against passing at that FDR, and against failing at the target
LEAST_REPLICATES = 40


def judge(replicate, target):
    """Whether the FDR is the target or less, and the power. `replicate(rng)` gives one power and one FDP.

    Wald's sequential test, which draws only until the evidence reaches `ODDS` either way.
    """
    rng, outcomes = np.random.default_rng(0), []
    for n in count(1):
        outcomes.append(replicate(rng))
        (power, fdr), variance = np.mean(outcomes, axis=0), np.var(outcomes, axis=0)[1]
        evidence = n * (EXCESS - 1) * target * ((1 + EXCESS) / 2 * target - fdr)
        if n >= LEAST_REPLICATES and abs(evidence) >= np.log(ODDS) * variance:
            return evidence > 0, power


def filtering(design, knockoffs=lambda X, rng: None, response="clustered", **options):
    def replicate(rng):
        X, y, truth, own = simulate(rng, design, response)
        result = ff.knockoff_filter(X, y, knockoffs(X, rng), rng=rng, **{"n_copies": 1} | own | options)
        return ff.evaluate(result.selected_groups, np.unique(result.groups[truth]))

    return replicate


@pytest.mark.release
@pytest.mark.parametrize(
    "design",
    ["AR(1) 0.8", "Equicorrelated 0.5", "t3 rows", "Rare events", "t3 rows, n = 5p", "Dense covariance, n = 3p"],
)
def test_one_copy_holds_the_fdr_with_power(design):
    holds, power = judge(filtering(design), 0.1)
    assert holds
    assert power > 0.85


@pytest.mark.release
@pytest.mark.parametrize(
    ("design", "least_power"),
    [
        ("Total of 28 items, wide", 0.35),  # the signals outside the total are 0.44 of all
        ("Compositions", 0.85),
        ("Indicators, count y", 0.85),
        ("Wild y", 0.85),
        ("Covariates, tall", 0.85),
        ("Five signals, joint, tall", 0.95),
        ("Blocks of 5 at 0.97", 0.85),
        ("Dense covariance, n = 2p", 0.85),
    ],
)
def test_hard_designs_hold_the_fdr_with_power(design, least_power):
    holds, power = judge(filtering(design, response="scattered"), 0.1)
    assert holds
    assert power > least_power


@pytest.mark.parametrize(
    ("design", "response", "least_power"),
    [("Tiny", "three", 0.7), ("AR(1) 0.8, n = 5p", "three", 0.55), ("Rare events", "scattered", 0.9)],
)
def test_pooled_copies_hold_the_fdr_with_power(design, response, least_power):
    holds, power = judge(filtering(design, response=response, n_copies=None), 0.1)
    assert holds
    assert power > least_power


COHORT = linked_calls(np.random.default_rng(0), 400, 240, rho=0.5, n_populations=2)
GENOTYPES = ff.Genotypes(COHORT)


def genome(rng):
    return GENOTYPES, trait(rng, COHORT, causal := rng.choice(240, 30, replace=False), 9), causal, {}


def blocks(rng):
    X = (rng.random((350, 120)) < 0.3).astype(np.int8)
    return X, trait(rng, X, np.arange(30), 9), np.arange(30), {}


def curves(rng):
    base = rng.lognormal(0, 0.7, (900, 70))
    X = np.hstack([base, np.abs(base[:, :30] - 1.3) + 0.5 * rng.standard_normal((900, 30))])
    return X, np.minimum(base[:, :20], 1.5).sum(axis=1) + rng.standard_normal(900), np.arange(20), {}


def families(rng):
    X, family = ff.make_design(600, 120, rho=0.2, rng=rng), rng.choice(["binomial", "poisson", "cox"]).item()
    y = ff.make_response(X, 30, {"binomial": 0.7, "poisson": 0.2, "cox": 0.35}[family], rng, family=family)[0]
    return X, y, np.arange(30), {"family": family}


@pytest.mark.parametrize("excess", [1, EXCESS])
@pytest.mark.parametrize("draw", [genome, blocks, curves, families])
def test_each_route_holds_the_fdr_and_would_fail_at_a_quarter_more(draw, excess, monkeypatch):
    """With so few signals the offset keeps knockoff+ a little under its target, and that is what it is held to."""
    monkeypatch.setattr(tuning, "LARGE", 0 if draw is blocks else tuning.LARGE)

    def replicate(rng):
        X, y, truth, options = draw(rng)
        result = ff.knockoff_filter(X, y, fdr=0.2 * excess, n_copies=1, rng=rng, **options)
        return ff.evaluate(result.selected_groups, np.unique(result.groups[truth]))

    holds, power = judge(replicate, 0.185)
    assert holds == (excess == 1)
    assert power > 0.85


def test_evalues_over_fixed_knockoffs_hold_the_fdr_with_power():
    holds, power = judge(filtering("AR(1) 0.8, n = 5p", lambda X, rng: "fixed", n_copies=3, fdr=0.2), 0.2)
    assert holds
    assert power > 0.7


@pytest.mark.parametrize(("true_fdr", "holds"), [(0.1, True), (0.125, False)])
def test_the_judge_tells_the_target_from_a_quarter_more(true_fdr, holds):
    draws = np.random.default_rng(1)

    def replicate(_):
        return 1, draws.binomial(15, true_fdr) / 15  # a spread of 0.08, like the filter's

    assert [judge(replicate, 0.1)[0] for _ in range(50)] == 50 * [holds]


@pytest.mark.parametrize(
    ("design", "knockoffs"),
    [
        ("Rare events", lambda X, rng: ff.GaussianKnockoffs(np.diag(X.var(axis=0) + 1e-3))),
        ("t3 rows", lambda X, rng: ff.GaussianKnockoffs.estimate(X, "shrink", "equi")),
    ],
)
def test_knockoffs_that_ignore_the_structure_of_x_are_caught(design, knockoffs):
    holds, _ = judge(filtering(design, knockoffs, statistic="partial_f"), 0.1)
    assert not holds
