import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff

FIVES = np.arange(150) // 5


def blocks(n, rho=0.98, seed=0):
    """Thirty blocks of five look-alikes, with a signal in each of the first twelve."""
    X = ff.make_design(n, 150, "block", rho, rng=seed)
    return X, X[:, :60:5].sum(axis=1) + np.random.default_rng(seed).standard_normal(n)


def swap_error(joint, groups, chosen):
    """How much a joint covariance of [X, X_k] changes when the chosen groups are swapped."""
    p = len(groups)
    order = (np.arange(2 * p) + p * np.tile(np.isin(groups, chosen), 2)) % (2 * p)
    return np.abs(joint[np.ix_(order, order)] - joint).max()


@pytest.mark.parametrize("method", ["maxent", "mvr", "sdp", "equi"])
def test_group_swaps_keep_the_joint_covariance_of_a_known_one(method):
    groups, cov = np.array([0, 1, 0, 2, 2, 2, 3]), ff.make_covariance(7, "ar1", 0.9)
    X = ff.make_design(200_000, 7, "ar1", 0.9, rng=0)
    sampler = ff.GaussianKnockoffs(cov, method=method, groups=groups)
    joint = np.cov(X.T, sampler.sample(X, rng=0).T)
    assert max(swap_error(joint, groups, chosen) for chosen in ([0], [2], [1, 2], [0, 3])) < 0.015
    assert_allclose(np.diag(cov - joint[:7, 7:]), sampler.s, atol=0.015)
    assert method == "equi" or sampler.s[3:6].sum() > 1.3 * ff.GaussianKnockoffs(cov, method=method).s[3:6].sum()


@settings(max_examples=30)
@given(seed=st.integers(0, 1000), p=st.integers(3, 20), rho=st.sampled_from([0, 0.95]), has_copies=st.booleans())
def test_group_swaps_keep_the_gram_matrix_of_fixed_knockoffs(seed, p, rho, has_copies):
    rng = np.random.default_rng(seed)
    X, groups = ff.make_design(2 * p + 1, p, rho=rho, rng=rng), rng.integers(p // 2 + 1, size=p)
    if has_copies:
        X[:, 0], groups[:3] = X[:, 1] - 2 * X[:, 2], groups[0]
    X_k = ff.fixed_knockoffs(X, rng, groups=groups)
    assert swap_error(np.cov(X.T, X_k.T), groups, rng.choice(groups, 3)) < 1e-8
    assert (np.abs(X - X_k).max(axis=0) > 1e-3).all()


def test_group_swaps_keep_the_joint_covariance_of_a_fit_to_wide_data():
    X, fresh = np.split(ff.make_design(20_500, 150, "ar1", 0.9, rng=0), [500])
    sampler = pickle.loads(pickle.dumps(ff.GaussianKnockoffs.estimate(X, groups=FIVES)))
    joint = np.cov(fresh.T, sampler.sample(fresh, rng=0).T)
    for distance in (0, 1, 5):
        assert np.diag(joint[150:, 150:] - joint[:150, :150], distance).mean() == pytest.approx(0, abs=0.03)
    crosses = FIVES[1:] != FIVES[:-1]
    assert np.diag(joint[:150, 150:], 1)[crosses].mean() == pytest.approx(0.9, abs=0.03)
    assert np.diag(joint[:150, 150:], 1)[~crosses].mean() < 0.8


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    levels=st.sampled_from([2, 10**6]),
    statistic=st.sampled_from(["coef_diff", "partial_f", "omp", "mp"]),
    n_covariates=st.sampled_from([0, 2]),
)
def test_swapping_groups_flips_exactly_their_signs(seed, levels, statistic, n_covariates):
    rng = np.random.default_rng(seed)
    (X, X_k), groups = rng.integers(levels, size=(2, 40, 30)), rng.permutation(30) // 3
    y, swapped = X[:, :4].sum(axis=1) + rng.integers(levels, size=40), rng.random(10) < 0.5
    covariates = rng.standard_normal((40, n_covariates)) if n_covariates else None
    options = {"groups": groups, "statistic": statistic, "covariates": covariates}
    W, at = ff.knockoff_filter(X, y, X_k, **options).W, swapped[groups]
    assert W.any()
    flipped = ff.knockoff_filter(np.where(at, X_k, X), y, np.where(at, X, X_k), **options).W
    assert_array_equal(flipped, np.where(swapped, -W, W))


@pytest.mark.parametrize("n", [200, 700])
def test_look_alikes_point_to_auto_which_finds_them(n):
    X, y = blocks(n)
    assert 'groups="auto"' in ff.knockoff_filter(X, y, rng=0).reason
    result = ff.knockoff_filter(X, y, groups="auto", rng=0)
    assert_array_equal(result.groups, FIVES)
    assert_array_equal(ff.group_variables(X), FIVES)
    assert set(range(12)) <= set(result.selected_groups)
    assert_array_equal(result.selected, np.flatnonzero(np.isin(FIVES, result.selected_groups)))
    assert (result.signs[:60:5] == 1).all()
    assert result.signs[:60].min() >= 0
    assert "x0, x1, x2, x3 and 1 more" in str(result)


@pytest.mark.parametrize("n", [150, 700])
def test_auto_leaves_weakly_correlated_columns_alone(n):
    X = ff.make_design(n, 150, rho=0.6, rng=0)
    y = ff.make_response(X, 15, 1.0, rng=0)[0]
    assert_array_equal(ff.knockoff_filter(X, y, groups="auto", rng=0).W, ff.knockoff_filter(X, y, rng=0).W)


def test_more_unique_variance_gives_larger_groups_in_any_column_order():
    X, order = ff.make_design(400, 600, rho=0.97, rng=0), np.random.default_rng(0).permutation(600)
    counts = [ff.group_variables(X, unique_variance=level).max() + 1 for level in (0, 0.1, 0.3)]
    assert counts[0] == 600 > counts[1] > 1.5 * counts[2]
    groups, shuffled = ff.group_variables(X)[order], ff.group_variables(X[:, order])
    assert np.mean((groups == groups[:, None]) != (shuffled == shuffled[:, None])) < 1e-3


@pytest.mark.parametrize("n", [100, 400])
def test_copies_and_exact_relations_become_testable(n):
    X = ff.make_design(n, 60, rho=0.3, rng=0)
    X[:, 40], X[:, 50], X[:, 55] = 3 - X[:, 0], X[:, 1] + X[:, 2], 7
    result = ff.knockoff_filter(X, X[:, :14].sum(axis=1) + X[::-1, 30] / 2, groups="auto", rng=0)
    assert (result.groups[40], result.groups[50], result.groups[2]) == (0, 1, 1)
    assert {0, 40, 1, 2, 50} <= set(result.selected)
    assert (result.constant.tolist(), len(result.duplicated), len(result.collinear)) == ([55], 0, 0)


@pytest.mark.parametrize("n", [100, 400])
def test_copies_in_different_groups_are_listed_and_stay_their_own_knockoffs(n):
    X = ff.make_design(n, 60, rng=0)
    X[:, 59] = X[:, 0]
    assert ff.knockoff_filter(X, X[:, 0], groups=np.arange(60) // 2).duplicated.tolist() == [0, 59]
    X_k = ff.GaussianKnockoffs.estimate(X, groups=np.arange(60) // 2).sample(X, rng=0)
    assert_array_equal(X_k[:, [0, 59]], X[:, [0, 59]])


@pytest.mark.parametrize("n", [150, 400])
def test_a_factor_is_one_group(n):
    table = pd.DataFrame(ff.make_design(n, 60, rng=0)).add_prefix("v")
    table.insert(3, "site", np.random.default_rng(0).choice(list("abcd"), n))
    y = table.iloc[:, 4:18].sum(axis=1) + 4 * (table["site"] == "c") + table["v50"].to_numpy()[::-1]
    result = ff.knockoff_filter(table, y, rng=0)
    assert "site" in result.names
    assert (result.W.shape, result.signs[3]) == ((16, 61), 0)


def test_a_samplers_groups_are_the_filters():
    (X, y), cov = blocks(200), ff.make_covariance(150, "block", 0.98)
    sampler = ff.GaussianKnockoffs(cov, groups=FIVES)
    result = ff.knockoff_filter(X, y, sampler, rng=0)
    assert set(range(12)) <= set(result.selected_groups)
    assert_array_equal(ff.knockoff_filter(X, y, sampler.sample(X, rng=0), groups=FIVES).W, result.W)
    assert ff.knockoff_filter(X, y, sampler, groups=FIVES // 2).W.shape == (1, 15)
    for options, message in [({"groups": np.arange(150) // 2}, "groups parts them"), ({"force": 1}, "force takes")]:
        with pytest.raises(ValueError, match=f"swaps columns 'x0' and .* only together, but {message}"):
            ff.knockoff_filter(X, y, sampler, **options)
    with pytest.raises(ValueError, match="groups='auto' needs data"):
        ff.GaussianKnockoffs(cov, groups="auto")


def test_a_users_statistic_is_summed_by_group_unless_it_is_by_group():
    X, y = blocks(200)
    by_column = ff.knockoff_filter(X, y, groups=29 - FIVES, statistic=lambda *_: np.arange(150.0))
    assert_array_equal(by_column.W[0], np.arange(150).reshape(30, 5).sum(axis=1)[::-1])
    assert_array_equal(ff.knockoff_filter(X, y, groups=FIVES, statistic=lambda *_: np.arange(30)).W[0], range(30))


def test_too_few_groups_are_named_as_the_cause():
    reason = ff.knockoff_filter(*blocks(200), groups=FIVES // 5, n_copies=1, rng=0).reason
    assert "cannot select fewer than 10 groups, and the grouping leaves only 6" in reason


def test_groups_are_shown_by_their_members_names(pyplot):
    X, y = blocks(200)
    table = pd.DataFrame(X).add_prefix("<v>")
    result = ff.knockoff_filter(table, y, groups=["$gene$" if g == 0 else g for g in FIVES], rng=0)
    assert "$gene$: <v>0, <v>1" in str(result)
    assert "<v>" not in result._repr_html_()
    assert {"$gene$", "<v>5 +4"} <= {label.get_text() for label in result.plot().get_xticklabels()}
    assert_array_equal(result.to_frame()["q_value"], result.q_values[FIVES])


def test_the_thread_count_changes_no_bit():
    X = ff.make_design(500, 4400, rho=0.95, rng=0)
    y = X[:, ::200].sum(axis=1) + X[::-1, 0]
    one, three = (ff.knockoff_filter(X, y, groups="auto", rng=0, n_threads=k) for k in (1, 3))
    assert_array_equal(one.W, three.W)
