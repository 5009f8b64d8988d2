"""Small sparse matrices are made dense, so a test of the sparse code has to ask for it."""

from contextlib import contextmanager
from unittest import mock

from scipy.sparse import issparse

from fastfwd._columns import formats
from fastfwd._columns.sparse import SparseColumns


@contextmanager
def kept_sparse(X, reaches="_measure"):
    """If `X` is sparse, it stays so inside the block, which must call that method of the sparse columns."""
    spying = mock.patch.object(SparseColumns, reaches, autospec=True, side_effect=getattr(SparseColumns, reaches))
    with mock.patch.object(formats, "SMALL_SPARSE", 0), spying as spy:
        yield X
    assert spy.called == issparse(X)
