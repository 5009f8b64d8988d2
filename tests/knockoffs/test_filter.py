import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff
from tests import naive

FULL_PATHS = {
    "mp": ff.stat_forward_selection,
    "omp": lambda X, X_k, y: ff.stat_forward_selection(X, X_k, y, omp=True),
    "partial_f": ff.stat_partial_f,
}


def problem(n=150, p=60, n_signals=15, amplitude=1.0, seed=0):
    X = ff.make_design(n, p, rho=0.3, rng=seed)
    return X, ff.make_response(X, n_signals, amplitude, seed)[0]


def from_statistics(W, **options):
    """The filter's result for these rows of W."""
    rows, X = iter(W), ff.make_design(5, len(W[0]), rng=0)
    return ff.knockoff_filter(X, X[:, 0], [X] * len(W), statistic=lambda *_: next(rows), **options)


def naive_evalue_selection(W, fdr):
    p, evalues = W.shape[1], np.zeros(W.shape[1])
    for w in W:
        for t in sorted(abs(w[w != 0])):
            positives, negatives = sum(w >= t), sum(w <= -t)
            if (1 + negatives) / max(1, positives) <= fdr / 2 or positives < 2 / fdr:
                evalues += p * (w >= t) / (1 + negatives) / len(W)
                break
    k = max(k for k in range(p + 1) if sum(evalues * k * fdr >= p - 1e-9) >= k)
    return np.flatnonzero(evalues * k * fdr >= p - 1e-9), evalues


@settings(max_examples=60)
@given(seed=st.integers(0, 1000), n_copies=st.integers(2, 5), fdr=st.sampled_from([0.1, 0.25, 0.5]))
def test_aggregation_matches_its_definition(seed, n_copies, fdr):
    rng = np.random.default_rng(seed)
    W = np.round(rng.normal(6.0 * (np.arange(60) < rng.integers(40)), 2, (n_copies, 60)))
    selected, evalues = naive_evalue_selection(W, fdr)
    result = from_statistics(W, fdr=fdr)
    assert_array_equal(result.selected, selected)
    assert_allclose(result.evalues, evalues)
    assert_array_equal(np.flatnonzero(result.q_values <= fdr), selected)
    assert_array_equal(result.threshold, [naive.threshold(w, fdr, 1) for w in W])
    counts = sum(w >= naive.threshold(w, fdr, 1) for w in W)
    assert_array_equal(result.frequency, counts)
    assert_array_equal(
        from_statistics(W, fdr=fdr, aggregate="frequency").selected, np.flatnonzero(counts > n_copies / 2)
    )


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([40, 200]),
    n_signals=st.sampled_from([0, 8, 25]),
    rule=st.sampled_from(list(FULL_PATHS)),
    fdr=st.sampled_from([0.05, 0.1, 0.3]),
    offset=st.integers(0, 1),
    n_copies=st.sampled_from([1, 3]),
)
def test_stopping_early_gives_the_full_paths_selection(seed, n, n_signals, rule, fdr, offset, n_copies):
    X, y = problem(n, 50, n_signals, seed=seed)
    options = {"fdr": fdr, "offset": offset, "n_copies": n_copies, "rng": seed}
    sampler = ff.GaussianKnockoffs(ff.make_covariance(50, rho=0.3))
    early, full = (ff.knockoff_filter(X, y, sampler, statistic=s, **options) for s in (rule, FULL_PATHS[rule]))
    for field in ("selected", "threshold", "frequency", "evalues"):
        assert_array_equal(getattr(early, field), getattr(full, field))


def test_every_way_to_pass_the_same_knockoffs_agrees():
    X, y = problem()
    sampler, expected = ff.GaussianKnockoffs.estimate(X), ff.knockoff_filter(X, y, n_copies=1, rng=3)
    X_k = sampler.sample(X, rng=3)

    class Outside:
        def sample(self, X, rng):
            assert isinstance(rng, np.random.Generator)
            return X_k

    assert set(range(15)) <= set(expected.selected)
    assert_array_equal(expected.W, [ff.stat_coef_diff(X, X_k, y)])
    for knockoffs in (sampler, X_k, [X_k], X_k[None], X_k.tolist(), pd.DataFrame(X_k), iter([X_k]), Outside()):
        assert_array_equal(ff.knockoff_filter(X, y, knockoffs, rng=3).W, expected.W)
    fixed = ff.knockoff_filter(X, y, ff.fixed_knockoffs(X, rng=3))
    assert_array_equal(ff.knockoff_filter(X, y, "fixed", statistic=ff.stat_coef_diff, rng=3).W, fixed.W)


def test_copies_differ_and_are_held_one_at_a_time():
    X, y = problem()
    seen = []

    def statistic(X, X_k, y):
        assert not any(earlier() is not None for earlier in seen)
        assert not any(array.flags.writeable for array in (X, X_k, y))
        seen.append(weakref.ref(X_k.base))
        return np.abs(y @ X) - np.abs(y @ X_k)

    assert len(np.unique(ff.knockoff_filter(X, y, statistic=statistic, n_copies=4).W[:, 0])) == 4


def test_the_seed_alone_decides_and_nothing_else_is_touched():
    X, y = problem(400, 500)
    before = X.copy(), y.copy(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    one, three = (ff.knockoff_filter(X, y, n_copies=2, rng=0, n_threads=k) for k in (1, 3))
    assert_array_equal(one.W, three.W)
    assert_array_equal(X, before[0])
    assert_array_equal(y, before[1])
    assert pickle.dumps(np.random.get_state()) == before[2]  # noqa: NPY002


@pytest.mark.parametrize(("n", "knockoffs"), [(120, None), (400, None), (200, "fixed")])
def test_degenerate_columns_are_listed_and_do_not_stop_the_run(n, knockoffs):
    X, y = problem(n)
    X[:, 20], X[:, 31], X[:, 32], X[:, 50] = 0.1, X[:, 30], 5 - 3 * X[:, 30], X[:, 40] + X[:, 45]
    result = ff.knockoff_filter(X, y, knockoffs, rng=0)
    assert (result.constant.tolist(), result.duplicated.tolist()) == ([20], [30, 31, 32])
    assert result.collinear.tolist() == [40, 45, 50]
    assert not result.W[0, [20, 30, 31, 32, 40, 45, 50]].any()
    assert set(range(15)) <= set(result.selected)
    assert "Constant columns: x20." in str(result)
    assert "x30, x31, x32." in str(result)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [1, 2, 3, 5, 9, 30])
@pytest.mark.parametrize("p", [1, 2, 3, 7, 40])
@pytest.mark.parametrize("kind", ["normal", "binary", "constant"])
def test_tiny_problems_run(n, p, kind):
    X, y = problem(n, p, 0)
    X = {"normal": X, "binary": X > 0.8, "constant": np.ones((n, p))}[kind]
    samplers = [None, ff.GaussianKnockoffs.estimate(X, "shrink"), ff.GaussianKnockoffs.estimate(X, method="sdp")]
    for knockoffs in samplers + ["fixed"] * (n > 2 * p):
        result = ff.knockoff_filter(X, y, knockoffs, rng=0)
        assert np.isfinite(result.W).all()
        assert len(result.selected) or result.reason in str(result)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frames_names_are_carried_and_escaped(frame):
    X, y = problem()
    names = [f"<b>é{j}" for j in range(60)]
    table = frame(dict(zip(names, X.T, strict=True)))
    result = ff.knockoff_filter(table, y, rng=0)
    assert_allclose(result.W, ff.knockoff_filter(X, y, rng=0).W, atol=1e-9)
    assert result.names == [names[j] for j in result.selected]
    assert all(name in str(result) for name in result.names)
    assert "<b>" not in result._repr_html_()
    assert result.to_frame().query("selected")["variable"].tolist() == result.names


def test_columns_in_another_order_are_refused():
    X, y = problem()
    table = pd.DataFrame(X).add_prefix("v")
    for knockoffs in (ff.GaussianKnockoffs.estimate(table), ff.GaussianKnockoffs(table.cov()), table + 1):
        with pytest.raises(ValueError, match=r"column 0 of X is 'v59', but .* has 'v0' there"):
            ff.knockoff_filter(table.iloc[:, ::-1], y, pickle.loads(pickle.dumps(knockoffs)))


def test_the_result_pickles_and_lets_go_of_x():
    X, y = problem()
    alive, result = weakref.ref(X), ff.knockoff_filter(X, y, statistic=lambda *data: ff.stat_partial_f(*data))
    del X
    gc.collect()
    assert alive() is None
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


STRONG, WEAK = np.repeat([9.0, -1.0], [12, 28]), np.repeat([9.0, -1.0], [4, 36])


@pytest.mark.parametrize(
    ("W", "options", "reason"),
    [
        ([np.ones(6)], {}, "cannot select fewer than 10 variables, and X has only 6"),
        ([WEAK], {}, "cannot select fewer than 10 variables, and only 4 ranked above"),
        ([-STRONG], {"offset": 0}, "knockoffs won too often"),
        ([np.zeros(40)], {}, "every W is zero"),
        ([STRONG, WEAK], {}, "need about 20 discoveries"),
        ([STRONG, WEAK], {"aggregate": "frequency"}, "more than half the copies (1 of 2 at most)"),
    ],
)
def test_an_empty_result_says_why(W, options, reason):
    assert reason in str(from_statistics(W, **options))


@settings(max_examples=40)
@given(seed=st.integers(0, 1000), n_copies=st.sampled_from([1, 3, 4]), offset=st.integers(0, 1))
def test_a_q_value_is_the_smallest_fdr_that_selects(seed, n_copies, offset):
    rng, options = np.random.default_rng(seed), {"aggregate": "frequency", "offset": offset}
    W = np.round(rng.normal(4.0 * (np.arange(30) < 15), 2, (n_copies, 30)))
    q_values = from_statistics(W, **options).q_values
    for fdr in (0.05, 0.1, 0.2, 1 / 3, 0.9):
        counts = sum(w >= naive.threshold(w, fdr, offset) for w in W)
        assert_array_equal(q_values <= fdr, counts > n_copies / 2)


@pytest.mark.parametrize("n", [150, 400])
@pytest.mark.parametrize("statistic", ["coef_diff", "mp", ff.stat_partial_f])
def test_signs_are_those_of_the_effects(n, statistic):
    X = ff.make_design(n, 60, rho=0.3, rng=0)
    y, beta = ff.make_response(X, 15, 1.0, rng=0)
    result = ff.knockoff_filter(X, y, statistic=statistic, fdr=0.2, rng=0)
    found = result.selected[result.selected < 15]
    assert len(found) >= 10
    assert_array_equal(result.signs[found], np.sign(beta[found]))
    assert_array_equal(np.flatnonzero(result.signs), result.selected)


def test_separation_is_one_minus_the_correlation_with_the_knockoff():
    X, y = problem()
    X_k, groups = ff.fixed_knockoffs(X, rng=0), np.arange(60) // 3
    expected = 1 - np.diag(np.corrcoef(X.T, X_k.T), 60)
    assert_allclose(ff.knockoff_filter(X, y, X_k, groups=groups).separation, expected.reshape(20, 3).mean(axis=1))
    assert_allclose(ff.knockoff_filter(X, y, "fixed").separation, expected)


def test_the_seed_repeats_an_unseeded_run():
    X, y = problem()
    first, second = ff.knockoff_filter(X, y), ff.knockoff_filter(X, y)
    assert first.seed != second.seed
    assert_array_equal(ff.knockoff_filter(X, y, rng=first.seed).W, first.W)
    assert ff.knockoff_filter(X, y, rng=np.random.default_rng(0)).seed is None


@pytest.mark.parametrize("n", [150, 600])
def test_normal_scores_are_used_only_where_they_fit_better(n):
    Z, y = problem(n)
    X, linear = np.exp(1.5 * Z), np.exp(1.5 * Z[:, :15]).sum(axis=1) + Z[::-1, 0]
    cases = [(Z, y, ()), (X, linear, ()), (X, y, ("X",)), (Z, np.exp(y), ("y",)), (X, np.exp(y), ("X", "y"))]
    for columns, response, expected in cases:
        result = ff.knockoff_filter(columns, response, rng=0)
        assert result.normal_scores == expected
        assert set(range(15)) <= set(result.selected)


def test_the_table_shows_how_often_each_variable_was_selected():
    result = from_statistics([STRONG, STRONG, WEAK], aggregate="frequency")
    assert result.reason is None
    assert str(result).count("2 of 3") == 12


@pytest.mark.parametrize(("aggregate", "label"), [("pooled", "W"), ("evalue", "copies")])
def test_the_plot_suits_the_rule(pyplot, aggregate, label):
    assert label in ff.knockoff_filter(*problem(), n_copies=3, aggregate=aggregate, rng=0).plot().get_ylabel()


def test_progress_shows_only_when_asked_or_on_a_terminal(capsys):
    ff.knockoff_filter(*problem(), n_copies=3)
    assert capsys.readouterr().err == ""
    ff.knockoff_filter(*problem(), n_copies=3, progress=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fdr": 10}, "fdr must be"),
        ({"offset": 2}, "offset must be 0 or 1"),
        ({"n_copies": 0}, "n_copies must be at least 1"),
        ({"aggregate": "mean"}, "aggregate must be one of"),
        ({"statistic": "lasso"}, "statistic must be one of"),
        ({"statistic": lambda X, X_k, y: np.ones(120)}, r"length 60.*shape \(120,\)"),
        ({"statistic": lambda X, X_k, y: np.full(60, np.nan)}, "statistic returned NaN"),
        ({"knockoffs": "gaussian"}, "knockoffs.*'fixed'"),
        ({"knockoffs": 3}, "knockoffs must be an n x p array"),
        ({"knockoffs": ff.GaussianKnockoffs}, "knockoffs must be an n x p array"),
        ({"knockoffs": []}, "empty sequence"),
        ({"knockoffs": np.ones((150, 59))}, r"knockoffs has shape \(150, 59\)"),
        ({"knockoffs": [np.ones((150, 60)), np.full((150, 60), np.inf)]}, r"column 0 of knockoffs\[1\]"),
        ({"knockoffs": np.ones((150, 60)), "n_copies": 5}, "n_copies is 5, but knockoffs holds 1"),
        ({"knockoffs": ff.GaussianKnockoffs(np.eye(3))}, "sampler is for 3 variables"),
        ({"X": np.ones((100, 60)), "y": np.ones(100), "knockoffs": "fixed"}, "at least 2p"),
        ({"X": np.where(np.arange(60) == 7, np.nan, np.ones((150, 60)))}, "column 7 of X has 150 missing"),
        (
            {"X": pd.DataFrame({"city": ["a", "b", "c"] * 50}), "knockoffs": np.ones((150, 1))},
            "'city' of X is categorical",
        ),
        ({"groups": [[0, 1], [1, 2]]}, "puts column 'x1' in two groups"),
        ({"groups": {"a": ["height"]}}, "names 'height'"),
        ({"groups": "automatic"}, "groups, as a string, must be one of 'auto'"),
        ({"covariates": np.ones((149, 2))}, "covariates has 149 rows, but X has 150"),
        ({"covariates": np.full(150, np.nan)}, "column 0 of covariates has 150 missing"),
        ({"covariates": np.eye(150)}, "leave too few of X's 150 rows"),
        ({"force": range(30), "exclude": range(30, 60)}, "leave no column"),
        ({"force": 3, "exclude": 3}, "in both force and exclude"),
        ({"aggregate": "joint", "statistic": ff.stat_coef_diff}, "must be a built-in one"),
        ({"aggregate": "joint", "knockoffs": [np.ones((150, 60))] * 2}, "draws its copies together"),
        ({"aggregate": "joint", "n_copies": 3, "knockoffs": "fixed"}, r"4p \+ 1 = 241 rows"),
        ({"y": None}, "y must be an array"),
        ({"y": np.ones(3)}, "y has 3 rows"),
    ],
)
def test_bad_input_names_the_cause(options, message):
    X, y = problem()
    with pytest.raises((TypeError, ValueError), match=message):
        ff.knockoff_filter(**{"X": X, "y": y} | options)
