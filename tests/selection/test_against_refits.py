"""Random tables, terms, weights and rules against the refit-from-scratch oracle."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastfwd as ff
from fastfwd._greedy.terms import paths as term_paths
from tests.selection import naive_terms
from tests.sparse_route import kept_sparse

RULES = [
    {},
    {"size": 4},
    {"size": 100},
    {"f_enter": 2.0},
    {"f_enter": 0.0},
    {"p_enter": 0.2},
    {"p_enter": 0.9, "max_size": 3},
    {"criterion": "aic"},
    {"criterion": "bic"},
]


@pytest.fixture(params=["passes", "compressed"])
def route(request, monkeypatch):
    """Large tall tables are compressed before the search. This sends small ones that way too."""
    if request.param == "compressed":
        monkeypatch.setattr(
            term_paths,
            "prefers_compression",
            lambda design, _: design.is_addressable and design.dimension > design.n_columns + 1,
        )


def assert_matches(fit, expected):
    assert fit.names == [step.name for step in expected.steps]
    assert fit.stop_reason == expected.stop_reason
    assert fit.df.tolist() == [step.df for step in expected.steps]
    assert_allclose(fit.rss, [expected.start, *(step.rss for step in expected.steps)], rtol=1e-7)
    assert_allclose(fit.f, [step.f for step in expected.steps], rtol=1e-6, atol=1e-9)
    assert_allclose(fit.log_p_value, [step.log_p for step in expected.steps], rtol=1e-6, atol=1e-7)
    assert (fit.rejected is None) == (expected.rejected is None)
    if best := expected.rejected:
        assert (fit.rejected.name, fit.rejected.df) == (best.name, best.df)
        found = [fit.rejected.f, fit.rejected.rss, fit.rejected.p_value]
        assert_allclose(found, [best.f, best.rss, np.exp(best.log_p)], rtol=1e-6, atol=1e-9)


def random_options(rng, n, names):
    options = {"intercept": bool(rng.random() < 0.7), **RULES[rng.integers(len(RULES))]}
    if rng.random() < 0.4:
        options["weights"] = rng.exponential(size=n) * (rng.random(n) > 0.1)
    if rng.random() < 0.4:
        options["force"] = [str(name) for name in rng.choice(names, 2, replace=False)]
    return options


def random_table(rng, n):
    """Numbers and factors, some of which span each other in whole or in part."""
    columns = {f"v{j}": rng.normal(size=n) for j in range(rng.integers(2, 7))}
    for j in range(rng.integers(1, 4)):
        columns[f"g{j}"] = pd.Categorical(rng.integers(rng.integers(2, 8), size=n))
    codes = columns["g0"].codes
    extras = {
        "coarse": pd.Categorical(codes // 2),
        "score": codes.astype(float),
        "twin": columns["g0"],
        "sum": columns["v0"] + columns["v1"],
        "single": ["only"] * n,
    }
    columns |= {name: values for name, values in extras.items() if rng.random() < 0.4}
    X = pd.DataFrame(columns)[rng.permutation(list(columns))]
    terms = {name: X[name].to_numpy() if X[name].dtype == float else naive_terms.indicators(X[name]) for name in X}
    y = columns["v0"] + rng.normal(size=8)[codes] + rng.normal(size=n) + rng.normal()
    return X, terms, y


@pytest.mark.parametrize("seed", range(120))
def test_tables_with_factors(seed, route):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([14, 40, 150]))
    X, terms, y = random_table(rng, n)
    options = random_options(rng, n, list(X))
    fit, expected = ff.forward_select(X, y, **options), naive_terms.forward(terms, y, **options)
    if expected.start > 1e-20:
        assert_matches(fit, expected)
    rows = options.get("weights", np.ones(n)) > 0
    assert_allclose(fit.predict(X[rows]), expected.fitted[rows], atol=1e-7)


@pytest.mark.parametrize("seed", range(100))
def test_arrays_with_and_without_groups(seed, route):
    rng = np.random.default_rng(1000 + seed)
    n, p = int(rng.choice([12, 60])), int(rng.choice([8, 30]))
    X = rng.normal(size=(n, p)) + rng.choice([0, 10]) * rng.normal(size=(n, 1))
    X[:, 5] = X[:, 2] - X[:, 3]
    y = X[:, 0] - X[:, 1] + 0.5 * X[:, 2] + rng.normal(size=n)
    labels = rng.integers(p // 2, size=p) if seed % 2 else np.arange(p)
    groups = {f"t{label}": np.flatnonzero(labels == label) for label in dict.fromkeys(labels)}
    options = random_options(rng, n, list(groups))
    with kept_sparse(sparse.csr_array(X) if seed % 5 == 0 else X) as given:
        fit = ff.forward_select(given, y, groups=groups, **options)
    expected = naive_terms.forward({name: X[:, members] for name, members in groups.items()}, y, **options)
    if expected.start > 1e-20:
        assert_matches(fit, expected)
    assert fit.selected.tolist() == [j for name in fit.names for j in groups[name]]
    rows = options.get("weights", np.ones(n)) > 0
    assert_allclose(fit.predict(given)[rows], expected.fitted[rows], atol=1e-6)
    assert_allclose(X @ fit.coef + fit.intercept, fit.predict(X), atol=1e-8)


@pytest.mark.parametrize("seed", range(30))
def test_candidate_scores(seed, route):
    rng = np.random.default_rng(2000 + seed)
    n = int(rng.choice([14, 60]))
    X, terms, y = random_table(rng, n)
    options = random_options(rng, n, list(X))
    model, weights, intercept = (options.get("force", []), options.get("weights", np.ones(n)), options["intercept"])
    scores = ff.score_candidates(X, y, model, weights=weights, intercept=intercept)
    tests = naive_terms.additions(terms, [terms[name] for name in model], y, weights, intercept)
    expected = {test.name: (test.rss, test.f, np.exp(test.log_p)) for test in tests if test.df_resid > 0}
    wanted = [expected.get(name, (np.nan,) * 3) for name in X]
    assert_allclose(np.column_stack([scores.rss, scores.f, scores.p_value]), wanted, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("closeness", [1e-2, 1e-4, 1e-6])
def test_groups_of_nearly_equal_columns(closeness, route):
    rng = np.random.default_rng(0)
    base, detail = rng.normal(size=(2, 80, 6))
    X = np.hstack([base, base + closeness * detail])
    y = detail[:, 3] + base[:, 1] + rng.normal(size=80)
    groups = {f"t{j}": [j, j + 6] for j in range(6)}
    expected = naive_terms.forward({name: X[:, members] for name, members in groups.items()}, y, size=6)
    assert_matches(ff.forward_select(X, y, groups=groups, size=6), expected)


def test_a_tall_table_with_wide_factors():
    rng = np.random.default_rng(0)
    n = 6000
    X = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n)})
    for name, n_levels in [("wide", 60), ("narrow", 4)]:
        X[name] = pd.Categorical(rng.integers(n_levels, size=n))
    y = 0.1 * X["a"].to_numpy() + 0.2 * rng.normal(size=60)[X["wide"].cat.codes] + rng.normal(size=n)
    terms = {name: X[name].to_numpy() if name in "ab" else naive_terms.indicators(X[name]) for name in X}
    expected = naive_terms.forward(terms, y, size=4)
    for n_threads in (1, 2):
        fit = ff.forward_select(X, y, size=4, n_threads=n_threads)
        assert_matches(fit, expected)
        assert_allclose(fit.predict(X), expected.fitted, atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_equal_terms_enter_in_order_of_position(seed, route):
    """In a balanced design with equal effects, every step is a tie."""
    rng = np.random.default_rng(seed)
    codes = np.tile(np.indices((3, 3, 3, 3)).reshape(4, -1).T, (2, 1))
    y = sum(rng.permutation([0.1, 0.2, 0.7])[column] for column in codes.T) + np.repeat([-0.3, 0.3], 81)
    rows = rng.permutation(162)
    X = pd.DataFrame(codes[rows]).astype("category")
    assert ff.forward_select(X, y[rows], size=4).names == [0, 1, 2, 3]


def test_a_win_by_a_hair_is_not_a_tie(route):
    codes = np.tile(np.indices((3, 3)).reshape(2, -1).T, (4, 1))
    y = codes @ [1, 1 + 1e-9] + np.repeat([-1, 1], 18)
    assert ff.forward_select(pd.DataFrame(codes).astype("category"), y, size=2).names == [1, 0]


def test_raw_powers_keep_their_rank_and_a_shifted_sum_adds_none(route):
    rng = np.random.default_rng(0)
    x, a, b, noise = rng.uniform(-9, -3, size=(4, 300))
    X = np.column_stack([x[:, None] ** np.arange(1, 11), a, b, a + b + 1e9])
    y = np.sin(x) + a + 0.01 * noise
    fit = ff.forward_select(X, y, groups={"powers": range(10), "sums": [10, 11, 12]}, size=2)
    assert dict(zip(fit.names, fit.df, strict=True)) == {"powers": 10, "sums": 2}
    stable = np.polynomial.legendre.legvander((x + 6) / 3, 10)
    assert fit.rss[-1] == pytest.approx(naive_terms.refit([stable, a, b], y, np.ones(300), True)[0], rel=1e-6)


def test_many_responses_share_the_search_over_terms(route):
    rng = np.random.default_rng(0)
    X, terms, y = random_table(rng, 150)
    Y = y[:, None] + rng.normal(size=(150, 4))
    for fit, response in zip(ff.forward_select_many(X, Y, p_enter=0.3, n_threads=2), Y.T, strict=True):
        assert_matches(fit, naive_terms.forward(terms, response, p_enter=0.3))


@pytest.mark.parametrize("criterion", ["bic", "ebic"])
def test_a_wide_factor_that_fails_the_criterion_does_not_end_the_search(route, criterion):
    week, x, noise = np.arange(400) % 20, np.repeat([-1.0, 1.0], 200), np.repeat([-1.0, 1.0, -1.0, 1.0], 100)
    X, y = pd.DataFrame({"week": pd.Categorical(week), "x": x}), 0.2 * x + 0.5 * (-1) ** week + noise
    assert ff.forward_select(X, y, size=1).names == ["week"], "it has the smaller p-value"
    fit = ff.forward_select(X, y, criterion=criterion)
    assert (fit.names, fit.rejected.name) == (["x"], "week")
