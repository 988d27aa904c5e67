"""What became of one case. It is stored in the case's result folder, so that the two appear in one rename."""

import contextlib
import enum
import json
from dataclasses import dataclass, field
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.study.folder import RECORD, file_hash, read_json, result_file, visible_files, write_json
from arthroquant.study.tables import Row

OUTCOME = "case.json"
THUMBNAIL = "thumbnail.jpg"


class Status(enum.StrEnum):
    DONE = "done"
    REFUSED = "refused"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"
    WAITING = "waiting"


@dataclass(frozen=True)
class Outcome:
    status: str = Status.WAITING
    reason: str = ""
    stamp: str = ""
    inputs: str = ""
    recipe: str = ""
    """A hash of all else that decides the result: release, parameters, atlas or model, and a reviewer's labels."""
    seconds: float | None = None
    tables: dict[str, list[Row]] = field(default_factory=dict)
    summary: Row = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    written: dict[str, list[int]] = field(default_factory=dict)
    """The size and time of each file of the result."""

    @classmethod
    def read(cls, folder: Path) -> "Outcome":
        """A record that is missing or damaged means that the case is still to do."""
        try:
            return cls(**json.loads((folder / OUTCOME).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return cls()

    def is_whole(self, folder: Path) -> bool:
        """Whether there is a result, with all its files. A case without one is tried again by each run."""
        return bool(self.written) and all((folder / name).is_file() for name in self.written)

    def write(self, folder: Path) -> None:
        with result_file(folder / OUTCOME) as path:
            write_json(vars(self), path)


def written_files(folder: Path) -> dict[str, list[int]]:
    files = {path.relative_to(folder).as_posix(): path.stat() for path in visible_files(folder)}
    return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in files.items() if name not in (OUTCOME, THUMBNAIL)}


def edited_files(folder: Path, outcome: Outcome) -> list[str]:
    """The files that someone has changed or added since the result was written."""
    touched = [name for name, now in written_files(folder).items() if now != outcome.written.get(name)]
    hashes = {}
    if touched:
        with contextlib.suppress(InputError):
            hashes = read_json(folder / RECORD, "the result").get("outputs", {})
    return [name for name in touched if name != RECORD and file_hash(folder / name) != hashes.get(name)]
