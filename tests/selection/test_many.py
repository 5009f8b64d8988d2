"""The fields of `Selections` that serve all responses at once."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastfwd as ff
from fastfwd._columns import streaming
from fastfwd._greedy import tuning
from tests.selection import naive_terms


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 0},
        {"size": 70},
        {"p_enter": 0.1, "force": [3, 4], "exclude": [0, 9]},
        {"f_enter": 3, "intercept": False, "weights": np.arange(60) % 4},
        {"groups": [[1, 2]]},
    ],
)
@pytest.mark.parametrize("p", [12, 70, 5000])
def test_coefficients_and_predictions_are_each_models_least_squares_fit(p, options):
    rng = np.random.default_rng(p)
    X = rng.normal(size=(60, p)) * rng.uniform(0.1, 9, p) + 3
    Y = X[:, :6] @ (rng.normal(size=(6, 25)) * (rng.random((6, 25)) < 0.5)) + rng.normal(size=(60, 25))
    Y[:, 0], Y[:, 1] = 2.0, X[:, 5]
    fits = pickle.loads(pickle.dumps(ff.forward_select_many(X, Y, **options)))
    weights, predictions = options.get("weights", np.ones(60)), fits.predict(X)
    assert sparse.issparse(fits.coef)
    assert_allclose(fits.coef.toarray(), [fit.coef for fit in fits], rtol=1e-9, atol=1e-12)
    assert_allclose(X @ fits.coef.T + fits.intercept, predictions, atol=1e-7)
    for i, fit in enumerate(fits):
        expected = naive_terms.refit([X[:, fit.columns]], Y[:, i], weights, options.get("intercept", True))[2]
        assert_allclose(predictions[weights > 0, i], expected[weights > 0], atol=1e-6)


def test_predictions_from_a_frame_with_a_factor_and_an_offset():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"t": 1.7e12 + np.arange(90.0), "g": list("abc") * 30, "x": rng.normal(size=90), "z": 0.0})
    Y = np.column_stack([np.arange(90) / 9, np.arange(90) % 3, X["x"]]) * 3 + rng.normal(size=(90, 3))
    fits = ff.forward_select_many(X, Y)
    assert [fit.names for fit in fits] == [["t"], ["g"], ["x"]]
    assert_allclose(fits.predict(X[["x", "g", "t"]]), np.column_stack([fit.predict(X) for fit in fits]), atol=1e-12)
    assert fits.coef.shape == (3, len(fits[0].coef_names))


@pytest.mark.parametrize("is_copied", [True, False])
def test_batches_of_any_size_give_the_same_bits(is_copied, monkeypatch):
    monkeypatch.setattr(streaming, "CALL_WORK", 1 << 21)
    monkeypatch.setattr(tuning, "is_resident", lambda design: is_copied)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 20))
    Y = X[:, :4] @ rng.normal(size=(4, 60)) + rng.normal(size=(9000, 60))
    one, three = (ff.forward_select_many(X, Y, size=12, n_threads=count).coef.toarray() for count in (1, 3))
    assert np.array_equal(one, three)


@pytest.mark.parametrize("order", "CF")
def test_responses_that_are_all_but_fitted_keep_their_digits(order):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(301, 12)), np.arange(301) % 4
    Y = X[:, :3] @ rng.normal(size=(3, 40)) + 5 + rng.normal(size=(301, 40)) * 10.0 ** -(np.arange(40) % 8)
    for fit, y in zip(ff.forward_select_many(X, np.array(Y, order=order), size=5, weights=weights), Y.T, strict=True):
        residuals = y - naive_terms.refit([X[:, fit.selected]], y, weights, True)[2]
        assert fit.rss[-1] == pytest.approx(weights @ residuals**2, rel=1e-6, abs=0)


def test_changing_coef_changes_no_prediction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 9))
    fits = ff.forward_select_many(X, rng.normal(size=(40, 5)), size=3)
    expected = fits.predict(X)
    fits.coef.data[:] = 0
    assert_allclose(fits.predict(X), expected, rtol=0)
