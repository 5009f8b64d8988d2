"""A quick, seeded share of bench/validity.py. The broken filters show that it can fail."""

from itertools import count

import numpy as np
import pytest

import fastfwd as ff
from bench.designs import simulate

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
        result = ff.knockoff_filter(X, y, knockoffs(X, rng), rng=rng, **own, **options)
        return ff.evaluate(result.selected_groups, np.unique(result.groups[truth]))

    return replicate


@pytest.mark.parametrize(
    "design",
    ["AR(1) 0.8", "Equicorrelated 0.5", "t3 rows", "Rare events", "t3 rows, n = 5p", "Dense covariance, n = 3p"],
)
def test_the_default_holds_the_fdr_with_power(design):
    holds, power = judge(filtering(design), 0.1)
    assert holds
    assert power > 0.85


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
