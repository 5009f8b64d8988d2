import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff

FIELDS = ["selected", "forced", "rss", "f", "p_value", "df", "r_squared", "aic", "bic", "coef", "intercept"]


def assert_same(fit, other):
    assert (fit.names, fit.stop_reason) == (other.names, other.stop_reason)
    assert getattr(fit.rejected, "name", None) == getattr(other.rejected, "name", None)
    for field in FIELDS:
        assert_allclose(getattr(fit, field), getattr(other, field), rtol=1e-8, atol=1e-12, err_msg=field)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.normal(size=90),
            "site": ["north", "south", "east"] * 30,
            "dose": rng.normal(size=90),
            "noise": rng.normal(size=90),
            "coin": rng.choice(["h", "t"], 90),
        }
    )
    return X, 3 * X["age"] + 2 * (X["site"] == "south") + 0.5 * X["dose"] + 0.5 * rng.normal(size=90)


def test_a_result_is_a_frozen_dataclass_that_pickles(table):
    fit = ff.forward_select(*table, force="noise")
    assert dataclasses.is_dataclass(fit)
    for field in ["selected", "stop_reason"]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(fit, field, None)
    restored = pickle.loads(pickle.dumps(fit))
    assert_same(restored, fit)
    assert_array_equal(restored.predict(table[0]), fit.predict(table[0]))


@pytest.mark.parametrize("call", [ff.forward_select, ff.forward_select_many, ff.score_candidates])
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: pd.DataFrame(X, copy=False)])
def test_a_result_holds_no_reference_to_the_data(call, wrap):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 40)), rng.normal(size=(2000, 1))
    references = [weakref.ref(X), weakref.ref(y)]
    result = call(wrap(X), y)
    del X, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert len(pickle.dumps(result)) < 16_000


def test_changing_a_field_in_place_does_not_change_the_model(table):
    X, y = table[0][["age", "dose", "noise"]].to_numpy(), table[1]
    fit = ff.forward_select(X, y, size=3)
    fit.selected[:] = fit.rss[:] = fit.coef[:] = 0
    assert_array_equal(fit.predict(X), ff.forward_select(X, y, size=3).predict(X))
    assert_same(fit.at(2), ff.forward_select(X, y, size=2))


@pytest.mark.parametrize("options", [{}, {"force": "noise"}, {"exclude": "site"}, {"intercept": False}])
def test_at_gives_the_fit_of_that_size(table, options):
    fit = ff.forward_select(*table, p_enter=0.5, **options)
    for k in range(fit.n_steps):
        assert_same(fit.at(k), ff.forward_select(*table, size=k, **options))
    assert fit.at(fit.n_steps) is fit
    for k in (-1, fit.n_steps + 1):
        with pytest.raises(ValueError, match="k must be at"):
            fit.at(k)


def test_factor_coefficients_are_contrasts_with_the_first_level(table):
    X, y = table
    fit = ff.forward_select(X, y)
    assert (fit.names, fit.selected.tolist(), fit.df.tolist()) == (["age", "site", "dose"], [0, 1, 2], [1, 2, 1])
    assert fit.coef_names == ["age", "site[north]", "site[south]", "dose", "noise", "coin[t]"]
    matrix = np.column_stack([np.ones(90), X["age"], X["site"] == "north", X["site"] == "south", X["dose"]])
    expected, rss, *_ = np.linalg.lstsq(matrix, y)
    assert_allclose([fit.intercept, *fit.coef], [*expected, 0, 0])
    assert list(fit.coefficients) == fit.coef_names[:4]
    assert fit.aic[-1] == pytest.approx(90 * np.log(rss[0] / 90) + 2 * 5)
    assert fit.r_squared[-1] == pytest.approx(1 - rss[0] / (90 * np.var(y)))


def test_terms_of_different_widths_are_ranked_where_p_values_underflow():
    rng = np.random.default_rng(0)
    codes = rng.integers(10, size=20_000)
    X = pd.DataFrame({"x": codes + rng.normal(size=20_000), "g": pd.Categorical(codes)})
    y = codes + rng.normal(size=20_000)
    scores = ff.score_candidates(X, y)
    assert scores.f[0] > scores.f[1]
    assert scores.p_value.tolist() == [0, 0]
    assert ff.forward_select(X, y, size=1).names == ["g"]


@pytest.mark.parametrize(
    "groups",
    [
        {"pair": ["age", "dose"]},
        [["age", 2]],
        ["pair", None, "pair", None, None],
        pd.Series({"coin": None, "dose": "pair", "noise": None, "site": None, "age": "pair"}),
    ],
)
def test_each_way_to_give_groups(table, groups):
    fit = ff.forward_select(*table, groups=groups)
    assert fit.names[0] in ("pair", "age+dose")
    assert (fit.terms, fit.selected.tolist(), fit.df.tolist()) == ([(0, 2), (1,)], [0, 2, 1], [2, 2])


def test_force_and_exclude_take_labels_positions_and_groups(table):
    fit = ff.forward_select(*table, force=["noise", 1], exclude="age", size=1)
    assert (fit.forced.tolist(), fit.forced_names, fit.names) == ([3, 1], ["noise", "site"], ["dose"])
    assert fit.columns.tolist() == [1, 2, 3]
    groups = {"pair": ["age", "dose"]}
    assert ff.forward_select(*table, groups=groups, force="pair").forced_names == ["age", "dose"]
    for option in ("force", "exclude"):
        fit = ff.forward_select(*table, groups=groups, size=2, **{option: "dose"})
        assert (fit.names, fit.terms, fit.df.tolist()) == (["pair", "site"], [(0,), (1,)], [1, 2])


def test_excluded_columns_are_never_read(table):
    X, y = table
    junk = {
        "id": range(90),
        "name": [f"n{i}" for i in range(90)],
        "day": pd.date_range("2024", periods=90),
        "gaps": np.nan,
    }
    fit = ff.forward_select(X.assign(**junk), y, exclude=list(junk))
    assert_array_equal(fit.predict(X.assign(**junk)), ff.forward_select(X, y).predict(X))
    assert_array_equal(fit.predict(X), fit.predict(X.assign(**junk)))


@pytest.mark.parametrize(
    "labels",
    [
        [4, 3, 2, 1, 0],
        [2020, 0.5, "a", None, (1, 2)],
        ["âge", "地点", "$x$", "<b>", ""],
        pd.MultiIndex.from_product([["a"], range(5)]),
    ],
)
def test_labels_of_any_kind_come_back_as_they_were(table, labels):
    X, y = table
    renamed = X.set_axis(pd.Index(labels, dtype=object) if isinstance(labels, list) else labels, axis=1)
    fit = ff.forward_select(renamed, y, force=labels[0])
    assert (fit.forced.tolist(), fit.names) == ([0], [labels[1], labels[2]])
    assert_allclose(fit.predict(renamed.iloc[:, ::-1]), ff.forward_select(X, y).predict(X))
    assert str(fit.names[0]) in repr(fit)
    assert fit.to_frame()["term"].tolist() == fit.names


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_every_library_gives_the_same_fit_and_predicts_for_the_others(table, convert):
    X, y = table
    fit, other = ff.forward_select(X, y), ff.forward_select(convert(X), y.to_numpy())
    assert_same(other, fit)
    rows = X.iloc[[4, 1], ::-1].reset_index(drop=True)
    assert_allclose(fit.predict(convert(rows)), fit.predict(X)[[4, 1]])
    assert_allclose(other.predict(rows.astype({"site": "category"})), fit.predict(X)[[4, 1]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(site="west"), "column 'site' of X has the level 'west', which was not there at the fit"),
        (lambda X: X.assign(site="west", dose=np.inf), "(?s)'dose' of X has 90 infinite.*'site' of X has the level"),
        (lambda X: pd.concat([X, X["dose"]], axis=1), "'dose' appears 2 times"),
        (lambda X: X.iloc[0], r"is a series; pass a data frame, such as frame\[i : i \+ 1\]"),
        (lambda X: X.drop(columns="dose"), "X has no column 'dose'"),
        (lambda X: X.assign(dose=np.nan), "column 'dose' of X has 90 missing values"),
        (lambda X: X.assign(site=None), "column 'site' of X has 90 missing values"),
        (lambda X: X.assign(dose="high"), "column 'dose' of X .* must hold numbers"),
        (lambda X: np.zeros((2, 5)), "X must be a data frame, since the model has the categorical column 'site'"),
        (lambda X: np.zeros((2, 6)), "X has 6 columns, but the model was fitted on 5"),
    ],
)
def test_predict_refuses_what_the_fit_did_not_see(table, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ff.forward_select(*table).predict(change(table[0]))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas])
@pytest.mark.parametrize("junk", ["edge", None, np.inf, pd.Timestamp(0), [[1, 2]] * 90])
def test_predict_reads_only_the_models_columns(table, convert, junk):
    X, y = table
    fit = ff.forward_select(X, y)
    assert_allclose(fit.predict(convert(X.assign(coin=junk, noise=junk, extra=junk))), fit.predict(X))


def test_predict_needs_no_more_than_the_models_columns(table):
    X, y = table
    fit = ff.forward_select(X, y)
    assert_allclose(fit.predict(pd.concat([X, X["noise"]], axis=1)), fit.predict(X))
    assert_allclose(fit.at(0).predict(X[[]]), np.full(90, y.mean()))


def test_predict_reads_only_the_models_columns_of_an_array(table):
    X, y = table[0][["noise", "dose"]].to_numpy(), table[1]
    fit = ff.forward_select(X, y, size=1)
    rows = [["text", dose] for dose in X[:, 1]]
    for given in [rows, np.array(rows, dtype=object), np.ma.array(X, mask=[[True, False]] * 90)]:
        assert_allclose(fit.predict(given), fit.predict(X))


def test_predict_reads_untidy_text_as_the_fit_did(table):
    X, y = table
    padded = X.assign(site=" " + X["site"])
    assert_array_equal(ff.forward_select(padded, y).predict(padded), ff.forward_select(X, y).predict(X))


def test_a_level_seen_only_with_zero_weight_is_not_in_the_fit(table):
    X, y = table
    kept = X["site"] != "east"
    fit = ff.forward_select(X, y, weights=kept)
    assert_same(fit, ff.forward_select(X[kept], y[kept]))
    with pytest.raises(ValueError, match="level 'east'"):
        fit.predict(X)


def test_frames_and_arrays_are_matched_by_position(table):
    X, y = table[0][["noise", "dose", "age"]], table[1]
    expected = ff.forward_select(X, y).predict(X)
    assert_allclose(ff.forward_select(X, y).predict(X.to_numpy()), expected)
    assert_allclose(ff.forward_select(X.to_numpy(), y).predict(X), expected)
    with pytest.raises(ValueError, match="column 1 of X has 1 missing value"):
        ff.forward_select(X, y).predict([[0, np.nan, 0]])


def test_the_step_table_shows_the_steps_the_rejected_candidate_and_the_reason(table):
    fit = ff.forward_select(*table, f_enter=4, force="coin")
    lines = str(fit).splitlines()
    assert lines[:2] == ["Forward selection by F >= 4; 90 rows, 4 candidates", "Forced: coin"]
    assert lines[3].split() == ["step", "term", "df", "RSS", "F", "p", "R-squared", "AIC", "BIC"]
    step, term, *numbers = lines[6].split()
    assert (step, term) == ("2", "site")
    expected = [2, fit.rss[2], fit.f[1], fit.p_value[1], fit.r_squared[2], fit.aic[2], fit.bic[2]]
    assert_allclose(np.array(numbers, float), expected, rtol=0.05)
    assert lines[-3].startswith("Rejected: noise")
    assert "entry_rule" in lines[-2]
    assert "not tests of the final model" in lines[-1]


def test_a_long_table_is_shortened_and_labels_stay_plain_text():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 100)), columns=[f"<i>\x1b\n{j}" for j in range(100)])
    fit = ff.forward_select(X, rng.normal(size=200), size=99, force=0)
    assert len(str(fit).splitlines()) < 70
    assert "\x1b" not in str(fit)
    assert "<i>" not in fit._repr_html_()
    assert "&lt;i&gt;" in fit._repr_html_()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_step_table_as_a_frame(table, library):
    fit = ff.forward_select(*table)
    frame = fit.to_frame(library)
    assert list(frame["term"]) == fit.names
    assert_array_equal(frame["rss"], fit.rss[1:])
    assert_array_equal(frame["p_value"], fit.p_value)
    assert len(fit.at(0).to_frame(library)) == 0


def test_candidate_scores_print_the_best_first(table):
    lines = str(ff.score_candidates(*table, model=["age"])).splitlines()
    assert "4 eligible additions" in lines[0]
    assert [line.split()[0] for line in lines[3:5]] == ["site", "dose"]


@pytest.mark.parametrize("rule", [{}, {"f_enter": 4}, {"p_enter": 0.01}, {"size": 2}, {"f_enter": 1e9}])
def test_the_plot_draws_each_score_against_its_cutoff(table, pyplot, rule):
    fit = ff.forward_select(*table, **rule)
    ax = fit.plot()
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert_allclose(lines.get("entered", []), fit.f)
    assert ("needed to enter" in lines) == ("size" not in rule)
    if fit.rejected:
        needed = lines["needed to enter"][::2]
        assert np.all(fit.f >= needed[:-1])
        assert fit.rejected.f < needed[-1]
        assert ax.get_xticklabels()[-1].get_text() == fit.rejected.name


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 6},
        {"f_enter": 6.0, "max_size": 30, "force": [9], "exclude": [0]},
        {"p_enter": 0.01, "intercept": False, "weights": np.arange(50) % 3},
        {"size": 4, "groups": [[1, 2, 3]]},
    ],
)
@pytest.mark.parametrize(("p", "m", "n_threads"), [(12, 40, 1), (200, 40, 2), (3000, 4, 2)])
def test_many_responses_give_the_single_calls_results(options, p, m, n_threads):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, p))
    Y = X[:, :4] @ rng.normal(size=(4, m)) + rng.normal(size=(50, m))
    Y[:, 1] = 2.0
    fits = ff.forward_select_many(X, Y, n_threads=n_threads, **options)
    assert len(fits) == m
    for fit, y in zip(fits, Y.T, strict=True):
        assert_same(fit, ff.forward_select(X, y, **options))


@pytest.mark.parametrize("exclude", [(), "site"])
def test_many_results_are_a_sequence_that_pickles(table, exclude):
    X, y = table
    fits = ff.forward_select_many(X, pd.DataFrame({"a": y, "b": -y, "c": X["noise"]}), exclude=exclude)
    restored = pickle.loads(pickle.dumps(fits))
    assert restored[-1].names == ["noise"]
    assert [fit.names[0] for fit in restored[::-1]] == ["noise", "age", "age"]
    assert "3 responses" in repr(fits)
    with pytest.raises(IndexError):
        fits[3]
