"""Standard errors, the summary, the whole path's coefficients, covariates and dropped rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastfwd as ff
from fastfwd.sklearn import ForwardRegressor, ForwardSelector

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": rng.normal(size=90) + 7, "g": list("uvw") * 30, "b": rng.normal(size=90), "c": rng.normal(size=90)}
    )
    return X, (2 * X["a"] + 3 * (X["g"] == "v") - X["b"] + rng.normal(size=90)).rename("y")


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("select", [ff.forward_select, ff.stepwise_select])
def test_standard_errors_and_the_summary_are_those_of_weighted_least_squares(data, select, intercept):
    X, y, weights = data[0][["a", "b", "c"]], data[1], np.arange(90) % 4 * 2.5
    fit = select(X, y, p_enter=0.05, weights=weights, intercept=intercept)
    A = np.column_stack([np.ones(90), X[fit.names]])[:, 1 - intercept :]
    df_resid = np.count_nonzero(weights) - A.shape[1]
    errors = np.sqrt(np.diag(np.linalg.inv(A.T * weights @ A)) * fit.rss[-1] / df_resid)
    assert fit.std_errors == pytest.approx(dict(zip(fit.names, errors[intercept:], strict=True)), rel=1e-10)
    summary = fit.summary()
    assert summary.adjusted_r_squared == pytest.approx(1 - fit.rss[-1] / df_resid / (fit.rss[0] / fit.df_resid[0]))
    for text in (repr(summary), summary._repr_html_()):
        assert all(f"{error:.6g}" in text for error in errors)
        assert "ignore the search" in text
        assert ("(intercept)" in text) == intercept


def test_labels_stay_plain_text_in_the_summary(data):
    fit = ff.forward_select(data[0].rename(columns={"a": "<b>$x$"}), data[1])
    assert "&lt;b&gt;$x$" in fit.summary()._repr_html_()


@pytest.mark.parametrize("options", [{"size": 4}, {"size": 0}, {"force": "c", "exclude": "b"}])
def test_the_path_holds_every_model(data, options):
    X, y = data
    fit = ff.forward_select(X, y, **options)
    models = [fit.at(k) for k in range(fit.n_steps + 1)]
    assert sparse.issparse(fit.coef_path)
    assert_allclose(fit.coef_path.toarray(), [model.coef for model in models], atol=1e-12)
    assert_allclose(fit.intercept_path, [model.intercept for model in models], atol=1e-11)
    assert_allclose(fit.predict_path(X), np.column_stack([model.predict(X) for model in models]))
    assert fit.moves == [f"+ {name}" for name in fit.names]


@pytest.mark.parametrize(
    "options", [{}, {"exclude": "c"}, {"interactions": True, "size": 2}, {"criterion": "cv", "rng": 0}]
)
def test_covariates_are_in_every_model_and_never_tested(data, options):
    X, y = data
    own, covariates = X[["c", "b"]], X[["g", "a"]]
    fit = ff.forward_select(own, y, covariates=covariates, **options)
    expected = ff.forward_select(X, y, force=["g", "a"], **options | {"interactions": False})
    assert (fit.names, fit.forced_names, fit.coef_names[:2]) == (expected.names, [], ["c", "b"])
    assert fit.coefficients == pytest.approx(expected.coefficients)
    assert fit.std_errors == pytest.approx(expected.std_errors)
    assert_allclose(fit.predict_path(own, covariates), expected.predict_path(X))
    assert_allclose(fit.coef_path.toarray()[-1], fit.coef)
    with pytest.raises(ValueError, match="fitted with covariates"):
        fit.predict(own)


def test_covariates_reach_stepwise_selection_and_many_responses(data):
    X, y = data[0][["b", "c"]].to_numpy(), data[1].to_numpy()
    age = data[0]["a"].to_numpy()
    fit, fits = (
        ff.stepwise_select(X, y, direction="backward", covariates=age),
        ff.forward_select_many(X, y[:, None], covariates=age),
    )
    assert (fit.moves, list(fit.coefficients)) == (["- x1"], ["covariate0", "x0"])
    assert_allclose(fits.predict(X, age)[:, 0], fit.predict(X, age))
    assert_allclose(fits.coef.toarray()[0], fit.coef)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_rows_with_gaps_are_dropped_once(data, make):
    X, y = data
    columns = {name: X[name].tolist() for name in X} | {"note": [None] * 90}
    columns["a"][3], columns["g"][5], columns["g"][6], columns["c"][3] = None, None, "", None
    y, weights, extra = y.to_numpy().copy(), np.ones(90), np.cos(np.arange(90))
    y[10], weights[11], extra[12] = np.nan, np.nan, np.nan
    options = {"exclude": "note", "weights": weights, "covariates": extra}
    with pytest.raises(ValueError, match='With missing="drop", 84 of the 90 rows would be left'):
        ff.forward_select(make(columns), y, **options)
    kept = np.setdiff1d(np.arange(90), [3, 5, 6, 10, 11, 12])
    expected = ff.forward_select(X.iloc[kept], y[kept], covariates=extra[kept])
    for select in (ff.forward_select, ff.stepwise_select):
        fit = select(make(columns), y, missing="drop", **options)
        assert (fit.n_dropped, "Dropped: 6 rows" in repr(fit)) == (6, True)
        assert fit.coefficients == pytest.approx(expected.coefficients)


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, np.ma.masked_invalid, sparse.csc_array, np.ndarray.tolist]
)
def test_gaps_in_arrays(data, form):
    X, y = data[0][["a", "b", "c"]].to_numpy().copy(), data[1].to_numpy()
    X[[0, 50], [2, 0]] = np.nan
    folds, kept = np.arange(90) % 3, np.isfinite(X).all(axis=1)
    fit = ff.forward_select(form(X), y, missing="drop", criterion="cv", folds=folds)
    assert_allclose(fit.cv_error, ff.forward_select(X[kept], y[kept], criterion="cv", folds=folds[kept]).cv_error)
    X[1, 1] = np.inf
    with pytest.raises(ValueError, match="infinite"):
        ff.forward_select(form(X).filled(np.inf) if form is np.ma.masked_invalid else form(X), y, missing="drop")


def test_dropping_every_row_is_refused(data):
    with pytest.raises(ValueError, match="leaves no rows"):
        ff.forward_select(data[0].assign(c=np.nan), data[1], missing="drop")


def test_the_estimators_take_the_options(data):
    X, y = data
    gappy = X.assign(b=X["b"].where(X.index != 4))
    selector = ForwardSelector(direction="backward", p_remove=0.01, missing="drop").fit(gappy, y)
    assert (selector.get_feature_names_out().tolist(), selector.selection_.moves) == (["a", "g", "b"], ["- c"])
    regressor = ForwardRegressor(criterion="cv", folds=4, random_state=0, interactions=True).fit(X, y * X["b"])
    expected = ff.forward_select(X, y * X["b"], criterion="cv", folds=4, rng=0, interactions=True)
    assert_allclose(regressor.predict(X), expected.predict(X))
    with pytest.raises(ValueError, match="f_remove needs direction"):
        ForwardSelector(f_remove=1).fit(X, y)
