"""Let a process fork while another of its threads is inside a fastfwd call.

The child inherits that thread's locks and half-done work, but not the thread. An import or a compile cannot be
finished for it, so the fork waits for a moment when none is under way.
"""

import _imp

# Fork hooks run latest first. These two modules take locks in theirs, which the threads we wait for may need.
import concurrent.futures.thread  # noqa: F401
import importlib
import logging
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

# What a call may import. Waiting for the program's own modules could deadlock, as they may wait for the fork.
_LIBRARIES = sys.stdlib_module_names | {
    *("fastfwd", "joblib", "llvmlite", "narwhals", "numba", "numpy", "scipy", "threadpoolctl", "tqdm"),
    *("knockpy", "matplotlib", "pandas", "polars", "pyarrow", "sklearn"),
}
_RETRY_SECONDS = 0.002

_module_locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
# logging imports while it holds its lock, so its hook must not wait for that lock once imports are stopped.
_locks: list[Any] = [logging._lock]  # type: ignore[attr-defined]
_forking = threading.local()


def hold_during_forks(*locks: Any) -> None:
    """Make each fork wait until no other thread holds one of these reentrant locks."""
    _locks.extend(locks)


def _import_owners() -> dict[str, int | None]:
    """The thread that is importing each library module, or None if one is only about to."""
    locks = {name: lock() for name, lock in _module_locks.copy().items() if name.partition(".")[0] in _LIBRARIES}
    return {name: lock.owner for name, lock in locks.items() if lock is not None}


def _release(lock: Any) -> None:
    with suppress(RuntimeError):  # in the child, logging has already reset its own
        lock.release()


def _stop_other_threads(held: ExitStack) -> bool:
    """Keep them from starting an import or a compile. False if one is under way."""
    _imp.acquire_lock()
    held.callback(_imp.release_lock)
    for lock in _locks:
        if not lock.acquire(blocking=False):
            return False
        held.callback(_release, lock)
    importers = set(_import_owners().values()) - {threading.get_ident()}
    return not (importers and importers & sys._current_frames().keys())  # some may be lost to an earlier fork


def _before_fork() -> None:
    # All locks or none: to wait while holding some would block the very thread that has to finish.
    while True:
        with ExitStack() as held:
            if _stop_other_threads(held):
                _forking.held = held.pop_all()
                return
        time.sleep(_RETRY_SECONDS)


def _after_fork() -> None:
    if held := vars(_forking).pop("held", None):  # Ctrl-C may have ended the wait
        held.close()


def _unlock_cached_properties() -> None:
    """Until Python 3.12, each has one lock for all instances."""
    modules = [module for name, module in sys.modules.items() if name.startswith("fastfwd.") and module]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for attribute in (attribute for owner in classes for attribute in vars(owner).values()):
        if isinstance(attribute, cached_property):
            vars(attribute)["lock"] = threading.RLock()


def _after_fork_in_child() -> None:
    # A stopped thread may have claimed a module that it had yet to look for.
    for name, owner in _import_owners().items():
        if owner != threading.get_ident():
            del _module_locks[name]
    if sys.version_info < (3, 12):
        _unlock_cached_properties()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
