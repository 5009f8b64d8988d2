import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff
from bench.designs import DESIGNS
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.constructions import graphical
from fastfwd.knockoffs.covariance import components, graph, shortlist, structure, totals
from fastfwd.knockoffs.variables import Variables

estimate = ff.GaussianKnockoffs.estimate


def unit_rows(X):
    centred = np.ascontiguousarray((X - X.mean(axis=0)).T)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def edges_of(X):
    E = unit_rows(X)
    return graph.find_edges(E, shortlist.correlated_pairs(E, None))[:2]


def structure_of(X):
    variables = Variables(X)
    return structure.fit_structure(variables, variables.varying(), None)


def dense(diagonal, first, second, entries):
    matrix = np.diag(diagonal)
    matrix[first, second] = matrix[second, first] = entries
    return matrix


@pytest.mark.parametrize("p", [60, 4500])
def test_a_shuffled_chain_is_found(p):
    order = np.random.default_rng(0).permutation(p)
    first, second = edges_of(ff.make_design(300, p, rho=0.7, rng=0)[:, order])
    gaps = np.abs(order[first] - order[second])
    assert np.count_nonzero(gaps == 1) == p - 1
    assert len(gaps) < 1.6 * p


def test_the_shortlist_holds_the_strongest_correlations():
    E = unit_rows(ff.make_design(41, 4300, "block", 0.9, rng=0, block_size=50))
    rows, columns, strengths, diffuse = shortlist.correlated_pairs(E, None)
    for j in [0, 239, 240, 4095, 4096, 4299]:
        exact = np.abs(E @ E[j])
        exact[j] = 0
        assert_allclose(strengths[rows == j], exact[columns[rows == j]], atol=1e-3)
        assert_allclose(np.sort(strengths[rows == j]), np.sort(exact)[-tuning.SHORTLIST :], atol=1e-3)
        assert diffuse[j] == pytest.approx(np.square(np.sort(exact)[: -tuning.SHORTLIST]).sum(), rel=1e-3)


def test_neighbours_enter_as_in_forward_selection():
    X = ff.make_design(100, 15, "equi", rng=0)
    rows, candidates = np.zeros(14, np.int64), np.arange(1, 15)
    steps, rss = graph._select(unit_rows(X), rows, candidates, np.ones(14), 6)
    fit = ff.forward_select(X[:, 1:], X[:, 0], size=6)
    assert_array_equal(steps[fit.selected], np.arange(1, 7))
    assert rss[0] == pytest.approx(fit.rss[-1] / fit.rss[0])


def test_variables_with_a_common_effect_are_joined():
    X = ff.make_design(300, 50, "identity", rng=0)
    X[:, 2] = X[:, 0] + X[:, 1] + 0.3 * X[:, 2]
    first, second = edges_of(X)
    assert {(0, 1), (0, 2), (1, 2)} <= set(zip(first, second, strict=True))


@pytest.mark.parametrize("rho", [0.5, 0.9999])
def test_the_precision_on_a_complete_graph_is_the_inverse_correlation(rho):
    E = unit_rows(ff.make_design(200, 8, rho=rho, rng=0))
    expected, (first, second) = np.linalg.inv(E @ E.T), np.triu_indices(8, 1)
    diagonal, entries = graph.fit_precision(E, first, second, 1 / np.diag(expected))
    assert_allclose(dense(diagonal, first, second, entries), expected, atol=5e-3 * expected.max())


@pytest.mark.parametrize("n_edges", [0, 10, 60])
def test_the_sources_have_the_knockoff_covariance(n_edges):
    rng = np.random.default_rng(0)
    first, second = rng.permutation(np.column_stack(np.triu_indices(14, 1)))[:n_edges].T
    entries = rng.uniform(-0.5, 0.5, n_edges)
    s, (ends, weights) = graphical.split_noise(14, first, second, entries)
    root = np.zeros((len(ends), 14))
    np.add.at(root, (np.arange(len(ends))[:, None], ends), weights)
    expected = 2 * np.diag(s) - s[:, None] * dense(np.ones(14), first, second, entries) * s
    assert_allclose(root.T @ root, expected, atol=1e-12)


def test_s_on_a_tree_is_maximum_entropy():
    second = np.arange(1, 31)
    first, entries = (second - 1) // 3, np.random.default_rng(0).uniform(-0.3, 0.3, 30)
    cov = np.linalg.inv(dense(np.ones(31), first, second, entries))
    assert_allclose(graphical.split_noise(31, first, second, entries)[0], ff.GaussianKnockoffs(cov).s, rtol=1e-4)


@pytest.mark.parametrize("k", [0, 1, 5, 40])
def test_components_match_the_singular_value_decomposition(k):
    rng = np.random.default_rng(0)
    X = ff.make_design(200, 400, rho=0.6, rng=rng) + rng.standard_normal((200, k)) @ rng.standard_normal((k, 400))
    Z = unit_rows(X) * 200**0.5
    found, E = components.leading_components(Z), Z.copy()
    leading = np.linalg.svd(Z, full_matrices=False)[2][:k]
    assert_allclose(found.scores.T @ found.scores, leading.T @ leading, atol=1e-3)
    loadings = found.remove_from(E)
    assert_allclose(E @ E.T + loadings @ loadings.T, Z @ Z.T, atol=1e-8)


@pytest.mark.parametrize("method", ["maxent", "mvr"])
def test_a_fit_to_wide_data_recovers_the_joint_covariance(method):
    rng, p = np.random.default_rng(0), 300
    loadings = rng.uniform(0.5, 1, p)
    cov = ff.make_covariance(p, rho=0.6) + np.outer(loadings, loadings)
    X, fresh = np.split(rng.multivariate_normal(np.full(p, 7), cov, 6000, method="cholesky"), [1100])
    sampler = estimate(X, method=method)
    X_k = sampler.sample(fresh, rng)
    assert sampler.s.mean() == pytest.approx(ff.GaussianKnockoffs(cov, method=method).s.mean(), rel=0.05)
    assert X_k.mean() == pytest.approx(7, abs=0.05)
    errors = np.cov(np.hstack([fresh, X_k]).T) - np.tile(np.cov(fresh.T), (2, 2))
    for part in (errors[p:, p:], errors[:p, p:] + np.diag(sampler.s)):
        for distance in (0, 1, 2, 50):
            assert abs(np.diag(part, distance).mean()) < 0.02


def test_a_factor_hidden_by_local_correlation_is_found():
    X = DESIGNS["AR(1) 0.8 plus three factors"].draw(np.random.default_rng(0), 200, 400).X
    assert len(components.leading_components(unit_rows(X)).kept) < 3
    assert structure_of(X).loadings.shape[1] == 3


def test_knockoffs_meet_other_columns_as_strongly_as_their_originals_do():
    """Under a dense covariance, white noise would correlate with them by chance alone: 2 / 3 as much."""
    X = DESIGNS["Dense covariance"].draw(np.random.default_rng(0), 250, 250).X
    Z, Z_k, off = unit_rows(X), unit_rows(estimate(X).sample(X, rng=0)), ~np.eye(250, dtype=bool)
    assert np.square(Z_k @ Z.T)[off].mean() == pytest.approx(np.square(Z @ Z.T)[off].mean(), rel=0.07)
    assert np.mean(estimate(X).s / X.var(axis=0)) > 0.7


def with_total(n, p, n_items, noise, rho=0.0):
    X = ff.make_design(n, p, "identity", rng=0)
    X[:, 1 : n_items + 1] = ff.make_design(n, n_items, "equi", rho, rng=1)
    total = X[:, 1 : n_items + 1].sum(axis=1)
    X[:, 0] = total / total.std() + noise * X[:, 0]
    return X


@pytest.mark.parametrize(("n_items", "noise", "rho"), [(12, 0.2, 0), (40, 0.3, 0), (20, 0.03, 0.4)])
def test_a_total_is_found_with_its_items_and_named(n_items, noise, rho):
    X = with_total(350, 300, n_items, noise, rho)
    (members,) = structure_of(X).totals
    assert members[0] == 0
    assert set(range(n_items + 1)) <= set(members)
    assert len(members) < 1.5 * n_items + 2
    assert "more power): x0." in str(ff.knockoff_filter(X, X[:, -1], rng=0))


def test_a_total_whose_items_cannot_be_found_is_named_and_not_tested():
    X = with_total(400, 300, 60, 0.9)
    result = ff.knockoff_filter(X, X[:, 1:41].sum(axis=1) + ff.make_design(400, 1, rng=2)[:, 0], rng=0)
    assert (result.unresolved.tolist(), result.collinear.tolist(), result.W[0, 0]) == ([0], [], 0)
    assert "to learn how: x0." in str(result)


def test_an_exact_total_of_many_items_is_collinear():
    X = with_total(300, 300, 40, 0)
    assert ff.knockoff_filter(X, X[:, -1], rng=0).collinear.tolist() == list(range(41))


def test_overfitting_on_few_rows_is_not_taken_for_a_total():
    design = Variables(ff.make_design(40, 2000, "identity", rng=0)).design
    assert [totals._regress(design, j).variance for j in range(10)] == 10 * [1]


@pytest.mark.parametrize("seed", range(6))
def test_nearly_singular_data_gets_knockoffs_of_its_own_size(seed):
    X = ff.make_design(150, 300, "identity", rng=seed).cumsum(axis=1).cumsum(axis=1)
    assert_allclose(estimate(X).sample(X, rng=0).std(axis=0), X.std(axis=0), rtol=0.3)


def test_independent_rare_events_get_knockoffs_as_heavy_tailed():
    X = np.random.default_rng(0).random((300, 200)) < 0.03
    X_k = estimate(X).sample(X, rng=0)
    assert np.mean(np.abs(X_k - np.round(X_k)) < 0.05) > 0.95
    assert np.mean(X_k > 0.5) == pytest.approx(X.mean(), rel=0.05)


@pytest.mark.parametrize("p", [40, 300])
def test_knockoff_rows_take_the_scale_of_their_originals(p):
    scales = np.tile([1.0, 10.0], 150)[:, None]
    X = ff.make_design(300, p, rng=0) * scales
    relative = estimate(X).sample(X, rng=0) / scales
    assert_allclose([relative[0::2].std(), relative[1::2].std()], 1, atol=0.15)


@pytest.mark.parametrize("shape", [(100, 150), (300, 30)])
@pytest.mark.parametrize("covariance", ["auto", "shrink"])
def test_units_and_offsets_change_nothing(shape, covariance):
    X = ff.make_design(*shape, rng=0)
    units = 10.0 ** np.random.default_rng(0).integers(-200, 200, shape[1])
    moved = (X + 1e4) * units
    back = estimate(moved, covariance).sample(moved, rng=0) / units - 1e4
    assert_allclose(back, estimate(X, covariance).sample(X, rng=0), atol=1e-5)


def test_the_thread_count_changes_no_bit_of_the_fit():
    X = ff.make_design(300, 700, "block", rng=0, block_size=100)
    assert_array_equal(estimate(X, n_threads=1).sample(X, rng=0), estimate(X, n_threads=3).sample(X, rng=0))


def test_shrinkage_is_that_of_schaefer_and_strimmer():
    n, p = 25, 12
    X = ff.make_design(n, p, rng=0) * np.arange(1, p + 1)
    Z = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    products, off = Z[:, :, None] * Z[:, None, :], ~np.eye(p, dtype=bool)
    variances = n / (n - 1) ** 3 * np.square(products - products.mean(axis=0)).sum(axis=0)
    shrinkage = variances[off].sum() / np.square(np.corrcoef(X.T)[off]).sum()
    expected = ff.GaussianKnockoffs(np.cov(X.T) * (1 - shrinkage * off), X.mean(axis=0))
    assert_allclose(estimate(X, "shrink").sample(X, rng=0), expected.sample(X, rng=0), atol=1e-8)


@pytest.mark.parametrize("shape", [(60, 200), (200, 30)])
def test_data_of_low_rank_is_its_own_knockoff(shape):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((shape[0], 4)) @ rng.standard_normal((4, shape[1]))
    assert_array_equal(estimate(X).sample(X), X)
