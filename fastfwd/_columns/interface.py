"""All that a solver may ask of X. A new format of data is one class that answers these questions.

Solvers see the *standardised* columns Z: centred, weighted and of unit norm. No format holds Z whole.
"""

from abc import ABC, abstractmethod
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.gram import GramSource, Resident
from fastfwd._columns.moments import NOISE, SCALE, take_moments
from fastfwd._columns.reading import RawColumns
from fastfwd._native.arrays import Indices, Matrix, Products, Vector


class Store(Protocol):
    """All columns at low precision, for multiplying by a block of vectors in one fast pass."""

    scales: Matrix
    width: int
    can_requantize: bool

    def multiply(self, vectors: Matrix, products: Products, units: Vector) -> float:
        """Fill in the products of vectors with the columns, and the unit of each row. Returns their relative error."""

    def requantize(self, columns: Indices, outside: Matrix, norms: Vector, noise: Vector) -> None:
        """Store only the columns' parts outside the model, so that all the bits describe what is left."""

    def borrowed(self) -> Self:
        """A view for one search, which copies the data before it changes any."""


class Columns(ABC):
    """Results with an entry for each column have rows padded to whole vectors, unless a method says otherwise."""

    n_rows: int
    n_columns: int
    dimension: int  # of the space that the columns and the response lie in
    rounding: float  # a bound on the relative error of an inner product of two columns
    weight_unit = 1.0  # the root of the largest weight, which standardising divides out
    resolution = 0.0  # if not 0, squared norms outside a model are known only to about this

    # What the planner knows of a format, beside its shape.
    is_dense = True  # a Gram matrix costs no more than for an array of this shape
    is_addressable = False  # kernels can read any value in place, through `raw`
    has_gram = False  # its Gram matrix is all but formed already
    has_quick_store = False  # a pass over its screening store is much faster than `products`
    has_store = False  # its screening store is packed already

    def bytes_per_value(self) -> int:
        return 8

    def has_integer_gram(self) -> bool:
        """Whether a pass in integers gives the exact Gram matrix."""
        return False

    def has_sparse_gram(self) -> bool:
        """Whether a row of the Gram matrix costs far less than a pass."""
        return False

    def is_in_memory(self) -> bool:
        """If not, a float64 copy would be a surprise."""
        return True

    @property
    @abstractmethod
    def moments(self) -> Matrix:
        """The rows named in `moments.py`. Measuring them refuses a column that holds NaN or inf."""

    @abstractmethod
    def standardize(self, responses: Matrix) -> tuple[Matrix, Matrix]:
        """Rows of responses, treated like the columns, and their moments."""

    @abstractmethod
    def take(self, columns: Indices) -> Self:
        """Some columns, in the order given, as a matrix of their own."""

    @abstractmethod
    def load(self, columns: Indices) -> Matrix:
        """`Z[:, columns]`, padded with zeros."""

    @abstractmethod
    def products(self, vectors: Matrix) -> Matrix:
        """`vectors @ Z`, unpadded, in one pass."""

    @abstractmethod
    def screening_store(self, is_brief: bool = False) -> Store:
        """A store that `is_brief` need last only until this thread asks for another."""

    def gram_source(self, may_copy: bool) -> GramSource:
        """Where inner products of columns come from."""
        return Resident(self.load(np.arange(self.n_columns)))

    def raw(self) -> RawColumns:
        """The values in place, if `is_addressable`."""
        raise NotImplementedError

    def glance(self, columns: Indices, n_rows: int) -> Matrix:
        """A few rows of some columns, standardised on their own, for the planner. Zeros stand for "unknown"."""
        return np.zeros((n_rows, len(columns)))

    def product_error(self) -> float:
        """What `products` may lose beyond the rounding of a plain inner product, relative to the norms."""
        return 0.0

    def rounding_of(self, columns: Indices) -> Vector:
        """The columns' NOISE, less any part that a closer look shows their values not to have."""
        return self.moments[NOISE, columns]

    def varies(self, columns: Indices) -> NDArray[np.bool_]:
        return self.moments[SCALE, columns] > 0

    def moments_of(self, columns: Indices) -> Matrix:
        return take_moments(self.moments, columns)
