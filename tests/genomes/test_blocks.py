"""The parts of the block construction, and its use on large tables that have no genome order."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import fastfwd as ff
from fastfwd._columns.formats import columns_of
from fastfwd._columns.quantized import QuantizedColumns, quantize
from fastfwd.knockoffs.constructions.block import BlockModel
from fastfwd.knockoffs.constructions.blocks import BlockSampler
from fastfwd.knockoffs.constructions.noise import Shuffler
from fastfwd.knockoffs.covariance.proximity import GenomeOrder, Linkage
from fastfwd.knockoffs.covariates import Covariates, Residuals
from fastfwd.knockoffs.merging import merge_groups
from fastfwd.knockoffs.statistics.coef_diff import CoefficientDifference, proposing_path
from tests.genomes.cohorts import linked_calls, trait


def residuals_of(X):
    return Residuals(columns_of([X]), Covariates.of(None, len(X)))


@pytest.mark.parametrize("n_joint", [1, 3])
def test_swapping_groups_keeps_the_joint_covariance(n_joint):
    rng, n, groups = np.random.default_rng(0), 60_000, np.repeat([0, 1, 2, 3, 4], [2, 3, 1, 4, 2])
    residuals, core, context = (
        residuals_of(linked_calls(rng, n, 12, rho=0.9)),
        np.arange(2, 10),
        np.array([0, 1, 10, 11]),
    )
    block = BlockModel.fit(residuals, core, context, groups, GenomeOrder(np.arange(12), np.zeros(12, int)), 1e-3)
    sides = block.draw(residuals, Shuffler.of(None, np.empty((n, 0))), n_joint, rng)
    assert np.einsum("ji,ji->j", sides[0], sides[-1]).max() < 0.9
    everything = np.vstack([sides[0], sides[-1], residuals.rows(context), *sides[1:-1]])
    covariance = everything @ everything.T
    for group in (1, 2, 3):
        swapped, members = np.arange(len(everything)), np.flatnonzero(groups[core] == group)
        swapped[members], swapped[members + 8] = members + 8, members
        np.testing.assert_allclose(covariance[np.ix_(swapped, swapped)], covariance, atol=0.015)


def test_the_knockoff_of_a_lone_rare_variant_is_as_rare():
    X = np.random.default_rng(0).random((2000, 10)) < 0.01
    block = BlockModel.fit(
        residuals_of(X), np.arange(10), np.arange(0), np.arange(10), GenomeOrder(np.arange(10), np.zeros(10, int)), 1e-3
    )
    Z, Z_k = block.draw(residuals_of(X), Shuffler.of(None, np.empty((2000, 0))), 1, np.random.default_rng(1))
    assert np.median(np.abs(np.sort(Z_k) - np.sort(Z)).max(axis=1) / Z.max(axis=1)) < 0.05
    assert np.abs(np.einsum("ji,ji->j", Z, Z_k)).max() < 0.2


def test_the_knockoff_of_a_private_variant_stays_in_its_population():
    rng, population = np.random.default_rng(0), np.arange(900) % 3
    innovations = rng.standard_normal((5, 900)) * (population == 1)
    places = np.eye(3)[population][:, :2] - 1 / 3 + 0.02 * rng.standard_normal((900, 2))
    noise = Shuffler.of(None, places).noise(innovations, np.full(5, 0.6), np.arange(6), rng)
    assert not noise[:, population != 1].any()
    assert noise[:, population == 1].all()


def test_swapping_a_group_flips_exactly_its_sign(monkeypatch):
    rng = np.random.default_rng(0)
    calls, groups = linked_calls(rng, 301, 200, rho=0.9), np.arange(200) // 4
    y, swapped, draw = trait(rng, calls, np.arange(5, 200, 20)), np.arange(0, 50, 3), BlockModel.draw
    sampler = BlockSampler.fit(
        residuals_of(calls), GenomeOrder(np.arange(200), np.zeros(200, int)), groups, 1e-3, False
    )

    def statistic():
        rivals = sampler.draw(1, np.random.default_rng(1), False)
        return CoefficientDifference(groups, True).of(rivals, y, proposing_path(rivals, y))

    def draw_swapped(block, *arguments):
        (X, X_k), is_swapped = draw(block, *arguments), np.isin(groups[block.columns[: block.size]], swapped)[:, None]
        return [np.where(is_swapped, X_k, X), np.where(is_swapped, X, X_k)]

    W = statistic()
    monkeypatch.setattr(BlockModel, "draw", draw_swapped)
    assert np.count_nonzero(W[swapped]) > 3
    np.testing.assert_array_equal(statistic(), np.where(np.isin(np.arange(50), swapped), -W, W))


@pytest.mark.parametrize("n", [1, 64, 131])
def test_quantized_columns_are_their_bytes(n):
    rng, design = np.random.default_rng(n), QuantizedColumns(n, 150)
    rows = rng.standard_normal((150, n)) * (np.arange(150) != 70)[:, None]
    for first, stop in [(67, 150), (0, 3), (3, 67)]:
        design.put(first, quantize(rows[first:stop]))
    expected = np.rint(127 * rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)).T
    np.testing.assert_array_equal(design.values(np.arange(150)), expected)
    np.testing.assert_array_equal(design.take(np.array([149, 2])).values(np.arange(2)), expected[:, [149, 2]])
    vectors = rng.standard_normal((2, n))
    np.testing.assert_allclose(design.products(vectors), columns_of([expected]).products(vectors), atol=1e-12)


@pytest.mark.parametrize("phase", [0.0, 0.5])
def test_windows_hold_whole_groups_of_one_chromosome(phase):
    rng, varying, chromosomes = np.random.default_rng(0), np.delete(np.arange(500), [4, 300]), np.arange(500) // 170
    groups = chromosomes * 1000 + (np.arange(500) + rng.integers(0, 12, 500)) // 6
    proximity = GenomeOrder(varying, chromosomes)
    windows = proximity.windows(groups, 40, phase)
    np.testing.assert_array_equal(np.sort(np.concatenate(windows)), varying)
    assert sum(np.count_nonzero(np.diff(groups[each], prepend=-1)) for each in windows) == len(set(groups[varying]))
    for window in windows:
        context = proximity.context(window, 14)
        assert len(window) < 50
        assert len(set(context) - set(window)) == 14
        assert len(set(chromosomes[np.append(window, context)])) == 1
    assert sorted(proximity.context(np.arange(6, 20), 6)) == [2, 3, 5, 20, 21, 22]


def test_merged_groups_have_the_unique_variance_that_was_asked_for():
    X = linked_calls(np.random.default_rng(0), 3000, 120, rho=0.995)
    correlation = np.corrcoef(X.T)
    leaders = merge_groups(correlation, np.arange(120), 10**9, 0.2, 10**6)
    precision = np.linalg.inv(correlation + 0.01 * np.eye(120))
    unique = [np.diag(np.linalg.inv(precision[np.ix_(leaders == j, leaders == j)])).mean() - 0.01 for j in set(leaders)]
    assert len(unique) > 3
    assert min(unique) >= 0.2


def test_linkage_recovers_the_order_of_shuffled_chains():
    rng = np.random.default_rng(0)
    order = rng.permutation(600)
    X = np.hstack([ff.make_design(800, 200, "ar1", 0.8, rng) for _ in range(3)])[:, order]
    steps = np.abs(np.diff(order[Linkage(residuals_of(X), np.arange(600), False).ordered]))
    assert np.count_nonzero(steps > 1) <= 6


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr("fastfwd.knockoffs.tuning.LARGE", 0)
    monkeypatch.setattr("fastfwd._columns.formats.SMALL_SPARSE", 0)


def word_counts(rng, n, p):
    shares = rng.dirichlet(np.full(6, 0.3), n) @ rng.dirichlet(np.full(p, 0.3), 6)
    return rng.poisson(shares * rng.lognormal(np.log(p), 0.7, (n, 1))).clip(0, 127).astype(np.int8)


@pytest.mark.usefixtures("all_large")
def test_the_result_does_not_depend_on_how_counts_are_held():
    rng = np.random.default_rng(0)
    X = word_counts(rng, 500, 400)
    causal = np.argsort(-X.sum(axis=0))[:20]
    y = trait(rng, np.log1p(X, dtype=float), causal)
    first, *others = (
        ff.knockoff_filter(held, y, n_copies=2, rng=0) for held in (X, np.asfortranarray(X, float), sparse.csr_array(X))
    )
    assert first.normal_scores == ("X",)
    assert ff.evaluate(first.selected, causal)[0] >= 0.9
    for other in others:
        np.testing.assert_allclose(other.W, first.W, atol=1e-4)


@pytest.mark.usefixtures("all_large")
def test_copies_are_listed_and_get_no_statistic():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (300, 200))
    X[:, 150] = 2 - X[:, 0]
    result = ff.knockoff_filter(X, trait(rng, X, np.arange(15)), rng=0)
    assert result.duplicated.tolist() == [0, 150]
    assert not result.W[0, [0, 150]].any()
    assert set(range(1, 15)) <= set(result.selected)


@pytest.mark.usefixtures("all_large")
def test_a_total_stays_with_its_items():
    false_shares = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = (rng.random((700, 500)) < 0.4).astype(np.int8)
        X[:, 0] = X[:, 10::16].sum(axis=1) + rng.integers(0, 2, 700)
        causal = np.append(np.arange(10, 330, 16), np.arange(1, 240, 16))
        result = ff.knockoff_filter(X, X[:, causal].sum(axis=1) + rng.standard_normal(700), n_copies=1, rng=seed)
        assert result.totals.tolist() == [0]
        assert set(causal[20:]) <= set(result.selected)
        false_shares.append(ff.evaluate(result.selected, causal)[1])
    assert np.mean(false_shares) < 0.17


@pytest.mark.usefixtures("all_large")
def test_automatic_groups_of_shuffled_genotypes_are_those_of_group_variables():
    rng = np.random.default_rng(0)
    X = rng.permutation(linked_calls(rng, 600, 1200, rho=0.8, run=6), axis=1)
    result = ff.knockoff_filter(X, trait(rng, X, np.arange(20)), groups="auto", n_copies=2, rng=0)
    np.testing.assert_array_equal(result.groups, ff.group_variables(X))
    assert ff.evaluate(result.selected, range(20))[0] > 0.85


@pytest.mark.parametrize("hold", [np.asarray, sparse.csc_array])
def test_large_input_is_not_expanded(hold):
    rng = np.random.default_rng(0)
    X = hold((rng.random((1200, 7000)) < 0.03).astype(np.int8))
    y = X[:, :20] @ np.full(20, 2.0) + rng.standard_normal(1200)
    ff.knockoff_filter(ff.Genotypes(rng.integers(0, 3, (1200, 50))), y)  # compiling is not what is measured
    tracemalloc.start()
    result = ff.knockoff_filter(X, y, n_copies=2, rng=0, n_threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7 * 1200 * 7000
    assert set(range(20)) <= set(result.selected)
