"""How many threads to use, and the pool they come from. Safe across threads and forks."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_LIMIT_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_local_limit: ContextVar[int | None] = ContextVar("fastfwd_thread_limit", default=None)


def thread_count(n_threads: int | None = None) -> int:
    """`n_threads` if given, else the enclosing `limit_threads`, else what the process is allowed."""
    if chosen := n_threads or _local_limit.get():
        return chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = (os.environ.get(name, "").split(",")[0].strip() for name in _LIMIT_VARIABLES)
    return min([cores, *(int(limit) for limit in limits if limit.isdecimal() and int(limit) > 0)])


@contextmanager
def limit_threads(n_threads: int | None) -> Iterator[None]:
    """Set the default thread count of fastfwd calls made by this thread inside the block."""
    token = _local_limit.set(n_threads or _local_limit.get())
    try:
        yield
    finally:
        _local_limit.reset(token)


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
    n_workers = min(thread_count(n_threads), len(waiting))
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
