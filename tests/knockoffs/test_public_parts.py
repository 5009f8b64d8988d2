"""The public statistics, threshold and samplers fit together with the filter."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastfwd as ff
from tests import naive

X = ff.make_design(150, 40, rng=0)
SAMPLER = ff.GaussianKnockoffs(ff.make_covariance(40))


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (ff.stat_coef_diff, "coef_diff"),
        (partial(ff.stat_coef_diff, n_threads=1), "coef_diff"),
        (ff.stat_partial_f, "partial_f"),
        (ff.stat_forward_selection, "mp"),
        (partial(ff.stat_forward_selection, omp=True), "omp"),
    ],
)
def test_in_a_family_a_statistics_function_is_its_name(family, function, name):
    y = ff.make_response(X, 8, 0.5, rng=0, family=family)[0]
    given, named = (ff.knockoff_filter(X, y, statistic=each, family=family, rng=0) for each in (function, name))
    assert_array_equal(given.W, named.W)


def test_a_capped_statistic_follows_the_familys_path():
    y = ff.make_response(X, 8, 0.5, rng=0, family="cox")[0]
    statistics = partial(ff.stat_partial_f, max_steps=4), "partial_f"
    capped, whole = (ff.knockoff_filter(X, y, SAMPLER, statistic=each, family="cox", rng=0).W for each in statistics)
    assert_array_equal(capped, whole * (np.abs(whole) > 80 - 4))


@pytest.mark.parametrize("n_copies", [1, 3])
def test_the_threshold_takes_a_results_statistics(n_copies):
    result = ff.knockoff_filter(
        X, ff.make_response(X, 12, 1.0, rng=0)[0], fdr=0.2, n_copies=n_copies, aggregate="evalue", rng=0
    )
    assert np.isfinite(result.threshold).all()
    assert_array_equal(ff.knockoff_threshold(result.W, 0.2), result.threshold, strict=True)


def test_the_threshold_takes_the_statistics_of_several_responses():
    Y = np.column_stack([ff.make_response(X, count, 1.0, rng=count)[0] for count in (0, 8, 12)])
    W = ff.stat_coef_diff(X, SAMPLER.sample(X, rng=0), Y)
    assert ff.knockoff_threshold(W, 0.2).tolist() == [naive.threshold(row, 0.2, 1) for row in W]


@pytest.mark.parametrize("form", [np.asarray, np.float32, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize(
    "make",
    [partial(ff.GaussianKnockoffs, np.eye(40) + 1), partial(ff.GaussianKnockoffs.from_factors, *np.ones((2, 40)))],
)
def test_a_sampler_with_no_mean_refuses_data_that_has_one(make, form):
    mean, sampler = -2.0 * (np.arange(40) == 7), pickle.loads(pickle.dumps(make()))
    shifted = form(ff.make_design(150, 40, np.eye(40) + 1, rng=0) + mean)
    for call in sampler.sample, partial(ff.knockoff_filter, y=X[:, 0], knockoffs=sampler):
        with pytest.raises(ValueError, match=r"7.* has mean -[12].*give the sampler a mean"):
            call(shifted)
    assert make(mean).sample(shifted).shape == make(0).sample(shifted).shape == (150, 40)


@pytest.mark.parametrize(("n", "p"), [(1, 2000), (2, 2000), (5, 1), (20, 300), (5000, 3)])
@pytest.mark.parametrize("rho", [0.0, 0.999])
def test_honest_draws_are_not_refused_for_their_mean(n, p, rho):
    units, rng = np.geomspace(1e-6, 1e6, p), np.random.default_rng(0)
    sampler = ff.GaussianKnockoffs.from_factors((1 - rho) * units**2, np.sqrt(rho) * units)
    for _ in range(30):
        gaussian = ff.make_design(n, p, "equi", rho, rng=rng) * units
        for draw in gaussian, gaussian / np.sqrt(rng.chisquare(3, (n, 1))):
            assert sampler.sample(draw).shape == (n, p)
