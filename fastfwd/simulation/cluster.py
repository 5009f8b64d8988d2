"""Feed a Dask cluster whose size changes.

joblib's own loop counts the workers once, runs on the client if there is just one, and waits forever for a
task that the cluster could not run. So only its choice of client is used.
"""

import time
from collections.abc import Generator
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4

import cloudpickle

from fastfwd.simulation.batches import Batches, Report

_RECOUNT_SECONDS = 0.25


def run_on_cluster(batches: Batches, backend: Any) -> Generator[Report, None, None]:
    """Keep two batches out for each thread that the cluster has at the moment."""
    try:
        cloudpickle.dumps(batches.job, protocol=5, buffer_callback=lambda buffer: None)
    except Exception as error:
        raise TypeError(f"trial and grid must be picklable to run on a cluster: {error}") from error
    client = backend.client
    pending: set[Any] = set()
    done: SimpleQueue[Any] = SimpleQueue()
    counted_at = time.monotonic()
    try:
        while pending or batches.has_work:
            if time.monotonic() - counted_at > _RECOUNT_SECONDS:
                batches.n_workers, counted_at = max(1, sum(client.nthreads().values())), time.monotonic()
            for batch in islice(batches, max(0, 2 * batches.n_workers - len(pending))):
                future = client.submit(batch.run, key=f"fastfwd-{uuid4().hex}", **backend.submit_kwargs)
                future.add_done_callback(done.put)
                pending.add(future)
            arrived = _take_all(done)
            lost = [future for future in arrived if future.status in ("error", "cancelled")]
            yield from client.gather([future for future in arrived if future not in lost])
            for future in lost:
                future.result()  # raises, now that the good results are saved
            pending.difference_update(arrived)
    finally:
        for future in pending:
            future.release()


def _take_all(done: SimpleQueue[Any]) -> list[Any]:
    """What has arrived, after a short wait for the first."""
    try:
        return [done.get(timeout=_RECOUNT_SECONDS), *(done.get() for _ in range(done.qsize()))]
    except Empty:
        return []
