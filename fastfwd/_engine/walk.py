"""The greedy walk on inner products, over columns held in memory or streamed from the user's array."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from fastfwd._runtime.jit import Indices, Matrix, Vector

from .design import Design
from .kernels import greedy
from .kernels.greedy import N_COLUMN_FIELDS, N_STEP_FIELDS, NOISE, PANEL, PENDING, SIZE, WALK, C, D
from .kernels.product import ADD, ASSIGN, mirror, multiply
from .kernels.residuals import absorb, back_substitute, copy_columns, subtract_columns
from .matrices import aligned, product
from .path import Goal
from .team import board
from .tolerances import inherited_noise, product_rounding, span_floor

_NO_DATA = np.empty((0, 0))
_CALL_STEPS = 2 * PANEL  # Ctrl-C is heard between calls
_MAX_SUSPECTS = 8  # more nearly dependent columns than this at once are cheaper to project explicitly


class Columns(Protocol):
    """Where a walk finds its standardised columns."""

    data: Matrix  # all of them, or no rows if they are streamed

    def tiles(self) -> Iterator[tuple[slice, Matrix]]: ...

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        """Take a combination of columns from `target`, and return its squared norm."""


class Resident:
    def __init__(self, data: Matrix) -> None:
        self.data = data

    def tiles(self) -> Iterator[tuple[slice, Matrix]]:
        yield slice(0, len(self.data)), self.data

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        return subtract_columns(self.data, chosen, coefficients, target)


class Streamed:
    data = _NO_DATA

    def __init__(self, design: Design) -> None:
        self.design = design

    def tiles(self) -> Iterator[tuple[slice, Matrix]]:
        return self.design.tiles()

    def subtract(self, target: Vector, chosen: Indices, coefficients: Vector) -> float:
        positions = np.arange(len(chosen))
        tiles = self.design.tiles(chosen)
        return sum(subtract_columns(tile, positions, coefficients, target[rows]) for rows, tile in tiles)


def gram_matrix(source: Columns, width: int, vectors: Matrix, products: Matrix) -> Matrix:
    """Z'Z, with `vectors @ Z` written to `products` in the same pass."""
    gram = aligned((width, width))
    for rows, tile in source.tiles():
        mode = ADD if rows.start else ASSIGN
        multiply(board(), gram, tile.T, tile, mode, True)
        product(vectors[:, rows], tile, products, mode)
    mirror(board(), gram)
    return gram


def new_state(goal: Goal, n_rows: int, n_columns: int, dimension: int, floor: float) -> np.ndarray:
    """The record that `greedy.advance` keeps its counters in."""
    settings = goal.rule, n_columns, dimension, 1, 0, product_rounding(n_rows), floor
    return np.array([settings + (0,) * (len(WALK) - len(settings))], WALK)


class Walk:
    """One walk from `residual`. Call one of the `start` methods, then `run`."""

    def __init__(
        self,
        source: Columns,
        state: np.ndarray,
        moments: Matrix,
        residual: Matrix,
        rss: float,
        goal: Goal,
        capacity: int,
    ) -> None:
        self.source, self.walk, self.state, self.goal = source, state, state[0], goal
        self.residual = residual  # one row; the projections in PENDING are not yet taken out of it
        self.width = width = moments.shape[1]
        rows = aligned((N_COLUMN_FIELDS + capacity * (goal.rule != greedy.MP), width))
        self.columns, self.factor = rows[:N_COLUMN_FIELDS], rows[N_COLUMN_FIELDS:]
        self.steps, self.order = np.empty((N_STEP_FIELDS, capacity + 1)), np.empty(capacity, np.int64)
        self.n_steps = 0
        self.rows_streamed = 0
        greedy.begin(state, self.columns, self.steps, moments, rss)

    def start_lazily(self, batch: int, n_slots: int) -> None:
        """Compute Gram rows as they are needed, `batch` at a time."""
        self.state["batch"] = batch
        self.cache = aligned((n_slots, self.width))
        self.slots, self.owners = np.full(self.width, -1), np.empty(n_slots, np.int64)
        self.scratch = np.empty((max(batch, 24), max(PANEL, len(self.source.data))))
        self._correlate()

    def start_with_gram(self, shared: Matrix | None = None) -> None:
        """Work from the whole Gram matrix. A walk may also switch to this midway."""
        correlations = np.empty((1, self.width)) if self.n_steps else self.columns[C : C + 1]
        if shared is None:
            self.cache = gram_matrix(self.source, self.width, self.residual, correlations)
        else:
            # A long walk gains more from updating rows in blocks than a copy costs.
            self.state["shares_cache"] = (
                self.goal.rule == greedy.MP or len(self.order) < PANEL + self.width / 8
            )
            self.cache = shared if self.state["shares_cache"] else shared.copy()
            self._correlate()
        self.slots, self.owners = np.arange(self.width), np.arange(self.width)
        self.scratch = np.empty((min(self.width, 768), PANEL))
        self.state["n_cached"], self.state["n_current"] = self.width, 0

    def run(self, n_free: int) -> int:
        """Walk until `n_free` free steps are taken, and return why it stopped.

        DOUBTFUL_COLUMN means that inner products cannot decide the next step.
        """
        goal = self.goal
        while True:
            target = min(n_free, self.n_steps + _CALL_STEPS)
            reason = greedy.advance(
                board(), self.walk, self.columns, self.steps, self.order, self.factor, self.cache, self.slots,
                self.owners, self.source.data, self.scratch, goal.forced, goal.min_share, target,
            )  # fmt: skip
            self.n_steps = int(self.state["n_steps"])
            if reason == greedy.NEEDS_ROWS:
                self._stream_rows(n_free)
            elif reason == greedy.STALE_RESIDUAL:
                self.refresh_residual()
            elif reason == greedy.DOUBTFUL_COLUMN:
                if not self._drop_if_dependent(int(self.state["suspect"])):
                    return reason
            elif reason != greedy.PAUSED or self._has_taken(n_free):
                return reason
            elif self.n_steps == len(self.order):
                self._grow()

    def _has_taken(self, n_free: int) -> bool:
        is_forcing = (
            self.state["next_forced"] < len(self.goal.forced) and self.n_steps < self.state["dimension"]
        )
        return not is_forcing and self.n_steps - self.state["n_forced"] >= n_free

    def _grow(self) -> None:
        extra = max(self.n_steps, PANEL)
        self.order = np.pad(self.order, (0, extra))
        self.steps = np.pad(self.steps, ((0, 0), (0, extra)))
        if self.goal.rule != greedy.MP:
            factor, self.factor = self.factor, aligned((self.n_steps + extra, self.width))
            self.factor[: self.n_steps] = factor

    def _correlate(self) -> None:
        for rows, tile in self.source.tiles():
            multiply(
                board(),
                self.columns[C : C + 1],
                self.residual[:, rows],
                tile,
                ADD if rows.start else ASSIGN,
                False,
            )

    def _stream_rows(self, n_free: int) -> None:
        """Compute the reserved rows in one pass, and size the next batch."""
        first, last = int(self.state["n_current"]), int(self.state["n_cached"])
        wanted, positions = self.owners[first:last], np.arange(last - first)
        # A pass costs as much as about twenty rows, and the symmetric whole as much as half of them.
        self.rows_streamed += len(wanted) + 20
        if self.rows_streamed > 0.55 * self.width + 20:
            self.start_with_gram()
            return
        for rows, tile in self.source.tiles():
            chosen = np.empty((len(tile), len(wanted)))
            copy_columns(chosen, positions, tile, wanted)
            product(chosen.T, tile, self.cache[first:last], ADD if rows.start else ASSIGN)
        left = n_free + len(self.goal.forced) - self.n_steps
        self.state["batch"] = min(max(18, min(4 * len(wanted), left - len(wanted) // 2)), len(self.owners))

    def _coefficients(self, coordinates: Vector) -> Vector:
        coefficients = coordinates.copy()
        if self.goal.rule != greedy.MP:
            back_substitute(self.factor, self.order[: self.n_steps], coefficients)
        return coefficients

    def refresh_residual(self) -> None:
        """Form the residual explicitly, which restores the digits of the RSS, of c and of the projections."""
        order, self.residual = self.order[: self.n_steps], self.residual.copy()
        squares = self.source.subtract(
            self.residual[0], order, self._coefficients(self.steps[PENDING, : self.n_steps])
        )
        self._correlate()
        absorb(self.walk, self.columns, self.steps, self.order, self.factor, squares)

    def _drop_if_dependent(self, j: int) -> bool:
        """Rule column j out if the model's columns reproduce it to rounding."""
        size, noise = self.columns[SIZE], self.columns[NOISE]
        if self.columns[D, j] > 1e-9 * size[j] ** 2:
            return False
        order = self.order[: self.n_steps]
        coefficients = self._coefficients(self.factor[: self.n_steps, j])
        used = np.abs(coefficients) > 1e-13
        chosen, signed = np.append(order[used], j), np.append(coefficients[used], -1.0)
        squares = self.source.subtract(np.zeros(self.residual.shape[1]), chosen, signed)
        if squares > span_floor(inherited_noise(signed, noise[chosen])) ** 2:
            return False
        size[j] = 0.0
        return True
