"""Very wide data, and time against p: `python -m bench.scale [picture.png]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

import fastfwd as ff
from bench import peers
from bench.race import problem
from bench.timing import best_seconds, format_seconds, peak_bytes, print_table

N, STEPS = 1000, 100
WIDTHS = [300, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000]
WIDEST_FOR_PEERS = 100_000


def time_against_p():
    """Seconds by p, for each library."""
    curves = {"fastfwd": {}, "SPAMS": {}, "scikit-learn": {}}
    for p in WIDTHS:
        X, y = problem(N, p)
        curves["fastfwd"][p] = best_seconds(lambda X=X, y=y: ff.forward_select(X, y, size=STEPS))
        for peer in (peers.spams_omp, peers.sklearn_omp) if p <= WIDEST_FOR_PEERS else ():
            seconds = best_seconds(lambda X=X, y=y, peer=peer: peer(X, y, STEPS), budget=0.3, min_runs=2)
            curves[peers.NAME_OF[peer]][p] = seconds
    return curves


def curve_rows(curves):
    ours = curves["fastfwd"]
    for p in WIDTHS:
        growth = f"{ours[p] / ours[p // 10]:.1f}x" if p // 10 in ours else ""
        yield f"{p:,}", *(format_seconds(curve[p]) if p in curve else "" for curve in curves.values()), growth


def draw(curves, path):
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.loglog(list(curve), list(curve.values()), "o-", label=name, markersize=4)
    axes.set(xlabel="Columns, p", ylabel="Seconds", title=f"{STEPS} steps on {N} rows, two cores")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def genotypes(n, p):
    """Counts of 0, 1 and 2 at allele frequencies from 0.05 to 0.5, with ten signals."""
    rng, X = np.random.default_rng(0), np.empty((n, p), np.int8)
    limits = (256 * rng.uniform(0.05, 0.5, p)).astype(np.uint8)
    for row in X:
        row[:] = (rng.integers(0, 256, (2, p), np.uint8) < limits).sum(axis=0, dtype=np.int8)
    return X, X[:, :10].sum(axis=1) + rng.standard_normal(n)


def indicators(rng, n, n_factors, n_levels):
    """A column for every level. A few levels are common, and most are rare."""
    columns = np.minimum(rng.zipf(1.3, (n, n_factors)), n_levels) - 1 + n_levels * np.arange(n_factors)
    entries = np.ones(columns.size), columns.ravel().astype(np.int32), n_factors * np.arange(n + 1, dtype=np.int32)
    return sparse.csr_array(entries, (n, n_factors * n_levels)).tocsc()


def sparse_bytes(X):
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes


def large_row(name, X, y, n_bytes, peer_seconds=None):
    def call():
        return ff.forward_select(X, y, size=STEPS)

    seconds, extra = best_seconds(call, min_runs=2), peak_bytes(call)
    peer = f"{format_seconds(peer_seconds)}, {peer_seconds / seconds:.0f}x" if peer_seconds else ""
    shape = f"{X.shape[0]:,} x {X.shape[1]:,}"
    return name, shape, format_seconds(seconds), peer, f"{n_bytes / 1e6:,.0f} MB", f"{extra / n_bytes:.2f}x"


def large_rows():
    X, y = genotypes(2000, 1_000_000)
    part = X[:, :100_000].astype(float)
    peer_seconds = 10 * min(
        best_seconds(lambda f=f: f(part, y, STEPS), min_runs=2) for f in peers.contenders(*X.shape, STEPS)
    )
    part = None
    yield large_row("int8 genotypes", X, y, X.nbytes, peer_seconds)
    X, y = problem(1000, 200_000)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "X.npy"), X)
        yield large_row("Memory-mapped float64", np.load(Path(folder, "X.npy"), mmap_mode="r"), y, X.nbytes)
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 1_000_000), density=0.001, format="csc", rng=rng)
    y = X[:, :10].sum(axis=1) + 0.1 * rng.standard_normal(20_000)
    yield large_row("Sparse, 0.1% filled", X, y, sparse_bytes(X))
    X = indicators(rng, 1_000_000, 20, 250)
    y = X[:, ::100].sum(axis=1) + rng.standard_normal(1_000_000)
    yield large_row("Sparse indicators of 20 factors", X, y, sparse_bytes(X))


if __name__ == "__main__":
    curves = time_against_p()
    print_table(["p", *curves, "fastfwd, against p / 10"], curve_rows(curves))
    if len(sys.argv) > 1:
        draw(curves, sys.argv[1])
    print()
    header = ["Input", "n x p", "100 steps", "Peer (10 times p = 100,000)", "Input size", "Extra memory"]
    print_table(header, large_rows())
