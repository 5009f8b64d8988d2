"""`missing="drop"` in the filter."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastfwd as ff


@pytest.fixture
def gappy():
    rng = np.random.default_rng(0)
    X, age = rng.normal(size=(200, 20)), rng.normal(size=200)
    y = X[:, :12].sum(axis=1) + age + rng.normal(size=200)
    X[0, 3] = y[1] = age[2] = X[5:50, 19] = np.nan
    return X, y, age


def test_drop_equals_the_filter_on_complete_rows(gappy):
    X, y, age = gappy
    result = ff.knockoff_filter(X, y, covariates=age, exclude=[19], missing="drop", rng=0)
    assert_array_equal(result.W, ff.knockoff_filter(X[3:], y[3:], covariates=age[3:], exclude=[19], rng=0).W)
    assert result.n_dropped == 3
    assert "Dropped: 3 rows" in repr(result)


def test_default_error_says_what_dropping_would_leave(gappy):
    with pytest.raises(ValueError, match='missing="drop", 153 of the 200 rows'):
        ff.knockoff_filter(*gappy[:2])


def test_given_knockoffs_cannot_lose_rows(gappy):
    with pytest.raises(ValueError, match="cannot take rows from given knockoffs"):
        ff.knockoff_filter(*gappy[:2], np.ones((200, 20)), missing="drop")
