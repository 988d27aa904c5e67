"""Registered edges, noted as they finish, so that an interrupted build can resume."""

import hashlib
from pathlib import Path

import numpy as np

from arthroquant import __version__
from arthroquant.imaging.volume import Array

ENTRY = np.dtype([("key", "S32"), ("matrix", "<f8", (4, 4)), ("similarity", "<f8")])


def edge_key(first: str, second: str) -> bytes:
    """An edge is known by the fingerprints of what was registered, so a changed scan or setting finds no entry."""
    return hashlib.sha256(f"{__version__} {first} {second}".encode()).hexdigest()[:32].encode()


class Journal:
    """Entries of `ENTRY`, appended to a file. Without a path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        content = b""
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a+b") as file:
                file.truncate(file.tell() - file.tell() % ENTRY.itemsize)  # The last entry may be half written.
            content = path.read_bytes()
        self._entries = np.frombuffer(content, ENTRY)
        self._rows = {key: row for row, key in enumerate(self._entries["key"].tolist())}

    def find(self, key: bytes) -> Array | None:
        return self._entries[self._rows[key]] if key in self._rows else None

    def add(self, entries: Array) -> None:
        if self._path:
            with self._path.open("ab") as file:
                file.write(entries.tobytes())
