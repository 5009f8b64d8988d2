"""What a scikit-learn estimator adds to the function that it wraps."""

from functools import partial

import pandas as pd
from sklearn.utils import check_X_y

import fastfwd as ff
from bench.timing import best_seconds, format_seconds, print_table
from fastfwd.sklearn import ForwardRegressor, ForwardSelector, KnockoffSelector

ALLOWANCE = 1e-3


def cases():
    for n, p in [(80, 200), (500, 1000), (1000, 20_000), (100_000, 100)]:
        X = ff.make_design(n, p, rng=0)
        y, _ = ff.make_response(X, 15, 1.0, rng=0)
        frame = pd.DataFrame(X).add_prefix("v")
        select = partial(ff.forward_select, size=20)
        yield ForwardSelector(20), select, X, y
        yield ForwardRegressor(20), select, X, y
        yield ForwardRegressor(20), select, frame, y
        if p <= 1000 and n <= 500:
            sampler = ff.GaussianKnockoffs(ff.make_covariance(p))
            filtering = partial(ff.knockoff_filter, knockoffs=sampler, rng=0)
            yield KnockoffSelector(knockoffs=sampler, random_state=0), filtering, X, y


def rows():
    for estimator, function, X, y in cases():
        fit, plain, validation = (
            best_seconds(partial(call, X, y), budget=0.4) for call in (estimator.fit, function, check_X_y)
        )
        data = f"{X.shape[0]} x {X.shape[1]} {type(X).__name__}"
        times = map(format_seconds, (fit, plain, fit - plain, ALLOWANCE + validation))
        yield type(estimator).__name__, data, *times


if __name__ == "__main__":
    print_table(["Estimator", "Data", "fit", "Function", "Added", "Target: 1 ms plus check_X_y"], rows())
