"""Selection from cross-products must equal selection from the rows, or say why it cannot."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastfwd as ff
from tests.engine import designs
from tests.selection import naive_terms
from tests.selection.test_against_refits import RULES, assert_matches

pytestmark = pytest.mark.filterwarnings("error")


def sums_of(X, y, **options):
    X, y = X - X.mean(axis=0), y - y.mean()
    return ff.CrossProducts(X.T @ X, X.T @ y, y @ y, len(y), **options)


def chunks_of(X, y, size):
    return ((X[top : top + size], y[top : top + size]) for top in range(0, len(y), size))


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = designs.autoregressive(rng, 300, 12, 0.7) * rng.uniform(0.1, 50, 12) + 5
    return X, designs.response(rng, X)


@pytest.mark.parametrize("seed", range(60))
def test_against_refits_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    n, p = int(rng.choice([40, 400])), int(rng.choice([8, 25]))
    X = rng.normal(size=(n, p)) + rng.choice([0, 3]) * rng.normal(size=(n, 1))
    X[:, 5], X[:, 6], X[:, 7] = X[:, 2] - X[:, 3], X[:, 0], 2.0
    y = X[:, 0] - X[:, 1] + 0.5 * X[:, 2] + rng.normal(size=n)
    labels = rng.integers(p // 2, size=p) if seed % 2 else np.arange(p)
    groups = {f"t{label}": np.flatnonzero(labels == label) for label in dict.fromkeys(labels)}
    options = RULES[rng.integers(len(RULES))] | {"force": list(groups)[1 : 1 + seed % 3]}
    sums = sums_of(X, y) if seed % 4 < 2 else ff.CrossProducts.from_chunks(chunks_of(X, y, 17))
    expected = naive_terms.forward({name: X[:, members] for name, members in groups.items()}, y, **options)
    assert_matches(ff.forward_select(sums, groups=groups, **options), expected)


@pytest.mark.parametrize(
    "make", [designs.independent, designs.equicorrelated, designs.binary, designs.duplicates_and_sums]
)
@pytest.mark.parametrize(("n", "p", "size"), [(3000, 700, 15), (3000, 300, 300), (80, 500, 25)])
def test_larger_problems_equal_the_rows(make, n, p, size):
    rng = np.random.default_rng(p)
    X = make(rng, n, p)
    y = designs.response(rng, X)
    sums = ff.CrossProducts.from_chunks(chunks_of(X, y, 1000))
    fit, expected = (
        ff.forward_select(sums, size=size, exclude=[1, 4]),
        ff.forward_select(X, y, size=size, exclude=[1, 4]),
    )
    assert (fit.selected.tolist(), fit.stop_reason) == (expected.selected.tolist(), expected.stop_reason)
    assert_allclose(fit.rss, expected.rss, rtol=1e-8)
    assert_allclose(fit.predict(X), expected.predict(X), atol=1e-7)


@pytest.mark.parametrize("size", [1, 7, 300])
def test_chunks_keep_their_digits_under_large_offsets(data, size):
    X, y = np.round(data[0] * 64) / 64, np.round(data[1] * 64) / 64
    X[:, 3] = np.arange(300)  # constant or nearly so within a chunk
    expected, sums = sums_of(X, y), ff.CrossProducts.from_chunks(chunks_of(X + 1.7e12, y - 1e11, size))
    spreads = np.sqrt(np.diag(expected.xx))
    assert np.abs((sums.xx - expected.xx) / np.outer(spreads, spreads)).max() < 1e-13
    assert_allclose(sums.xy / spreads, expected.xy / spreads, atol=1e-12)
    fit, plain = ff.forward_select(sums, size=8), ff.forward_select(X, y, size=8)
    assert_allclose(fit.coef, plain.coef, rtol=1e-10)
    assert_allclose(sums.x_mean, X.mean(axis=0) + 1.7e12, rtol=1e-15)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, sparse.csr_array, np.float32])
def test_chunks_in_any_form(data, form):
    X, y = data[0].astype(np.float32).astype(float), data[1]
    pairs = [(form(part), response) for part, response in chunks_of(X, y, 64)] + [(X[:0], y[:0])]
    fit, expected = ff.forward_select(ff.CrossProducts.from_chunks(pairs)), ff.forward_select(X, y)
    assert fit.selected.tolist() == expected.selected.tolist()
    assert fit.intercept == pytest.approx(expected.intercept, rel=1e-10)


def test_labels_scores_and_pickling(data):
    frame, y = pd.DataFrame(data[0]).add_prefix("v"), data[1]
    sums = ff.CrossProducts(frame.cov() * 299, frame.apply(lambda x: np.cov(x, y)[0, 1]) * 299, y.var() * 300, 300)
    sums = pickle.loads(pickle.dumps(sums))
    assert ff.forward_select(sums, force="v2").names == ff.forward_select(frame, y, force="v2").names
    assert_allclose(
        ff.score_candidates(sums, model="v2").p_value, ff.score_candidates(frame, y, "v2").p_value, rtol=1e-9
    )


def test_a_fit_without_means_has_no_intercept(data):
    X, y = data
    fit = ff.forward_select(sums_of(X, y))
    assert np.isnan(fit.intercept)
    with pytest.raises(ValueError, match="x_mean and y_mean"):
        fit.predict(X)
    given = ff.forward_select(sums_of(X, y, x_mean=X.mean(axis=0), y_mean=y.mean()))
    assert_allclose(given.predict(X), ff.forward_select(X, y).predict(X))


def test_exact_fits_and_constant_responses(data):
    X, _ = data
    fit = ff.forward_select(sums_of(X, X[:, 2] - 3 * X[:, 9]), size=12)
    assert (fit.stop_reason, {2, 9} <= set(fit.selected)) == ("perfect_fit", True)
    assert ff.forward_select(sums_of(X, np.ones(300))).stop_reason == "perfect_fit"
    assert ff.forward_select(sums_of(X[:1], np.ones(1))).n_steps == 0


@pytest.mark.parametrize("gap", [1e-6, 1e-8, 1e-10])
def test_a_near_copy_that_carries_signal_cannot_be_decided(gap):
    rng = np.random.default_rng(1)
    X, detail = rng.normal(size=(500, 6)), rng.normal(size=500)
    X[:, 4] = X[:, 1] + gap * detail
    y = 5 * X[:, 0] + 3 * X[:, 1] + detail + 0.3 * rng.normal(size=500)
    assert set(ff.forward_select(X, y, size=3).selected) == {0, 1, 4}
    with pytest.raises(ValueError, match=r"cannot decide step 3: column 'x[14]'.*stop after 2 steps"):
        ff.forward_select(sums_of(X, y))
    assert ff.forward_select(sums_of(X, y), max_size=2).selected[0] == 0
    with pytest.raises(ValueError, match="cannot decide the starting model"):
        ff.forward_select(sums_of(X, y), force=[1, 4])
    with pytest.raises(ValueError, match="cannot decide every score: column 'x4'"):
        ff.score_candidates(sums_of(X, y), model=[1])


def test_steps_below_the_digits_of_yy_cannot_be_decided():
    X = np.random.default_rng(2).normal(size=(500, 6))
    with pytest.raises(ValueError, match="cannot decide step 2"):
        ff.forward_select(sums_of(X, X[:, 0] + 1e-7 * X[:, 3]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"xx": [[1, 2], [2, 1]]}, "xx is not a Gram matrix: it is not positive semi-definite"),
        ({"xx": [[1, 0.5], [0.1, 1]]}, "not symmetric"),
        ({"xx": [[1, 0], [0, -1]]}, "diagonal is negative at 'x1'"),
        ({"xx": [[1, 0], [0, 0]]}, "no spread"),
        ({"xx": [[1, 1], [1, 1]]}, "more than yy"),
        ({"xx": [[1, 0, 0], [0, 1, 0]]}, "xx must be square"),
        ({"xx": [[1, np.nan], [0, 1]]}, "column 1 of xx has 1 missing"),
        ({"xy": [1, 2, 3]}, "xy has 3 rows"),
        ({"yy": 0.1}, "more than yy"),
        ({"yy": -1.0}, "yy must be at least 0"),
        ({"n": 3}, "n = 3 rows"),
        ({"n": 0}, "n must be at least 1"),
        ({"names": ["a", "a"]}, "2 distinct labels"),
        ({"y_mean": 1.0}, "together"),
    ],
)
def test_what_no_data_could_give_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        ff.CrossProducts(**{"xx": np.eye(2), "xy": [0.5, 0.25], "yy": 1.0, "n": 50} | change)


def test_misuse_is_named(data):
    (X, y), sums = data, sums_of(*data)
    spoilt = np.where(np.arange(12) == 3, np.nan, X)
    for call, message in [
        (lambda: ff.forward_select(sums, y), "y must be left out"),
        (lambda: ff.forward_select(sums, weights=y), "no weights"),
        (lambda: ff.forward_select(sums, intercept=False), "intercept"),
        (lambda: ff.forward_select_many(sums, X), "one response"),
        (lambda: ff.stat_partial_f(sums, X, y), "needs the rows"),
        (lambda: ff.CrossProducts.from_chunks([]), "no rows"),
        (lambda: ff.CrossProducts.from_chunks([X]), r"\(X, y\) pairs"),
        (lambda: ff.CrossProducts.from_chunks([(X, y), (X[:, 1:], y)]), "chunk 1 does not have"),
        (lambda: ff.CrossProducts.from_chunks([(X, y), (spoilt, y)]), "column 3 of X of chunk 1"),
        (lambda: ff.CrossProducts.from_chunks([(X * 1e-200, y)]), "change its units"),
        (lambda: ff.CrossProducts.from_chunks([(X * 1e200, y)]), "change its units"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.parametrize("digits", [4, 5, 6])
@pytest.mark.parametrize("form", ["decimals", "scaled", "significant"])
@pytest.mark.parametrize(("n", "p"), [(100, 150), (100, 99), (300, 40)])
def test_rounded_matrices_give_the_selection_of_the_rows(n, p, form, digits):
    rng = np.random.default_rng(p)
    X = designs.autoregressive(rng, n, p, 0.9) * rng.uniform(0.1, 50, p)
    X[:, 30:36], X[:, 36], X[:, 37] = X[:, :6] - X[:, 6:12], X[:, 20], 1.0
    y = X[:, 20] / X[:, 20].std() - X[:, 14] / X[:, 14].std() + rng.normal(size=n) / 2
    joint = np.cov(X.T, y)
    spreads = np.outer(*[np.sqrt(np.where(joint.diagonal() > 0, joint.diagonal(), 1))] * 2)
    if form == "significant":
        joint = np.strings.mod(f"%.{digits}g", joint).astype(float)
    else:
        joint = (joint / spreads).round(digits) * (spreads if form == "scaled" else 1)
    sums = ff.CrossProducts(joint[:-1, :-1], joint[:-1, -1], joint[-1, -1], n)
    for options in ({}, {"size": 5}):
        fit, expected = ff.forward_select(sums, **options), ff.forward_select(X, y, **options)
        assert fit.names == expected.names
        assert_allclose(fit.r_squared, expected.r_squared, atol=20 * 10.0**-digits)


def test_rounding_excuses_nothing_else():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 150))
    y = X[:, 0] + rng.normal(size=100)
    joint = np.corrcoef(X.T, y).round(6)
    joint[4, 5] += 1e-6
    spoilt = joint.copy()
    spoilt[[3, 9], [9, 3]] += 0.02
    for matrix, yy, n, message in [
        (spoilt, 1, 100, "not positive semi-definite"),
        (joint.round(2), 1, 100, "under four digits"),
        (joint, 0.95, 100, "more than yy"),
        (joint, 1, 90, "n = 90 rows: their rank is 99"),
    ]:
        with pytest.raises(ValueError, match=message):
            ff.CrossProducts(matrix[:-1, :-1], matrix[:-1, -1], yy, n)
    with pytest.raises(ValueError, match="cannot decide step"):
        ff.forward_select(ff.CrossProducts(joint[:-1, :-1], joint[:-1, -1], 1, 100), size=90)


def test_labels_in_another_order_are_refused():
    names = list("abc")
    xx, xy = pd.DataFrame(np.eye(3), names, names), pd.Series([0.5, 0.2, 0.1], names)
    for change, message in [
        ({"xy": xy[::-1], "names": names}, r"xy.loc\[list\(names\)\]"),
        ({"x_mean": xy[::-1], "y_mean": 0}, r"x_mean.loc\[xy.index\]"),
        ({"xx": xx[::-1], "xy": xy.to_numpy()}, r"xx.loc\[xx.columns\]"),
        ({"xx": xx, "names": names[::-1]}, "column 0 of xx is 'a', but names has 'c'"),
        ({"xx": pl.DataFrame(np.eye(3), names), "xy": xy[::-1]}, r"xy.loc\[xx.columns\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            ff.CrossProducts(**{"xx": np.eye(3), "xy": xy, "yy": 1, "n": 50} | change)
    assert ff.forward_select(ff.CrossProducts(xx, xy, 1, 50, list("ABC")), size=1).names == ["A"]
    with pytest.raises(ValueError, match=r"index of y of chunk 0.* with y.loc\[X.index\]"):
        ff.CrossProducts.from_chunks([(xx, xy[::-1])])
