"""The pooled default, and what every result says of its knockoffs and its guarantee."""

import dataclasses
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastfwd as ff
from fastfwd.sklearn import KnockoffSelector
from tests import naive


def problem(n=150, p=60, n_signals=3, amplitude=0.8, seed=0):
    X = ff.make_design(n, p, rho=0.3, rng=seed)
    return X, ff.make_response(X, n_signals, amplitude, seed)[0]


@settings(max_examples=40)
@given(seed=st.integers(0, 1000), n_copies=st.integers(2, 6), offset=st.integers(0, 1))
def test_pooling_matches_its_definition(seed, n_copies, offset):
    rng = np.random.default_rng(seed)
    W, X = np.round(rng.normal(5.0 * (np.arange(30) < rng.integers(15)), 2, (n_copies, 30))), rng.normal(size=(9, 30))
    for fdr in (0.05, 0.1, 0.3):
        rows, copies = iter(W), rng.normal(size=(n_copies, 9, 30))
        options = {"aggregate": "pooled", "fdr": fdr, "offset": offset}
        result = ff.knockoff_filter(X, X[:, 0], copies, statistic=lambda *_, rows=rows: next(rows), **options)
        threshold = naive.threshold(W.ravel(), fdr, offset)
        counts = (threshold <= W).sum(axis=0)
        assert_array_equal(result.threshold, n_copies * [threshold])
        assert_array_equal(result.selected, np.flatnonzero(counts > n_copies / 2))
        assert_array_equal(np.flatnonzero(result.q_values <= fdr), result.selected)
        assert_array_equal([result.frequency, result.stability], [counts, counts / n_copies])


@pytest.mark.parametrize("statistic", ["coef_diff", "partial_f", "omp", "mp"])
@pytest.mark.parametrize("options", [{}, {"groups": np.arange(60) // 2}, {"family": "binomial"}])
@pytest.mark.parametrize("n", [200, 400])
def test_three_signals_are_found_with_any_thread_count(n, options, statistic):
    X, y = problem(n, amplitude=1.5)
    y = y > 0 if "family" in options else y
    one, three = (ff.knockoff_filter(X, y, statistic=statistic, rng=0, n_threads=k, **options) for k in (1, 3))
    assert_array_equal(one.W, three.W)
    assert len(np.unique(one.W, axis=0)) == one.n_copies == 16
    assert {0, 1, 2} <= set(one.selected)
    assert len(one.selected_groups) <= 6


def test_there_are_copies_enough_for_one_discovery():
    X, y = problem(n_signals=1)
    assert ff.knockoff_filter(X, y, fdr=0.02, rng=0).selected.tolist() == [0]
    assert "needs n_copies=10" in ff.knockoff_filter(X, y, n_copies=4, rng=0).reason
    assert "pooled copies" in ff.knockoff_filter(X, y, n_copies=1, rng=0).reason
    assert "more rows would help" in ff.knockoff_filter(X, y[::-1] * 0 + np.cos(np.arange(150)), fdr=0.05, rng=0).reason
    assert KnockoffSelector(random_state=0).fit(X, y).selected_[0] == 0
    assert ff.knockoff_filter(ff.CrossProducts.from_chunks([(X, y)]), rng=0).selected[0] == 0


def test_two_seeds_agree_more_than_with_one_copy():
    def overlap(**options):
        pairs = (
            [set(ff.knockoff_filter(*problem(200, 150, 25, 0.3, seed), rng=k, **options).selected) for k in (0, 1)]
            for seed in range(6)
        )
        return np.mean([len(a & b) / max(len(a | b), 1) for a, b in pairs])

    assert overlap() > max(0.8, overlap(n_copies=1) + 0.1)


def test_copies_that_hardly_differ_are_not_pooled():
    X, y = problem()
    for knockoffs in ff.GaussianKnockoffs(ff.make_covariance(60), method="sdp"), [X[::-1]] * 3:
        with pytest.raises(ValueError, match="needs copies that differ"):
            ff.knockoff_filter(X, y, knockoffs, aggregate="pooled")
    sampler = ff.GaussianKnockoffs(ff.make_covariance(60, rho=0.3), method="mvr")
    assert {0, 1, 2} <= set(ff.knockoff_filter(X, y, sampler, aggregate="pooled", rng=0).selected)


KNOWN = ff.GaussianKnockoffs(ff.make_covariance(60, rho=0.3))


@pytest.mark.parametrize(
    ("n", "options", "method", "guarantee"),
    [
        (150, {}, "sparse graph", "measured"),
        (400, {}, "fixed-X", "measured"),
        (150, {"n_copies": 1}, "sparse graph", "measured"),
        (400, {"n_copies": 1}, "fixed-X", "theorem"),
        (400, {"n_copies": 3, "aggregate": "evalue", "groups": "auto"}, "fixed-X", "theorem"),
        (400, {"n_copies": 1, "family": "binomial"}, "fixed-X", "measured"),
        (400, {"knockoffs": "fixed", "n_copies": 2, "aggregate": "joint"}, "fixed-X", "measured"),
        (150, {"knockoffs": "fixed", "statistic": ff.stat_partial_f}, "fixed-X", "theorem"),
        (150, {"knockoffs": KNOWN, "family": "binomial"}, "given covariance", "theorem"),
        (150, {"knockoffs": KNOWN, "n_copies": 2, "aggregate": "joint"}, "given covariance", "theorem"),
        (150, {"knockoffs": KNOWN, "groups": "auto"}, "given covariance", "measured"),
        (150, {"knockoffs": KNOWN, "aggregate": "pooled"}, "given covariance", "measured"),
        (150, {"knockoffs": KNOWN, "n_copies": 2, "aggregate": "frequency"}, "given covariance", "none"),
        (150, {"knockoffs": KNOWN, "offset": 0}, "given covariance", "none"),
        (150, {"knockoffs": ff.GaussianKnockoffs.estimate(problem()[0], "shrink")}, "shrink", "none"),
    ],
)
def test_a_result_prints_its_method_and_guarantee(n, options, method, guarantee):
    X, y = problem(n)
    result = ff.knockoff_filter(X, y > 0 if "family" in options else y, rng=0, **options)
    assert method in result.method
    assert (result.guarantee, bool(result.assumption)) == (guarantee, guarantee == "theorem")
    assert all(text in str(result) for text in (result.method, f"guarantee: {guarantee}", result.assumption))


def test_scales_that_y_chose_void_the_theorem():
    X, y = problem(400)
    assert ff.knockoff_filter(X, np.exp(y), n_copies=1, rng=0).guarantee == "measured"


@pytest.mark.parametrize(("n", "knockoffs"), [(150, None), (400, None), (150, KNOWN)])
def test_fields_that_wait_to_be_read_need_nothing_of_x(n, knockoffs):
    X, y = problem(n, n_signals=15)
    X[:, 40] = X[:, 41]
    expected = dataclasses.asdict(ff.knockoff_filter(X, y, knockoffs, rng=0))
    result, alive = ff.knockoff_filter(X, y, knockoffs, rng=0), weakref.ref(X)
    X[:], y[:] = 0, 0
    del X
    gc.collect()
    assert alive() is None
    np.testing.assert_equal(dataclasses.asdict(pickle.loads(pickle.dumps(result))), expected)
    assert result.duplicated.tolist() == [40, 41]


@pytest.mark.parametrize("options", [{}, {"n_copies": 1}, {"covariates": np.cos(np.arange(16_000))}])
def test_tall_sparse_data_takes_less_than_one_dense_copy(options):
    rng = np.random.default_rng(0)
    X = sparse.csc_array((rng.random((16_000, 250)) < 0.015) * rng.lognormal(size=(16_000, 250)))
    y = X[:, :15].sum(axis=1) + rng.normal(size=16_000)
    ff.knockoff_filter(X, y, rng=0, **options)
    tracemalloc.start()
    result = ff.knockoff_filter(X, y, rng=0, n_threads=2, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 16_000 * 250
    assert set(range(15)) <= set(result.selected)


def test_a_group_with_dependent_columns_has_one_w_however_the_data_is_held():
    X, y = problem(150, 20, 6)
    X[:, 10], X[:, 11] = X[:, 3], X[:, 4] - 2 * X[:, 5]
    options = {"groups": np.arange(20) // 17, "n_copies": 1, "rng": 0}
    sums = ff.CrossProducts.from_chunks([(X[:70], y[:70]), (X[70:], y[70:])])
    assert_allclose(ff.knockoff_filter(sums, **options).W, ff.knockoff_filter(X, y, "fixed", **options).W, rtol=1e-5)
