"""Every route of the engine against refitting from scratch."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

from fastfwd._columns.formats import columns_of
from fastfwd._greedy.dispatch import greedy_path, greedy_paths
from tests import naive
from tests.engine.designs import DESIGNS, binary, equicorrelated, independent, low_rank, nearly_one_column, response

RULES = ["mp", "omp", "partial_f"]
each_rule = pytest.mark.parametrize("rule", RULES)
pytestmark = pytest.mark.usefixtures("route")


def path_of(X, y, rule, steps, weights=None, intercept=True, **options):
    return greedy_path(columns_of([X], weights=weights, intercept=intercept), y, rule, steps, **options)


def assert_matches_oracle(X, y, rule, steps, rtol=1e-9, **options):
    path = path_of(X, y, rule, steps, floor=1e-5, **options)
    order, rss = naive.greedy_path(X, y, rule, steps, floor=1e-5, **options)
    assert path.order.tolist() == order
    np.testing.assert_allclose(path.rss, rss, rtol=rtol, atol=1e-19)
    return path


@each_rule
@pytest.mark.parametrize("make", DESIGNS)
@pytest.mark.parametrize(("n", "p"), [(41, 330), (270, 67)])
def test_hard_designs(make, n, p, rule):
    rng = np.random.default_rng(n)
    X = make(rng, n, p)
    # Past 15 steps on six dimensions, every score is rounding noise.
    steps = 15 if make is low_rank else 30 if n < p else 55
    assert_matches_oracle(X, response(rng, X), rule, steps, rtol=1e-7 if make is nearly_one_column else 1e-9)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(3, 140),
    p=st.integers(1, 140),
    make=st.sampled_from(DESIGNS),
    rule=st.sampled_from(RULES),
    noise=st.sampled_from([0.0, 1e-3, 1.0]),
    intercept=st.booleans(),
    is_weighted=st.booleans(),
)
def test_random_problems(seed, n, p, make, rule, noise, intercept, is_weighted):
    rng = np.random.default_rng(seed)
    X = make(rng, n, p)
    weights = np.append(1.0, rng.choice([0, 0.3, 1, 7], n - 1)) if is_weighted else None
    y = response(rng, X, noise)
    # Where columns are nearly dependent, the oracle itself has fewer digits.
    assert_matches_oracle(X, y, rule, min(25, n // 2), rtol=1e-7, weights=weights, intercept=intercept)


@each_rule
@pytest.mark.parametrize(("n", "p"), [(110, 120), (130, 105), (60, 400)])
def test_whole_paths(n, p, rule):
    rng = np.random.default_rng(p)
    X = independent(rng, n, p)
    assert_matches_oracle(X, response(rng, X), rule, p)


def test_suppressor_enters_although_uncorrelated_with_y():
    rng = np.random.default_rng(0)
    X = independent(rng, 150, 900)
    signal, nuisance = naive.standardize(rng.normal(size=(150, 2))).T
    nuisance = nuisance - (nuisance @ signal) * signal
    X[:, 17], X[:, 801] = signal + nuisance, nuisance
    path = assert_matches_oracle(X, signal + 1e-3 * rng.normal(size=150), "partial_f", 6)
    assert path.order[:2].tolist() == [17, 801]


@each_rule
@pytest.mark.parametrize("rho", [0, 0.99])
@pytest.mark.parametrize("margin", [1e-6, 1e-9])
def test_winner_by_a_margin_that_float32_cannot_see(margin, rho, rule):
    rng = np.random.default_rng(1)
    X = naive.standardize(equicorrelated(rng, 120, 500, rho))
    y = naive.standardize(response(rng, X)[:, None])[:, 0]
    order, _ = naive.greedy_path(X, y, rule, 6)
    residual = y
    for j in order[:5]:
        residual = residual - (X[:, j] @ residual) * X[:, j]
    if rule != "mp":
        residual = naive.outside_of(X[:, order[:5]], y)
    rival = X[:, order[5]] + margin * (X[:, order[5]] @ residual) * residual / (residual @ residual)
    path = assert_matches_oracle(np.column_stack([X, rival]), y, rule, 6)
    assert path.order[5] == 500


@each_rule
def test_more_tied_columns_than_a_shortlist_holds(rule):
    rng = np.random.default_rng(2)
    X = independent(rng, 40, 3)[:, rng.integers(3, size=700)] * rng.uniform(0.1, 9, 700)
    assert_matches_oracle(X, rng.normal(size=40), rule, 5)


@each_rule
def test_exact_ties_in_a_balanced_design_go_to_the_lowest_index(rule):
    X = (np.arange(256)[:, None] >> np.arange(8)) & 1
    X = np.column_stack([X, X[:, :7] ^ X[:, 1:]])
    path = path_of(X, X.sum(axis=1) * 0.1, rule, 15)
    assert path.order.tolist() == list(range(15))
    assert path.end == "fitted"


@each_rule
def test_layout_dtype_and_threads_change_no_bit(rule, tmp_path):
    rng = np.random.default_rng(3)
    X = rng.integers(0, 100, size=(301, 203))
    y = response(rng, X)
    expected = path_of(X.astype(float), y, rule, 60, n_threads=1)
    np.save(tmp_path / "X.npy", X)
    forms = [X.astype(code) for code in ["f4", "i2", "u2", "i4", "u4", "u8"]]
    forms += [np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X[::-1, ::-1].copy()[::-1, ::-1]]
    forms += [np.load(tmp_path / "X.npy", mmap_mode="r")]
    for n_threads, form in enumerate(forms):
        path = path_of(form, y, rule, 60, n_threads=1 + n_threads % 4)
        assert path.order.tolist() == expected.order.tolist()
        assert path.rss.tolist() == expected.rss.tolist()
    by_column = greedy_path(columns_of(list(X.T)), y, rule, 60)
    assert by_column.rss.tolist() == expected.rss.tolist()


@each_rule
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("i1", -128, 128), ("i1", 0, 3), ("u1", 0, 256), ("u1", 240, 243), ("?", 0, 2)]
)
def test_byte_data(dtype, low, high, intercept, rule):
    rng = np.random.default_rng(4)
    X = rng.integers(low, high, size=(151, 300)).astype(dtype)
    X[:, ::7] = np.where(rng.random((151, 43)) < 0.95, high - 1, low)
    y = response(rng, X.astype(float))
    assert_matches_oracle(X, y, rule, 20, intercept=intercept)
    assert_matches_oracle(X, y, rule, 20, intercept=intercept, weights=rng.choice([0, 0.01, 1, 5], 151))


@each_rule
def test_units_and_offsets(rule):
    rng = np.random.default_rng(5)
    X = rng.integers(-999, 999, size=(200, 260)).astype(float)
    y = response(rng, X)
    expected = path_of(X, y, rule, 30)
    moved = (X + rng.choice([0, 1e9, -1e12], 260)) * rng.choice([1, -1e100, 1e-100, 2.0**900, 2.0**-1000], 260)
    path = path_of(moved, y * 1e200, rule, 30)
    assert path.order.tolist() == expected.order.tolist()
    np.testing.assert_allclose(path.rss, expected.rss, rtol=1e-6)


@pytest.mark.parametrize("junk", [1e17, 1e100, 1e300])
def test_a_row_of_weight_zero_is_not_seen(junk):
    rng = np.random.default_rng(13)
    X, weights = independent(rng, 70, 90), np.arange(70) % 3
    y = response(rng, X)
    order, rss = naive.greedy_path(X[weights > 0], y[weights > 0], "partial_f", 12, weights=weights[weights > 0])
    X[weights == 0], y[weights == 0] = junk, -junk
    path = path_of(X, y, "partial_f", 12, weights=weights.astype(float))
    assert path.order.tolist() == order
    np.testing.assert_allclose(path.rss, rss, rtol=1e-9)


@pytest.mark.parametrize("rule", RULES[1:])
def test_a_copy_of_a_column_with_a_large_offset_does_not_enter_on_its_rounding(rule):
    rng = np.random.default_rng(6)
    X = independent(rng, 90, 4)
    path = path_of(
        np.column_stack([X[:, :2] + 1e9, X, X[:, 2] + X[:, 3] + 1e9]), X @ [4, 3, 2, 1] + rng.normal(size=90), rule, 7
    )
    assert len(path.order) == 4
    assert path.order[:2].tolist() == [0, 1]
    assert path.end == "exhausted"


@pytest.mark.parametrize("rule", RULES[1:])
@pytest.mark.parametrize("steps", [0, 12])
def test_forced_columns_enter_first_unless_dependent(steps, rule):
    rng = np.random.default_rng(7)
    X = independent(rng, 120, 200)
    X[:, 9], X[:, 11] = X[:, 150] - X[:, 3], 2.0
    path = assert_matches_oracle(X, response(rng, X), rule, steps, forced=[150, 3, 11, *range(20, 80), 9])
    assert path.n_forced == 62


def test_the_path_ends_after_the_first_step_below_its_share():
    rng = np.random.default_rng(8)
    X = independent(rng, 300, 400)
    y = X[:, :70] @ 1.07 ** np.arange(70) + rng.normal(size=300)
    order, rss = naive.greedy_path(X, y, "partial_f", 90)
    needed = np.linspace(0.01, 0.06, 60)
    last = np.argmax(1 - rss[1:] / rss[:-1] < np.append(needed, [0.06] * 30))
    path = path_of(X, y, "partial_f", 298, min_fraction=needed)
    assert last > 60
    assert (path.order.tolist(), path.end) == (order[: last + 1], "small_drop")


def test_coefficients_match_lstsq():
    rng = np.random.default_rng(9)
    X = equicorrelated(rng, 200, 150, 0.999) * rng.uniform(1, 50, 150) + 20
    y = response(rng, X)
    path = path_of(X, y, "partial_f", 40)
    expected = np.linalg.lstsq(np.column_stack([np.ones(200), X[:, path.order]]), y)[0]
    coefficients = path.standardized_coef(40) * path.y_norm / path.norms
    np.testing.assert_allclose(coefficients, expected[1:], rtol=1e-9)
    assert path.y_centre - coefficients @ path.centres == pytest.approx(expected[0], rel=1e-9)


@each_rule
@pytest.mark.parametrize("is_weighted", [False, True])
def test_sparse_columns(is_weighted, rule):
    rng = np.random.default_rng(10)
    X = binary(rng, 130, 300) * rng.normal(size=(130, 300))
    X[:, 5], X[:, 6], X[:, 7] = 0, 0.1, 1e6 + rng.normal(size=130)
    y, weights = response(rng, X) + X[:, 7] - 1e6, rng.choice([0, 1.0, 3], 130) if is_weighted else None
    path = path_of(sparse.csc_array(X), y, rule, 25, weights=weights)
    order, rss = naive.greedy_path(X, y, rule, 25, weights=weights)
    assert path.order.tolist() == order
    np.testing.assert_allclose(path.rss, rss, rtol=1e-9)


@each_rule
@pytest.mark.parametrize("make", DESIGNS)
@pytest.mark.parametrize("options", [{"max_steps": 12}, {"max_steps": 60, "min_fraction": np.array([0.03])}])
def test_many_responses_equal_single_calls(options, make, rule):
    rng = np.random.default_rng(11)
    X = make(rng, 90, 140)
    Y = np.column_stack([response(rng, X, noise) for noise in [1, 1, 1e-4, 0, 1, 1]] + [np.ones(90)])
    for path, y in zip(greedy_paths(columns_of([X]), Y, rule, **options), Y.T, strict=True):
        single = greedy_path(columns_of([X]), y.copy(), rule, **options)
        assert (path.order.tolist(), path.end) == (single.order.tolist(), single.end)
        np.testing.assert_allclose(path.rss, single.rss, rtol=1e-7, atol=1e-20)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 140])
def test_a_column_that_is_not_finite_is_named_by_its_place_in_the_blocks(row, value):
    X = independent(np.random.default_rng(12), 141, 200)
    X[row, 170] = value
    for block in X, sparse.csc_array(X):
        with pytest.raises(ValueError, match="column 170 holds"):
            greedy_path(columns_of([block], keep=np.arange(100, 200)), X[:, 0].copy(), "omp", 3)
