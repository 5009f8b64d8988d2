"""Progress bars, and notices of a wait."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock


def _is_on_terminal() -> bool:
    return getattr(sys.stderr, "isatty", lambda: False)()


@contextmanager
def notice(text: str) -> Iterator[None]:
    """On a terminal, show a line while the block runs, and then erase it. Logs and pipes get nothing."""
    if not _is_on_terminal():
        yield
        return
    print(f"\r{text}", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print(f"\r{' ' * len(text)}\r", end="", file=sys.stderr, flush=True)


@contextmanager
def progress_bar(
    total: int, progress: bool | None, unit: str, done: int = 0, title: str | None = None
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar. With None, it shows only on a terminal and after a second."""
    if not (_is_on_terminal() if progress is None else progress):
        yield lambda steps: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        # tqdm's defaults would leave a thread running and fix multiprocessing's start method.
        monitor_interval = 0
        _lock = RLock()

    with Bar(desc=title, total=total, initial=done, unit=unit, miniters=1, delay=0 if progress else 1) as bar:
        yield bar.update
