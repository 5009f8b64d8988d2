"""Columns with few digits left for their spread must not disturb the others."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastfwd._columns.formats import columns_of
from fastfwd._greedy.dispatch import greedy_path, greedy_paths
from tests import naive

pytestmark = pytest.mark.usefixtures("route")


def with_digits(values, digits):
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from([(300, 20), (120, 60), (60, 150)]),
    digits=st.sampled_from([13, 14, 15, 17]),
    rule=st.sampled_from(["mp", "omp", "partial_f"]),
)
def test_no_column_enters_before_a_better_one(seed, shape, digits, rule):
    rng = np.random.default_rng(seed)
    X, seconds = rng.normal(size=shape), rng.uniform(0, 86400, shape[0])
    y = seconds / 10_000 + rng.normal(size=shape[0])
    times, shifted = np.split(rng.choice(shape[1], 7, replace=False), [3])
    X[:, times] = with_digits((1.7e9 + seconds)[:, None] / [1, 60, 86400], digits)
    X[:, shifted] += [1e6, 1e10, 1e12, 1e13]
    order = greedy_path(columns_of([X]), y, rule, 15).order
    assert len(order) == 15
    for j, (scores, norms) in zip(order, naive.scores_along(X, y, rule, order), strict=False):
        assert scores[j] >= scores[norms > 0.3].max() * (1 - 1e-4)


@pytest.mark.parametrize("is_forced", [True, False])
@pytest.mark.parametrize(("slope", "is_exact"), [(0, True), (0, False), (0.05, True)])
def test_an_offset_does_not_pass_a_small_signal_off_as_rounding(slope, is_exact, is_forced):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 8))
    elapsed = np.arange(100) + (0 if is_exact else rng.random(100))
    X[:, 0] += elapsed / 20
    X[:, 4] = 1.7e12 + elapsed
    y = X[:, 0] + slope * elapsed + 1e-7 * X[:, 6] + 1e-11 * rng.normal(size=100)
    options = {"forced": [4]} if is_forced else {}
    expected, _ = naive.greedy_path(X, y, "partial_f", 4, **options)
    assert 6 in expected
    single = greedy_path(columns_of([X]), y, "partial_f", 4, **options)
    for path in [single, *greedy_paths(columns_of([X]), np.column_stack([y, -y]), "partial_f", 4, **options)]:
        assert (path.order.tolist(), path.end) == (expected, "steps")


def test_a_fit_that_is_exact_but_for_the_rounding_of_its_columns_is_perfect():
    X = np.random.default_rng(1).normal(size=(100, 30))
    y = X[:, [3, 9, 20]] @ [4, 2, 1]
    single = greedy_path(columns_of([X + 1e9]), y, "partial_f", 10)
    for path in [single, *greedy_paths(columns_of([X + 1e9]), np.column_stack([y, -y]), "partial_f", 10)]:
        assert (path.order.tolist(), path.end) == ([3, 9, 20], "fitted")
