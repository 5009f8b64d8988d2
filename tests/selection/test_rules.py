import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastfwd as ff
from fastfwd._inputs.arguments import Counts
from fastfwd.selection.f_distribution import critical_ratio, log_p_value
from fastfwd.selection.rules import StoppingRule, loose_fractions


def planted(seed, n, p, n_signals, amplitude=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, amplitude * X[:, :n_signals].sum(axis=1) + rng.normal(size=n)


def test_partial_f_is_the_textbook_formula_and_broadcasts():
    assert ff.partial_f(100, 80, 25, 0) == 5.75
    assert isinstance(ff.partial_f(100, 80, 25, 0), float)
    assert_allclose(ff.partial_f(80, [[77], [74]], 25, [1, 2]), [[66 / 77, 63 / 77], [132 / 74, 126 / 74]])
    with np.errstate(all="raise"):
        assert_array_equal(ff.partial_f([1, 0, 1], [0, 0, np.nan], 10, 1), [np.inf, np.nan, np.nan])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 1, 3, 1), r"n must be at least k \+ 3"),
        ((2, -1, 9, 1), "rss_expanded must be finite and at least 0"),
        ((2, 1, 9, 0.5), "k must be a whole number"),
        (([2, 3], [1, 1, 1], 9, 1), "do not broadcast"),
    ],
)
def test_partial_f_refuses_impossible_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ff.partial_f(*arguments)


@pytest.mark.parametrize(("option", "field", "nudge"), [("f_enter", "f", 1 + 1e-9), ("p_enter", "p_value", 1 - 1e-9)])
@pytest.mark.parametrize("groups", [None, [[0, 1]]])
@pytest.mark.parametrize(("n", "p"), [(40, 10), (60, 3000), (3000, 40)])
def test_a_score_exactly_at_the_cutoff_enters(option, field, nudge, groups, n, p):
    X, y = planted(0, n, p, 3, 0.3)
    scores = getattr(ff.forward_select(X, y, size=5, groups=groups), field)
    weakest = int(scores.argmin() if field == "f" else scores.argmax())
    at, past = (
        ff.forward_select(X, y, max_size=5, groups=groups, **{option: scores[weakest] * by}) for by in (1, nudge)
    )
    assert (at.n_steps, at.stop_reason) == (5, "max_size")
    assert (past.n_steps, past.stop_reason) == (weakest, "entry_rule")


@pytest.mark.parametrize(
    ("kind", "level"), [("f_enter", 4.0), ("p_enter", 0.05), ("p_enter", 1e-300), ("p_enter", 1.0), ("ebic", 0.0)]
)
@pytest.mark.parametrize("n", [3, 50, 5000])
def test_the_engines_bound_is_a_little_below_the_exact_one(kind, level, n):
    rule = StoppingRule(kind, level, None, n, n - 1, 10_000)
    ratios = np.minimum(rule.needed_ratio(1, np.arange(n - 2, 0, -1), np.arange(n - 2)), 1e300)
    exact, loose = ratios / (1 + ratios), loose_fractions(rule)
    assert np.all(loose <= exact)
    assert np.all(loose >= 0.98 * exact)


def exact_log_p(f, df, df_resid):
    """For even df the tail is a finite sum, taken here in rational arithmetic."""
    x, a = Fraction(df_resid, df_resid + df * f), df_resid // 2
    total = sum(math.comb(a + j - 1, j) * (1 - x) ** j for j in range(df // 2))
    return a * math.log1p(-float(1 - x)) + math.log(total.numerator) - math.log(total.denominator)


@pytest.mark.parametrize("df", [2, 10, 200])
@pytest.mark.parametrize("df_resid", [20, 1000, 10**7])
@pytest.mark.parametrize("f", [3, 12, 150, 700, 10**4])
def test_log_p_values_against_the_exact_finite_sum(f, df, df_resid):
    assert log_p_value(f, df, df_resid)[0] == pytest.approx(exact_log_p(f, df, df_resid), rel=1e-8)


def test_log_p_values_of_odd_df_and_near_one():
    f = np.array([1e-30, 1e-3, 1.0, 50.0, 2500.0])
    assert_allclose(log_p_value(f[1:], 1, 1000), np.log(2) + stats.t.logsf(np.sqrt(f[1:]), 1000), rtol=1e-11)
    assert -1e-14 < log_p_value(f[0], 1, 1000)[0] < 0
    assert log_p_value([0, np.inf], 3, 10).tolist() == [0, -np.inf]


def test_critical_values_against_scipy():
    df, df_resid = np.array([1, 1, 9]), np.array([1, 100, 10**6])
    assert_allclose(critical_ratio(0.05, df, df_resid) * df_resid / df, stats.f.isf(0.05, df, df_resid), rtol=1e-8)


def test_the_default_is_bic_for_few_candidates():
    for seed in range(40):
        X, y = planted(seed, 100, 10, 5, 0.25)
        assert ff.forward_select(X, y).names == ff.forward_select(X, y, criterion="bic").names


@pytest.mark.parametrize("n_signals", [0, 5])
def test_the_default_keeps_noise_out_when_p_is_far_above_n(n_signals):
    X, _ = planted(0, 150, 5000, 0)
    Y = 2 * X[:, :n_signals].sum(axis=1, keepdims=True) + np.random.default_rng(1).normal(size=(150, 200))
    fits = ff.forward_select_many(X, Y)
    assert np.mean([np.count_nonzero(fit.selected >= n_signals) for fit in fits]) < (0.5 if n_signals else 0.1)
    assert np.mean([np.count_nonzero(fit.selected < n_signals) for fit in fits]) >= 0.9 * n_signals


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_a_criterion_falls_at_each_step_and_would_rise_at_the_next(criterion):
    X, y = planted(0, 80, 20, 6, 0.4)
    fit = ff.forward_select(X, y, criterion=criterion)
    changes = np.diff(getattr(ff.forward_select(X, y, size=fit.n_steps + 1), criterion))
    assert changes[:-1].max() < 0 < changes[-1]


@pytest.mark.parametrize("rule", [{}, {"p_enter": 0.3}, {"size": 9}, {"f_enter": 1, "groups": [[0, 1]]}])
def test_counts_give_the_fit_of_repeated_rows(rule):
    X, y = planted(0, 30, 8, 3, 0.5)
    counts = np.arange(30) % 4
    fit = ff.forward_select(X, y, weights=Counts(counts), **rule)
    repeated = ff.forward_select(np.repeat(X, counts, axis=0), np.repeat(y, counts), **rule)
    assert (fit.names, fit.stop_reason) == (repeated.names, repeated.stop_reason)
    for field in ["rss", "f", "p_value", "aic", "bic", "coef", "intercept"]:
        assert_allclose(getattr(fit, field), getattr(repeated, field), rtol=1e-9)


def test_the_scale_of_the_weights_changes_only_the_rss():
    X, y = planted(0, 50, 8, 3)
    weights = np.linspace(0.1, 2, 50)
    plain, scaled = (ff.forward_select(X, y, weights=weights * by) for by in (1, 1e-60))
    assert_allclose(scaled.f, plain.f, rtol=1e-11)
    assert_allclose(scaled.rss, plain.rss * 1e-60, rtol=1e-11)


@pytest.mark.parametrize("rule", ["mp", "omp", "partial_f"])
def test_entry_order_follows_each_rules_definition(rule):
    X, y = planted(0, 40, 25, 5)
    X += 2 * X[:, :1]
    Z = X - X.mean(axis=0)
    Z /= np.linalg.norm(Z, axis=0)
    residual, outside, order = y - y.mean(), Z.copy(), []
    for _ in range(25):
        scores = np.abs(Z.T @ residual) / (np.linalg.norm(outside, axis=0) + 1e-30 if rule == "partial_f" else 1)
        scores[order] = -1
        order.append(int(scores.argmax()))
        direction = Z[:, order[-1]] if rule == "mp" else outside[:, order[-1]] / np.linalg.norm(outside[:, order[-1]])
        residual = residual - direction * (direction @ residual)
        outside = outside - np.outer(direction, direction @ outside)
    assert ff.entry_order(X, y, rule).tolist() == order
    assert ff.entry_order(X, y, rule, 4).tolist() == order[:4]
