"""Factors and groups among many columns: the same path as refitting, on the fast routes, under one tie rule."""

import numpy as np
import pytest
from scipy import sparse

import fastfwd as ff
from fastfwd._columns import formats
from fastfwd._columns.packed_store import PackedStore
from fastfwd._columns.sparse import SparseColumns
from fastfwd._greedy import planner
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.terms import bounds, search
from tests import naive
from tests.engine import designs
from tests.selection import naive_terms
from tests.selection.test_against_refits import RULES, assert_matches


@pytest.mark.parametrize("route", ["screened", "shortlist", "gram", "streamed", "sketched"])
@pytest.mark.parametrize("seed", range(6))
def test_a_few_groups_between_single_columns_on_every_route(monkeypatch, seed, route):
    own_plan = planner._plan
    monkeypatch.setattr(
        planner, "_plan", lambda *given: own_plan(*given)._replace(route=route) if given[-1] else own_plan(*given)
    )
    rng = np.random.default_rng(seed)
    X = designs.autoregressive(rng, 120, 90, 0.6)
    X[:, 41] = 0.97 * X[:, 3] + 0.25 * rng.normal(size=120)  # useful only once column 3 is in
    y = X[:, [3, 20, 21, 50, 60, 70, 80]] @ [6, 1, 1, 2, 1.5, 0.7, 0.4] - 3 * X[:, 41] + rng.normal(size=120)
    groups = {"a": [20, 21], "b": [40, 41, 42], "c": [5, 88]}
    names = {j: name for name, members in groups.items() for j in members}
    terms = {names.get(j, f"x{j}"): X[:, groups[names[j]] if j in names else [j]] for j in range(90)}
    options = [{}, {"size": 9}, {"p_enter": 0.02}][seed % 3]
    assert_matches(ff.forward_select(X, y, groups=groups, **options), naive_terms.forward(terms, y, **options))


@pytest.mark.parametrize(
    "make", [designs.independent, designs.autoregressive, designs.binary, designs.duplicates_and_sums]
)
@pytest.mark.parametrize("seed", range(6))
def test_groups_everywhere_are_screened_in_integers(monkeypatch, seed, make):
    monkeypatch.setattr(bounds, "_SCREENED_ELEMENTS", 0)
    calls, multiply = [], PackedStore.multiply
    monkeypatch.setattr(PackedStore, "multiply", lambda *given: calls.append(1) or multiply(*given))
    rng = np.random.default_rng(seed)
    X = make(rng, 90, 120)
    y, labels = designs.response(rng, X), np.sort(rng.integers(45, size=120))
    groups = {f"t{label}": np.flatnonzero(labels == label) for label in np.unique(labels)}
    options = {"max_size": 8} | RULES[seed + 3] | ({"weights": rng.uniform(0.2, 3, 90)} if seed % 2 else {})
    fit = ff.forward_select(X.astype(np.int8) if make is designs.binary else X, y, groups=groups, **options)
    assert_matches(fit, naive_terms.forward({name: X[:, members] for name, members in groups.items()}, y, **options))
    assert calls


@pytest.mark.parametrize("margin", [0, 1e-16, 1e-12, 1e-9])
@pytest.mark.parametrize("n", [200, 30_000])
def test_an_idle_group_changes_no_near_tie(n, margin):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, 20)), rng.normal(size=n)
    X[:, 3] += y
    X[:, 9] = X[:, 3] + margin * y
    grouped, plain = (ff.forward_select(X, y, size=1, groups=groups) for groups in ([[15, 16]], None))
    assert grouped.selected.tolist() == plain.selected.tolist() == [9 if margin > 1e-14 else 3]


@pytest.mark.parametrize("is_group_first", [True, False])
def test_a_tie_between_a_column_and_a_group_goes_to_the_lower_position(is_group_first):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(2, 100))
    X = np.column_stack([x, -3 * x, 0.1 * x])
    fit = ff.forward_select(X, x + y, size=1, groups=[[0, 1] if is_group_first else [1, 2]])
    assert fit.terms == [(0, 1) if is_group_first else (0,)]


@pytest.mark.parametrize("n_singles", [0, 20])
@pytest.mark.parametrize("seed", range(3))
def test_groups_that_the_screen_cannot_rank_are_not_tried_one_by_one(monkeypatch, seed, n_singles):
    monkeypatch.setattr(bounds, "_SCREENED_ELEMENTS", 0)
    trials, try_term = [], search.try_term
    monkeypatch.setattr(search, "try_term", lambda *given: trials.append(1) or try_term(*given))
    rng = np.random.default_rng(seed)
    X = ff.make_design(300, 400, "equi", 0.98, rng=rng)
    y = X[:, ::50].sum(axis=1) + rng.normal(size=300)
    groups = {f"t{j}": [j, j + 1] for j in range(n_singles, 400, 2)}
    terms = {f"x{j}": X[:, [j]] for j in range(n_singles)} | {name: X[:, own] for name, own in groups.items()}
    assert_matches(ff.forward_select(X, y, groups=groups, size=5), naive_terms.forward(terms, y, size=5))
    assert len(trials) < 40


@pytest.mark.parametrize("seed", range(20))
def test_the_error_allowed_for_a_gram_matrix_covers_errors_in_the_worst_direction(seed):
    rng = np.random.default_rng(seed)
    Z = naive.standardize(ff.make_design(60, 4, "ar1", [0, 0.9, 0.99][seed % 3], rng=rng))
    along = np.linalg.qr(rng.normal(size=(60, 1 + seed)))[0].T @ Z
    gram = Z.T @ Z - along.T @ along
    values, vectors = np.linalg.eigh(gram)
    root, trace = vectors / np.sqrt(values), np.sum(1 / values)
    allowed = bounds._gram_error.function(
        1e-3 * np.sqrt(trace), np.square(along).sum() * trace, np.linalg.det(gram) / np.linalg.det(Z.T @ Z)
    )
    for weakest in vectors.T:
        errors = 1e-3 * np.outer(along @ weakest / np.linalg.norm(along @ weakest), weakest)
        true = Z.T @ Z - (along + errors).T @ (along + errors)
        assert 0 < 1 - np.linalg.eigvalsh(root.T @ true @ root)[0] <= allowed


@pytest.mark.parametrize("form", ["floats", "genotypes", "genotypes and covariates"])
def test_linked_groups_stay_on_the_screen_and_within_their_bounds(monkeypatch, form):
    monkeypatch.setattr(formats, "SMALL_SPARSE", 0)
    rng = np.random.default_rng(0)
    X = given = ff.make_design(700, 800, "ar1", 0.99, rng=rng)
    if form != "floats":
        calls = np.where(rng.random(X.shape) < 0.01, np.nan, np.digitize(X, [0, 1]))
        X, given = np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls), ff.Genotypes(calls)
    y, covariates = X[:, ::90].sum(axis=1) + rng.normal(size=700), rng.normal(size=(700, 2 * ("covariates" in form)))
    Z, shares_screened, own_bounds = naive.standardize(X), [], bounds.WideTerms.bounds

    def checked(self, basis, vectors, projections):
        upper = own_bounds(self, basis, vectors, projections)
        outside = Z - basis.directions.T @ (basis.directions @ Z)
        for term in np.flatnonzero(self.table.ranks):
            directions = np.linalg.qr(outside[:, 4 * term : 4 * term + 4])[0]
            assert np.square(basis.residual @ directions).sum() <= upper[0, term]
        shares_screened.append(np.mean(self.table.stored_errors > 0))
        return upper

    monkeypatch.setattr(bounds.WideTerms, "bounds", checked)
    options = {"covariates": covariates} if covariates.size else {}
    assert ff.forward_select(given, y, groups=np.arange(800) // 4, size=8, **options).n_steps == 8
    assert len(shares_screened) >= 8
    assert shares_screened[-1] > 0.6


@pytest.mark.parametrize("width", [2, 9, 128, 129, 300])
def test_a_fresh_bound_is_the_drop_at_any_width(width):
    rng = np.random.default_rng(width)
    X = designs.autoregressive(rng, 700, 2 * width + 1, 0.5)
    X[:, 1], y = 7, designs.response(rng, X)
    model = Basis(design := formats.columns_of([X]), y)
    model.extend(np.array([2 * width]))
    wide = bounds.WideTerms(Prepared(design), model, np.arange(2 * width), width * np.arange(3))
    Z = naive.standardize(X)
    drops = [
        model.rss[-1] - np.square(model.residual - A @ np.linalg.lstsq(A, model.residual)[0]).sum()
        for A in (Z[:, np.r_[:width, -1]], Z[:, width:])
    ]
    np.testing.assert_allclose(wide.bounds(model, model.residual[None], np.empty(0))[0], drops, rtol=1e-6)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_sparse_groups_are_bounded_by_their_entries(is_weighted, monkeypatch):
    rng = np.random.default_rng(0)
    X = (rng.random((1500, 900)) < 0.01) * rng.normal(1, 1, (1500, 900))
    X[:, 1], X[:, 7], X[:, 10] = X[:, 0], 0, rng.normal(5, 1, 1500)
    y = X[:, [0, 8, 10, 500]].sum(axis=1) + rng.normal(size=1500)
    options = {"groups": np.arange(900) // 3, "size": 6, "covariates": rng.normal(size=1500)}
    options["weights"] = rng.integers(3, size=1500) if is_weighted else None
    expected, loaded, load = ff.forward_select(X, y, **options), [], SparseColumns.load
    monkeypatch.setattr(SparseColumns, "load", lambda self, columns: loaded.extend(columns) or load(self, columns))
    fit = ff.forward_select(sparse.csc_array(X), y, **options)
    assert fit.moves == expected.moves
    assert np.allclose(fit.rss, expected.rss)
    assert 0 < len(loaded) < 100
