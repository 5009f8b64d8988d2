"""The greedy path over terms, for one response or many."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastfwd._runtime.jit import Indices, Matrix, Vector
from fastfwd._runtime.threads import thread_map

from .basis import Basis
from .design import Design
from .path import End, Path
from .team import team
from .terms import Merit, TermSearch

_COMPRESSED_ELEMENTS = 1 << 19  # smaller data stays in cache, where passes are cheap
_COLUMNS_PER_PASS = 150  # the Gram matrix costs one step's pass for every so many columns
_COLUMNS_PER_PROJECTION = 16  # and entering a wide term costs one for every so many of its own
_MAX_GRAM_COLUMNS = 3000


class TermGoal(NamedTuple):
    """Enter `forced`, then at each step the term of highest `merit`. Ties go to the lowest column.

    `term_of` gives each column the lowest column of its term, or -1. A term that would take the model past
    `max_rank` columns is not eligible. `accepts` takes the arguments of `merit` and the number of earlier
    steps; the path ends with "share" after a step that it refuses.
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


def term_paths(design: Design, Y: Matrix, goal: TermGoal, n_threads: int | None) -> list[TermPath]:
    """The path of each column of `Y`."""
    widest = int(np.bincount(goal.term_of[goal.term_of >= 0]).max()) + len(goal.forced)
    n_passes = Y.shape[1] * (goal.max_steps + widest // _COLUMNS_PER_PROJECTION)
    compresses, gram = prefers_compression(design, n_passes), None
    if compresses:
        from .compress import compressed_basis, gram_of
    if Y.shape[1] > 1:
        with team(n_threads):
            _ = design.moments  # measured once, before the threads share them
            gram = gram_of(design, np.empty((0, design.n_rows)))[0] if compresses else None

    def path_of(column: Vector) -> TermPath:
        y = np.ascontiguousarray(column)
        with team(None):
            if not compresses:
                return _walk(Basis(design, y), goal)
            basis, y_moments = compressed_basis(design, y, gram)
            found = _walk(basis, goal)
        moments = design.moments.take(found.path.order, axis=1)
        path = found.path._replace(moments=moments, y_moments=y_moments, weight_unit=design.weight_unit)
        return found._replace(path=path)

    return thread_map(path_of, Y.T, n_threads)


def prefers_compression(design: Design, n_passes: int) -> bool:
    p = design.n_columns
    is_tall = (
        design.sparse is None and design.dimension >= 3 * p and design.n_rows * p >= _COMPRESSED_ELEMENTS
    )
    return is_tall and p <= min(_COLUMNS_PER_PASS * n_passes, _MAX_GRAM_COLUMNS)


def _walk(basis: Basis, goal: TermGoal) -> TermPath:
    ends = [basis.extend(np.asarray(goal.forced, np.int64))]
    search = TermSearch(basis, goal.term_of, goal.merit, goal.max_rank)
    end: End | None = None
    while end is None:
        if search.basis.is_fitted:
            end = "fitted"
        elif len(ends) > goal.max_steps:
            end = "steps"
        elif ends[-1] >= goal.max_rank or (trial := search.step()) is None:
            end = "exhausted"
        else:
            ends.append(trial.basis.rank)
            if not goal.accepts(trial.drop, trial.left, len(trial.columns), ends[-1], len(ends) - 2):
                end = "share"
    return TermPath(search.basis.path(ends[0], end), np.array(ends), search.lacked_room)
