"""Null columns must not win by standing in for the curves of signals."""

import numpy as np
import pytest

import fastfwd as ff
from fastfwd._inputs.problem import Problem
from fastfwd.knockoffs.curves import Pilot, without_curves
from fastfwd.knockoffs.sample import Sample


def hinges_of(X, y):
    sample = Sample.of(Problem(X, (), (), None, None, True), y)
    found = without_curves(sample, Pilot.of(sample), True)
    return np.empty((len(y), 0)) if found.curves is None else found.curves, found.curved


def test_stand_ins_for_curved_signals_are_not_selected():
    scores = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        base = rng.lognormal(0, 0.7, (1500, 40))
        X = np.hstack([base, np.abs(base - 1.3) + 0.3 * rng.standard_normal(base.shape)])
        y = np.minimum(base[:, :15], 1.5).sum(axis=1) + 0.5 * rng.standard_normal(1500)
        result = ff.knockoff_filter(X, y, n_copies=1, rng=seed)
        scores.append(ff.evaluate(result.selected, range(15)))
        assert np.count_nonzero(result.curved < 15) >= 3
    power, fdr = np.mean(scores, axis=0)
    assert power > 0.95
    assert fdr < 0.17
    assert "Curved effects" in repr(result)


def test_stand_ins_for_a_curved_covariate_are_not_selected():
    n_false = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        age, X = rng.standard_normal(1200), rng.lognormal(0, 0.7, (1200, 60))
        X[:, 40:] += np.abs(age)[:, None]
        y = 0.4 * X[:, :15].sum(axis=1) + 2 * np.abs(age) + rng.standard_normal(1200)
        selected = ff.knockoff_filter(X, y, covariates=age, rng=seed).selected
        assert set(range(15)) <= set(selected)
        n_false += np.count_nonzero(selected >= 40)
    assert n_false <= 12


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_a_linear_response_has_no_curves_even_with_noisy_rows(noise):
    n_found = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        scales = rng.chisquare(3, (400, 1)) ** -0.5
        X = rng.standard_normal((400, 30)) * scales
        y = X[:, :8].sum(axis=1) + noise * scales[:, 0] * rng.standard_normal(400)
        n_found += hinges_of(X, y)[0].size > 0
    assert n_found <= 3 * noise


def test_hinges_leave_the_linear_effect_and_name_their_column():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 20))
    hinges, curved = hinges_of(X, X[:, :12].sum(axis=1) + np.abs(X[:, 3]) + 0.3 * rng.standard_normal(3000))
    assert curved == [3]
    with_curve = np.column_stack([np.ones(3000), X[:, 3], hinges])
    coef, rss = np.linalg.lstsq(with_curve, X[:, 3] + np.abs(X[:, 3]), rcond=None)[:2]
    assert rss[0] / 3000 < 1e-3
    assert coef[1] == pytest.approx(1, abs=0.05)


def test_one_enormous_response_does_not_pass_for_the_better_scale():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 80))
    X[0] *= 12
    y = np.tanh(X[:, :20]).sum(axis=1) + rng.standard_normal(500)
    y[0] = 1e7
    result = ff.knockoff_filter(X, y, rng=0)
    assert "y" in result.normal_scores
    assert ff.evaluate(result.selected, range(20))[0] > 0.9
