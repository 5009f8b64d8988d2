import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.ensemble import AdaBoostRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags

import fastfwd as ff
from fastfwd.sklearn import ForwardClassifier, ForwardRegressor, ForwardSelector, KnockoffSelector

pytestmark = pytest.mark.filterwarnings("ignore:No features were selected")
ESTIMATORS = [
    ForwardSelector(),
    ForwardSelector(size=2),
    ForwardRegressor(),
    ForwardRegressor(p_enter=0.2, force=[0]),
    KnockoffSelector(),
    KnockoffSelector(fdr=0.5, offset=0, random_state=0),
    ForwardClassifier(),
    ForwardClassifier(size=2),
]


@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_own_checks(estimator, check):
    if is_classifier(estimator) and "weight_equivalence" in check.func.__name__ and sklearn.__version__[:4] == "1.6.":
        pytest.skip("this release makes y binary in different ways for the two fits that it compares")
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", [ESTIMATORS[1], ESTIMATORS[5]], ids=["forward", "knockoff"])
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_scikit_learns_checks_of_names_and_output(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


def test_the_regressor_checks_column_names():
    estimator_checks.check_dataframe_column_names_consistency("ForwardRegressor", ForwardRegressor())


@pytest.mark.parametrize(
    ("estimator", "function"), [(ForwardRegressor(), ff.forward_select), (KnockoffSelector(), ff.knockoff_filter)]
)
def test_defaults_are_the_functions(estimator, function):
    parameters = {**inspect.signature(ff.stepwise_select).parameters, **inspect.signature(function).parameters}
    for name, value in estimator.get_params().items():
        default = parameters["rng" if name == "random_state" else name].default
        if name == "family" and value is None:  # the estimator's own, since the classifier shares the parameter
            value = estimator._families[0]
        assert value == ("forward" if name == "direction" else default)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 8)), columns=list("abcdefgh"), index=rng.permutation(120) + 5)
    return X, 3 * X["f"] - 2 * X["b"] + X["d"] + rng.normal(size=120) / 2


def test_the_regressor_is_least_squares_on_the_selection(data):
    X, y = data
    model = pickle.loads(pickle.dumps(ForwardRegressor().fit(X, y)))
    plain = LinearRegression().fit(X[["b", "d", "f"]], y)
    assert model.selected_.tolist() == [5, 1, 3]
    np.testing.assert_allclose(model.coef_[[1, 3, 5]], plain.coef_)
    np.testing.assert_allclose(model.intercept_, plain.intercept_)
    np.testing.assert_allclose(model.predict(X), plain.predict(X[["b", "d", "f"]]))


def test_grid_search_over_a_pipeline_carries_names(data):
    pipeline = make_pipeline(StandardScaler(), ForwardSelector(force="h"), LinearRegression())
    grid = {"forwardselector__size": [1, 2, 3]}
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=KFold(3), error_score="raise")
    best = search.fit(*data).best_estimator_
    assert best[:-1].get_feature_names_out().tolist() == best[-1].feature_names_in_.tolist() == list("bdfh")
    assert best[1].selection_.names == ["f", "b", "d"]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_categorical_column_is_one_term_and_keeps_its_type(data, library):
    X, y = data
    X["shop"] = np.resize(["north", "south", "east"], len(X))
    X["c"] = np.nan
    y = (y + 9 * (X["shop"] == "east")).to_numpy()
    X = pl.DataFrame(X.to_dict("list")) if library == "polars" else X
    kept = ForwardSelector(2, exclude="c").set_output(transform=library).fit_transform(X, y)
    assert kept.equals(X[["f", "shop"]])
    assert ForwardSelector(1, exclude=["c", "shop"]).fit_transform(X, y).dtype == np.float64
    predicted = ForwardRegressor(exclude="c").fit(X, y).predict(X)
    np.testing.assert_array_equal(predicted, ff.forward_select(X, y, exclude="c").predict(X))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_output_in_any_library_keeps_each_columns_type(make, library):
    columns = {"a": np.linspace(0, 1, 30), "n": np.arange(30) % 4, "g": ["u", "v", "w"] * 10}
    selector = ForwardSelector(0, force=list(columns)).set_output(transform=library)
    kept = selector.fit_transform(make(columns), np.arange(30.0))
    assert isinstance(kept, pd.DataFrame if library == "pandas" else pl.DataFrame)
    assert [kept[name].to_numpy().dtype for name in "an"] == [np.float64, np.int64]
    assert kept["g"].to_list() == columns["g"]


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize(
    ("form", "junk"),
    [
        *((form, np.nan) for form in [pd.DataFrame, pl.DataFrame, np.array, sparse.csr_array]),
        (lambda rows: np.array(rows, dtype=object), "text"),
    ],
)
def test_an_excluded_column_is_never_checked(data, form, junk, size):
    values, y = data[0]["f"].to_numpy(), data[1].to_numpy()
    rows = np.array([[value, junk] for value in values], dtype=object if junk == "text" else float)
    X = form(rows)
    kept = ForwardSelector(size, exclude=1).fit_transform(X, y)
    np.testing.assert_array_equal(kept.toarray() if sparse.issparse(kept) else kept, values[:, None][:, :size])
    expected = ff.forward_select(values[:, None], y, size=size).predict(values[:, None])
    np.testing.assert_allclose(ForwardRegressor(size, exclude=1).fit(X, y).predict(X), expected)


def test_the_regressor_reads_only_the_models_columns(data):
    X, y = data
    X["town"] = ["rare", *np.resize(["p", "q"], len(X) - 1)]
    search = GridSearchCV(ForwardRegressor(), {"size": [1, 2, 3]}, error_score="raise").fit(X, y)
    assert search.best_params_ == {"size": 3}
    changed = X.assign(a=np.nan, town=None, when=pd.Timestamp(0))
    np.testing.assert_array_equal(search.predict(changed), search.predict(X))


def test_gaps_in_a_new_array_are_named_by_column(data):
    X, y = (part.to_numpy() for part in data)
    gaps = np.where(np.isin(np.arange(8), [1, 5]), np.nan, X)
    for call in [ForwardRegressor().fit(X, y).predict, ForwardSelector().fit(X, y).transform]:
        with pytest.raises(ValueError, match=r"(?s)column 1 of X has 120 missing.*column 5 of X"):
            call(gaps)


def test_a_stored_index_is_no_feature(data):
    X, y = data
    table = pa.Table.from_pandas(X)
    selector = ForwardSelector().fit(table, y)
    assert selector.support_.shape == (8,)
    np.testing.assert_array_equal(selector.transform(table), X[["b", "d", "f"]])
    np.testing.assert_allclose(ForwardRegressor().fit(table, y).predict(table), ff.forward_select(X, y).predict(X))


def test_tools_that_pair_coefficients_with_columns_see_a_factor_as_one_column(data):
    X, y = data
    X.insert(0, "shop", np.resize(["east", "north", "south"], len(X)))
    y = y + 4 * (X["shop"] == "north") - 2 * (X["shop"] == "south")
    chosen = SelectFromModel(ForwardRegressor(), threshold=1.5).fit(X, y)
    assert chosen.get_feature_names_out().tolist() == ["shop", "b", "f"]
    np.testing.assert_allclose(chosen.estimator_.feature_importances_, [6, 0, 2, 0, 1, 0, 3, 0, 0], atol=0.25)
    with pytest.raises(AttributeError, match=r"factor 'shop'.*selection_\.coef"):
        _ = chosen.estimator_.coef_


@pytest.mark.parametrize("rule", [{}, {"p_enter": 0.3}, {"f_enter": 1.0}, {"criterion": "aic"}])
def test_weights_equal_repeated_rows(data, rule):
    X, y = (part.to_numpy() for part in data)
    counts = np.random.default_rng(1).integers(0, 5, len(y))
    weighted = ForwardRegressor(**rule).fit(X, y, sample_weight=counts).selection_
    repeated = ff.forward_select(X.repeat(counts, axis=0), y.repeat(counts), **rule)
    np.testing.assert_array_equal(weighted.selected, repeated.selected)
    for field in ["f", "p_value", "coef", "bic"]:
        np.testing.assert_allclose(getattr(weighted, field), getattr(repeated, field), rtol=1e-8)


def test_weights_that_sum_to_one_do_not_empty_the_model(data):
    X, y = data
    weights = np.random.default_rng(1).dirichlet(np.full(len(y), 5))
    fitted = ForwardRegressor().fit(X, y, sample_weight=weights).selection_
    np.testing.assert_allclose(fitted.f, ff.forward_select(X, y, weights=weights).f)
    assert AdaBoostRegressor(ForwardRegressor(), n_estimators=3, random_state=0).fit(X, y).score(X, y) > 0.95


def test_sparse_input_stays_sparse(data):
    X, y = (part.to_numpy() for part in data)
    kept = ForwardSelector().fit_transform(sparse.csr_array(X), y)
    np.testing.assert_array_equal(kept.toarray(), X[:, [1, 3, 5]])


def test_data_that_would_be_misread_is_refused(data):
    X, y = data
    with pytest.raises(ValueError, match="index of y differs"):
        ForwardRegressor().fit(X, y.sort_index())
    with pytest.raises(ValueError, match="index of y differs"):
        ForwardSelector().fit(X, y.sort_index().to_frame())
    with pytest.raises(ValueError, match="masked"):
        ForwardRegressor().fit(np.ma.masked_greater(X.to_numpy(), 2), y)


def test_the_knockoff_selector_is_the_filter():
    X = pd.DataFrame(ff.make_design(300, 40, rng=0)).add_prefix("v")
    y, _ = ff.make_response(X, 15, 1.0, rng=0)
    selector = KnockoffSelector(fdr=0.2, n_copies=2, random_state=3).set_output(transform="pandas")
    expected = ff.knockoff_filter(X, y, fdr=0.2, n_copies=2, rng=3)
    assert len(expected.selected) >= 15
    assert clone(selector).fit_transform(X, y).equals(X[expected.names])
    first, second = (KnockoffSelector(random_state=np.random.RandomState(1)).fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(first.result_.W, second.result_.W)


def test_the_classifier_is_logistic_regression_on_its_columns():
    X = pd.DataFrame(ff.make_design(300, 20, rng=0)).add_prefix("v")
    y = pd.Series(np.where(ff.make_response(X, 3, 1.0, rng=0, family="binomial")[0], "sick", "well"))
    model = ForwardClassifier().fit(X, y.astype(pd.CategoricalDtype(["well", "sick"])))
    chosen = X.iloc[:, model.selected_]
    expected = LogisticRegression(C=1e12, tol=1e-10).fit(chosen, y)
    assert sorted(model.selected_) == [0, 1, 2]
    assert model.classes_.tolist() == ["sick", "well"]
    assert np.allclose(model.coef_[:, model.selected_], expected.coef_, atol=1e-5)
    assert np.allclose(model.predict_proba(X), expected.predict_proba(chosen), atol=1e-5)
    assert model.predict(X).tolist() == expected.predict(chosen).tolist()
    assert ForwardClassifier(missing="drop").fit(X, y.where(y.index > 4)).selection_.n_dropped == 5


def test_the_other_estimators_take_a_family():
    X = ff.make_design(300, 20, rng=0)
    counts, survival = (ff.make_response(X, 3, 0.7, rng=0, family=family)[0] for family in ("poisson", "cox"))
    expected = ff.forward_select(X, counts, family="poisson").predict(X)
    assert np.array_equal(ForwardRegressor(family="poisson").fit(X, counts).predict(X), expected)
    assert ForwardSelector(3, family="cox").fit(X, survival).get_support(indices=True).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="family must be one of 'gaussian', 'poisson'"):
        ForwardRegressor(family="cox").fit(X, survival)


DECLARED_ORDERS = {
    "pandas": lambda labels, order: pd.Series(pd.Categorical(labels, order), name="y"),
    "polars": lambda labels, order: pl.Series("y", labels, pl.Enum(order)),
    "arrow": lambda labels, order: pa.chunked_array([pa.array(pd.Categorical(labels, order, ordered=True))]),
}
DECLARED_ORDERS["pandas on arrow"] = lambda *given: DECLARED_ORDERS["arrow"](*given).to_pandas(
    types_mapper=pd.ArrowDtype
)


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize("library", DECLARED_ORDERS)
def test_classes_are_sorted_whatever_order_is_declared(library, is_frame):
    X = ff.make_design(200, 4, rng=0)
    labels = np.where(ff.make_response(X, 2, 2.0, rng=0, family="binomial")[0], "well", "ill")
    y = DECLARED_ORDERS[library](labels.tolist(), ["well", "ill"])
    if is_frame:
        y = pa.table({"y": y}) if library == "arrow" else y.to_frame()
    fit = ForwardClassifier().fit(X, y)
    assert fit.classes_.tolist() == ["ill", "well"]
    np.testing.assert_array_equal(fit.predict_proba(X), ForwardClassifier().fit(X, labels).predict_proba(X))


@pytest.mark.parametrize("kind", [ForwardRegressor, ForwardSelector, KnockoffSelector])
def test_tags_say_that_counts_cannot_be_negative(kind):
    assert get_tags(kind(family="poisson")).target_tags.positive_only
    assert not get_tags(kind()).target_tags.positive_only


def test_an_array_may_keep_its_gaps_when_they_are_dropped():
    X = ff.make_design(200, 30, rng=0)
    y = ff.make_response(X, 12, 1.0, rng=0)[0]
    X[3, 0] = X[4, 29] = np.nan
    for selector in ForwardSelector(missing="drop"), KnockoffSelector(missing="drop", random_state=0):
        np.testing.assert_array_equal(selector.fit_transform(X, y), X[:, selector.support_])
        assert get_tags(selector).input_tags.allow_nan
    fit = ForwardRegressor(size=12, missing="drop").fit(X, y)
    np.testing.assert_allclose(fit.predict(X[4:]), X[4:, :12] @ fit.coef_[:12] + fit.intercept_)
    with pytest.raises(ValueError, match="row 3"):
        fit.predict(X)
