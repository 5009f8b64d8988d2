"""Array types, which annotate Python functions and give kernels their signatures."""

from typing import Annotated, Any

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

Vector = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Cube = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Indices = Annotated[NDArray[np.int64], types.int64[::1]]
IndexMatrix = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
Bytes = Annotated[NDArray[np.int8], types.int8[:, ::1]]
# These also take read-only arrays.
ConstVector = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]
ConstMatrix = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "C", readonly=True)]


# Any strides. Where a kernel loads vectors from one, its rows must be contiguous.
Strided = Annotated[NDArray[np.float64], types.float64[:, :]]
ConstStrided = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "A", readonly=True)]


# Row t holds the products with direction t. The row after the last direction is for the final residual.
Products = Annotated[NDArray[np.float32], types.float32[:, ::1]]


# Rows are 2 * PANEL_WIDTH int16 long, or as many int8 for byte data, which is stored exactly.
Packed = Annotated[NDArray[np.int16], types.int16[:, ::1]]


Rows = Annotated[NDArray[np.uint32], types.Array(types.uint32, 1, "C", readonly=True)]


def records_of(dtype: np.dtype) -> Any:
    """The Numba type of a vector of records. One record holds the scalars that kernels change."""
    return from_dtype(dtype)[::1]
