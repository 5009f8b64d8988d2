"""What the training folds that borrow work from all rows have in common."""

from fastfwd._columns.dense import DenseColumns
from fastfwd._columns.first_pass import Correction, partial_correction
from fastfwd._native.arrays import Indices, Matrix, Vector

_WORKSPACE = 1 << 22  # elements


class FoldColumns(DenseColumns):
    """Measured columns that read their true rows for whatever a subclass does not borrow."""

    def __init__(self, training: DenseColumns) -> None:
        vars(self).update(vars(training))
        self._training = training

    # What is borrowed fits only these rows and columns, so any part of them is plain.

    def take(self, columns: Indices) -> DenseColumns:  # type: ignore[override]
        return self._training.take(columns)

    def without_rows(self, rows: Indices) -> DenseColumns:  # type: ignore[override]
        return self._training.without_rows(rows)


def room_for(design: DenseColumns) -> int:
    """How many float64 numbers may be kept for all folds together: some workspace, or a quarter of the size of X."""
    return max(_WORKSPACE, design.n_rows * design.n_columns * design.bytes_per_value() // 32)


def may_subtract(design: DenseColumns, training: DenseColumns) -> bool:
    """Whether to sum the rows held out. With fewer rows left it saves no time, and with less weight it spoils means."""
    return 3 * training.dimension >= design.dimension and 3 * training.total_weight >= design.total_weight


def measure_from_sums(
    training: DenseColumns, origins: Matrix, sums: Vector, squares: Vector, magnitudes: Vector
) -> tuple[Correction, Indices]:
    """`partial_correction`, for sums of the columns as the moments `origins` standardise them. Adopts the result."""
    rough = training.unmeasured()._replace(moments=origins)
    correction, doubtful = partial_correction(
        rough, sums, squares, magnitudes, lambda columns: training.take(columns).moments
    )
    training.adopt(correction.moments)
    return correction, doubtful
