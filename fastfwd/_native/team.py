"""The helper threads of one call."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from fastfwd._native.jobs import BOARD_SIZE, CLOSED, WORKERS, Board, serve
from fastfwd._native.threads import pool, thread_count

_SHORTEST_NAP, _LONGEST_NAP = 1e-5, 5e-3  # seconds


def _new_board(n_workers: int) -> Board:
    board = np.zeros(BOARD_SIZE, np.int64)
    board[WORKERS] = n_workers
    return board


# Kernels never write to a board of one worker, so all threads can share this one.
ALONE = _new_board(1)


class _Current(threading.local):
    """Only one thread may post jobs on a board. A ContextVar would be copied to other threads."""

    board = ALONE


_current = _Current()


def board() -> Board:
    return _current.board


def n_workers() -> int:
    return board().item(WORKERS)


def _help(shared: Board, worker: int) -> None:
    """Serve until the board closes. The longer the caller works alone, the more of the core is given away."""
    nap = _SHORTEST_NAP
    while not shared[CLOSED]:
        nap = _SHORTEST_NAP if serve(shared, worker) else min(2 * nap, _LONGEST_NAP)
        if not shared[CLOSED]:
            time.sleep(nap)


@contextmanager
def team(n_threads: int | None) -> Iterator[None]:
    """Inside the block, engine calls made by this thread share their work with helpers."""
    outer, shared = board(), _new_board(thread_count(n_threads))
    try:
        _current.board = shared
        with suppress(RuntimeError):  # no thread can start once the interpreter is shutting down
            for worker in range(1, shared[WORKERS]):
                pool().submit(_help, shared, worker)
        yield
    finally:
        shared[CLOSED] = 1
        _current.board = outer
