"""Calls that reach every kernel, so that another processor's answers can be compared with this one's.

`python -m tests.guest.every_kernel` prints the answers. Given a file of them, it compares its own instead.
"""

import json
import sys

import numpy as np
from scipy import sparse

import fastfwd as ff
from fastfwd._precompile import all_kernels


def problem(n, p, rho=0.5, cov="ar1", family="gaussian"):
    X = ff.make_design(n, p, cov, rho, rng=0)
    return X, ff.make_response(X, 12, 0.6, rng=0, family=family)[0]


def selections():
    """Each fit by name."""
    (X, y), (wide, z), (tall, w) = problem(120, 200), problem(250, 9000), problem(24_000, 200, 0.9)
    counts, thin = np.digitize(wide, [-0.3, 0.8]).astype(np.int8), sparse.csc_array(np.where(wide > 2, wide, 0))
    for dtype in ("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"):
        for order in "CF":
            yield f"{dtype} {order}", ff.forward_select(np.asarray(20 * (X + 6) % 127, dtype, order), y, size=12)
    yield "strided", ff.forward_select(X[:, ::2], y, size=12)
    yield "wide, whole path", ff.forward_select(wide, z, size=200)
    yield "wide, one factor", ff.forward_select(problem(250, 9000, 0.9999, "equi")[0], z, size=120)
    yield "bytes", ff.forward_select(counts, z, size=60, weights=1 + z**2)
    yield "sparse", ff.forward_select(thin, z, size=150)
    yield "tall and sparse", ff.forward_select(sparse.csc_array(np.where(tall > 2, tall, 0)), w, size=20)
    yield "tall bytes", ff.forward_select(np.rint(20 * tall[:, :150]).astype(np.int8), w, size=100)
    yield "genotypes", ff.forward_select(ff.Genotypes(np.where(wide > 2.5, -1, counts)), z, size=20)
    yield "tall", ff.forward_select(tall, w, size=20)
    yield "tall, whole path", ff.forward_select(tall, w, size=200)
    yield "nearly perfect", ff.forward_select(tall, tall[:, :9].sum(axis=1) + 1e-5 * w, size=20)
    yield "many", ff.forward_select_many(X, X[:, :40] + y[:, None], size=5)[-1]
    yield "groups", ff.forward_select(X, y, size=6, groups=np.arange(200) // 4)
    yield "backward", ff.stepwise_select(X[:, :40], y, direction="backward")
    yield "wide folds", ff.forward_select(wide, z, criterion="cv", max_size=10, folds=3, rng=0)
    yield "tall folds", ff.forward_select(tall[:6000, :40], w[:6000], criterion="cv", folds=3, rng=0)
    for family in ("binomial", "poisson", "cox"):
        for name, columns in ("dense", wide[:, :500]), ("bytes", counts[:, :500]), ("sparse", thin):
            outcome = ff.make_response(wide, 12, 0.3, rng=0, family=family)[0]
            yield f"{family}, {name}", ff.forward_select(columns, outcome, size=5, family=family)
    yield "logistic, both ways", ff.stepwise_select(X[:, :20], y > 0, family="binomial", start="full")


def answers():
    found = {name: [fit.selected, fit.coef[fit.coef != 0]] for name, fit in selections()}
    (X, y), (tall, z) = problem(200, 150), problem(600, 60)
    found["all responses"] = [ff.forward_select_many(X, X[:, :40] + y[:, None], size=5).intercept]
    found["far tail"] = [ff.forward_select(tall, tall[:, 0] + z / 100, size=1).log_p_value]
    found["orders"] = [ff.stat_forward_selection(X[:, :75], X[:, 75:], y, omp) for omp in (False, True)]
    filters = {
        "wide filter": ff.knockoff_filter(X, y, fdr=0.2, rng=0),
        "tall filter": ff.knockoff_filter(tall, z, fdr=0.2, rng=0),
        "grouped filter": ff.knockoff_filter(problem(600, 60, 0.97)[0], z, fdr=0.2, groups="auto", rng=0),
        "logistic filter": ff.knockoff_filter(tall, z > 0, fdr=0.2, family="binomial", rng=0),
        "genome filter": ff.knockoff_filter(ff.Genotypes(np.digitize(X, [-0.3, 0.8])), y, fdr=0.2, rng=0),
    }
    found |= {name: [result.selected, result.W[0]] for name, result in filters.items()}
    return {name: [part.tolist() for part in parts] for name, parts in found.items()}


def unused_kernels():
    """Those that no call has loaded."""
    return [kernel.function.__name__ for kernel in all_kernels() if kernel._dispatcher is None]


def differences(own, other):
    """Positions must be equal, and other numbers equal to rounding."""

    def agree(first, second):
        return len(first) == len(second) and np.allclose(first, second, rtol=1e-7, atol=1e-9)

    return [name for name in own.keys() | other.keys() if not all(map(agree, own[name], other[name]))]


if __name__ == "__main__":
    own = answers()
    if unused := unused_kernels():
        sys.exit(f"No call reached: {', '.join(unused)}")
    if len(sys.argv) == 1:
        print(json.dumps(own))
    else:
        with open(sys.argv[1]) as file:
            different = differences(own, json.load(file))
        print(f"{len(own) - len(different)} of {len(own)} answers agree, from all {len(all_kernels())} kernels")
        sys.exit(f"These differ: {', '.join(different)}" if different else 0)
