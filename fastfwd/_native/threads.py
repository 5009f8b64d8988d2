"""How many threads to use, and the pool they come from. Safe across threads and forks."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_LIMIT_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _Limit(threading.local):
    """Not a ContextVar, which a pool thread could inherit and then keep for life."""

    n_threads: int | None = None


_limit = _Limit()


@cache
def _usable_cores(affinity: int | None) -> int:
    """Counts a container's quota too. That reads files, so it is repeated only when the affinity changes."""
    try:
        from joblib import cpu_count
    except RuntimeError:  # the main thread has ended, which also closes the pool
        return 1
    return cpu_count()


def thread_count(n_threads: int | None = None) -> int:
    """`n_threads` if given, else the enclosing `limit_threads`, else what the process is allowed."""
    if chosen := n_threads or _limit.n_threads:
        return chosen
    settings = (os.environ.get(name, "").split(",")[0].strip() for name in _LIMIT_VARIABLES)
    limits = [int(setting) for setting in settings if setting.isdecimal() and int(setting) > 0]
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return min([_usable_cores(affinity), *limits])


@contextmanager
def limit_threads(n_threads: int | None) -> Iterator[None]:
    """Set the default thread count of fastfwd calls made by this thread inside the block."""
    outer = _limit.n_threads
    try:
        _limit.n_threads = n_threads or outer
        yield
    finally:
        _limit.n_threads = outer


@cache
def pool() -> ThreadPoolExecutor:
    """Threads start on demand, so the generous cap costs nothing."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="fastfwd")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def thread_map(function: Callable[[Item], Result], items: Iterable[Item], n_threads: int | None) -> list[Result]:
    """`[function(item) for item in items]` on several threads, the caller's among them.

    fastfwd calls inside `function` default to one thread. An error or Ctrl-C drops the items not yet started.
    """
    waiting = list(enumerate(items))[::-1]
    n_workers = min(thread_count(n_threads), len(waiting)) if len(waiting) > 1 else 1
    if n_workers <= 1:
        with limit_threads(n_threads):
            return [function(item) for _, item in reversed(waiting)]
    results: dict[int, Result] = {}

    def work() -> None:
        try:
            with limit_threads(1):
                while True:
                    try:
                        position, item = waiting.pop()
                    except IndexError:
                        return
                    results[position] = function(item)
        finally:
            waiting.clear()

    helpers = []
    with suppress(RuntimeError):  # the pool closes when the main thread ends; the caller then works alone
        for _ in range(n_workers - 1):
            helpers.append(pool().submit(work))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[position] for position in range(len(results))]
