"""Data given by its sums of squares and products, so that its rows need not be held."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastfwd._columns.formats import columns_of
from fastfwd._columns.moments import EPSILON, GAIN, NOISE, SCALE, SHIFT, blank_moments, conclude, take_moments
from fastfwd._columns.scatter import Scatter, scatter_of
from fastfwd._columns.triangle import TriangleColumns
from fastfwd._inputs import options
from fastfwd._inputs.arrays import plural
from fastfwd._inputs.covariance import check_same_order
from fastfwd._inputs.data import as_numeric, as_response
from fastfwd._inputs.labels import column_label
from fastfwd._inputs.row_labels import check_labels, check_pairing
from fastfwd._inputs.variants import Variants, find_variants
from fastfwd._linalg.products import product
from fastfwd._linalg.triangular import pivoted_cholesky
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._stored import Stored

_COARSEST_ROUNDING = 1e-4  # of a typical correlation; four digits stay under it


class CrossProducts(Stored):
    """The centred cross-products of X and y. Pass it to `forward_select` as `X`, with no `y`.

    Parameters
    ----------
    xx, xy, yy : `X'X`, `X'y` and `y'y`, after each column's mean is subtracted. A covariance matrix times
        `n - 1` is one.
    n : The number of rows.
    names : A label for each column. By default, those of `xx` if it is a data frame.
    x_mean, y_mean : The means. Without them a fit has slopes, but no intercept and no predictions.

    The arguments are kept as read-only attributes.

    Raises
    ------
    ValueError
        If no data with `n` rows has these cross-products, to four digits, or if their labels are in different orders.
    """

    _variants: Variants | None = None  # if the chunks were `Genotypes`

    def __init__(
        self,
        xx: Any,
        xy: ArrayLike,
        yy: float,
        n: int,
        names: Sequence[Hashable] | None = None,
        *,
        x_mean: ArrayLike | None = None,
        y_mean: float | None = None,
    ) -> None:
        table = as_numeric(xx, "xx")
        if table.shape[0] != table.shape[1]:
            raise ValueError(f"xx must be square, got shape {table.shape}")
        if (x_mean is None) != (y_mean is None):
            raise ValueError("x_mean and y_mean must be given together")
        _check_fits(table.shape[1], 6)
        self.xx, self.xy = _read_only(table.dense()), _read_only(as_response(xy, table, "xy"))
        self.yy, self.n = options.number(yy, "yy", 0), options.count(n, "n", 1)
        self.names = _checked_names(table.names if names is None else names, len(self.xy))
        self.x_mean = None if x_mean is None else _read_only(as_response(x_mean, table, "x_mean"))
        self.y_mean = None if y_mean is None else options.number(y_mean, "y_mean")
        check_same_order(self.names, table, "names")
        check_pairing(None, {"xy": xy, "x_mean": x_mean})
        for argument, values in {"xx": xx, "xy": xy, "x_mean": x_mean}.items():
            for expression, labels in {"xx.columns": table.names, "list(names)": self.names}.items():
                if labels is not None and hasattr(values, "iloc"):
                    check_labels(values.index, argument, labels, expression)
        # A sum's error grows as the root of its length. A matrix kept in float32 has that type's error.
        kept_as = [np.finfo(block.dtype).eps for block in table.blocks if getattr(block.dtype, "kind", "") == "f"]
        self._columns = self._as_triangle(
            max(EPSILON * (16 + math.sqrt(self.n) / 8), 2 * float(max(kept_as, default=0)))
        )

    @classmethod
    def from_chunks(cls, pairs: Iterable[tuple[Any, Any]]) -> Self:
        """Add up the cross-products of `(X, y)` pairs with the same numeric columns, one pair at a time.

        Each chunk is centred on its own means first, so a large offset costs no digits.
        """
        total: Scatter | None = None
        for number, pair in enumerate(pairs):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"pairs must yield (X, y) pairs, but item {number} is a {type(pair).__name__}")
            if len(getattr(pair[0], "shape", ())) == 2 and pair[0].shape[0] == len(pair[1]) == 0:
                continue
            table = as_numeric(pair[0], f"X of chunk {number}")
            if total is None:
                first, variants = (table.names, table.shape[1]), table.variants
                _check_fits(table.shape[1], 8)
            elif (table.names, table.shape[1]) != first:
                raise ValueError(f"X of chunk {number} does not have the first chunk's columns, in their order")
            if variants is not None and table.variants is not None:
                found = find_variants(variants, range(table.shape[1]), table.variants, table.argument)
                table.blocks = [table.blocks[0].recoded(*found)]
            y = as_response(pair[1], table, f"y of chunk {number}")
            part = scatter_of(columns_of([*table.blocks, y], explain=table.non_finite_error))
            total = part if total is None else total.merged(part)
        if total is None:
            raise ValueError("pairs yielded no rows")
        matrix, means = total.matrix, total.origin + total.mean
        if not np.isfinite(matrix).all():
            raise ValueError("the squares of some column are too large or too small for float64; change its units")
        self = cls(
            matrix[:-1, :-1], matrix[:-1, -1], matrix[-1, -1], total.n, first[0], x_mean=means[:-1], y_mean=means[-1]
        )
        self._variants = variants and variants._replace(means=means[:-1])
        return self

    def _as_triangle(self, resolution: float) -> TriangleColumns:
        p = len(self.xy)
        joint = np.block([[self.xx, self.xy[:, None]], [self.xy, self.yy]])
        moments, squares = blank_moments(p + 1), joint.diagonal()
        for position in np.flatnonzero(squares < 0).tolist():
            raise ValueError(
                f"xx is not a Gram matrix: its diagonal is negative at {column_label(self.names, position)!r}"
            )
        moments[GAIN], moments[SCALE, : p + 1] = 1.0, squares
        moments[SHIFT, : p + 1] = 0.0 if self.x_mean is None else [*self.x_mean, self.y_mean]
        conclude(moments, 0, p + 1, self.n)
        if joint[squares == 0].any():
            raise ValueError("xx, xy and yy are not a Gram matrix: a column with no spread has a product with another")
        scale = moments[SCALE, : p + 1]
        gram, rounding = joint * scale * scale[:, None], resolution
        if root := _exact_root(gram, self.n, resolution):
            # A dependent column is rebuilt from the others, with the error that the smallest pivot magnifies.
            rows, least_pivot = root
            noise = resolution / least_pivot if len(rows) <= p else 0.0
        else:
            rows, noise = _rounded_root(gram, self.n)
            # A step must keep four digits of `resolution`, and so two of these, which may be only four to begin with.
            # Wider ties would hide real differences, and narrower ones would split true ties.
            rounding, resolution = max(rounding, noise / 2), max(resolution, noise / 100)
        np.maximum(moments[NOISE], noise, out=moments[NOISE])
        if self.x_mean is None:
            moments[SHIFT] = np.nan
        own, y_moments = take_moments(moments, np.arange(p)), take_moments(moments, np.array([p]))
        columns, y = np.ascontiguousarray(rows[:, :p]), rows[:, p].copy()
        return TriangleColumns(columns, y, own, y_moments, rounding, resolution=resolution)

    def __repr__(self) -> str:
        return f"<CrossProducts of {plural(self.n, 'row')} and {plural(len(self.xy), 'column')}>"


def _check_fits(p: int, n_matrices: int) -> None:
    check_memory(8 * n_matrices * p * p, f"CrossProducts of {p:,} columns", "pass the rows themselves")


def _exact_root(gram: Matrix, n: int, resolution: float) -> tuple[Matrix, float] | None:
    """Under n rows R with `R'R = gram`, which is that of unit or zero columns with y last; and R's smallest pivot."""
    tolerance = min(1e4 * resolution, 1e-3)
    if np.abs(gram - gram.T).max() > 1e-3:  # a half may round up on one side and down on the other
        raise ValueError("xx is not a Gram matrix: it is not symmetric")
    rows, pivots = pivoted_cholesky(gram, 8 * resolution)
    rest = np.setdiff1d(np.arange(len(gram)), pivots)
    left = rows.take(rest, axis=1)
    if len(rest) and np.abs(gram[np.ix_(rest, rest)] - product(left.T, left)).max() > tolerance:
        return None
    sizes = rows[np.arange(len(rows)), pivots]
    if np.count_nonzero(sizes**2 > tolerance) >= n:
        return None
    rank = min(len(rows), n - 1)
    return (rows[:rank], float(sizes[:rank].min())) if rank else (np.zeros((1, len(gram))), 1.0)


def _rounded_root(gram: Matrix, n: int) -> tuple[Matrix, float]:
    """The root of the nearest matrix that n rows can have, and the typical error of an entry that would explain it."""
    values, vectors = np.linalg.eigh(gram)
    if (error := _rounding_shown(values, n)) > _COARSEST_ROUNDING:
        if _rounding_shown(values, math.inf) <= _COARSEST_ROUNDING:
            rank = np.count_nonzero(values > max(-2 * values[0], _COARSEST_ROUNDING))
            raise ValueError(f"these are not the centred cross-products of n = {n} rows: their rank is {rank}")
        if _rounding_shown(np.linalg.eigvalsh(gram[:-1, :-1]).astype(float), math.inf) <= _COARSEST_ROUNDING:
            raise ValueError("xx, xy and yy are not a Gram matrix together: the columns would explain more than yy")
        raise ValueError(
            "xx is not a Gram matrix: it is not positive semi-definite. Entries with under four digits, or sums taken "
            "over different rows, can cause that"
        )
    kept = np.flatnonzero(values > _noise_floor(values, n))[::-1]
    rows = (vectors[:, kept] * np.sqrt(values[kept])).T
    return rows * (gram.diagonal() / np.maximum(np.linalg.norm(rows, axis=0), EPSILON)), error


def _noise_floor(eigenvalues: Vector, n: float) -> float:
    """Of ascending eigenvalues, rounding made the negative ones, the like positive ones, and all but n - 1."""
    return max(-2 * eigenvalues[0], eigenvalues[-int(n)] if n <= len(eigenvalues) else 0.0)


def _rounding_shown(eigenvalues: Vector, n: float) -> float:
    """Errors of size e in the entries spread m eigenvalues of 0 over about 2 e sqrt(m) to either side."""
    noise = eigenvalues[eigenvalues <= _noise_floor(eigenvalues, n)]
    if not len(noise):
        return 0.0
    return max(-noise[0], noise[-1] / 2) / (2 * math.sqrt(len(noise)))


def _read_only(values: Any) -> Any:
    copied = np.array(values, float)
    copied.flags.writeable = False
    return copied


def _checked_names(names: Any, p: int) -> list[Hashable] | None:
    if names is None:
        return None
    labels = [names] if isinstance(names, str) else names.tolist() if hasattr(names, "tolist") else list(names)
    if len(labels) != p or len(set(labels)) != p:
        raise ValueError(f"names must be {p} distinct labels, one for each column of xx; got {len(set(labels))}")
    return labels
