"""Refusing a job that cannot fit in memory."""

_ALWAYS_FITS = 1 << 28  # bytes; not worth asking the system about


def check_memory(n_bytes: float, job: str, remedy: str) -> None:
    if n_bytes > _ALWAYS_FITS:
        from psutil import virtual_memory

        if n_bytes > (available := virtual_memory().available):
            raise MemoryError(
                f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB is available; "
                f"{remedy}"
            )
