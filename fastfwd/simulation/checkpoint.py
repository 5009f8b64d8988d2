"""The SQLite file of finished replicates. Every release must read the formats in docs/studies.md."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fastfwd.simulation.database import reading, writing
from fastfwd.simulation.metrics import Result, from_text, to_text
from fastfwd.simulation.spool import Spool

APPLICATION_ID = int.from_bytes(b"ffwd", "big")
FORMAT_VERSION = 2  # adds strings and arrays to version 1, whose rows are valid as they are
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    "CREATE TABLE study (trial TEXT NOT NULL, seed TEXT NOT NULL)",
    "CREATE TABLE cells (id INTEGER PRIMARY KEY, params TEXT NOT NULL UNIQUE)",
    "CREATE TABLE replicates (cell INTEGER NOT NULL REFERENCES cells, replicate INTEGER NOT NULL,"
    " result TEXT NOT NULL, PRIMARY KEY (cell, replicate)) WITHOUT ROWID",
)
_COMMIT_SECONDS = 0.2  # a commit waits for the disk, which quick trials cannot afford each time

Save = Callable[[Iterable[tuple[str, int, Result]]], None]


def checkpoint_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path or None; got {type(path).__name__}")
    resolved = Path(path).expanduser().resolve()
    if resolved.is_dir() or not resolved.parent.is_dir():
        raise ValueError(f"checkpoint must name a file in an existing folder; got {resolved}")
    return resolved


@dataclass(frozen=True)
class Checkpoint:
    """One study's store. Cells are addressed by their keys. Any other file is refused and left as it is."""

    path: Path
    trial: str
    seed: int

    def load(self, keys: list[str], n_replicates: int) -> Iterator[tuple[int, int, Result]]:
        """Each saved result, after its key's position and its replicate number. Nothing is written.

        A result may come twice.
        """
        if not self.path.exists():
            return
        query = "SELECT replicate, result FROM replicates JOIN cells ON cell = id WHERE params = ? AND replicate < ?"
        spooled = list(self._spool.rows())  # first, as a running study moves its rows to the database
        with reading(self.path) as database:
            if _is_new(database):
                return
            self._check_identity(database)
            for position, key in enumerate(keys):
                for replicate, text in database.execute(query, (key, n_replicates)):
                    yield position, replicate, from_text(text)
        position_of = {key: position for position, key in enumerate(keys)}
        for key, replicate, text in spooled:
            if key in position_of and replicate < n_replicates:
                yield position_of[key], replicate, from_text(text)

    @property
    def _spool(self) -> Spool:
        return Spool(self.path, [self.trial, str(self.seed)])

    @contextmanager
    def saving(self) -> Iterator[Save]:
        """Create the store, or bring it to the current version, and yield the function that adds to it."""
        with writing(self.path) as database:
            with database:
                database.execute("BEGIN IMMEDIATE")
                if _is_new(database):
                    self._spool.clear()  # it belongs to a checkpoint that was deleted
                    for statement in _SCHEMA:
                        database.execute(statement)
                    database.execute("INSERT INTO study VALUES (?, ?)", (self.trial, str(self.seed)))
                else:
                    self._check_identity(database)  # another run may have created it since `load`
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            writer = _Writer(database, self._spool)
            writer.commit()
            try:
                yield writer.save
            finally:
                writer.commit()

    def _check_identity(self, database: sqlite3.Connection) -> None:
        subject = f"checkpoint {self.path}"
        application, version = database.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if application != APPLICATION_ID:
            raise ValueError(f"{subject} is not a fastfwd checkpoint; choose another path")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{subject} has format version {version}, and this release reads up to version "
                f"{FORMAT_VERSION}; upgrade fastfwd"
            )
        trial, seed = database.execute("SELECT trial, seed FROM study").fetchone()
        if seed != str(self.seed):
            raise ValueError(f"{subject} was made with seed {seed}, not {self.seed}; choose another path")
        if trial != self.trial:
            raise ValueError(f"{subject} was made by the trial {trial!r}, not {self.trial!r}; choose another path")


def _is_new(database: sqlite3.Connection) -> bool:
    """Whether the file is empty, as it also is once a creation that was cut short is rolled back."""
    (file,) = database.execute("SELECT CAST(file AS BLOB) FROM pragma_database_list").fetchone()
    return os.path.getsize(file) <= 1  # `reading` explains the one byte


class _Writer:
    def __init__(self, database: sqlite3.Connection, spool: Spool) -> None:
        self._database, self._spool = database, spool
        self._waiting = list(spool.rows())
        self._cell_ids: dict[str, int] = {}
        self._committed_at = time.monotonic()

    def save(self, finished: Iterable[tuple[str, int, Result]]) -> None:
        """Store (key, replicate, result) rows. From then on they outlive the process."""
        rows = [(key, number, to_text(result)) for key, number, result in finished]
        self._waiting += rows
        if time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self.commit()
        else:
            self._spool.append(rows)

    def commit(self) -> None:
        try:
            with self._database:
                rows = [(self._cell_id(key), number, text) for key, number, text in self._waiting]
                self._database.executemany("INSERT OR IGNORE INTO replicates VALUES (?, ?, ?)", rows)
        except BaseException:
            self._cell_ids.clear()  # some may have been rolled back
            raise
        self._spool.clear()
        self._waiting, self._committed_at = [], time.monotonic()

    def _cell_id(self, key: str) -> int:
        if key not in self._cell_ids:
            self._database.execute("INSERT OR IGNORE INTO cells (params) VALUES (?)", (key,))
            self._cell_ids.update(self._database.execute("SELECT params, id FROM cells WHERE params = ?", (key,)))
        return self._cell_ids[key]
