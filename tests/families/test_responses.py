"""The forms of y, the hard cases, the errors, and what a family's result offers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastfwd as ff
from fastfwd.selection.deviance_rules import log_chi_square_tail
from tests.families import naive
from tests.guest.processes import finish, start

pytestmark = pytest.mark.filterwarnings("error")

X = ff.make_design(150, 12, rng=0)
Y = {family: ff.make_response(X, 3, 0.8, rng=1, family=family)[0] for family in ("binomial", "poisson", "cox")}
TEXT = np.where(Y["binomial"] > 0, "yes", "no")


def test_any_two_values_are_classes():
    y = Y["binomial"]
    expected = ff.forward_select(X, y, family="binomial").coef
    assert expected.any()
    for same in TEXT, list(TEXT), y > 0, 2 * y - 1, y[:, None], pd.Series(TEXT), pl.Series(TEXT), pd.DataFrame(TEXT):
        assert_array_equal(ff.forward_select(X, same, family="binomial").coef, expected)
    declared = ff.forward_select(X, pd.Series(pd.Categorical(TEXT, ["yes", "maybe", "no"])), family="binomial")
    assert declared.classes == ("yes", "no")
    assert_allclose(declared.coef, -expected)


def test_forms_of_a_survival_response():
    time, event = Y["cox"].T
    expected = ff.forward_select(X, Y["cox"], family="cox")
    records = np.rec.fromarrays([event > 0, time], names="status,days")
    for same in records, pd.DataFrame({"t": time, "e": event > 0}), Y["cox"].tolist():
        assert_array_equal(ff.forward_select(X, same, family="cox").coef, expected.coef)
    assert expected.intercept == 0
    assert_allclose(expected.predict(X), np.exp((X - X.mean(axis=0)) @ expected.coef))
    assert_allclose(expected.bic - expected.deviance, np.log(event.sum()) * np.arange(expected.n_steps + 1))


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("binomial", np.ones(150), "only one class"),
        ("binomial", Y["poisson"], 'needs two classes.*family="poisson"'),
        ("binomial", np.append(Y["binomial"][1:], np.nan), 'missing value(.|\n)*missing="drop"'),
        ("binomial", TEXT[1:], "149 rows"),
        ("poisson", Y["poisson"] - 1, 'negative count.*family="gaussian"'),
        ("poisson", np.zeros(150), "0 in every row"),
        ("cox", Y["cox"] * [-1, 1], "negative times"),
        ("cox", Y["cox"] * [1, 0], "no events"),
        ("cox", Y["cox"][:, ::-1], "put the time first"),
        ("cox", Y["cox"] + 1, "1 for an event"),
        ("cox", Y["cox"][:, 0], "two columns, time and event"),
        ("gaussian", TEXT, 'family="binomial"'),
        ("gaussian", pd.Series(TEXT), 'family="binomial"'),
        ("gaussian", Y["cox"], 'family="cox"'),
        ("logistic", TEXT, "family must be one of"),
    ],
)
def test_a_bad_response_is_named(family, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ff.forward_select(X, y, family=family)


def test_other_bad_input_is_named():
    with pytest.raises(ValueError, match="needs the rows"):
        ff.forward_select(ff.CrossProducts.from_chunks([(X, Y["poisson"])]), family="poisson")
    with pytest.raises(ValueError, match="offset has 3 rows"):
        ff.forward_select(X, Y["poisson"], family="poisson", offset=np.ones(3))
    with pytest.raises(ValueError, match="offset is too large"):
        ff.forward_select(X, Y["poisson"], family="poisson", offset=1e4, intercept=False)
    with pytest.raises(ValueError, match="column 4 of X"):
        ff.forward_select(np.where(np.arange(12) == 4, np.inf, X), TEXT, family="binomial", size=0)
    with pytest.raises(ValueError, match="predict needs one too"):
        ff.forward_select(X, Y["poisson"], family="poisson", offset=X[:, 0]).predict(X)


@pytest.mark.parametrize("family", Y)
def test_rows_with_gaps_are_dropped(family):
    gappy, y, offset = X.copy(), (TEXT.astype(object) if family == "binomial" else Y[family].copy()), X[:, 5] / 3
    gappy[0, 1], y[1], offset[2] = np.nan, None, np.nan
    fit = ff.forward_select(gappy, y, family=family, offset=offset, missing="drop")
    assert fit.n_dropped == 3
    assert_allclose(fit.coef, ff.forward_select(X[3:], Y[family][3:], family=family, offset=offset[3:]).coef)


def test_separation_ends_the_path_with_a_model_that_predicts():
    rng = np.random.default_rng(0)
    wide, y = rng.normal(size=(60, 500)), rng.random(60) < 0.5
    for select in ff.forward_select, ff.stepwise_select:
        fit = select(wide, y, family="binomial", criterion="aic")
        assert (fit.stop_reason, fit.deviance[-1]) == ("separation", 0)
        assert_allclose(fit.predict(wide), y, atol=1e-5)
        assert "separates" in repr(fit)
        assert "separates" in fit.summary()
    wide = rng.normal(size=(2000, 10))
    time = np.exp(-wide[:, 7])
    fit = ff.forward_select(wide, np.column_stack([time, wide[:, 0] < 1]), family="cox", size=5)
    assert (fit.stop_reason, fit.names) == ("separation", ["x7"])
    assert np.isfinite(fit.predict(wide)).all()
    assert_array_equal(np.argsort(-fit.linear_predictor(wide)), np.argsort(time))


@pytest.mark.parametrize("family", Y)
def test_a_separated_level_does_not_end_the_path(family):
    y, marked = Y[family].copy(), X.copy()
    marked[:, 11] = np.arange(150) < 30
    y[:30] = [1, 0] if family == "cox" else 0
    moves, fits = naive.select(
        family, y, {f"x{j}": marked[:, [j]] for j in range(12)}, direction="both", criterion="aic"
    )
    fit = ff.stepwise_select(marked, y, family=family, criterion="aic")
    assert "x11" in fit.names[:-1]
    assert (fit.moves, fit.stop_reason) == (moves, "entry_rule")
    assert_allclose(fit.deviance, [each.deviance for each in fits], rtol=1e-8)


@pytest.mark.parametrize("family", Y)
def test_offsets_and_weights_in_large_units(family):
    plain = ff.forward_select(X, Y[family], family=family, size=3)
    shifted = ff.forward_select(
        X, Y[family], family=family, size=3, offset=np.full(150, 5000.0), weights=np.full(150, 1e9)
    )
    assert_allclose(shifted.coef, plain.coef, rtol=1e-7)
    # The model has to undo an offset that saturates every row.
    forced = ff.forward_select(X, Y[family], family=family, size=2, force=[0])
    undone = ff.forward_select(X, Y[family], family=family, size=2, force=[0], offset=60 * X[:, 0])
    assert_allclose(undone.coef + 60 * (np.arange(12) == 0), forced.coef, rtol=1e-6)


def test_least_squares_takes_an_offset():
    y, offset = Y["poisson"], X[:, 0] * 2
    expected = ff.forward_select(X, y - offset).predict(X) + offset
    assert_allclose(ff.forward_select(X, y, offset=offset).predict(X, offset=offset), expected)
    assert_allclose(ff.forward_select_many(X, y[:, None], offset=offset).predict(X, offset=offset)[:, 0], expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from older matplotlib
@pytest.mark.parametrize("family", Y)
def test_the_result(family, pyplot):
    fit = ff.forward_select(pd.DataFrame(X).add_prefix("<b>"), Y[family], family=family, p_enter=0.01)
    assert_allclose(fit.p_value, stats.chi2.sf(-np.diff(fit.deviance), 1))
    assert fit.p_value.max() <= 0.01 < fit.rejected.p_value
    assert_allclose(fit.at(2).predict(X), fit.predict_path(X)[:, 2])
    assert_allclose(fit.coef_path[[-1]].toarray()[0], fit.coef)
    assert fit.intercept_path[-1] == pytest.approx(fit.intercept)
    assert fit.summary().deviance == fit.deviance[-1] == fit.to_frame()["deviance"].iloc[-1]
    assert "<b>" not in fit._repr_html_() + fit.summary()._repr_html_()
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    assert "likelihood ratio" in fit.plot().get_ylabel()
    assert "deviance" in ff.forward_select(X, Y[family], family=family, criterion="cv", rng=0).plot().get_ylabel()
    assert ff.forward_select(X, Y[family], family=family, size=0).summary().deviance == fit.deviance[0]


def test_many_responses():
    counts = np.column_stack([Y["poisson"], Y["binomial"]])
    fits = ff.forward_select_many(X, counts, family="poisson", size=2)
    assert_allclose(fits.predict(X).T, [ff.forward_select(X, y, family="poisson", size=2).predict(X) for y in counts.T])
    with pytest.raises(ValueError, match="call forward_select for each"):
        ff.forward_select_many(X, Y["cox"], family="cox")


def test_far_tails_keep_their_logs():
    statistics = np.array([0.01, 30, 1500, 1e6])
    assert_allclose(log_chi_square_tail(statistics, 1), np.log(2) + stats.norm.logsf(np.sqrt(statistics)))
    assert_allclose(log_chi_square_tail(statistics, 4), np.log1p(statistics / 2) - statistics / 2)


@pytest.mark.parametrize("family", Y)
def test_made_responses_follow_their_coefficients(family):
    tall = ff.make_design(20_000, 3, rng=0)
    y, beta = ff.make_response(tall, 2, 0.5, rng=0, family=family)
    assert_allclose(ff.forward_select(tall, y, family=family).coef * tall.std(axis=0), beta, atol=0.05)


def test_least_squares_loads_no_family():
    code = "import sys, fastfwd as ff, fastfwd.sklearn; ff.forward_select, ff.stepwise_select, ff.knockoff_filter\n"
    finish(start("-c", code + "assert not [name for name in sys.modules if 'fastfwd._families' in name]"))
