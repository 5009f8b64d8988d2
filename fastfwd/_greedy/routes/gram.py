"""The greedy walk on inner products, over columns held in memory or streamed from the user's array."""

import numpy as np

from fastfwd._columns.gram import GramSource, Streamed
from fastfwd._greedy import tuning
from fastfwd._greedy.path import Goal
from fastfwd._greedy.rounding import inherited_noise, span_floor
from fastfwd._greedy.routes.gram_cache import reserve_rows
from fastfwd._greedy.routes.gram_steps import absorb, advance
from fastfwd._greedy.state import (
    BOUND,
    DOUBTFUL_COLUMN,
    MP,
    N_COLUMN_FIELDS,
    N_STEP_FIELDS,
    NEEDS_RESIDUAL,
    NEEDS_ROWS,
    NOISE,
    PANEL,
    PAUSED,
    PENDING,
    RSS,
    SIZE,
    STATE,
    C,
    D,
    begin,
)
from fastfwd._linalg.triangular import solve_upper, solve_vector
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.memory import aligned
from fastfwd._native.team import board

_CALL_STEPS = 2 * PANEL  # Ctrl-C is heard between calls


class Walk:
    """One walk from `residual`, which has one row. Call one of the `start` methods, then `run`."""

    def __init__(
        self, source: GramSource, moments: Matrix, n_columns: int, dimension: int, residual: Matrix, rss: float,
        goal: Goal, capacity: int,
    ) -> None:  # fmt: skip
        self.source, self.residual, self.goal = source, residual, goal
        self.width = width = moments.shape[1]
        rows = aligned((N_COLUMN_FIELDS + capacity * (goal.rule != MP), width))
        self.columns, self.factor = rows[:N_COLUMN_FIELDS], rows[N_COLUMN_FIELDS:]
        self.steps, self.order = np.empty((N_STEP_FIELDS, capacity + 1)), np.empty(capacity, np.int64)
        self.walk, self.n_steps = np.empty(1, STATE), 0
        self.state = self.walk[0]
        self._set_aside: dict[int, int] = {}  # columns that seem to lie in the span, and the step count then
        self._has_confirmed = False
        begin(
            self.walk,
            self.columns,
            self.steps,
            moments,
            n_columns,
            residual.shape[1],
            dimension,
            goal.rule,
            goal.floor,
            rss,
        )

    def start_lazily(self, batch: int, n_slots: int) -> None:
        """Compute Gram rows as they are needed, `batch` at a time."""
        self.state["batch"] = batch
        self.cache = aligned((n_slots, self.width))
        self.slots, self.owners = np.full(self.width, -1), np.empty(n_slots, np.int64)
        self.scratch = np.empty((max(batch, 24), max(PANEL, len(self.source.data))))
        self._correlate()

    def start_streaming(self, passes: tuning.Passes) -> None:
        """Compute Gram rows as they are needed, in batches that `passes` sizes."""
        self.passes = passes
        self.start_lazily(1, passes.n_slots)

    def start_with_gram(self, shared: Matrix | None = None) -> None:
        """Work from the whole Gram matrix. A walk may also switch to this midway."""
        correlations = np.empty((1, self.width)) if self.n_steps else self.columns[C : C + 1]
        if shared is None:
            self.cache = self.source.gram(self.residual, correlations)
        else:
            # A long walk gains more from updating rows in blocks than a copy costs.
            self.state["shares_cache"] = self.goal.rule == MP or len(self.order) < PANEL + self.width / 8
            self.cache = shared if self.state["shares_cache"] else shared.copy()
            self._correlate()
        self.slots, self.owners = np.arange(self.width), np.arange(self.width)
        self.scratch = np.empty((min(self.width, 768), PANEL))
        self.state["n_cached"], self.state["n_current"] = self.width, 0

    def run(self, n_free: int) -> int:
        """Walk until `n_free` free steps are taken, and return why it stopped.

        DOUBTFUL_COLUMN and DOUBTFUL_FIT mean that inner products cannot decide what follows the first `n_steps`.
        """
        reason = self._advance(n_free)
        return reason if self._confirm_set_aside() else DOUBTFUL_COLUMN

    def _advance(self, n_free: int) -> int:
        goal = self.goal
        while True:
            target = min(n_free, self.n_steps + _CALL_STEPS)
            reason = advance(
                board(), self.walk, self.columns, self.steps, self.order, self.factor, self.cache, self.slots,
                self.owners, self.source.data, self.scratch, goal.forced, goal.min_fraction, target, goal.max_steps,
            )  # fmt: skip
            self.n_steps = int(self.state["n_steps"])
            if reason == NEEDS_ROWS:
                self._stream_rows()
            elif reason == NEEDS_RESIDUAL:
                self.refresh_residual()
            elif reason == DOUBTFUL_COLUMN:
                # One column tells whether such columns are truly dependent. The rest then share one pass.
                if not self._set_aside_spanned() or not (self._has_confirmed or self._confirm_set_aside()):
                    return reason
            elif reason != PAUSED or self._has_taken(n_free):
                return reason
            elif self.n_steps == len(self.order):
                self._grow()

    def _has_taken(self, n_free: int) -> bool:
        is_forcing = self.state["next_forced"] < len(self.goal.forced) and self.n_steps < self.state["dimension"]
        return not is_forcing and self.n_steps - self.state["n_forced"] >= n_free

    def _grow(self) -> None:
        extra = max(self.n_steps, PANEL)
        self.order = np.pad(self.order, (0, extra))
        self.steps = np.pad(self.steps, ((0, 0), (0, extra)))
        if self.goal.rule != MP:
            factor, self.factor = self.factor, aligned((self.n_steps + extra, self.width))
            self.factor[: self.n_steps] = factor

    def _correlate(self) -> None:
        self.source.correlate(self.residual, self.columns[C : C + 1])

    def _stream_rows(self) -> None:
        """Compute the next batch of Gram rows in one pass, or all of them if that promises to be cheaper."""
        assert isinstance(self.source, Streamed)
        state, n_forcing = self.state, len(self.goal.forced) - int(self.state["next_forced"])
        fractions = self.columns[BOUND] / max(self.steps[RSS, self.n_steps], 1e-300)
        steps_left = self.goal.max_steps - (self.n_steps - int(state["n_forced"]))
        count = self.passes.next_batch(fractions, self.n_steps, n_forcing, steps_left, self.goal.min_fraction)
        if count is None:
            self.start_with_gram()
            return
        count = min(count, len(self.owners))
        reserve_rows(self.walk, self.columns, count, self.slots, self.owners)
        reserved = slice(state["n_current"], state["n_cached"])
        self.source.rows(self.owners[reserved], self.cache[reserved])

    def _coefficients(self, coordinates: Vector) -> Vector:
        coefficients = coordinates.copy()
        if self.goal.rule != MP:
            solve_vector(self.factor, self.order[: self.n_steps], coefficients)
        return coefficients

    def refresh_residual(self) -> None:
        """Form the residual explicitly, which restores the digits of the RSS, of c and of the projections."""
        order, self.residual = self.order[: self.n_steps], self.residual.copy()
        squares = self.source.subtract(self.residual[0], order, self._coefficients(self.steps[PENDING, : self.n_steps]))
        self._correlate()
        absorb(self.walk, self.columns, self.steps, self.order, self.factor, squares)

    def _set_aside_spanned(self) -> bool:
        """If the suspect seems to lie in the span of the model, go on without it and without its like."""
        is_spanned = self.columns[D] <= 1e-9 * self.columns[SIZE] ** 2
        if not is_spanned[self.state["suspect"]]:
            return False
        self._set_aside.update(dict.fromkeys(np.flatnonzero(is_spanned).tolist(), self.n_steps))
        self.columns[D, is_spanned] = np.inf
        return True

    def _confirm_set_aside(self) -> bool:
        """Whether the model reproduced them all to rounding. If not, `n_steps` goes back to the first doubt."""
        if not self._set_aside:
            return True
        columns, ranks = np.array(list(self._set_aside.items())).T
        self._set_aside, order, noise = {}, self.order[: ranks[-1]], self.columns[NOISE]
        coordinates = self.factor[: len(order)].take(columns, axis=1) * (np.arange(len(order))[:, None] < ranks)
        coefficients = solve_upper(self.factor[: len(order)].take(order, axis=1), coordinates)
        used = np.abs(coefficients).max(axis=1) > 1e-13
        squares = self.source.misfit(columns, order[used], coefficients[used])
        is_spanned = squares <= span_floor(noise[columns] + inherited_noise(coefficients, noise[order])) ** 2
        self._has_confirmed = bool(is_spanned.all())
        if not self._has_confirmed:
            self.n_steps = int(ranks[is_spanned.argmin()])
        return self._has_confirmed
