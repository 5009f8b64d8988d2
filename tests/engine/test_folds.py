"""Folds that share work give the paths of copies of their training rows."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from fastfwd._columns import folds as shared_folds
from fastfwd._columns import formats
from fastfwd._columns.dense import DenseColumns
from fastfwd._columns.folds import GramFold, SharedGram, SharedStore, StoreFold
from fastfwd._columns.formats import columns_of
from fastfwd._columns.streamed import Streamed
from fastfwd._greedy import folds, planner
from fastfwd._greedy.dispatch import greedy_path
from fastfwd._greedy.folds import search_folds
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._greedy.terms.paths import term_paths
from fastfwd._greedy.terms.search import TermGoal
from tests import naive
from tests.engine.designs import DESIGNS, autoregressive, response

N, P, STEPS = 301, 43, 12
WIDE, TALL = (300, 4000), (9000, 70)


@pytest.fixture
def rng():
    return np.random.default_rng(14)


@pytest.fixture(params=["gram", "screened", "shortlist"])
def sharing(request, monkeypatch):
    """Make small problems share a Gram matrix, or a store on either of its routes."""

    def folds_of(design, y, row_sets, steps, n_threads):
        is_gram = request.param == "gram"
        return (SharedGram(design, y, row_sets, n_threads) if is_gram else SharedStore(design, row_sets)).fold

    monkeypatch.setattr(folds, "_folds_of", folds_of)
    monkeypatch.setattr(
        planner, "_plan", lambda _, steps, most, __: planner.Plan(request.param, steps, most + 1, False)
    )


def shuffled(rng, n, count=4):
    return [np.sort(rows) for rows in np.array_split(rng.permutation(n), count)]


def paths_of(design, y, held_out, steps=STEPS, n_threads=2, **options):
    def search(columns, rows):
        return greedy_path(columns, y, "partial_f", steps, **options)

    return search_folds(design, y, held_out, steps, search, n_threads)


def check(X, y, held_out, *, design=None, weights=None, intercept=True, steps=STEPS, forced=(), rtol=1e-9):
    design = design or columns_of([X], weights=weights, intercept=intercept)
    for rows, path in zip([[], *held_out], paths_of(design, y, held_out, steps, forced=forced), strict=True):
        kept = np.delete(np.arange(len(X)), rows)
        options = {"weights": None if weights is None else weights[kept], "intercept": intercept}
        order, rss = naive.greedy_path(X[kept], y[kept], "partial_f", steps, forced=forced, **options)
        assert path.order.tolist() == order
        np.testing.assert_allclose(path.rss, rss, rtol=rtol, atol=1e-24)
        copied = greedy_path(columns_of([X[kept]], **options), y[kept], "partial_f", 0, forced=order)
        np.testing.assert_allclose(path.norms, copied.norms, rtol=1e-12)
        spreads = copied.norms / np.sqrt(len(kept) if weights is None else weights[kept].sum())
        assert (np.abs(path.centres - copied.centres) <= 1e-12 * spreads + 1e-15 * np.abs(copied.centres)).all()


@pytest.mark.parametrize("make", DESIGNS)
def test_designs(sharing, rng, make):
    X = make(rng, N, P)
    check(X, response(rng, X), shuffled(rng, N), rtol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("dtype", [float, np.float32, np.int8, np.uint8, bool])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_dtypes_weights_and_intercept(sharing, rng, dtype, intercept, is_weighted):
    X = (rng.binomial(2, 0.3, (N, P)) * rng.integers(1, 60, P)).astype(dtype)
    weights = rng.exponential(size=N) * (rng.random(N) < 0.8) if is_weighted else None
    check(X, response(rng, X.astype(float)), shuffled(rng, N), weights=weights, intercept=intercept, forced=[7, 2])


def test_large_offsets(sharing, rng):
    X = autoregressive(rng, N, P, 0.7)
    check(X + 1e9, response(rng, X) + 1e9, shuffled(rng, N))


@pytest.mark.parametrize("size", [30, 3e3, 1e9, 1e200])
@pytest.mark.parametrize("n_spoilt", [2, P])
def test_outliers_in_a_held_out_fold(sharing, rng, size, n_spoilt):
    X, held_out = rng.normal(size=(N, P)), shuffled(rng, N)
    y = response(rng, X) + X[:, 0] - X[:, 1]
    X[held_out[1][:n_spoilt], np.arange(n_spoilt)] = size
    check(X, y, held_out)


def test_an_outlier_in_the_response(sharing, rng):
    X, held_out = rng.normal(size=(N, P)), shuffled(rng, N)
    y = response(rng, X)
    y[held_out[0][3]] = 1e12
    check(X, y, held_out)


@pytest.mark.parametrize("dtype", [float, np.int8])
def test_columns_that_are_constant_in_training(sharing, rng, dtype):
    X, held_out = rng.binomial(2, 0.3, (N, P)).astype(dtype), shuffled(rng, N)
    X[:, :3] = 0, 5, 7
    X[held_out[0][:4], 0] = X[held_out[2][:9], 1] = 1
    check(X, response(rng, X[:, 3:].astype(float)) + 9.0 * X[:, 0] + X[:, 1], held_out, steps=P)


def test_columns_that_are_copies_only_in_training(sharing, rng):
    X, held_out = rng.normal(size=(N, P)), shuffled(rng, N)
    X[:, 5] = X[:, 9] = X[:, 20]
    X[held_out[0], 5] += rng.normal(size=len(held_out[0]))
    check(X, response(rng, X) + 3 * X[:, 20], held_out, steps=P)


def test_a_nearly_perfect_fit(sharing, rng):
    X = rng.normal(size=(N, P))
    check(X, response(rng, X, noise=1e-6), shuffled(rng, N), rtol=1e-7)


def test_most_of_the_weight_held_out(sharing, rng):
    X, held_out, weights = rng.normal(size=(N, P)), shuffled(rng, N), np.ones(N)
    weights[held_out[0][0]] = 1e12
    check(X, response(rng, X), held_out, weights=weights)


def test_rows_without_weight_are_ignored(sharing, rng):
    X, weights = rng.normal(size=(N, P)), np.arange(N) % 3.0
    y = response(rng, X)
    X[weights == 0] = np.nan
    check(X, y, shuffled(rng, N), weights=weights)


def test_nan_is_refused_by_its_position(sharing, rng):
    X = rng.normal(size=(N, P))
    X[N - 1, 17] = np.nan
    with pytest.raises(ValueError, match="column 17"):
        paths_of(columns_of([X], keep=np.arange(5, P)), X[:, 0], shuffled(rng, N))


@pytest.mark.parametrize(
    "ranges", [[(0, 99), (50, 170)], [(5, 30), (200, 201)], [(40, N), (150, N)], [(0, 0), (0, 9)], []], ids=str
)
def test_sets_that_do_not_partition_the_rows(sharing, rng, ranges):
    X = autoregressive(rng, N, P, 0.7)
    check(X, response(rng, X), [np.arange(*each) for each in ranges])


def frame_of(X):
    dtypes = [float] * 11 + [np.float32] * 9 + [np.int16, np.int64, np.int8, np.uint32] * 6
    return [column.astype(dtype) for column, dtype in zip(X.T, dtypes, strict=False)]


LAYOUTS = {
    "rows": lambda X: [X],
    "columns": lambda X: [np.asfortranarray(X)],
    "reversed": lambda X: [X[::-1, ::-1].copy()[::-1, ::-1]],
    "frame": frame_of,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_keep(sharing, rng, layout):
    X, keep = rng.integers(0, 99, (N, P)).astype(float), np.r_[30:P, 0:25]
    check(X[:, keep], response(rng, X), shuffled(rng, N), design=columns_of(LAYOUTS[layout](X), keep=keep))


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), lambda X: [sparse.csc_array(X)]])
@pytest.mark.parametrize("n_rows", [0, 1, 200])
def test_values_at(rng, monkeypatch, layout, n_rows):
    monkeypatch.setattr(formats, "SMALL_SPARSE", 0)
    X, rows = rng.integers(0, 99, (N, P)).astype(float), np.sort(rng.choice(N, n_rows, replace=False))
    design = columns_of(layout(X), weights=rng.random(N)).without_rows(rows)
    for columns in np.arange(0), np.arange(P), rng.permutation(P)[:19]:
        np.testing.assert_array_equal(design.values_at(columns, rows), X[np.ix_(rows, columns)], strict=True)


def test_sparse_input(rng, monkeypatch):
    monkeypatch.setattr(formats, "SMALL_SPARSE", 0)
    X = rng.normal(size=(N, P)) * (rng.random((N, P)) < 0.2)
    check(X, response(rng, X), shuffled(rng, N), design=columns_of([sparse.csc_array(X)]))


def test_a_fold_serves_other_responses_and_parts_of_itself(sharing, rng):
    X, held_out, part = rng.normal(size=(N, P)), [np.arange(60)], np.arange(P)[::-2].copy()
    y, other = response(rng, X), response(rng, X)

    def search(columns, rows):
        cases = (columns, other), (columns.take(part), y), (columns.without_rows(np.arange(60, 90)), y)
        return [greedy_path(*case, "partial_f", STEPS).order.tolist() for case in cases]

    cases = (X[60:], other[60:]), (X[60:, part], y[60:]), (X[90:], y[90:])
    expected = [naive.greedy_path(*case, "partial_f", STEPS)[0] for case in cases]
    assert search_folds(columns_of([X]), y, held_out, STEPS, search, 1)[1] == expected


def test_more_folds_than_there_is_room_for(sharing, rng, monkeypatch):
    monkeypatch.setattr(shared_folds, "_WORKSPACE", 0)
    X = autoregressive(rng, N, P, 0.7)
    check(X, response(rng, X), shuffled(rng, N, 40))


@pytest.mark.parametrize("shape", [WIDE, TALL, (2000, 150)])
def test_terms(rng, shape):
    X, held_out = autoregressive(rng, *shape, 0.7), shuffled(rng, shape[0], 3)
    y, term_of = response(rng, X), np.arange(shape[1])
    term_of[:60] = term_of[:60] // 3 * 3
    y += X[:, 3:6].sum(axis=1)

    def merit(drop, left, df, rank):
        return 200 * np.log1p(drop / left) - df

    goal = TermGoal(term_of, NO_COLUMNS, merit, lambda drop, *_: drop >= 0, None, 15, 45)

    def search(columns, rows):
        return term_paths(columns, y[:, None], goal, None)[0].path

    for rows, path in zip([[], *held_out], search_folds(columns_of([X]), y, held_out, 15, search, 2), strict=True):
        copied = term_paths(columns_of([np.delete(X, rows, axis=0)]), np.delete(y, rows)[:, None], goal, 1)[0].path
        assert path.order.tolist() == copied.order.tolist()
        np.testing.assert_allclose(path.rss, copied.rss, rtol=1e-10)


@pytest.mark.parametrize(("shape", "kind"), [(WIDE, StoreFold), (TALL, GramFold)])
def test_large_data_shares_its_work(rng, monkeypatch, shape, kind):
    X, held_out = autoregressive(rng, *shape, 0.7), shuffled(rng, shape[0], 10)
    y = response(rng, X)

    def search(columns, rows):
        return type(columns), greedy_path(columns, y, "partial_f", 30).order.tolist()

    copies = [(np.delete(X, rows, axis=0), np.delete(y, rows)) for rows in [[], *held_out]]
    expected = [(kind, greedy_path(columns_of([a]), b, "partial_f", 30).order.tolist()) for a, b in copies]
    monkeypatch.delattr(DenseColumns, "_measure_into")  # no pass for the moments,
    monkeypatch.delattr(Streamed, "raw")  # nor for any product
    assert search_folds(columns_of([X]), y, held_out, 30, search, 2) == expected


@pytest.mark.parametrize("shape", [WIDE, TALL])
@pytest.mark.parametrize("n_sets", [2, 5])
def test_thread_count_changes_no_bit(rng, shape, n_sets):
    X, held_out = autoregressive(rng, *shape, 0.7), shuffled(rng, shape[0], 5)[:n_sets]
    y = response(rng, X)
    one, three = (paths_of(columns_of([X]), y, held_out, 30, n_threads) for n_threads in (1, 3))
    for first, second in zip(one, three, strict=True):
        for field in "order", "rss", "projections", "centres", "norms":
            np.testing.assert_array_equal(getattr(first, field), getattr(second, field))


@pytest.mark.parametrize("shape", [(300, 8000), (3000, 300)])
def test_leaving_one_out_needs_little_memory(rng, shape):
    X = rng.normal(size=shape)
    y, held_out = response(rng, X), list(np.arange(300)[:, None])
    paths_of(columns_of([X]), y, held_out[:60], 3)  # loading kernels takes memory too
    tracemalloc.start()
    try:
        paths_of(columns_of([X]), y, held_out, 3)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * X.nbytes
