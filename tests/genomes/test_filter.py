"""The filter on Genotypes, as users call it."""

import pickle
import tracemalloc

import numpy as np
import pytest
from matplotlib import pyplot

import fastfwd as ff
from fastfwd.knockoffs.constructions.blocks import BlockSampler
from tests.genomes.cohorts import imputed, linked_calls, trait

N, P = 900, 2400
CAUSAL = np.arange(50, P, 100)
CALLS = linked_calls(np.random.default_rng(0), N, P, missing=0.01, n_populations=3, rho=0.8, run=6)
CALLS[:, 7], CALLS[:, 8] = -1, 1
POPULATION = np.arange(N) % 3
Y = trait(np.random.default_rng(1), CALLS, CAUSAL) + POPULATION


def fresh():
    names = [f"$<b>rs{j}$" for j in range(P)]
    return ff.Genotypes(CALLS, np.repeat(["1", "2", "X"], P // 3), 1000 * (np.arange(P) % (P // 3)), names)


@pytest.fixture(scope="module")
def genotypes():
    return fresh()


@pytest.fixture(scope="module")
def result(genotypes):
    return ff.knockoff_filter(genotypes, Y, rng=0)


def scores(result, causal):
    return ff.evaluate(result.selected, causal)[0], ff.evaluate(
        result.selected_groups, np.unique(result.groups[causal])
    )[1]


def test_signals_are_found_among_populations_that_differ(result):
    power, fdp = scores(result, CAUSAL)
    assert (power, result.n_copies, result.method) == (1, 16, "local blocks")
    assert fdp < 0.2
    assert 2 <= result.n_components <= 4


def test_a_trait_that_only_follows_population_selects_nothing(genotypes):
    traits = POPULATION + np.random.default_rng(0).standard_normal((2, N))
    assert sum(len(ff.knockoff_filter(genotypes, y, n_copies=10, rng=0).selected) for y in traits) <= 1


def test_groups_keep_to_a_chromosome_and_constants_are_listed(genotypes, result):
    assert result.constant.tolist() == [7, 8]
    assert (result.W[0, result.groups[[7, 8]]] == 0).all()
    assert len(set(zip(result.groups, genotypes.chromosome, strict=True))) == result.groups.max() + 1 < P / 2
    np.testing.assert_array_equal(ff.group_variables(genotypes), result.groups)
    assert ff.group_variables(genotypes, unique_variance=0.7).max() < 0.7 * result.groups.max()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_loci_have_their_place_lead_and_sign(genotypes, result, library):
    loci = {name: np.array(result.loci(library)[name]) for name in result.loci(library).columns}
    assert loci["group"].tolist() == result.selected_groups.tolist()
    for i, group in enumerate(loci["group"]):
        members = np.flatnonzero(result.groups == group)
        assert (loci["start"][i], loci["end"][i]) == tuple(genotypes.position[members[[0, -1]]])
        assert (loci["chromosome"][i], loci["n_variants"][i]) == (genotypes.chromosome[members[0]], len(members))
        assert loci["lead"][i] == genotypes.names[result.leads[i]]
        assert loci["q_value"][i] == result.q_values[group] <= 0.1
    is_lead = np.isin(CAUSAL, result.leads)
    assert is_lead.mean() > 0.6
    assert (result.signs[CAUSAL] == (-1) ** np.arange(len(CAUSAL)))[is_lead].all()
    assert result.to_frame(library)["lead"].sum() == len(result.leads)


def test_it_prints_plots_and_pickles(result):
    lead = result.labels[result.leads[0]]
    assert lead in repr(result)
    assert "<b>" not in result._repr_html_()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    ax = result.plot()
    ax.figure.canvas.draw()
    (selected,) = (line for line in ax.lines if line.get_label() == "selected")
    np.testing.assert_array_equal(selected.get_ydata(), np.sort(result.W, axis=0)[7, result.selected_groups])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "2", "X"]
    assert ax.texts
    assert not any(text.get_parse_math() for text in ax.texts)
    pyplot.close(ax.figure)


def test_an_empty_result_without_a_map_can_be_shown():
    result = ff.knockoff_filter(ff.Genotypes(CALLS[:200, :300]), np.ones(200), rng=0)
    assert (len(result.loci()), result.chromosome) == (0, None)
    assert "every W is zero" in repr(result)
    pyplot.close(result.plot().figure)


def test_a_second_trait_reuses_the_fit_and_changes_no_result(monkeypatch, result):
    genotypes, fits, fit = fresh(), [], BlockSampler.fit
    monkeypatch.setattr(BlockSampler, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    ff.knockoff_filter(genotypes, Y[::-1], n_copies=1, rng=5, n_threads=1)
    np.testing.assert_array_equal(ff.knockoff_filter(genotypes, Y, n_copies=2, rng=0, n_threads=3).W, result.W[:2])
    assert len(fits) == 1
    for options in [{"covariates": POPULATION}, {"covariates": POPULATION**2}, {"exclude": [0]}]:
        ff.knockoff_filter(genotypes, Y, n_copies=1, **options)
    assert len(fits) == 4


def test_covariates_and_roles_are_honoured():
    age = np.random.default_rng(2).standard_normal(N) + CALLS[:, 1000]
    covariates = np.column_stack([age, imputed(CALLS)[:, 20]])
    result = ff.knockoff_filter(
        fresh(), Y + 5 * age, covariates=covariates, force=[50], exclude=[150], n_copies=2, rng=0
    )
    assert (result.groups[[50, 150]] == -1).all()
    assert result.collinear.tolist() == [20]
    assert 1000 not in result.selected
    assert scores(result, CAUSAL[2:])[0] > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"groups": np.arange(P) // 50},
        {"groups": {"far apart": [50, 1250, 2350]} | {j: range(j, j + 40) for j in range(130, 1200, 100)}},
        {"aggregate": "evalue"},
        {"statistic": "omp"},
        {"missing": "drop"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_keep_the_power(options):
    y = np.where(np.arange(N) % 50, Y, np.nan) if "missing" in options else Y
    assert scores(ff.knockoff_filter(fresh(), y, fdr=0.2, rng=0, **{"n_copies": 2} | options), CAUSAL)[0] > 0.7


def test_joint_copies_find_a_few_signals(genotypes):
    y = trait(np.random.default_rng(3), CALLS, CAUSAL[:4], z=20)
    assert scores(ff.knockoff_filter(genotypes, y, n_copies=5, aggregate="joint", rng=0), CAUSAL[:4])[0] == 1


def test_other_knockoffs_see_the_imputed_values():
    calls = CALLS[:, ::20]
    packed, plain = (
        ff.knockoff_filter(X, Y, "fixed", groups="auto", rng=0) for X in (ff.Genotypes(calls), imputed(calls))
    )
    np.testing.assert_allclose(packed.W, plain.W, atol=1e-8)


@pytest.mark.parametrize("shape", [(2, 1), (3, 5), (9, 40), (41, 1), (200, 3)])
def test_tiny_cohorts_run(shape):
    rng = np.random.default_rng(0)
    for calls in (rng.integers(-1, 3, shape), np.zeros(shape)):
        result = ff.knockoff_filter(ff.Genotypes(calls), rng.standard_normal(shape[0]), rng=0)
        assert np.isfinite(result.W).all()
        assert result.groups.shape == (shape[1],)


def test_progress_names_each_stage(capsys):
    ff.knockoff_filter(ff.Genotypes(CALLS[:, :600]), Y, n_copies=2, progress=True)
    shown = capsys.readouterr().err
    assert all(stage in shown for stage in ["Grouping", "Fitting", "Drawing", "Scoring"])


def test_each_further_call_costs_under_four_bytes():
    peaks, rng = [], np.random.default_rng(0)
    for n_pieces in (2, 8):
        genotypes = ff.Genotypes(np.hstack([rng.permutation(CALLS) for _ in range(n_pieces)]))
        tracemalloc.start()
        ff.knockoff_filter(genotypes, Y, n_copies=2, rng=0, n_threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 4 * 6 * CALLS.size
