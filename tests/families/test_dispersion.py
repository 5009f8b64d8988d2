"""Overdispersed counts, relative weights, and the other forms of a response."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.model_selection import KFold

import fastfwd as ff
from tests.families import naive
from tests.families.designs import draw

pytestmark = pytest.mark.filterwarnings("error")


def negative_binomial(eta, rng):
    return rng.negative_binomial(2, 2 / (2 + 20 * np.exp(eta))), {"family": "poisson"}


def rates(eta, rng):
    years = rng.uniform(1, 30, len(eta))
    return negative_binomial(eta + np.log(years), rng)[0] / years, {"family": "poisson", "weights": years}


def many_zeros(eta, rng):
    return rng.poisson(np.exp(2 + eta)) * (rng.random(len(eta)) < 0.6), {"family": "poisson"}


def mixed_trials(eta, rng):
    trials = rng.integers(5, 60, len(eta))
    wins = rng.binomial(trials, special.expit(eta + rng.normal(size=len(eta))))
    return np.column_stack([wins, trials - wins]), {"family": "binomial"}


@pytest.mark.parametrize("rule", [{}, {"p_enter": 1e-4}, {"f_enter": 15}])
@pytest.mark.parametrize("response", [negative_binomial, rates, many_zeros, mixed_trials])
def test_overdispersion_lets_no_noise_in(response, rule):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 200))
    y, options = response((X[:, 0] - X[:, 1]) / 2, rng)
    for select in ff.forward_select, ff.stepwise_select:
        assert sorted(select(X, y, **options, **rule).selected) == [0, 1]
    nominal = ff.forward_select(X, y, criterion="bic", max_size=10, **options)
    assert (nominal.n_steps, nominal.dispersion) == (10, 1)


def test_the_dispersion_scales_tests_and_errors_and_is_printed():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, 30))
    y, options = negative_binomial(X[:, 0] / 2, rng)
    fit, nominal = ff.forward_select(X, y, **options), ff.forward_select(X, y, size=1, **options)
    mean = np.exp(naive.fit("poisson", y, np.ones(400), np.zeros(400), X[:, :1]).eta)
    assert_allclose(fit.dispersion, np.square(y - mean).sum() / mean.sum() * 400 / 398, rtol=1e-6)
    assert_allclose(fit.deviance, nominal.deviance)
    assert_allclose(fit.f, nominal.f / fit.dispersion)
    assert_allclose(fit.p_value, stats.chi2.sf(fit.f, 1))
    assert_allclose(fit.std_errors["x0"], nominal.std_errors["x0"] * fit.dispersion**0.5)
    assert f"Dispersion: {fit.dispersion:.4g}" in str(fit)
    assert f"dispersion {fit.dispersion:.4g}" in fit.summary()
    assert "ispersion" not in str(nominal) + nominal.summary()


def test_many_strong_signals_do_not_pass_for_overdispersion():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(400, 600))
    fit = ff.forward_select(X, rng.poisson(3 * np.exp(0.4 * X[:, :20].sum(axis=1))), family="poisson")
    assert set(range(20)) <= set(fit.selected)
    assert fit.dispersion < 1.2


def test_outliers_are_not_fitted_away():
    rng = np.random.default_rng(3)
    y = rng.poisson(3, 300) + 1000 * (np.arange(300) < 3)
    assert ff.forward_select(rng.normal(size=(300, 500)), y, family="poisson").n_steps == 0


@pytest.mark.parametrize("rule", [{}, {"p_enter": 0.001}, {"size": 3}])
@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_the_unit_of_relative_weights_changes_nothing(family, rule):
    rng = np.random.default_rng(4)
    X, weights = rng.normal(size=(500, 20)), rng.lognormal(size=500)
    y, options = draw(family, X[:, 0], rng), {"family": family, "groups": [[5, 6, 7], [8, 9]]} | rule
    first = ff.forward_select(X, y, weights=weights, **options)
    assert first.names[0] == "x0"
    assert first.n_steps <= 3
    for unit in 1e-5, 1e4:
        fit = ff.forward_select(X, y, weights=weights * unit, **options)
        assert fit.names == first.names
        assert_allclose([*fit.f, *fit.std_errors.values()], [*first.f, *first.std_errors.values()], rtol=1e-5)
    halved = ff.forward_select(X, y, weights=np.full(500, 0.5), **options)
    if family != "cox":  # Efron's ties do not scale
        assert_allclose(halved.f, ff.forward_select(X, y, **options).f, rtol=1e-6)


def test_whole_weights_count_rows():
    rng = np.random.default_rng(5)
    X, times = rng.normal(size=(200, 5)), rng.integers(1, 5, 200)
    for y, options in negative_binomial(X[:, 0], rng), (draw("binomial", X[:, 0], rng), {"family": "binomial"}):
        fit = ff.forward_select(X, y, weights=times, p_enter=1e-9, **options)
        repeated = ff.forward_select(X.repeat(times, axis=0), y.repeat(times), p_enter=1e-9, **options)
        assert_allclose(fit.f, repeated.f, rtol=0.1)
        assert (fit.dispersion == 1) == (options["family"] == "binomial")


def test_successes_and_failures_give_the_fit_of_r():
    X, wins = np.arange(1.0, 10)[:, None], np.array([1, 0, 5, 4, 12, 7, 19, 9, 0])
    trials = wins + np.array([14, 9, 15, 11, 6, 1, 3, 0, 0])
    pairs = np.column_stack([wins, trials - wins])
    forms = [(pairs, None), (pairs.tolist(), None), (pd.DataFrame(pairs), None), (wins / trials.clip(1), trials)]
    for y, weights in forms:
        fit = ff.forward_select(X, y, weights=weights, family="binomial", criterion="aic")
        assert_allclose(
            [fit.intercept, *fit.coef, fit.std_errors["x0"]],
            [-4.171218700765, 0.922767673957, 0.160598237945],
            rtol=1e-6,
        )
        assert_allclose([*fit.deviance, fit.aic[1]], [67.06855404538, 4.95629010524, 25.01585352192], rtol=1e-9)
        assert fit.classes == ()
        assert "8 rows" in str(fit)


def test_the_filter_takes_successes_and_failures():
    rng = np.random.default_rng(6)
    X = rng.normal(size=(300, 40))
    y, options = mixed_trials(X[:, :12].sum(axis=1) / 2, rng)
    assert set(range(12)) <= set(ff.knockoff_filter(X, y, rng=0, **options).selected)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[1, 2], [3, -1], [0, 1]], "negative count"),
        ([[1.5, 1], [3, 0], [2, 1]], "must count successes and failures"),
        ([[0, 1], [0, 2], [0, 1]], "no successes"),
        ([0.1, 0.5, 0.7], "proportions with their trials as weights"),
    ],
)
def test_bad_tallies_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        ff.forward_select(np.eye(3), y, family="binomial")


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_times_that_differ_by_rounding_are_tied(unit):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(200, 3))
    years, entry = np.floor(3 * rng.exponential(np.exp(-X[:, 0]))).clip(0, 6) / 10, rng.uniform(1990, 2020, 200)
    event, rounded = rng.random(200) < 0.8, np.abs((entry / 997 + years) - entry / 997) + years * 1e-15 * (entry - 2005)
    assert len(set(rounded)) > len(set(years))
    expected = naive.fit("cox", np.column_stack([years, event]), np.ones(200), np.zeros(200), X[:, :1]).deviance
    fit = ff.forward_select(X, np.column_stack([rounded * unit, event]), family="cox", size=1)
    assert_allclose(fit.deviance[1], expected)


@pytest.mark.parametrize("stretch", [lambda ranks: 1.7e9 + ranks, lambda ranks: 1.1**ranks])
def test_close_and_short_times_keep_their_order(stretch):
    rng = np.random.default_rng(8)
    X, ranks, event = rng.normal(size=(300, 2)), rng.permutation(300) + 1.0, np.ones(300)
    fits = [ff.forward_select(X, np.column_stack([t, event]), family="cox", size=2) for t in (ranks, stretch(ranks))]
    assert_allclose(fits[0].deviance, fits[1].deviance)


@pytest.mark.parametrize("position", [0, 12, 24])
@pytest.mark.parametrize("seed", range(4))
def test_a_separated_start_keeps_its_signal(seed, position):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(50, 25))
    fit = ff.stepwise_select(X, 3 * X[:, position] + rng.logistic(size=50) > 0, family="binomial", direction="backward")
    assert fit.deviance[0] == 0
    assert position in fit.selected


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_repeated_rows_of_a_split_count_each_time(family):
    rng = np.random.default_rng(9)
    X = rng.normal(size=(80, 6))
    y = draw("poisson", X[:, 0], rng)
    splits, errors = [(rng.integers(50, size=70), rng.integers(50, 80, size=40)) for _ in range(3)], []
    for train, test in splits:
        means = ff.forward_select(X[train], y[train], size=3, family=family).predict_path(X[test])
        errors.append(2 * special.kl_div(y[test, None], means) if family == "poisson" else (y[test, None] - means) ** 2)
    fit = ff.forward_select(X, y, criterion="cv", folds=splits, max_size=3, family=family)
    assert_allclose(fit.cv_error, np.vstack(errors).mean(axis=0), rtol=1e-6)


def test_splits_may_be_listed_generated_or_masks_and_number_the_given_rows():
    rng = np.random.default_rng(10)
    X, y = rng.normal(size=(60, 4)), rng.normal(size=60)
    y[[3, 40]], labels = np.nan, np.arange(60) // 20
    expected = ff.forward_select(X, y, criterion="cv", folds=labels, missing="drop").cv_error
    for folds in list(KFold(3).split(X)), KFold(3).split(X), [(labels != k, labels == k) for k in range(3)]:
        assert_allclose(ff.forward_select(X, y, criterion="cv", folds=folds, missing="drop").cv_error, expected)
    with pytest.raises(ValueError, match="not positions among the 60 rows"):
        ff.forward_select(X, y, criterion="cv", folds=[([0, 1, 2], [60])], missing="drop")
