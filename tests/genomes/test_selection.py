"""Selection on packed calls is that on their imputed values."""

import numpy as np
import pandas as pd
import pytest

import fastfwd as ff
from fastfwd._columns.formats import columns_of
from fastfwd._columns.genotypes import GenotypeColumns
from fastfwd._columns.packing import ERROR, LENGTH, UNIT
from tests.genomes.cohorts import imputed, linked_calls, trait


@pytest.fixture(autouse=True)
def stay_packed(monkeypatch):
    monkeypatch.setattr("fastfwd._columns.formats.SMALL_SPARSE", 0)


def cohort(seed, n=151, p=400):
    rng = np.random.default_rng(seed)
    calls = linked_calls(rng, n, p, missing=0.05)
    y = trait(rng, calls, np.arange(10, p, p // 6), z=8)
    calls[:, 3], calls[:, 4], calls[:, 5], calls[:, 6], calls[0, 6] = -1, 2, calls[:, 10], 0, 1
    return rng, calls, y


def refitted_order(X, y, n_steps):
    order = []
    for _ in range(n_steps):
        model = np.linalg.qr(np.column_stack([np.ones(len(y)), X[:, order]]))[0]
        outside, residual = X - model @ (model.T @ X), y - model @ (model.T @ y)
        norms = np.square(outside).sum(axis=0)
        drops = np.where(norms > 1e-9, (residual @ outside) ** 2 / np.maximum(norms, 1e-9), 0)
        order.append(int(np.argmax(drops > drops.max() * (1 - 1e-11))))
    return order


@pytest.mark.parametrize("seed", range(6))
def test_the_path_is_that_of_refitting(seed):
    _, calls, y = cohort(seed, n=150 + seed)
    assert ff.forward_select(ff.Genotypes(calls), y, size=40).selected.tolist() == refitted_order(imputed(calls), y, 40)


OPTIONS = {
    "weights": lambda rng: {"weights": rng.integers(0, 4, 151) * 1.5},
    "no intercept": lambda rng: {"intercept": False},
    "covariates": lambda rng: {
        "covariates": pd.DataFrame({"age": rng.normal(1e6, 9, 151), "site": list("abc") * 50 + ["a"]})
    },
    "roles": lambda rng: {"force": [7, 300], "exclude": range(8, 70)},
    "groups": lambda rng: {"groups": [[20, 21, 22], [76, 77]]},
    "interactions": lambda rng: {"interactions": True},
    "folds": lambda rng: {"size": None, "criterion": "cv", "folds": 3, "rng": 0, "max_size": 12},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_options_act_as_on_an_array(name):
    rng, calls, y = cohort(7)
    X, options = imputed(calls), {"size": 14} | OPTIONS[name](rng)
    y = y + 2 * X[:, 10] * X[:, 76]
    packed, plain = (ff.forward_select(each, y, **options) for each in (ff.Genotypes(calls), X))
    assert packed.names == plain.names
    np.testing.assert_allclose(packed.coef, plain.coef, atol=1e-9)
    extra = {"covariates": options.get("covariates")}
    np.testing.assert_allclose(packed.predict(ff.Genotypes(calls), **extra), plain.predict(X, **extra), atol=1e-7)


def test_other_entry_points_take_them():
    rng, calls, y = cohort(8)
    Y, inputs = np.column_stack([y, y + rng.standard_normal(151)]), (ff.Genotypes(calls), imputed(calls))
    for run in [
        lambda X: ff.stepwise_select(X, y, f_enter=6, f_remove=5).moves,
        lambda X: [fit.selected.tolist() for fit in ff.forward_select_many(X, Y, size=9)],
        lambda X: ff.entry_order(X, y, rule="omp", max_steps=20).tolist(),
    ]:
        assert run(inputs[0]) == run(inputs[1])


def test_rows_without_a_trait_can_be_dropped():
    _, calls, y = cohort(9)
    y[::7] = np.nan
    fit, kept = ff.forward_select(ff.Genotypes(calls), y, size=10, missing="drop"), ~np.isnan(y)
    assert (fit.n_dropped, fit.selected.tolist()) == (22, refitted_order(imputed(calls[kept]), y[kept], 10))


def test_complete_tall_calls_are_selected_exactly():
    rng = np.random.default_rng(0)
    calls = linked_calls(rng, 500, 30)
    y = trait(rng, calls, [3, 20])
    assert ff.forward_select(ff.Genotypes(calls), y, size=9).selected.tolist() == refitted_order(1.0 * calls, y, 9)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_store_keeps_within_its_stated_error(is_weighted):
    rng, calls, _ = cohort(10)
    blocks = [ff.Genotypes(calls)._calls, rng.lognormal(size=(151, 2))]
    design = columns_of(blocks, weights=rng.uniform(0, 1, 151) if is_weighted else None)
    assert isinstance(design, GenotypeColumns)
    Z, store = design.load(np.arange(402))[:, :402], design.screening_store()
    # The columns' own rounding errors are the worst vectors, and a gap's indicator is the nearest thing to them.
    vectors = design.standardize(np.ascontiguousarray((calls[:, 7:47] < 0).T, float))[0]
    products, units = np.zeros((40, store.width), np.float32), np.empty(40)
    precision = store.multiply(vectors, products, units)
    unit, error, length = store.scales[[UNIT, ERROR, LENGTH], :402]
    misses = np.abs(products[:, :402] * units[:, None] * unit - vectors @ Z)
    assert (misses <= error + precision * length).all()
    assert (misses.max(axis=0) > 0.5 * error)[7:47].all()
    np.testing.assert_allclose(design.products(vectors), vectors @ Z, atol=1e-13)
