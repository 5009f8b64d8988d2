"""What a search returns."""

from typing import Literal, NamedTuple

import numpy as np

from fastfwd._columns.moments import GAIN, SCALE, centres_of
from fastfwd._greedy.rounding import is_resolved
from fastfwd._greedy.task import EXHAUSTED, FITTED, PAUSED, SMALL_DROP
from fastfwd._linalg.triangular import invert_upper, solve_vector
from fastfwd._native.arrays import Indices, Matrix, Vector

End = Literal["steps", "fitted", "exhausted", "small_drop"]
ENDS: dict[int, End] = {PAUSED: "steps", FITTED: "fitted", EXHAUSTED: "exhausted", SMALL_DROP: "small_drop"}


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

    def inverse(self, k: int) -> Matrix:
        """inv(R) for the first k columns."""
        assert self.factor is not None
        return invert_upper(np.ascontiguousarray(self.factor[:k]))

    def n_resolved(self, resolution: float) -> int:
        """How many leading columns were chosen on a pivot and an RSS that data of this resolution can give."""
        k, sizes, pivots = len(self.order), 0.0, 1.0
        if self.factor is not None:
            inverse = self.inverse(k)
            coefficients = np.cumsum(inverse * self.projections, axis=1) - inverse * self.projections
            sizes, pivots = np.square(coefficients).sum(axis=0), np.square(inverse).sum(axis=0)
        rss = np.where(np.arange(k) < self.n_forced, np.inf, self.rss[:k])
        return int(np.append(is_resolved(np.maximum(pivots, (1 + sizes) / rss), resolution), False).argmin())

    def standardized_coef(self, k: int) -> Vector:
        """The least-squares coefficients of the first k columns."""
        assert self.factor is not None
        coefficients = self.projections[:k].copy()
        solve_vector(self.factor, np.arange(k), coefficients)
        return coefficients
