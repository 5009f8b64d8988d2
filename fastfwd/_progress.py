"""Progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock


@contextmanager
def progress_bar(
    total: int, progress: bool | None, unit: str, done: int = 0, title: str | None = None
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar. With None, it shows only on a terminal and after a second."""
    on_terminal = getattr(sys.stderr, "isatty", lambda: False)()
    if not (on_terminal if progress is None else progress):
        yield lambda steps: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        # tqdm's defaults would leave a thread running and fix multiprocessing's start method.
        monitor_interval = 0
        _lock = RLock()

    with Bar(desc=title, total=total, initial=done, unit=unit, miniters=1, delay=0 if progress else 1) as bar:
        yield bar.update
