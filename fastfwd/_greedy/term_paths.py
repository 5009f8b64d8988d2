"""Paths and scores over terms, by whichever route suits the data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._greedy.basis import Basis
from fastfwd._greedy.compress import CompressedBasis, gram_of
from fastfwd._greedy.path import End, Path
from fastfwd._greedy.terms import Merit, TermSearch, members_by_width, try_term
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.team import team
from fastfwd._native.threads import thread_map

_COMPRESSED_ELEMENTS = 1 << 19  # smaller data stays in cache, where passes are cheap
_COLUMNS_PER_PASS = 150  # the Gram matrix costs one step's pass for every so many columns
_COLUMNS_PER_PROJECTION = 16  # and entering a wide term costs one for every so many of its own
_MAX_GRAM_COLUMNS = 3000


class TermGoal(NamedTuple):
    """Enter `forced`, then at each step the term of highest `merit`. Ties go to the lowest column.

    `term_of` gives each column the lowest column of its term, or -1. A term that would take the model past
    `max_rank` columns is not eligible. `accepts` takes the arguments of `merit` and the number of earlier
    steps; the path ends with "small_drop" after a step that it refuses.
    """

    term_of: Indices
    forced: Sequence[int] | Indices
    merit: Merit
    accepts: Callable[[float, float, int, int, int], bool]
    max_steps: int
    max_rank: int


class TermPath(NamedTuple):
    path: Path
    ends: Indices  # the model's number of columns at the start and after each step
    lacked_room: bool  # whether a term was passed over because of `max_rank`


class TermScores(NamedTuple):
    """A model, and each term's addition to it at the term's first column. Other columns have rank 0."""

    model: Path
    drops: Vector
    left: Vector
    ranks: Indices


def term_paths(design: Columns, Y: Matrix, goal: TermGoal, n_threads: int | None) -> list[TermPath]:
    """The path of each column of `Y`."""
    widest = int(np.bincount(goal.term_of[goal.term_of >= 0]).max()) + len(goal.forced)
    n_passes = Y.shape[1] * (goal.max_steps + widest // _COLUMNS_PER_PROJECTION)
    compresses, gram = prefers_compression(design, n_passes), None
    if Y.shape[1] > 1:
        with team(n_threads):
            _ = design.moments  # measured once, before the threads share them
            gram = gram_of(design, np.empty((0, design.n_rows)))[0] if compresses else None

    def path_of(column: Vector) -> TermPath:
        y = np.ascontiguousarray(column)
        with team(None):
            return _walk(CompressedBasis(design, y, gram) if compresses else Basis(design, y), goal)

    return thread_map(path_of, Y.T, n_threads)


def term_scores(
    design: Columns, y: Vector, term_of: Indices | None, model: Indices, n_threads: int | None
) -> TermScores:
    """Score every addition to the columns `model`. With no `term_of`, each column is a term."""
    stacks = [] if term_of is None else members_by_width(term_of)
    wide = [columns for members in stacks if members.shape[1] > 1 for columns in members]
    n_passes = len(wide) + sum(map(len, [model, *wide])) // _COLUMNS_PER_PROJECTION
    with team(n_threads):
        basis = CompressedBasis(design, y) if prefers_compression(design, n_passes) else Basis(design, y)
        basis.extend(model)
        drops, left = basis.scores()
        ranks = np.isfinite(drops).astype(np.int64)
        for columns in wide:
            trial, first = try_term(basis, columns), columns[0]
            ranks[columns] = 0
            drops[first], left[first], ranks[first] = trial.drop, trial.left, len(trial.columns)
    return TermScores(basis.path(end="fitted" if basis.is_fitted() else "steps", factor=False), drops, left, ranks)


def prefers_compression(design: Columns, n_passes: int) -> bool:
    p = design.n_columns
    is_tall = design.traits.is_addressable and design.dimension >= 3 * p and design.n_rows * p >= _COMPRESSED_ELEMENTS
    return is_tall and p <= min(_COLUMNS_PER_PASS * n_passes, _MAX_GRAM_COLUMNS)


def _walk(basis: Basis, goal: TermGoal) -> TermPath:
    ends = [basis.extend(np.asarray(goal.forced, np.int64))]
    search = TermSearch(basis, goal.term_of, goal.merit, goal.max_rank)
    end: End | None = None
    while end is None:
        if search.basis.is_fitted():
            end = "fitted"
        elif len(ends) > goal.max_steps:
            end = "steps"
        elif ends[-1] >= goal.max_rank or (trial := search.step()) is None:
            end = "exhausted"
        else:
            ends.append(trial.basis.rank)
            if not goal.accepts(trial.drop, trial.left, len(trial.columns), ends[-1], len(ends) - 2):
                end = "small_drop"
    return TermPath(search.basis.path(ends[0], end), np.array(ends), search.lacked_room)
