"""SQLite connections that need no shared memory, which network file systems lack."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from urllib.parse import quote

_LOCK_WAIT_SECONDS = 30.0
# Set before the first read, this lets SQLite open a write-ahead log, as version 1 left them, without shared memory.
_WITHOUT_SHARED_MEMORY = "PRAGMA locking_mode = EXCLUSIVE"
# A commit is the deletion of its journal, which only EXTRA waits for. On macOS, only fullfsync reaches the disk itself.
_DURABLE = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON"


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """All that was committed. Neither the file nor its folder changes, so both may be read-only."""
    # SQLite takes any one byte for an empty file, because on macOS's FAT drives it starts each new file with an S.
    if path.stat().st_size == 1 and path.read_bytes() != b"S":
        raise ValueError(f"checkpoint {path} is not a fastfwd checkpoint; choose another path")
    with _naming_errors(path), ExitStack() as stack:
        try:
            database = stack.enter_context(_connect_and_lock(path, "ro"))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise
            # A killed run left a journal or a log. Recovering from it writes, so that is done to a copy.
            copy = Path(stack.enter_context(TemporaryDirectory()), "copy")
            shutil.copyfile(path, copy)
            for suffix in ("-journal", "-wal"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
            database = stack.enter_context(_connect_and_lock(copy, "rw"))
        yield database


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """The file, created if need be, with a rollback journal. A write-ahead log is first folded into it."""
    with _naming_errors(path):
        with _connect_and_lock(path, "rwc") as database:
            database.executescript(f"{_DURABLE}; PRAGMA journal_mode = DELETE")
        Path(f"{path}-shm").unlink(missing_ok=True)
        with _connect(path, "rw") as database:
            database.executescript(_DURABLE)
            yield database


def file_uri(path: PurePath) -> str:
    """Unlike `as_uri`, this keeps a UNC path's server out of the authority, where SQLite refuses it."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{text}" if text.startswith("/") else f"file:///{text}"


def _connect(path: Path, mode: str) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{file_uri(path)}?mode={mode}", timeout=_LOCK_WAIT_SECONDS, uri=True))


@contextmanager
def _connect_and_lock(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    with _connect(path, mode) as database:
        database.executescript(f"{_WITHOUT_SHARED_MEMORY}; PRAGMA schema_version")
        yield database


@contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise ValueError(f"checkpoint {path} is not a fastfwd checkpoint, or is damaged: {error}") from None
        raise OSError(f"checkpoint {path} cannot be used: {error}") from error
