"""What 0.1.0 pickled opens, and reads as it did then."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff
from tests.upgrade.make_fixture import FILTER_FIELDS, data, knockoff_moments, read, read_fit

X, y, frame, _ = data()
INPUTS = {"X": X, "frame": frame}


@pytest.fixture(params=["as stored", "stored again"])
def stored(request):
    found = pickle.loads(Path(__file__).with_name("0.1.0.pickle").read_bytes())
    if request.param == "as stored":
        return found
    again = pickle.dumps(found)
    assert b"_upgrade" not in again
    return pickle.loads(again)


def assert_same(found, expected):
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            assert_allclose(found[name], value, rtol=1e-9, atol=1e-9, err_msg=name)
        else:
            assert_array_equal(found[name], value, err_msg=name)


def test_selection(stored):
    for fit, on, expected in stored["fits"]:
        assert_same(read_fit(fit, INPUTS[on]), expected)
        assert str(fit.names[0]) in repr(fit)
        assert str(fit.names[0]) in fit.summary()


def test_selections(stored):
    for fits, on, expected in stored["many"]:
        for fit, own in zip(fits, expected, strict=True):
            assert_same(read_fit(fit, INPUTS[on]), own)
        assert_allclose(fits.predict(INPUTS[on]).T, [own["predicted"] for own in expected], atol=1e-9)


def test_sampler_draws_from_the_same_distribution(stored):
    for sampler, on, s, (mean, variance) in stored["samplers"]:
        assert type(sampler) is ff.GaussianKnockoffs
        assert_allclose(sampler.s, s)
        new_mean, new_variance = knockoff_moments(sampler, on)
        assert np.all(np.abs(new_mean - mean) <= 0.6 * np.sqrt(variance) + 1e-9)
        assert_allclose(new_variance, variance, rtol=0.1, atol=1e-12)
        assert ff.knockoff_filter(on, on[:, 0], sampler, rng=0).W.shape == (1, len(s))


def test_filter_result(stored):
    for result, expected in stored["filters"]:
        assert_same(read(result, FILTER_FIELDS), expected)
        assert_array_equal(np.flatnonzero(result.q_values <= result.fdr), result.selected)
        assert f"{len(result.selected)} of 12 variables" in repr(result)
        assert len(result.to_frame()) == 12


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators(stored):
    regressor, selector, predicted, transformed = pickle.loads(stored["estimators"])
    assert_allclose(regressor.predict(X), predicted)
    assert_allclose(X @ regressor.coef_ + regressor.intercept_, predicted)
    assert_array_equal(selector.transform(X), transformed)
    assert_allclose(regressor.fit(X, y).predict(X), predicted)


def test_study_and_scores(stored):
    (study, summary), (scores, table) = stored["study"], stored["scores"]
    assert (repr(study.summary()), repr(scores)) == (summary, table)
