"""Results that arrive faster than the checkpoint can wait for the disk.

A line appended here outlives a killed process at once. A power cut may garble it, but cannot harm the database,
which only ever changes with the disk's confirmation.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

SavedRow = tuple[str, int, str]  # a cell's key, a replicate's number, and its result as text


class Spool:
    """Each line starts with `identity`, so that a file left beside another study's checkpoint is not believed."""

    def __init__(self, checkpoint: Path, identity: list[str]) -> None:
        self._path, self._identity = Path(f"{checkpoint}-spool"), identity

    def append(self, rows: Sequence[SavedRow]) -> None:
        with self._path.open("ab") as file:
            file.write(json.dumps([self._identity, rows]).encode() + b"\n")

    def rows(self) -> Iterator[SavedRow]:
        with suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # cut short by a kill, or garbled
                    identity, rows = json.loads(line)
                    yield from rows if identity == self._identity else ()

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
