"""Time every route on random shapes, score the planner's picks, and refit its rates.

Run as `python -m bench.planner [cases] [seed]`. Rates are fitted on one half of the cases, and scored on the other.
"""

import sys
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy.optimize import nnls

import fastfwd as ff
from bench.timing import best_seconds, print_table
from fastfwd._greedy import planner
from fastfwd._greedy.costs import RATES, Rates, Shape

HOPELESS = 4  # a route expected to take this many times the best is not timed
LONGEST = 0.25e9  # nanoseconds expected of a case's best route


class Case(NamedTuple):
    shape: Shape
    steps: int
    nanoseconds: dict[str, float]


def draw(rng, least):
    """A call on at least so many elements, the shape that the planner sees in it, and its expected steps."""
    while True:
        n, p = (int(10 ** rng.uniform(low, high)) for low, high in [(1.7, 5.5), (1, 5)])
        steps = int(np.exp(rng.uniform(np.log(3), np.log(1.3 * min(n, p)))))
        count, rule = rng.choice([1, 1, 1, 1, 10, 300]), rng.choice(["partial_f", "partial_f", "omp", "mp"])
        steps, rule = min(steps, n - 2, p), "partial_f" if count > 1 else str(rule)
        if least < n * p < 4e7 and min(Shape(n, p, True, count).costs(steps).values()) < LONGEST:
            break
    cov, rho = [("ar1", 0.0), ("ar1", 0.6), ("ar1", 0.9), ("equi", 0.5), ("ar1", 0.99), ("equi", 0.99)][rng.integers(6)]
    X = np.asarray(ff.make_design(n, p, cov, rho, rng=rng), order=rng.choice(["C", "F"]))
    Y = X[:, rng.choice(p, 10)].sum(axis=1, keepdims=True) + rng.standard_normal((n, count))

    def call():
        return ff.entry_order(X, Y[:, 0], rule, steps) if count == 1 else ff.forward_select_many(X, Y, size=steps)

    with mock.patch.object(planner, "_plan", wraps=planner._plan) as spy:
        call()
    return call, *spy.call_args_list[0].args[:2]


def measure(call, shape, steps):
    costs, own_plan, nanoseconds = shape.costs(steps), planner._plan, {}
    for route in [route for route in costs if costs[route] < HOPELESS * min(costs.values())]:

        def plan(seen, steps, most, is_first, route=route):
            chosen = own_plan(seen, steps, most, is_first)
            return chosen._replace(route=route, capacity=most + 1) if is_first else chosen

        with mock.patch.object(planner, "_plan", plan):
            nanoseconds[route] = 1e9 * best_seconds(call, budget=0.02, min_runs=2, settles=False)
    return Case(shape, steps, nanoseconds)


def cases_of(count, rng):
    """A fifth are too large for any cache, where the rates differ and a wrong pick costs most."""
    return [measure(*draw(rng, 3000 if case % 5 else 1.5e7)) for case in range(count)]


def refit(cases):
    """Least squares on relative errors. With unit vectors as rates, a cost is the vector of its amounts."""
    units = Rates(*np.eye(len(RATES)))
    amounts = np.array(
        [
            case.shape.costs(case.steps, units)[route] / time
            for case in cases
            for route, time in case.nanoseconds.items()
        ]
    )
    scale = np.array(RATES)
    return Rates(*(nnls(amounts * scale, np.ones(len(amounts)))[0] * scale).tolist())


def slowdowns(cases, rates):
    """For each case, the time of the route that these rates pick, over the best time."""
    picks = [min(case.nanoseconds, key=case.shape.costs(case.steps, rates).get) for case in cases]
    return np.array(
        [case.nanoseconds[pick] / min(case.nanoseconds.values()) for case, pick in zip(cases, picks, strict=True)]
    )


def score(label, ratios):
    shares = (f"{np.mean(ratios <= limit):.0%}" for limit in (1, 1.25))
    return label, *shares, f"{ratios.mean():.2f}x", f"{ratios.max():.1f}x"


def report(cases):
    halves = cases[::2], cases[1::2]
    held_out = np.concatenate([slowdowns(other, refit(own)) for own, other in (halves, halves[::-1])])
    rows = [score("In the source", slowdowns(cases, RATES)), score("Refitted, on held-out cases", held_out)]
    print_table(["Rates", "Picks the best", "Within 1.25x", "Mean", "Worst"], rows)
    print("\nA rate is idle if setting it to 0 changes no pick.\n")
    fitted, rows = refit(cases), []
    for name, old, new in zip(Rates._fields, RATES, fitted, strict=True):
        changed = slowdowns(cases, fitted._replace(**{name: 0})) != slowdowns(cases, fitted)
        rows.append((name, f"{old:.3g}", f"{new:.3g}", int(changed.sum())))
    print_table(["Rate", "In the source", "Refitted", "Picks it decides"], rows)


if __name__ == "__main__":
    n_cases, seed = [*map(int, sys.argv[1:]), *(300, 0)[len(sys.argv) - 1 :]]
    rng = np.random.default_rng(seed)
    report(cases_of(n_cases, rng))
