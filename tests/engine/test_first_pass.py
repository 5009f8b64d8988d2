"""Tall columns are measured in the pass that multiplies them, from a sample that may mislead."""

import numpy as np
import pytest

from fastfwd._columns import streamed
from fastfwd._columns.formats import columns_of
from fastfwd._columns.streamed import Streamed
from fastfwd._greedy import planner
from fastfwd._greedy.dispatch import greedy_path
from tests import naive
from tests.engine import designs

N = 2561
UNSAMPLED = np.arange(N) % 10 != 0
COLUMNS = {
    "trend": lambda x: 1e12 + np.arange(N),
    "constant": lambda x: np.full(N, 0.1),
    "rare": lambda x: np.arange(N) == 7,
    "tiny where sampled": lambda x: np.where(UNSAMPLED, x, 1e-200 * x),
    "zero where sampled": lambda x: np.where(UNSAMPLED, 1e-200 * np.sign(x), 0),
    "elsewhere when sampled": lambda x: x + 1e9 * UNSAMPLED,
    "huge": lambda x: 1e250 * x,
}


@pytest.mark.parametrize("method", ["gram", "sketch"])
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"weights": np.arange(N) % 3 / 2}])
@pytest.mark.parametrize("kind", COLUMNS)
def test_products_equal_those_of_standardised_columns(kind, options, method):
    rng = np.random.default_rng(0)
    X, y = designs.autoregressive(rng, N, 71, 0.8) + 40, rng.normal(size=N)
    X[:, 5] = COLUMNS[kind](rng.normal(size=N))
    design, Z = columns_of([X], **options), naive.standardize(X, **options)
    response = design.standardize(y[None])[0]
    gram, products = getattr(design.gram_source(False), method)(response)
    np.testing.assert_allclose(products[:, :71], response @ Z, atol=1e-14)
    is_guessed = np.arange(71) != (5 if method == "sketch" else -1)
    tolerance = 1e-13 if method == "gram" else 1e-3
    np.testing.assert_allclose(
        gram[:71, :71][is_guessed][:, is_guessed], (Z.T @ Z)[is_guessed][:, is_guessed], atol=tolerance
    )
    np.testing.assert_allclose(design.load(np.arange(71))[:, :71], Z, atol=1e-14)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"weights": 3.0 * (np.arange(N) % 3 > 0)}])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "bool"])
@pytest.mark.parametrize(("p", "order"), [(5, "C"), (17, "F"), (63, "C"), (71, "F"), (128, "C"), (149, "F")])
def test_bytes_get_their_gram_matrix_exactly_in_integers(monkeypatch, p, order, dtype, options):
    monkeypatch.delattr(streamed, "_gram_of")  # the pass in float64
    rng = np.random.default_rng(p)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    X = np.asarray(rng.integers(low, high, (N, p), endpoint=True), dtype, order)
    X[:, 1], X[:, 2], X[:, 3] = np.where(np.arange(N) % 40 == 7, low, high), high, np.where(X[:, 0] % 2, low, high)
    design, Z = columns_of([X], **options), naive.standardize(X.astype(float), **options)
    response = design.standardize(rng.normal(size=(1, N)))[0]
    for vectors in response, response[:0]:  # unmeasured, then measured
        gram, products = design.gram_source(False).gram(vectors)
        np.testing.assert_allclose(gram, np.pad(Z.T @ Z, (0, len(gram) - p)), atol=1e-13)
        np.testing.assert_allclose(products[:, :p], vectors @ Z, atol=1e-14)
    np.testing.assert_allclose(design.load(np.arange(p))[:, :p], Z, atol=1e-14)


@pytest.mark.parametrize("weights", [None, 1 + np.arange(N) % 3])
def test_bytes_with_weights_or_a_misleading_sample_get_the_true_gram_matrix(weights):
    X = np.random.default_rng(0).integers(0, 3, (N, 9), np.uint8)
    X[:, 4] += 200 * UNSAMPLED.astype(np.uint8)
    gram = columns_of([X], weights=weights).gram_source(False).gram(np.empty((0, N)))[0]
    Z = naive.standardize(X.astype(float), weights=weights)
    np.testing.assert_allclose(gram[:9, :9], Z.T @ Z, atol=1e-13)


@pytest.mark.parametrize("rule", ["mp", "omp", "partial_f"])
def test_a_sketch_finds_the_rows_of_correlated_data_in_a_pass_or_two(monkeypatch, rule):
    monkeypatch.setattr(planner, "_plan", lambda shape, steps, *_: planner.Plan("sketched", steps, 0, False))
    counts, rows = [], Streamed.rows
    monkeypatch.setattr(Streamed, "rows", lambda self, chosen: counts.append(len(chosen)) or rows(self, chosen))
    rng = np.random.default_rng(1)
    X = designs.autoregressive(rng, 4000, 200, 0.9)
    y = designs.response(rng, X)
    assert greedy_path(columns_of([X]), y, rule, 30).order.tolist() == naive.greedy_path(X, y, rule, 30)[0]
    assert len(counts) <= 2
    assert 29 <= sum(counts) < 45
