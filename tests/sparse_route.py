"""Small sparse matrices are made dense, so a test of the sparse code has to ask for it."""

from contextlib import contextmanager
from unittest import mock

from scipy.sparse import issparse

from fastfwd._columns import dense as design
from fastfwd._columns import sparse


@contextmanager
def kept_sparse(X, reaches="measure"):
    """If `X` is sparse, it stays so inside the block, which must call that function of the sparse code."""
    spy = mock.Mock(wraps=getattr(sparse, reaches))
    with mock.patch.object(design, "SMALL_SPARSE", 0), mock.patch.object(sparse, reaches, spy):
        yield X
    assert spy.called == issparse(X)
