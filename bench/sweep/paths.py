"""Greedy paths on plain arrays, against the fastest peer. It gets the same array, and computes in float64."""

import numpy as np

import fastfwd as ff
from bench import peers
from bench.sweep.cases import costing, halves, job

N_RESPONSES = 50


def read(fit):
    """A result's fields are worked out when read, and the peers return coefficients."""
    return fit.selected, fit.coef


def greedy_peers(case, data, steps=None):
    """`data()` gives X and y as the peers need them, and its time counts."""
    steps = max(1, steps or case.steps)
    return {
        peers.NAME_OF[peer]: lambda peer=peer: peer(*data(), steps, case.n_threads)
        for peer in peers.contenders(case.n, case.p, steps)
    }


def selecting(case, X, y, **options):
    return lambda: read(ff.forward_select(X, y, **{"size": case.steps} | options, n_threads=case.n_threads))


@job()
def forward_select(case, X, y):
    return selecting(case, X, y), greedy_peers(case, lambda: (X, y))


@job()
def default_rule(case, X, y):
    """The peers are told how many steps the rule took."""
    return selecting(case, X, y, size=None), greedy_peers(case, lambda: (X, y), ff.forward_select(X, y).n_steps or 1)


@job()
def entry_order(case, X, y):
    return lambda: ff.entry_order(X, y, "omp", case.steps, n_threads=case.n_threads), greedy_peers(case, lambda: (X, y))


@job()
def stat_partial_f(case, X, y):
    (A, B), rivals = halves(case, X), greedy_peers(case, lambda: (X, y))
    return lambda: ff.stat_partial_f(A, B, y, max_steps=case.steps, n_threads=case.n_threads), rivals


@job()
def stat_forward_selection(case, X, y):
    (A, B), rivals = halves(case, X), {"NumPy loop": lambda: peers.numpy_matching_pursuit(X, y, case.steps)}
    return lambda: ff.stat_forward_selection(A, B, y, max_steps=case.steps, n_threads=case.n_threads), rivals


@job(costing(N_RESPONSES))
def forward_select_many(case, X, y):
    Y = y[:, None] + np.random.default_rng(0).standard_normal((case.n, N_RESPONSES))
    rivals = {"SPAMS": lambda: peers.spams_omp(X, Y, case.steps, case.n_threads)}
    return lambda: ff.forward_select_many(X, Y, size=case.steps, n_threads=case.n_threads).coef, rivals
