import numpy as np
import pytest

import fastfwd as ff

pytest.importorskip("knockpy")

from knockpy import KnockoffFilter
from knockpy.knockoff_stats import combine_Z_stats

from fastfwd.knockpy import ForwardStatistic

P, N_SIGNALS = 60, 20


@pytest.fixture
def data():
    np.random.seed(0)  # noqa: NPY002 - knockpy draws from the global state
    X = ff.make_design(400, P, rho=0.3, rng=0)
    return X, ff.make_response(X, N_SIGNALS, 1.0, rng=0)[0]


@pytest.mark.parametrize(
    ("rule", "sampler", "statistic"),
    [
        ("partial_f", "gaussian", ff.stat_partial_f),
        ("omp", "fx", lambda *data: ff.stat_forward_selection(*data, omp=True)),
        ("mp", "gaussian", ff.stat_forward_selection),
    ],
)
def test_inside_the_knockpy_filter(data, rule, sampler, statistic):
    X, y = data
    knockoffs = KnockoffFilter(fstat=ForwardStatistic(rule), ksampler=sampler)
    selected = np.flatnonzero(knockoffs.forward(X, y, Sigma=ff.make_covariance(P, rho=0.3), fdr=0.2))
    W = statistic(knockoffs.X, knockoffs.Xk, y)
    np.testing.assert_array_equal(knockoffs.W, W)
    np.testing.assert_array_equal(combine_Z_stats(knockoffs.Z, antisym="sm"), W)
    np.testing.assert_array_equal(selected, np.flatnonzero(ff.knockoff_threshold(W, 0.2) <= W))
    assert ff.evaluate(selected, range(N_SIGNALS))[0] >= 0.9


def test_z_is_the_order_of_entry(data):
    X, y = data
    statistic = ForwardStatistic(max_steps=25)
    statistic.fit(X[:, :30], X[:, 30:], y)
    order = ff.stat_partial_f(X, 0 * X, y, max_steps=25)
    np.testing.assert_array_equal(statistic.Z, np.where(order > 0, order - P, 0))


def test_group_knockoffs_give_one_untied_antisymmetric_w_a_group(data):
    X, y = data
    groups = np.arange(P)[::-1] // 2 + 1
    knockoffs = KnockoffFilter(fstat=ForwardStatistic())
    options = {"Sigma": ff.make_covariance(P, rho=0.3), "knockoff_kwargs": {"method": "equicorrelated"}}
    flags = knockoffs.forward(X, y, groups=groups, fdr=0.2, **options)
    assert flags[-N_SIGNALS // 2 :].all()
    assert len(set(np.abs(knockoffs.W))) == P // 2

    swapped = groups % 3 == 0
    W = ForwardStatistic().fit(np.where(swapped, knockoffs.Xk, X), np.where(swapped, X, knockoffs.Xk), y, groups)
    np.testing.assert_array_equal(W, knockoffs.W * np.resize([1, 1, -1], P // 2))


def test_bad_arguments_are_named(data):
    X, y = data
    with pytest.raises(ValueError, match="rule must be one of"):
        ForwardStatistic("lasso")
    with pytest.raises(ValueError, match="groups needs a label for each of 60 columns"):
        ForwardStatistic().fit(X, X, y, groups=[1, 2])
