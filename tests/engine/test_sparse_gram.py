"""Tall sparse columns walk on inner products that never make them dense."""

import numpy as np
import pytest
from scipy import sparse

import fastfwd as ff
from fastfwd._columns import formats
from fastfwd._columns.formats import columns_of
from fastfwd._columns.sparse import SparseColumns
from fastfwd._columns.sparse_gram import SparseGram
from fastfwd._greedy import planner
from fastfwd._greedy.dispatch import greedy_path
from tests import naive
from tests.engine import designs

N, P = 1500, 37
OPTIONS = [{}, {"intercept": False}, {"weights": np.arange(N) % 3 / 2}, {"weights": 1e-6 + (np.arange(N) < 60)}]


@pytest.fixture(autouse=True)
def stays_sparse(monkeypatch):
    monkeypatch.setattr(formats, "SMALL_SPARSE", 0)


@pytest.fixture(params=["gram", "streamed"])
def walks(request, monkeypatch):
    """Take one of the two routes, and fail if it hands over to one that projects columns."""
    plan_for = planner.plan_for
    monkeypatch.setattr(planner, "plan_for", lambda *args: plan_for(*args)._replace(route=request.param))
    monkeypatch.delattr(SparseColumns, "products")
    monkeypatch.setattr(SparseColumns, "screening_store", None)


def awkward(rng):
    X = rng.normal(size=(N, P)) * (rng.random((N, P)) < 0.08)
    X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 0, 0.1, 1e3 + rng.normal(size=N), rng.random(N) < 0.97
    X[:, 4], X[:, 5], X[:, 6] = 1e200 * X[:, 4], 1e-200 * X[:, 5], (np.arange(N) < 50) * (9 + rng.random(N))
    return X


@pytest.mark.parametrize("options", OPTIONS)
def test_products_equal_those_of_standardised_columns(options):
    rng = np.random.default_rng(0)
    X, vectors, chosen = awkward(rng), rng.normal(size=(2, N)), np.array([30, 2, 0, 6])
    Z, coefficients = naive.standardize(X, **options), rng.normal(size=(4, 3))
    X[options.get("weights", np.ones(N)) == 0, 9] = np.nan
    matrix = sparse.csc_array(X)
    matrix.data.flags.writeable = matrix.indices.flags.writeable = False
    source = columns_of([matrix], **options).gram_source(True)
    assert isinstance(source, SparseGram)

    gram, products = source.gram(vectors)
    np.testing.assert_allclose(gram, np.pad(Z.T @ Z, (0, len(gram) - P)), atol=1e-13)
    np.testing.assert_allclose(products[:, :P], vectors @ Z, atol=1e-12)
    np.testing.assert_allclose(source.rows(chosen), gram[chosen], atol=1e-14)
    left = Z[:, 3:6] - Z[:, chosen] @ coefficients
    np.testing.assert_allclose(source.misfit(np.arange(3, 6), chosen, coefficients), (left**2).sum(axis=0))
    target = Z[:, 3].copy()
    assert source.subtract(target, chosen, coefficients[:, 0]) == pytest.approx(left[:, 0] @ left[:, 0])
    np.testing.assert_allclose(target, left[:, 0], atol=1e-13)


def test_long_sums_of_equal_terms_stay_within_the_stated_rounding():
    n = 400_000
    X = np.random.default_rng(1).random((n, 6)) < [0.49, 0.45, 0.4, 0.3, 0.1, 0.01]
    design = columns_of([sparse.csc_array(X)])
    counts = X.T.astype(np.int64) @ X
    scatter = n * counts - np.outer(counts.diagonal(), counts.diagonal())
    exact = scatter / np.sqrt(np.outer(*[scatter.diagonal().astype(float)] * 2))
    assert np.abs(design.gram_source(False).gram(np.empty((0, n)))[0][:6, :6] - exact).max() < design.rounding


@pytest.mark.parametrize("rule", ["mp", "omp", "partial_f"])
@pytest.mark.parametrize("options", OPTIONS[:3])
@pytest.mark.parametrize("noise", [1, 1e-4])
def test_paths_equal_refits(walks, noise, options, rule):
    rng = np.random.default_rng(2)
    X = awkward(rng)
    y = designs.response(rng, X[:, 6:], noise) + X[:, 3]
    X[:, 2] -= 990
    order, rss = naive.greedy_path(X, y, rule, 30, **options)
    paths = [greedy_path(columns_of([sparse.csc_array(X)], **options), y, rule, 30, n_threads=k) for k in (1, 2)]
    assert paths[0].order.tolist() == order
    np.testing.assert_allclose(paths[0].rss, rss, rtol=1e-8)
    np.testing.assert_array_equal(paths[0].rss, paths[1].rss)


def test_indicators_of_every_level_enter_but_for_the_last_of_each_factor(walks):
    rng = np.random.default_rng(3)
    X = np.hstack([np.eye(k)[rng.integers(k, size=N)] for k in (3, 12, 25)])
    y = designs.response(rng, X)
    path = greedy_path(columns_of([sparse.csc_array(X)]), y, "partial_f", 40)
    assert path.order.tolist() == naive.greedy_path(X, y, "partial_f", 40)[0]
    assert len(path.order) == 37


@pytest.mark.parametrize(
    "select",
    [
        lambda X, y: ff.forward_select(X, y, force=[3, 20], exclude=[7]),
        lambda X, y: ff.forward_select(X, y, size=12, groups=[[8, 9, 10]]),
        lambda X, y: ff.forward_select(X, y, criterion="cv", max_size=15, rng=0),
        lambda X, y: ff.forward_select_many(X, np.column_stack([-y, y]), size=20)[1],
        lambda X, y: ff.stepwise_select(X, y, start=[11, 12, 13]),
        lambda X, y: ff.forward_select(ff.CrossProducts.from_chunks([(X[:, 6:], y)])),
    ],
)
def test_options_give_the_dense_result(select):
    rng = np.random.default_rng(4)
    X = awkward(rng)
    y = designs.response(rng, X[:, 6:])
    own, dense = select(sparse.csc_array(X), y), select(X, y)
    assert own.selected.tolist() == dense.selected.tolist() != []
    np.testing.assert_allclose(own.coef, dense.coef, rtol=1e-8)
