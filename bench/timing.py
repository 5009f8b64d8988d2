"""The one way every benchmark takes a time and prints a table."""

import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence

# OpenBLAS and OpenMP threads spin for about 100 ms after a call, and would slow whatever is timed next.
SETTLE_SECONDS = 0.15


def best_seconds(call: Callable[[], object], budget: float = 1.0, min_runs: int = 3, settles: bool = True) -> float:
    """The shortest of the runs that fit in `budget` seconds. The first run doubles as the warm-up."""
    time.sleep(SETTLE_SECONDS * settles)
    times: list[float] = []
    while len(times) < min_runs or sum(times[1:]) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that a call has allocated at once. Kernels allocate none, so Python sees it all."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A Markdown table, each row printed as soon as it is known."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
