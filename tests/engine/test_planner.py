"""The planner's choice on shapes where one route is clearly the best."""

import numpy as np
import pytest
from scipy import sparse

from fastfwd._columns.formats import columns_of
from fastfwd._greedy.planner import plan_for
from fastfwd._greedy.task import Task, make_goal


def route_for(n, p, steps, n_responses=1):
    # Overlapping windows of one vector: any shape, in next to no memory.
    X = np.lib.stride_tricks.sliding_window_view(np.random.default_rng(0).normal(size=n + p - 1), p)
    design = columns_of([X])
    return plan_for(design, Task(X[:, 0], make_goal(p, "partial_f", steps)), n_responses).route


@pytest.mark.parametrize(
    ("n", "p", "steps", "n_responses", "route"),
    [
        (80, 200, 40, 1, "screened"),
        (500, 1000, 50, 1, "screened"),
        (1000, 50_000, 100, 1, "shortlist"),
        (2000, 1_000_000, 100, 1, "shortlist"),
        (3000, 2000, 2000, 1, "gram"),
        (500, 1000, 25, 5000, "gram"),
        (100_000, 500, 100, 1, "sketched"),
    ],
)
def test_headline_shapes(n, p, steps, n_responses, route):
    assert route_for(n, p, steps, n_responses) == route


@pytest.mark.parametrize("n_responses", [1, 10_000])
def test_no_gram_matrix_is_formed_that_would_dwarf_the_data(n_responses):
    assert route_for(500, 5000, 499, n_responses) != "gram"


@pytest.mark.parametrize(
    ("n", "p", "density", "steps", "route"),
    [
        (3000, 500, 0.01, 500, "gram"),
        (3000, 500, 0.01, 20, "streamed"),
        (4000, 4000, 0.001, 2000, "streamed"),
        (3000, 500, 0.4, 500, "shortlist"),
        (500, 3000, 0.01, 400, "shortlist"),
    ],
)
def test_large_sparse_data_stays_sparse(n, p, density, steps, route):
    design = columns_of([sparse.random(n, p, density, "csc", random_state=np.random.default_rng(0))])
    assert plan_for(design, Task(np.ones(n), make_goal(p, "omp", steps))).route == route
