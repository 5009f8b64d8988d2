"""The SQLite file of finished replicates. Every release must read the format in docs/studies.md."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

APPLICATION_ID = int.from_bytes(b"ffwd", "big")
FORMAT_VERSION = 1
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE study (trial TEXT NOT NULL, seed TEXT NOT NULL)",
    "CREATE TABLE cells (id INTEGER PRIMARY KEY, params TEXT NOT NULL UNIQUE)",
    "CREATE TABLE replicates (cell INTEGER NOT NULL REFERENCES cells, replicate INTEGER NOT NULL,"
    " result TEXT NOT NULL, PRIMARY KEY (cell, replicate)) WITHOUT ROWID",
)
_FLUSH_SECONDS = 1.0
_LOCK_WAIT_SECONDS = 30.0

Result = dict[str, float]


class Checkpoint:
    """An open store. Cells are addressed by their keys."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._cell_ids = dict(database.execute("SELECT params, id FROM cells"))
        self._flushed_at: float | None = None

    def load(self, key: str, n_replicates: int) -> Iterator[tuple[int, Result]]:
        query = "SELECT replicate, result FROM replicates WHERE cell = ? AND replicate < ?"
        for replicate, text in self._database.execute(query, (self._cell_ids.get(key), n_replicates)):
            yield replicate, json.loads(text)

    def save(self, finished: Iterable[tuple[str, int, Result]]) -> None:
        """Commit (key, replicate, result) rows. From then on they outlive the process."""
        if self._flushed_at is None:
            # A commit to the write-ahead log waits for no disk, so even the shortest trial can afford one.
            with suppress(sqlite3.OperationalError):  # another run is making the same switch
                self._database.executescript("PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL")
            self._flushed_at = time.monotonic()
        with self._database:
            rows = [(self._cell_id(key), number, json.dumps(result)) for key, number, result in finished]
            self._database.executemany("INSERT OR IGNORE INTO replicates VALUES (?, ?, ?)", rows)
        if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            # Bounds what a power cut, or copying the file without its log, can lose.
            self._database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            self._flushed_at = time.monotonic()

    def _cell_id(self, key: str) -> int:
        if key not in self._cell_ids:
            self._database.execute("INSERT OR IGNORE INTO cells (params) VALUES (?)", (key,))
            self._cell_ids.update(self._database.execute("SELECT params, id FROM cells WHERE params = ?", (key,)))
        return self._cell_ids[key]


@contextmanager
def open_checkpoint(path: str | os.PathLike[str], trial: str, seed: int) -> Iterator[Checkpoint]:
    """Open this study's store, or create it. Any other file is refused and left as it is."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path or None; got {type(path).__name__}")
    path = Path(path).expanduser().resolve()
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"checkpoint must name a file in an existing folder; got {path}")
    if path.exists():
        # Closing a writable connection would fold a killed run's log into the file.
        with _connect(path, "ro" if Path(f"{path}-wal").exists() else "rw") as database:
            _check_identity(database, path, trial, seed)
    with _connect(path, "rwc") as database:
        if _is_blank(database):
            _create(database, trial, seed)
        _check_identity(database, path, trial, seed)
        try:
            yield Checkpoint(database)
        finally:
            with suppress(sqlite3.OperationalError):  # another connection still uses the log
                database.rollback()
                database.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")


@contextmanager
def _connect(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    address = f"{path.as_uri()}?mode={mode}"
    try:
        with closing(sqlite3.connect(address, timeout=_LOCK_WAIT_SECONDS, uri=True)) as database:
            yield database
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise ValueError(f"checkpoint {path} is not a fastfwd checkpoint, or is damaged: {error}") from None
        raise OSError(f"checkpoint {path} cannot be used: {error}") from error


def _is_blank(database: sqlite3.Connection) -> bool:
    query = "SELECT (SELECT count(*) FROM sqlite_master), * FROM pragma_application_id, pragma_user_version"
    return not any(database.execute(query).fetchone())


def _create(database: sqlite3.Connection, trial: str, seed: int) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        if _is_blank(database):  # another process may have been quicker
            for statement in _SCHEMA:
                database.execute(statement)
            database.execute("INSERT INTO study VALUES (?, ?)", (trial, str(seed)))


def _check_identity(database: sqlite3.Connection, path: Path, trial: str, seed: int) -> None:
    size = path.stat().st_size
    header = "SELECT * FROM pragma_application_id, pragma_user_version"
    application, version = database.execute(header).fetchone()
    if application != APPLICATION_ID:
        if size == 0 or path.stat().st_size == 0:  # new, or its creation was cut short and just rolled back
            return
        raise ValueError(f"checkpoint {path} is not a fastfwd checkpoint; choose another path")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"checkpoint {path} has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}; upgrade fastfwd"
        )
    saved_trial, saved_seed = database.execute("SELECT trial, seed FROM study").fetchone()
    if saved_seed != str(seed):
        raise ValueError(f"checkpoint {path} was made with seed {saved_seed}, not {seed}; choose another path")
    if saved_trial != trial:
        raise ValueError(f"checkpoint {path} was made by the trial {saved_trial!r}, not {trial!r}; choose another path")
