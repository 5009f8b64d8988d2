"""The machine layer: compiling, vector instructions, memory and threads. Only it imports Numba and llvmlite."""

from collections.abc import Iterator
from contextlib import contextmanager

_OLDEST_NUMBA, _NEWEST_NUMBA = "0.61", "0.68"  # that the tests have passed on


@contextmanager
def numba_internals() -> Iterator[None]:
    """Around the use of Numba's private names, which any release of it may remove."""
    import numba

    try:
        yield
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"fastfwd works with Numba {_OLDEST_NUMBA} to {_NEWEST_NUMBA}, but Numba {numba.__version__} lacks a name "
            f'that it uses; upgrade fastfwd, or run: pip install "numba=={_NEWEST_NUMBA}.*"'
        ) from error
