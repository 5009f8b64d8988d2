"""Selection's options and types of input, against the fastest peer after the least preparation that it needs.

No peer has groups, factors, removals or products. It takes as many plain steps, which is less work than ours.
"""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse
from sklearn.linear_model import OrthogonalMatchingPursuit

import fastfwd as ff
from bench import peers
from bench.families import abess_coef
from bench.sweep.cases import MAX_PEER_WORK, as_calls, costing, job
from bench.sweep.paths import greedy_peers, read, selecting
from fastfwd.sklearn import ForwardRegressor

N_FOLDS = 10


def leaves_room(n, p, steps):
    return steps + 3 < min(0.8 * n, p)


def few_frame_columns(n, p, steps):
    return p <= 20_000


def residualized(X, y, covariates):
    Q = np.linalg.qr(np.column_stack([np.ones(len(y)), covariates]))[0]
    return X - Q @ (Q.T @ X), y - Q @ (Q.T @ y)


@job()
def weights(case, X, y):
    w = np.random.default_rng(0).uniform(0.5, 2, case.n)
    return selecting(case, X, y, weights=w), greedy_peers(case, lambda: (X * np.sqrt(w)[:, None], y * np.sqrt(w)))


@job(leaves_room)
def force(case, X, y):
    return selecting(case, X, y, force=[0, 1]), greedy_peers(case, lambda: residualized(X[:, 2:], y, X[:, :2]))


@job(leaves_room)
def covariates(case, X, y):
    C = np.random.default_rng(0).normal(size=(case.n, 3))
    return selecting(case, X, y, covariates=C), greedy_peers(case, lambda: residualized(X, y, C))


@job(leaves_room)
def exclude_and_offset(case, X, y):
    return selecting(case, X, y, exclude=[0, 1], offset=y / 2), greedy_peers(case, lambda: (X[:, 2:], y - y / 2))


@job(leaves_room)
def missing_drop(case, X, y):
    X, y = X.astype(np.promote_types(X.dtype, np.float32)), y.copy()
    X[::20, 1] = y[1::20] = np.nan

    def complete():
        is_complete = ~(np.isnan(X).any(axis=1) | np.isnan(y))
        return X[is_complete], y[is_complete]

    return selecting(case, X, y, missing="drop"), greedy_peers(case, complete)


@job(few_frame_columns)
def pandas_frame(case, X, y):
    frame = pd.DataFrame(X)
    return selecting(case, frame, y), greedy_peers(case, lambda: (frame.to_numpy(), y))


@job(few_frame_columns)
def polars_frame(case, X, y):
    frame = pl.from_numpy(X, orient="row")
    return selecting(case, frame, y), greedy_peers(case, lambda: (frame.to_numpy(), y))


@job(few_frame_columns)
def arrow_table(case, X, y):
    table = pa.table({f"x{j}": X[:, j] for j in range(case.p)})
    return selecting(case, table, y), greedy_peers(case, lambda: (np.asarray(table), y))


@job(few_frame_columns)
def factors(case, X, y):
    frame = pd.DataFrame(X)
    for j in range(3):
        frame[j] = pd.Categorical(np.digitize(X[:, j], np.quantile(X[:, j], [0.25, 0.5, 0.75])))
    rivals = greedy_peers(case, lambda: (pd.get_dummies(frame, drop_first=True).to_numpy(float), y))
    return selecting(case, frame, y), rivals


@job(lambda n, p, steps: steps >= 4)
def groups(case, X, y):
    ours = selecting(case, X, y, groups=np.arange(case.p) // 4, size=case.steps // 4)
    return ours, greedy_peers(case, lambda: (X, y), case.steps // 4 * 4)


@job(lambda n, p, steps: n >= 100)
def sparse_matrix(case, X, y):
    """The largest twentieth of the values. The peers need it dense."""
    X = sparse.csc_array(np.where(np.quantile(X, 0.95, axis=0) <= X, X, 0))
    return selecting(case, X, y), greedy_peers(case, lambda: (X.toarray(), y))


@job(lambda n, p, steps: n >= 100)
def genotypes(case, X, y):
    calls = as_calls(case, X)
    return selecting(case, ff.Genotypes(calls), y), greedy_peers(case, lambda: (calls, y))


@job(lambda n, p, steps: 2 * p < n and p <= 2000)
def cross_products(case, X, y):
    Z, r = X - X.mean(axis=0, dtype=float), y - y.mean()
    xx, xy, yy = Z.T @ Z, Z.T @ r, r @ r

    def ours():
        return read(ff.forward_select(ff.CrossProducts(xx, xy, yy, case.n), size=case.steps, n_threads=case.n_threads))

    return ours, {"scikit-learn Gram": lambda: peers.sklearn_from_products(xx, xy, case.steps)}


@job()
def both_ways(case, X, y):
    steps = min(ff.stepwise_select(X, y).n_steps, case.n - 2, case.p)
    rivals = greedy_peers(case, lambda: (X, y), steps or 1)
    return lambda: read(ff.stepwise_select(X, y, n_threads=case.n_threads)), rivals


@job(lambda n, p, steps: 2 * p < n and n * p * p <= MAX_PEER_WORK)
def backward(case, X, y):
    def ours():
        return read(ff.stepwise_select(X, y, direction="backward", size=3, n_threads=case.n_threads))

    return ours, {"NumPy sweeps": lambda: peers.numpy_backward(X, y, 3)}


@job(lambda n, p, steps: steps <= 20 and n * steps * steps <= 10**7)
def interactions(case, X, y):
    """The peers are given the products of the columns that we select."""
    mains = ff.forward_select(X, y, size=case.steps, interactions=True).selected
    first, second = (mains[side] for side in np.triu_indices(len(mains), 1))
    rivals = greedy_peers(case, lambda: (np.hstack([X, X[:, first] * X[:, second].astype(float)]), y))
    return selecting(case, X, y, interactions=True), rivals


@job(lambda n, p, steps: 2 * steps < 0.9 * n and p <= 20_000 and costing(N_FOLDS + 1)(n, p, steps))
def cross_validation(case, X, y):
    """The peer allocates p x p coefficients."""
    ours = selecting(case, X, y, size=None, criterion="cv", max_size=case.steps, folds=N_FOLDS, rng=0)
    return ours, {"scikit-learn": lambda: peers.sklearn_cv(X, y, case.steps, N_FOLDS)}


@job()
def estimator(case, X, y):
    theirs = OrthogonalMatchingPursuit(n_nonzero_coefs=case.steps)
    ours = ForwardRegressor(size=case.steps, n_threads=case.n_threads)
    return lambda: ours.fit(X, y).predict(X), {"scikit-learn": lambda: theirs.fit(X, y).predict(X)}


def suits_family(n, p, steps):
    return 10 * steps <= n and n * p <= 10**7 and n * steps * steps <= 10**7


@job(suits_family)
def binomial(case, X, y):
    y = (y / y.std() + np.random.default_rng(0).logistic(size=case.n) > 0).astype(float)
    return selecting(case, X, y, family="binomial"), {"abess": lambda: abess_coef(X, y, "binomial", case.steps)}


@job(suits_family)
def poisson(case, X, y):
    y = np.random.default_rng(0).poisson(np.exp(y / y.std() / 2)).astype(float)
    return selecting(case, X, y, family="poisson"), {"abess": lambda: abess_coef(X, y, "poisson", case.steps)}


@job(lambda n, p, steps: suits_family(n, p, steps) and n <= 2000)
def cox(case, X, y):
    time, censoring = np.random.default_rng(0).exponential([np.exp(-y / y.std()), np.full(case.n, 3.0)])
    y = np.column_stack([np.minimum(time, censoring), time <= censoring])
    return selecting(case, X, y, family="cox"), {"abess": lambda: abess_coef(X, y, "cox", case.steps)}
