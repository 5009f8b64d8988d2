"""Large-p timings to compare between commits: `pytest bench --benchmark-autosave --benchmark-compare`."""

import numpy as np
import pytest

import fastfwd as ff


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 50_000))
    return X, X[:, :10].sum(axis=1) + rng.standard_normal(1000)


def measure(benchmark, call):
    return benchmark.pedantic(call, rounds=5, warmup_rounds=1)


@pytest.mark.parametrize(("dtype", "order"), [("float64", "C"), ("float64", "F"), ("float32", "C"), ("int8", "C")])
def test_forward_select(benchmark, wide, dtype, order):
    X, y = np.asarray(10 * wide[0], dtype, order=order), wide[1]
    fit = measure(benchmark, lambda: ff.forward_select(X, y, size=100))
    assert sorted(fit.selected[:10]) == list(range(10))


def test_default_rule(benchmark, wide):
    assert sorted(measure(benchmark, lambda: ff.forward_select(*wide)).selected) == list(range(10))


@pytest.mark.parametrize("omp", [False, True])
def test_statistic(benchmark, wide, omp):
    X, y = wide
    W = measure(benchmark, lambda: ff.stat_forward_selection(X[:, :25_000], X[:, 25_000:], y, omp, max_steps=300))
    assert sorted(np.argsort(W)[-10:]) == list(range(10))


def test_filter(benchmark, wide):
    sampler = ff.GaussianKnockoffs.from_factors(np.ones(50_000), np.full((50_000, 1), 1e-3))
    result = measure(benchmark, lambda: ff.knockoff_filter(*wide, sampler, fdr=0.2, rng=0))
    assert set(range(10)) <= set(result.selected)
