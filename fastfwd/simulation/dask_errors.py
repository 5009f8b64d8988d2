"""joblib's Dask back end waits forever for a task that the cluster could not run. This makes it raise."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import cloudpickle


@contextmanager
def raising_cluster_errors(backend: Any, payload: object) -> Iterator[None]:
    """Covers a `payload` that cannot be sent or loaded, and one that keeps killing workers."""
    try:
        cloudpickle.dumps(payload, protocol=5, buffer_callback=lambda buffer: None)
    except Exception as error:
        raise TypeError(f"trial and grid must be picklable to run on a cluster: {error}") from error
    submit = backend.submit

    def submit_and_watch(call: Any, callback: Callable[[Any], None]) -> Future[Any]:
        def pass_on_error(done: Future[Any]) -> None:
            if error := done.exception():
                callback(error)

        future = submit(call, callback)
        future.add_done_callback(pass_on_error)
        return future

    backend.submit = submit_and_watch
    try:
        yield
    finally:
        del backend.submit
