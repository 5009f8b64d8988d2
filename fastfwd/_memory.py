"""Refusing a job that cannot fit in memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ALWAYS_FITS = 1 << 28  # bytes; not worth asking the system about

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which version 2 leaves unnamed: the files of the limit and the usage, and the prefix of statistics.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def check_memory(n_bytes: float, job: str, remedy: str) -> None:
    if n_bytes > ALWAYS_FITS:
        available, bound = min(_room_left())
        if n_bytes > available:
            raise MemoryError(
                f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, but {max(available, 0) / 1e9:,.1f} GB is "
                f"available{bound}; {remedy}"
            )


def _room_left() -> Iterator[tuple[int, str]]:
    """The bytes that each bound leaves, and how a message names it."""
    import psutil

    yield psutil.virtual_memory().available, ""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        yield limit - process.memory_info().vms, " under the address-space limit"
    for folder, (limit_file, usage_file, prefix) in _cgroups():
        with suppress(OSError, ValueError):  # no such group, or the limit "max"
            room = int((folder / limit_file).read_text()) - int((folder / usage_file).read_text())
            counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            # The usage includes cached files, which the kernel gives up on demand.
            room += sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
            yield room, " under the container's or job's limit"


def _cgroups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """This process's groups and all above them. A container may see its own group as the root."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in _CGROUP_FILES:
                group = Path(name.lstrip("/"))
                for each in (group, *group.parents):
                    yield _CGROUP_ROOT / controller / each, _CGROUP_FILES[controller]
