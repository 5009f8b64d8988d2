"""Inputs that break other libraries."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastfwd as ff
from fastfwd._greedy.terms import paths as term_paths
from tests.sparse_route import kept_sparse

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 100, size=(60, 8)).astype(float)
    return X, X[:, 3] - 0.5 * X[:, 6] + 10 * rng.normal(size=60)


@pytest.fixture(params=["columns", "terms", "compressed terms"])
def route(request, monkeypatch):
    """Options that leave the answer alone, but send the search down each of its routes."""
    if request.param == "compressed terms":
        monkeypatch.setattr(term_paths, "_COMPRESSED_ELEMENTS", 0)
    return {} if request.param == "columns" else {"groups": [[4, 5]]}


@pytest.mark.parametrize("rule", [{"f_enter": 0}, {"p_enter": 1}, {"criterion": "aic"}, {"size": 1000}])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_loose_rule_on_wide_data_ends_with_one_residual_df(rule, intercept):
    rng = np.random.default_rng(0)
    fit = ff.forward_select(rng.normal(size=(10, 30)), rng.normal(size=10), intercept=intercept, **rule)
    assert (fit.stop_reason, fit.n_steps, fit.df_resid[-1]) == ("no_residual_df", 9 - intercept, 1)
    assert np.isfinite(fit.f).all()


@pytest.mark.parametrize("rule", [{}, {"f_enter": 4}, {"p_enter": 0.05}, {"size": 5}])
def test_a_perfect_fit_ends_the_path(data, route, rule):
    X, _ = data
    y = 1 + 2 * X[:, 3] - X[:, 6]
    fit = ff.forward_select(X, y, **rule, **route)
    assert (fit.selected.tolist(), fit.stop_reason) == ([3, 6], "perfect_fit")
    assert fit.rss[-1] < 1e-26 * fit.rss[0]
    assert_allclose(fit.predict(X), y, atol=1e-10)
    assert "perfect_fit" in repr(fit)


def test_the_first_stop_reason_that_applies_is_given():
    X = np.array([[1.0, 0], [2, 1], [4, 0], [8, 3]])
    exact, noisy = X @ [1.0, 1.0], np.array([1.0, 3, 2, 9])
    assert ff.forward_select(X, exact, size=2).stop_reason == "size"
    assert ff.forward_select(X, exact, f_enter=0, max_size=2).stop_reason == "max_size"
    assert ff.forward_select(X, exact, f_enter=0).stop_reason == "perfect_fit"
    assert ff.forward_select(X, noisy, f_enter=0).stop_reason == "no_residual_df"
    assert ff.forward_select(X[:, :1], noisy, f_enter=0).stop_reason == "no_candidates"
    assert ff.forward_select(X, np.ones(4), size=0).stop_reason == "size"


@pytest.mark.parametrize(("n", "reason"), [(1, "perfect_fit"), (2, "no_residual_df")])
@pytest.mark.parametrize("rule", [{}, {"p_enter": 0.5}, {"size": 1}])
def test_one_or_two_rows_give_the_empty_model(data, route, n, reason, rule):
    X, y = data
    fit = ff.forward_select(X[:n], y[:n], **rule, **route)
    assert (fit.n_steps, fit.stop_reason) == (0, reason)
    assert_allclose(fit.predict(X), y[:n].mean())
    assert reason in repr(fit)


def test_the_larger_f_wins_when_both_p_values_underflow(route):
    rng = np.random.default_rng(0)
    y = rng.normal(size=5000)
    X = y[:, None] + rng.normal(size=(5000, 6)) * [0.2, 0.1, 0.3, 0.3, 0.3, 0.3]
    assert_array_equal(ff.score_candidates(X, y).p_value, 0)
    fit = ff.forward_select(X, y, p_enter=1e-300, max_size=1, **route)
    assert fit.selected.tolist() == [1]
    assert -np.inf < fit.log_p_value[0] < -10_000


def test_copies_and_sums_of_columns_are_skipped_and_names_stay_right(data):
    X, y = data
    frame = pd.DataFrame({"a": X[:, 3], "copy": X[:, 3], "b": X[:, 6], "sum": X[:, 3] + X[:, 6], "c": X[:, 0]})
    fit = ff.forward_select(frame, y, size=5)
    assert (fit.n_steps, fit.stop_reason, fit.names[0]) == (3, "no_candidates", "a")
    expected = np.linalg.lstsq(np.column_stack([np.ones(60), frame[fit.names]]), y)[0]
    assert fit.coefficients == pytest.approx(dict(zip(fit.names, expected[1:], strict=True)))
    assert dict(zip(fit.coef_names, fit.coef, strict=True)) == dict.fromkeys(frame, 0) | fit.coefficients


@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 + 0.1, 1e300])
def test_a_constant_column_never_enters(data, route, value):
    X, y = data
    X[:, 0] = value
    fit = ff.forward_select(X, y, size=100, **route)
    assert (sorted(fit.selected), fit.stop_reason) == (list(range(1, 8)), "no_candidates")
    assert np.isnan(ff.score_candidates(X, y).f[0])


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e100, 0), (1e-100, 0), (1e200, 0), (-1, -1e12)])
def test_units_and_offsets_of_columns_change_nothing(data, route, scale, offset):
    X, y = data
    moved = X.copy()
    moved[:, 3:5] = X[:, 3:5] * scale + offset
    plain, fit = (ff.forward_select(values, y, size=7, **route) for values in (X, moved))
    assert_array_equal(fit.selected, plain.selected)
    assert_allclose(fit.f, plain.f, rtol=1e-9)
    assert_allclose(fit.coef[3:5] * scale, plain.coef[3:5], rtol=1e-10)
    assert_allclose(fit.predict(moved), plain.predict(X), rtol=0, atol=1e-10)
    assert_allclose(ff.score_candidates(moved, y, [3]).f, ff.score_candidates(X, y, [3]).f, rtol=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_response_whose_squares_leave_the_float_range(data, route, scale):
    X, y = data
    plain, fit = ff.forward_select(X, y, **route), ff.forward_select(X, y * scale, **route)
    assert_allclose(fit.f, plain.f, rtol=1e-10)
    assert_allclose(fit.coef / scale, plain.coef, rtol=1e-10)
    assert_allclose(np.diff(fit.bic), np.diff(plain.bic), rtol=1e-8)
    assert "x3" in repr(fit)


def test_an_empty_model_still_predicts(data, route):
    X, y = data
    fit = ff.forward_select(X, y, f_enter=1e6, **route)
    assert (fit.names, fit.stop_reason, fit.rejected.index) == ([], "entry_rule", 3)
    assert_array_equal(fit.coef, np.zeros(8))
    assert_allclose(fit.predict(X), y.mean())
    assert X[:, fit.selected].shape == (60, 0)


def test_a_constant_response_gives_the_empty_model(data, route):
    X, _ = data
    fit = ff.forward_select(X, np.full(60, 0.1), size=3, force=[1], **route)
    assert (fit.names, fit.stop_reason, fit.rss.tolist()) == ([], "perfect_fit", [0])
    assert_array_equal(fit.predict(X), 0.1)
    assert np.isnan(ff.score_candidates(X, np.full(60, 0.1)).f).all()
    assert ff.entry_order(X, np.full(60, 0.1)).size == 0


@pytest.mark.parametrize("option", ["force", "exclude"])
def test_no_candidate_at_all(data, option):
    X, y = data
    fit = ff.forward_select(X, y, **{option: range(8)})
    assert (fit.n_steps, fit.stop_reason) == (0, "no_candidates")
    assert np.count_nonzero(fit.coef) == (8 if option == "force" else 0)
    assert np.isnan(ff.score_candidates(X, y, **{"model" if option == "force" else option: range(8)}).f).all()


@pytest.mark.parametrize("n_responses", [1, 6, 300])
@pytest.mark.parametrize("rule", [{}, {"size": 2}])
@pytest.mark.parametrize("option", ["force", "exclude"])
def test_no_candidate_for_many_responses(data, option, rule, n_responses):
    X, y = data
    Y = y[:, None] + np.arange(n_responses)
    fits = ff.forward_select_many(X, Y, **rule, **{option: range(8)})
    assert {(fit.n_steps, fit.stop_reason) for fit in fits} == {(0, "no_candidates")}
    assert_allclose(fits[-1].predict(X), ff.forward_select(X, Y[:, -1], **{option: range(8)}).predict(X))


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    records = np.zeros(X.shape, [("pad", "i1"), ("value", "f8")])
    records["value"] = X
    return records["value"]


def with_repeated_entries(X):
    """A CSC matrix that stores each value in two halves, rows in reverse."""
    n, p = X.shape
    halves = np.vstack([X[::-1], X[::-1]]).T.ravel() / 2
    return sparse.csc_array((halves, np.tile(np.arange(n)[::-1], 2 * p), np.arange(p + 1) * 2 * n), X.shape)


FORMS = {
    **{
        name: (lambda X, name=name: X.astype(name))
        for name in ["i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "g", ">f8", ">i4", "O"]
    },
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "lists": np.ndarray.tolist,
    "nothing masked": lambda X: np.ma.array(X, mask=False),
    "csr": sparse.csr_array,
    "coo": lambda X: sparse.coo_matrix(X.astype(np.int16)),
    "repeated entries": with_repeated_entries,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array_gives_the_same_fit(data, route, form):
    X, y = data
    with kept_sparse(FORMS[form](X)) as given:
        plain, fit = (ff.forward_select(values, y, size=5, **route) for values in (X, given))
    assert_array_equal(fit.selected, plain.selected)
    assert_allclose(fit.rss, plain.rss, rtol=1e-11)
    assert_allclose(fit.predict(FORMS[form](X)), plain.predict(X), rtol=0, atol=1e-10)


def test_booleans_memory_maps_and_a_response_as_a_column(data, tmp_path):
    X, y = data[0] > 50, data[1] > 20
    np.save(tmp_path / "X.npy", X)
    plain = ff.forward_select(X.astype(float), y.astype(float), size=4)
    for given in [(X, y), (np.load(tmp_path / "X.npy", mmap_mode="r"), y[:, None]), (X, y.tolist())]:
        assert_allclose(ff.forward_select(*given, size=4).coef, plain.coef, rtol=1e-11)


def test_the_callers_data_is_left_as_it_was(data, route):
    X, y = data
    weights, matrix = np.linspace(0, 1, 60), with_repeated_entries(X)
    arrays = [X, y, weights, matrix.data, matrix.indices, matrix.indptr]
    before = [array.copy() for array in arrays]
    for given in (X, matrix):
        with kept_sparse(given):
            ff.forward_select(given, y, weights=weights, **route).predict(given)
    for array, original in zip(arrays, before, strict=True):
        assert_array_equal(array, original)


def test_a_row_of_zero_weight_is_dropped_whatever_it_holds(data, route):
    X, y = data
    plain = ff.forward_select(X[2:], y[2:], **route)
    X[:2], y[:2] = 1e300, -1e300
    fit = ff.forward_select(X, y, weights=np.arange(60) >= 2, **route)
    for field in ["rss", "f", "p_value", "bic", "coef"]:
        assert_allclose(getattr(fit, field), getattr(plain, field), rtol=1e-10)
