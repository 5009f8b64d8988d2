"""Functions with no fast peer, against the least reading, sorting, drawing or multiplying that NumPy needs for them.

`bench/knockoffs.py` races the filter against knockpy, which would take minutes on many of these shapes.
"""

import numpy as np
from scipy import sparse

import fastfwd as ff
from bench import peers
from bench.sweep.cases import MAX_PEER_WORK, as_calls, halves, job


def is_tall(n, p, steps):
    return n > 2 * p and n * p * p <= MAX_PEER_WORK


def suits_filter(n, p, steps):
    return n * p * p <= 10 * MAX_PEER_WORK and p <= 10_000 and n * p <= 2 * 10**7


def drawing(case):
    return {"n x p normals": lambda: np.random.default_rng(0).standard_normal((case.n, case.p))}


def gram_and_drawing(case, X):
    copy, (draw,) = X.astype(np.float32), drawing(case).values()
    return {"float32 X'X and n x p normals": lambda: (copy.T @ copy, draw())}


def filtering(case, X, y, *knockoffs, **options):
    def call():
        result = ff.knockoff_filter(X, y, *knockoffs, rng=0, n_threads=case.n_threads, **options)
        return result.selected, result.q_values

    return call


def factor_sampler(case):
    U = np.random.default_rng(0).normal(size=(case.p, 3))
    return ff.GaussianKnockoffs.from_factors(np.ones(case.p), U, mean=0)


@job()
def score_candidates(case, X, y):
    model, vectors = range(min(case.steps, 20)), np.ones((min(case.steps, 20) + 1, case.n))
    floor = {"scale and multiply": lambda: vectors @ peers.standardized(X, y, "K")[0]}
    return lambda: ff.score_candidates(X, y, model, n_threads=case.n_threads).f, floor


@job()
def predict_path(case, X, y):
    fit = ff.forward_select(X, y, size=case.steps)
    table = np.ones((fit.n_steps, fit.n_steps + 1))
    return lambda: fit.predict_path(X), {"a product": lambda: X[:, fit.selected] @ table}


@job(is_tall)
def from_chunks(case, X, y):
    chunks = list(zip(np.array_split(X, 4), np.array_split(y, 4), strict=True))

    def floor():
        return [(Z := part - part.mean(axis=0, dtype=float)).T @ Z for part, _ in chunks]

    return lambda: ff.CrossProducts.from_chunks(chunks), {"centre and multiply": floor}


@job()
def pack_genotypes(case, X, y):
    calls = as_calls(case, X)
    return lambda: ff.Genotypes(calls), {"check and transpose": lambda: (calls.max(), calls.T.copy())}


@job()
def partial_f(case, X, y):
    rss = 1 + np.abs(X[0], dtype=float)
    return lambda: ff.partial_f(200.0, rss, case.n, 1), {"the formula": lambda: (200 - rss) / (rss / case.n)}


@job()
def knockoff_threshold(case, X, y):
    W = X[0].astype(float)
    return lambda: ff.knockoff_threshold(W), {"a sort": lambda: np.sort(W)}


@job()
def evaluate(case, X, y):
    selected, truth = np.arange(0, case.p, 2), np.arange(0, case.p, 3)
    return lambda: ff.evaluate(selected, truth), {"an intersection": lambda: np.isin(selected, truth).mean()}


@job()
def make_design(case, X, y):
    return lambda: ff.make_design(case.n, case.p, rng=0), drawing(case)


@job(lambda n, p, steps: p <= 1000 and n * p * p <= MAX_PEER_WORK)
def design_from_matrix(case, X, y):
    cov, (draw,) = ff.make_covariance(case.p), drawing(case).values()
    return lambda: ff.make_design(case.n, case.p, cov, rng=0), {"Cholesky": lambda: draw() @ np.linalg.cholesky(cov)}


@job()
def make_response(case, X, y):
    def floor():
        return X[:, :3] @ np.ones(3) + np.random.default_rng(0).standard_normal(case.n)

    return lambda: ff.make_response(X, 3, snr=1.0, rng=0), {"a product and n normals": floor}


@job(lambda n, p, steps: n * p <= 10**6)
def study(case, X, y):
    def trial(rng):
        fit = ff.forward_select(X, y + rng.normal(size=case.n), size=case.steps)
        return {"rss": fit.rss, "reason": fit.stop_reason}

    floor = {"a loop": lambda: [trial(np.random.default_rng(seed)) for seed in range(20)]}
    return lambda: ff.run_study(trial, {}, 20, seed=0, errors="record").summary(), floor


@job()
def sample(case, X, y):
    sampler = factor_sampler(case)
    return lambda: sampler.sample(X, rng=0, n_threads=case.n_threads), drawing(case)


@job(is_tall)
def fixed_knockoffs(case, X, y):
    floor = {"a QR factorisation": lambda: np.linalg.qr(np.hstack([X, X[::-1]], dtype=float))}
    return lambda: ff.fixed_knockoffs(X, rng=0, n_threads=case.n_threads), floor


@job()
def stat_coef_diff(case, X, y):
    (A, B), floor = halves(case, X), {"scaling": lambda: peers.standardized(X, y, "K")}
    return lambda: ff.stat_coef_diff(A, B, y, n_threads=case.n_threads), floor


@job(suits_filter)
def group_variables(case, X, y):
    return lambda: ff.group_variables(X, n_threads=case.n_threads), gram_and_drawing(case, X)


@job()
def filter_with_sampler(case, X, y):
    return filtering(case, X, y, factor_sampler(case)), drawing(case)


@job(suits_filter)
def default_filter(case, X, y):
    return filtering(case, X, y), gram_and_drawing(case, X)


@job(suits_filter)
def given_groups(case, X, y):
    return filtering(case, X, y, groups=np.arange(case.p) // 4), gram_and_drawing(case, X)


@job(suits_filter)
def auto_groups(case, X, y):
    return filtering(case, X, y, groups="auto"), gram_and_drawing(case, X)


@job(suits_filter)
def filter_covariates(case, X, y):
    C = np.random.default_rng(0).normal(size=(case.n, 3))
    return filtering(case, X, y, covariates=C, force=[0], exclude=[1]), gram_and_drawing(case, X)


@job(suits_filter)
def joint_copies(case, X, y):
    return filtering(case, X, y, n_copies=3, aggregate="joint"), gram_and_drawing(case, X)


@job(suits_filter)
def logistic_filter(case, X, y):
    return filtering(case, X, y > 0, family="binomial"), gram_and_drawing(case, X)


@job(suits_filter)
def sparse_filter(case, X, y):
    return filtering(case, sparse.csc_array(as_calls(case, X) // 2), y), gram_and_drawing(case, X)


@job(is_tall)
def filter_cross_products(case, X, y):
    sums = ff.CrossProducts.from_chunks([(X, y)])
    return filtering(case, sums, None), {"an inverse": lambda: np.linalg.inv(sums.xx)}


@job(lambda n, p, steps: n * p <= 2 * 10**7 and p <= 50_000)
def genome_filter(case, X, y):
    """The calls are packed each time, since `Genotypes` would keep the fitted model."""
    calls = as_calls(case, X)
    return lambda: filtering(case, ff.Genotypes(calls), y)(), drawing(case)
