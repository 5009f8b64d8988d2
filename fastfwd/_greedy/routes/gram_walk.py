"""The driver of `gram_steps`: it makes the passes over streamed data, and checks doubtful columns."""

from typing import NamedTuple

import numpy as np

from fastfwd._columns.gram import GramSource
from fastfwd._greedy.rounding import is_spanned
from fastfwd._greedy.routes.gram_cache import PANEL, RowCache, full_cache, reserve_rows
from fastfwd._greedy.routes.gram_steps import advance, new_workspace, set_candidates
from fastfwd._greedy.routes.row_batches import RowBatches
from fastfwd._greedy.state import History, begin
from fastfwd._greedy.task import DOUBTFUL_COLUMN, MP, NEEDS_RESIDUAL, NEEDS_ROWS, PAUSED, Goal
from fastfwd._linalg.triangular import solve_upper
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.memory import aligned
from fastfwd._native.team import board

_CALL_STEPS = 2 * PANEL  # Ctrl-C is heard between calls


class Start(NamedTuple):
    """Where a walk begins."""

    residual: Matrix  # one row, which the walk may change
    c: Vector  # its inner products with the columns
    rss: float
    y_noise: float
    rounding: float
    dimension: int


class GramWalk:
    """With `batches`, missing Gram rows are streamed from the source."""

    def __init__(
        self, source: GramSource, moments: Matrix, start: Start, goal: Goal, capacity: int, cache: RowCache,
        batches: RowBatches | None = None,
    ) -> None:  # fmt: skip
        self.source, self.residual, self.goal, self.batches = source, start.residual, goal, batches
        self.work = work = new_workspace(len(start.c), capacity, goal.rule, cache, source.data)
        begin(work.state, work.history, goal, start.rounding, start.dimension, start.y_noise, start.rss)
        set_candidates(work.state, work.candidates, moments, goal.barred, start.c)
        self.state, self.n_steps = work.state[0], 0
        self._set_aside: dict[int, int] = {}  # columns that seem to lie in the span, and the step count then
        self._has_confirmed = False

    @property
    def order(self) -> Indices:
        return self.work.history.order[: self.n_steps]

    def run(self, n_free: int) -> int:
        """Walk until `n_free` free steps are taken, and return why it stopped."""
        reason = self._advance(n_free)
        return reason if self._confirm_set_aside() else DOUBTFUL_COLUMN

    def _advance(self, n_free: int) -> int:
        while True:
            reason = advance(board(), self.work, self.goal, self.residual, min(n_free, self.n_steps + _CALL_STEPS))
            self.n_steps = int(self.state["n_steps"])
            if reason == NEEDS_ROWS:
                self._stream_rows()
            elif reason == NEEDS_RESIDUAL:
                pending = self.work.history.pending[: self.n_steps]
                self.state["fresh_rss"] = self.source.subtract(self.residual[0], self.order, pending)
                self.work.candidates.c[:] = self.source.correlate(self.residual)[0]
            elif reason == DOUBTFUL_COLUMN:
                # One column tells whether such columns are truly dependent. The rest then share one pass.
                if not self._set_aside_spanned() or not (self._has_confirmed or self._confirm_set_aside()):
                    return reason
            elif reason != PAUSED or self._has_taken(n_free):
                return reason
            elif self.n_steps == len(self.work.history.order):
                self._grow()

    def _has_taken(self, n_free: int) -> bool:
        is_forcing = self.state["next_forced"] < len(self.goal.forced) and self.n_steps < self.state["dimension"]
        return not is_forcing and self.n_steps - self.state["n_forced"] >= n_free

    def _grow(self) -> None:
        extra, factor = max(self.n_steps, PANEL), self.work.factor
        if self.goal.rule != MP:
            factor = aligned((self.n_steps + extra, factor.shape[1]))
            factor[: self.n_steps] = self.work.factor
        history = History._make(np.pad(field, (0, extra)) for field in self.work.history)
        self.work = self.work._replace(history=history, factor=factor)

    def _stream_rows(self) -> None:
        """Compute the next batch of Gram rows in one pass, or all of them if that promises to be cheaper."""
        assert self.batches is not None
        candidates, cache = self.work.candidates, self.work.cache
        count = self.batches.next_batch(self.work, self.goal)
        if count is None:
            self.work = self.work._replace(cache=full_cache(self.source.gram(self.residual[:0])[0], is_shared=False))
            return
        reserve_rows(cache, self.state["suspect"], min(count, len(cache.owners)), candidates.upper, candidates.label)
        reserved = slice(cache.counts[0]["n_current"], cache.counts[0]["n_cached"])
        cache.rows[reserved] = self.source.rows(cache.owners[reserved])

    def _set_aside_spanned(self) -> bool:
        """If the suspect seems to lie in the span of the model, go on without it and without its like."""
        candidates = self.work.candidates
        seems_spanned = candidates.d <= 1e-9 * candidates.start_norm**2
        if not seems_spanned[self.state["suspect"]]:
            return False
        self._set_aside.update(dict.fromkeys(np.flatnonzero(seems_spanned).tolist(), self.n_steps))
        candidates.d[seems_spanned] = np.inf
        return True

    def _confirm_set_aside(self) -> bool:
        """Whether the model reproduced them all to rounding. If not, `n_steps` goes back to the first doubt."""
        if not self._set_aside:
            return True
        columns, ranks = np.array(list(self._set_aside.items())).T
        self._set_aside, order, noise = {}, self.order[: ranks[-1]], self.work.candidates.noise
        factor = self.work.factor[: len(order)]
        coordinates = factor.take(columns, axis=1) * (np.arange(len(order))[:, None] < ranks)
        coefficients = solve_upper(factor.take(order, axis=1), coordinates)
        used = np.abs(coefficients).max(axis=1) > 1e-13
        norms = np.sqrt(self.source.misfit(columns, order[used], coefficients[used]))
        is_confirmed = is_spanned(norms, noise[columns], coefficients, noise[order])
        self._has_confirmed = bool(is_confirmed.all())
        if not self._has_confirmed:
            self.n_steps = int(ranks[is_confirmed.argmin()])
        return self._has_confirmed
