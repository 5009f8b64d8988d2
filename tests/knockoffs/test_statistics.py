import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fastfwd as ff
from fastfwd._inputs.data import as_numeric
from fastfwd.knockoffs.statistics.entry_order import Pairs
from tests import naive
from tests.sparse_route import kept_sparse

STATISTICS = {
    "mp": ff.stat_forward_selection,
    "omp": lambda *data, **options: ff.stat_forward_selection(*data, omp=True, **options),
    "partial_f": ff.stat_partial_f,
}
each_rule = pytest.mark.parametrize("rule", STATISTICS)


def gaussian_problem(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X, X_k = rng.normal(size=(2, n, p))
    return X, X_k, X[:, : p // 4].sum(axis=1) + rng.normal(size=n)


def test_matches_the_inner_routine_of_r_knockoff(reference):
    n_checked = 0
    for case in json.loads((reference / "knockoff_statistic.json").read_text()):
        for rule in case.keys() & STATISTICS:
            W = STATISTICS[rule](case["X"], case["X_k"], case["y"])
            assert W.dtype == np.float64
            assert W.tolist() == case[rule]["W"]
            for level in case[rule]["thresholds"]:
                assert ff.knockoff_threshold(W, level["fdr"], level["offset"]) == (level["threshold"] or np.inf)
            n_checked += 1
    assert n_checked == 5


@each_rule
@pytest.mark.parametrize(("n", "p", "max_steps"), [(100, 30, None), (40, 60, None), (60, 50, 7), (20, 5, 0)])
def test_matches_refitting(n, p, max_steps, rule):
    X, X_k, y = gaussian_problem(n, p)
    expected = naive.order_statistic(X, X_k, y, rule, max_steps)
    np.testing.assert_array_equal(STATISTICS[rule](X, X_k, y, max_steps=max_steps), expected)


@pytest.mark.parametrize(
    ("form", "swapped_form"),
    [(np.asarray, np.asarray), (np.asarray, np.asfortranarray), (sparse.csc_array, sparse.csr_array)],
)
@given(seed=st.integers(0, 2**32), n=st.integers(2, 40), p=st.integers(1, 40), rule=st.sampled_from(list(STATISTICS)))
def test_swapping_pairs_flips_their_signs_on_tied_data(form, swapped_form, seed, n, p, rule):
    rng = np.random.default_rng(seed)
    X, X_k = rng.random((2, n, p)) < 0.2
    y, swapped = rng.integers(0, 2, n), rng.random(p) < 0.5
    with kept_sparse(form(X), "pair_order") as originals:
        W = STATISTICS[rule](originals, form(X_k), y)
    with kept_sparse(swapped_form(np.where(swapped, X_k, X)), "pair_order") as originals:
        flipped = STATISTICS[rule](originals, np.where(swapped, X, X_k).astype(float), y)
    np.testing.assert_array_equal(flipped, np.where(swapped, -W, W))


@each_rule
def test_sparse_pairs_match_refitting(rule):
    X, X_k, y = gaussian_problem(80, 20)
    X, X_k = X * (np.abs(X) > 1), X_k * (np.abs(X_k) > 1)
    with kept_sparse(sparse.csr_array(X), "pair_order") as originals:
        W = STATISTICS[rule](originals, sparse.csr_array(X_k), y)
    np.testing.assert_array_equal(W, naive.order_statistic(X, X_k, y, rule, None))


@each_rule
def test_swapping_pairs_flips_their_signs_on_wide_data(rule):
    rng = np.random.default_rng(1)
    X, X_k = (rng.random((2, 60, 30_000)) < 0.03).astype(np.int8)
    y, swapped = rng.integers(0, 3, 60), rng.random(30_000) < 0.5
    W = STATISTICS[rule](X, X_k, y, max_steps=100)
    flipped = STATISTICS[rule](np.where(swapped, X_k, X), np.where(swapped, X, X_k), y, max_steps=100)
    assert np.count_nonzero(W) > 5
    np.testing.assert_array_equal(flipped, np.where(swapped, -W, W))


@each_rule
def test_knockoffs_equal_to_x_give_zeros(rule):
    X, _, y = gaussian_problem(50, 12)
    assert not STATISTICS[rule](X, X.copy(), y).any()


@each_rule
def test_a_tie_between_pairs_goes_to_the_lower_index(rule):
    X, X_k, _ = gaussian_problem(50, 6)
    X_k[:, 1] = X[:, 4]
    assert STATISTICS[rule](X, X_k, X[:, 4] + 0.01 * X[:, 0])[1] == -12


@each_rule
@pytest.mark.parametrize("max_steps", [None, 9])
def test_many_responses_equal_single_calls(max_steps, rule):
    X, X_k, y = gaussian_problem(70, 40)
    Y = y[:, None] + np.random.default_rng(1).normal(size=(70, 5))
    expected = [STATISTICS[rule](X, X_k, column, max_steps=max_steps) for column in Y.T]
    np.testing.assert_array_equal(STATISTICS[rule](X, X_k, Y, max_steps=max_steps), expected)


@given(
    seed=st.integers(0, 2**32),
    n=st.integers(20, 200),
    p=st.integers(4, 90),
    rule=st.sampled_from(list(STATISTICS)),
    fdr=st.sampled_from([0.05, 0.1, 0.25, 0.5]),
    offset=st.integers(0, 1),
)
def test_stopping_once_settled_keeps_the_threshold_and_the_selection(seed, n, p, rule, fdr, offset):
    X, X_k, y = gaussian_problem(n, p, seed)
    whole = STATISTICS[rule](X, X_k, y)
    early = Pairs(as_numeric(X), as_numeric(X_k)).order_statistic(y, rule, settle=(fdr, offset))
    threshold = ff.knockoff_threshold(whole, fdr, offset)
    assert ff.knockoff_threshold(early, fdr, offset) == threshold
    np.testing.assert_array_equal(early >= threshold, whole >= threshold)
    np.testing.assert_array_equal(early[early != 0], whole[early != 0])


def test_bad_input_is_named():
    X, X_k, y = gaussian_problem(20, 5)
    with pytest.raises(ValueError, match=r"X_k has shape \(20, 4\)"):
        ff.stat_partial_f(X, X_k[:, :4], y)
    with pytest.raises(ValueError, match="max_steps"):
        ff.stat_partial_f(X, X_k, y, max_steps=-1)
    with pytest.raises(TypeError, match="omp"):
        ff.stat_forward_selection(X, X_k, y, omp="no")
    X_k[7, 3] = np.nan
    with pytest.raises(ValueError, match="column 3 of X_k"):
        ff.stat_partial_f(X, X_k, y)


@given(W=st.lists(st.integers(-6, 12), max_size=60), fdr=st.sampled_from([0.1, 0.2, 0.5, 1]), offset=st.integers(0, 1))
def test_threshold_matches_the_quadratic_search(W, fdr, offset):
    assert ff.knockoff_threshold(W, fdr, offset) == naive.threshold(W, fdr, offset)


def test_balanced_signs_have_no_threshold():
    assert ff.knockoff_threshold([1] * 10 + [-1] * 10) == np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan],), "NaN"),
        (([[1], [2]],), "vector"),
        (([1], 0), "fdr"),
        (([1], 1.5), "fdr"),
        (([1], 0.1, 2), "offset"),
    ],
)
def test_threshold_refuses_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ff.knockoff_threshold(*arguments)
