"""Hold every thread pool that a trial can reach to one size, and put each back afterwards."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from threading import Lock, Thread
from typing import Any

from threadpoolctl import ThreadpoolController

from fastfwd._native.threads import limit_threads


@contextmanager
def limit_all_threads(n_threads: int) -> Iterator[None]:
    """Limit fastfwd's own threads, BLAS and OpenMP in the block, which several threads may be in at once."""
    import_module("scipy.linalg")  # its BLAS would escape the limit if the trial were first to load it
    pools = _find_pools(len(sys.modules))
    # The second limit reaches the pools whose size is set per thread.
    with _shared_limit.hold(pools, n_threads), pools.limit(limits=n_threads), limit_threads(n_threads):
        yield


@lru_cache(maxsize=1)
def _find_pools(n_modules: int) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


class _SharedLimit:
    """OpenBLAS has one size for the process: the first thread in sets it, and the last out restores it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = Lock()
        self._holders = 0

    @contextmanager
    def hold(self, pools: ThreadpoolController, n_threads: int) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limiter = _on_new_thread(lambda: pools.limit(limits=n_threads))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    _on_new_thread(self._limiter.restore_original_limits)


def _on_new_thread(call: Callable[[], Any]) -> Any:
    """threadpoolctl ignores every other thread for as long as the one that set a limit lives."""
    results = []
    thread = Thread(target=lambda: results.append(call()))
    thread.start()
    thread.join()
    return results[0]


_shared_limit = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_limit.reset)
