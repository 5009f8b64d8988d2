"""What a search is asked for, and what it returns."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from fastfwd._columns.moments import GAIN, SCALE, centres_of
from fastfwd._greedy.records import FACTOR_ROW, MOMENTS_ROW, ORDER_ROW, PROJECTION_ROW, RSS_ROW
from fastfwd._greedy.state import EXHAUSTED, FITTED, PAUSED, SMALL_DROP
from fastfwd._linalg.triangular import solve_vector
from fastfwd._native.arrays import Indices, Matrix, Vector

End = Literal["steps", "fitted", "exhausted", "small_drop"]
ENDS: dict[int, End] = {PAUSED: "steps", FITTED: "fitted", EXHAUSTED: "exhausted", SMALL_DROP: "small_drop"}
NO_COLUMNS = np.empty(0, np.int64)


class Goal(NamedTuple):
    """The arguments of `greedy_path`, as the kernels take them."""

    rule: int
    max_steps: int
    forced: Indices
    min_fraction: Vector
    floor: float
    more_steps: Callable[[Indices], int] | None
    factor: bool

    @property
    def is_open_ended(self) -> bool:
        """Whether the path may well end long before `max_steps`."""
        return self.min_fraction.size > 0 or self.more_steps is not None

    def allowance(self, free_order: Indices) -> int:
        """How many more steps to take before asking again."""
        left = self.max_steps - len(free_order)
        return left if self.more_steps is None or left == 0 else min(left, self.more_steps(free_order))


class Path(NamedTuple):
    """A greedy path, in units where the columns and the response have unit norm.

    `order` starts with the `n_forced` forced columns that entered. `rss[k]` is the RSS after k columns, and
    `projections[k] ** 2` the drop that the next one brings.
    """

    order: Indices
    n_forced: int
    rss: Vector
    projections: Vector
    end: End
    factor: Matrix | None  # R on and above the diagonal; rows may be longer than k
    moments: Matrix  # of the entered columns
    y_moments: Vector
    weight_unit: float

    @property
    def centres(self) -> Vector:
        return centres_of(self.moments)

    @property
    def norms(self) -> Vector:
        return self.weight_unit / self.moments[SCALE] / self.moments[GAIN]

    @property
    def y_centre(self) -> float:
        return float(centres_of(self.y_moments))

    @property
    def y_norm(self) -> float:
        scale = float(self.y_moments[SCALE])
        return self.weight_unit / scale / float(self.y_moments[GAIN]) if scale else 0.0

    def standardized_coef(self, k: int) -> Vector:
        """The least-squares coefficients of the first k columns."""
        assert self.factor is not None
        coefficients = self.projections[:k].copy()
        solve_vector(self.factor, np.arange(k), coefficients)
        return coefficients


def read_record(record: Vector, reason: int, k: int, n_forced: int, weight_unit: float) -> Path:
    """A path that fractions no memory with the record it is read from."""
    table = record.reshape(-1, k + 1).copy()
    return Path(
        table[ORDER_ROW, :k].astype(np.int64),
        n_forced,
        table[RSS_ROW],
        table[PROJECTION_ROW, :k],
        ENDS[reason],
        table[FACTOR_ROW:] if len(table) == FACTOR_ROW + k else None,
        table[MOMENTS_ROW:FACTOR_ROW, :k],
        table[MOMENTS_ROW:FACTOR_ROW, k],
        weight_unit,
    )
