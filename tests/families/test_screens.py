"""The screens' bounds are proofs: no column's refit may beat its bound, however few the events."""

import math

import numpy as np
import pytest
from scipy import sparse

import fastfwd as ff
from fastfwd._columns import formats
from fastfwd._families import candidates, sparse_screen
from fastfwd._families.model import FittedModel
from fastfwd._families.sparse_screen import UPPER
from tests.families.designs import DESIGNS, few_events

pytestmark = pytest.mark.filterwarnings("error")
FAMILIES = ["binomial", "poisson", "cox"]


def refitting_all(monkeypatch, select):
    with monkeypatch.context() as patch:
        patch.setattr(candidates, "_SCREENED_WORK", math.inf)
        return select()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_no_refit_beats_its_bound(form, family, design, monkeypatch):
    monkeypatch.setattr(formats, "SMALL_SPARSE", 0)
    monkeypatch.setattr(candidates, "_SCREENED_WORK", 0)
    monkeypatch.setattr(sparse_screen, "_MANY", 1)
    compete, ratios = candidates.SingleColumns.compete, []

    def checked(self, step, is_open, key_of):
        columns = is_open.nonzero()[0]
        fits = [step.model.try_adding(self.term(j), lambda df: math.inf)[1] for j in columns]
        drops = np.array([step.model.deviance - fit.deviance if fit else 0.0 for fit in fits])
        for level in 1e-3, 1.0, 10.0:
            upper = self._screen.bounds(step.tilts)[UPPER]
            self._screen.tighten(step.tilts, columns[upper[columns] >= 0], level)
            # A deviance within the slack of the least counts as the least.
            slack = step.model.tolerance + step.model.family.likelihood.slack
            loses_a_tie = np.tril(np.abs(drops[:, None] - drops) <= 1e-9, -1).any(axis=1) & (upper[columns] < 0)
            assert (loses_a_tie | (drops <= np.maximum(upper[columns], 0) + slack)).all()
            ratios.extend(drops[drops > 0.1] / upper[columns][drops > 0.1])
        compete(self, step, is_open, key_of)

    monkeypatch.setattr(candidates.SingleColumns, "compete", checked)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = DESIGNS[design](rng, 120 + 101 * seed, 60)
        y, options = few_events(family, X, rng)
        ff.forward_select(form(X), y, family=family, size=4, **options)
    assert max(ratios) > 0.6, "the bounds are tight enough to be tested"


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("family", FAMILIES)
def test_paths_with_few_events_equal_those_of_full_refits(family, design, monkeypatch):
    monkeypatch.setattr(formats, "SMALL_SPARSE", 0)
    for seed in range(6):
        rng = np.random.default_rng([1, seed])
        X = DESIGNS[design](rng, 100 + 61 * seed, 300)
        y, options = few_events(family, X, rng)

        def select(X=X, y=y, options=options):
            return ff.forward_select(X, y, family=family, size=5, **options).moves

        assert select() == select(sparse.csc_array(X)) == refitting_all(monkeypatch, select)


@pytest.mark.parametrize("rule", [{"size": 5}, {"criterion": "aic", "max_size": 5}])
@pytest.mark.parametrize("family", FAMILIES)
def test_sparse_groups_equal_dense_ones_with_few_refits(family, rule, monkeypatch):
    monkeypatch.setattr(formats, "SMALL_SPARSE", 0)
    rng = np.random.default_rng(3)
    X = (rng.random((1500, 600)) < 0.004) * rng.choice([1.0, 1.0, 2.0, -1.0], (1500, 600))
    X[:, 1] *= X[:, 0] == 0
    X[:, 4] = X[:, 3]
    y, options = few_events(family, X, rng, n_events=300)
    options |= {"family": family, "groups": np.minimum(np.arange(600) // 3, np.arange(600) // 4 + 20)} | rule
    expected, refits, try_adding = ff.forward_select(X, y, **options), [], FittedModel.try_adding
    monkeypatch.setattr(FittedModel, "try_adding", lambda *arguments: refits.append(1) or try_adding(*arguments))
    assert ff.forward_select(sparse.csc_array(X), y, **options).moves == expected.moves
    assert len(refits) < 0.5 * 170 * expected.n_steps


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_rare_indicators_are_ruled_out_without_refits(form, family, monkeypatch):
    rng = np.random.default_rng(4)
    X = (rng.random((4000, 1000)) < 0.002).astype(np.int8)
    y, _ = few_events(family, X, rng, n_events=200)
    loaded, places_of = set(), candidates._LoadedRows.places_of
    monkeypatch.setattr(
        candidates._LoadedRows, "places_of", lambda self, columns: loaded.update(columns) or places_of(self, columns)
    )
    assert ff.forward_select(form(X), y, family=family, size=5).n_steps == 5
    assert len(loaded) < 100
