"""Result folders: whole or absent, with a record of what made them, and never over someone's work."""

import contextlib
import hashlib
import json
import math
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from arthroquant import __version__
from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike

RECORD = "run.json"
RECORD_FORMAT = 1
HOUSEKEEPING = re.compile(r"\.DS_Store|Thumbs\.db|\.arthroquant-.*")


@dataclass(frozen=True)
class Run:
    """What goes into `run.json`. Inputs are known by their hashes: a path may hold a patient's name."""

    analysis: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)
    checks: Mapping[str, Any] = field(default_factory=dict)


def write_json(content: Any, path: Path) -> None:
    """Strict JSON, in which a number that is missing is null."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    path.write_text(json.dumps(plain(content), indent=1, ensure_ascii=False) + "\n", "utf-8")


def read_json(path: Path, role: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {role} ({path}): {getattr(error, 'strerror', error)}.") from error
    if not isinstance(content, dict):
        raise InputError(f"Expected names and values in {role} ({path}).")
    return content


def read_manifest(path: Path, role: str, newest: int) -> dict[str, Any]:
    """The JSON file that describes something stored, if this release knows its format."""
    content = read_json(path, role)
    if content.get("format") not in range(1, newest + 1):
        raise InputError(f"Cannot read {role} ({path}): its format is {content.get('format')}. Update ArthroQuant.")
    return content


@contextlib.contextmanager
def intact(role: str) -> Iterator[None]:
    """While reading something stored: a missing field or a broken array means that it was damaged."""
    import zipfile

    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {role}: it is damaged or incomplete ({error}).") from error


def check_destination(out: PathLike, analysis: str, inputs: Mapping[str, str] | None = None) -> None:
    """Refuse a folder unless it is new, empty, or an untouched result of the same analysis of the same inputs.

    Call it without `inputs` before long work, to fail early.
    """
    out = Path(out)
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    record = read_json(out / RECORD, "the earlier result") if (out / RECORD).is_file() else {}
    if record.get("analysis") != analysis:
        raise InputError(f"The output folder ({out}) exists and holds other files. Choose a new one.")
    if record.get("outputs") != _hashes(out):
        raise InputError(f"The result in {out} has been edited or added to, and is kept. Choose a new folder.")
    if inputs is not None and record.get("inputs") != inputs:
        raise InputError(f"The output folder ({out}) holds the result of other inputs. Choose a new one.")


@contextlib.contextmanager
def result_folder(out: PathLike, run: Run) -> Iterator[Path]:
    """Yield a folder to write into. It becomes `out` only if the block ends without an error."""
    out = Path(out).resolve()
    check_destination(out, run.analysis, run.inputs)
    with scratch_beside(out) as scratch:
        draft = scratch / "new"
        draft.mkdir()
        yield draft
        header = {"format": RECORD_FORMAT, "version": __version__}
        write_json(header | vars(run) | {"outputs": _hashes(draft)}, draft / RECORD)
        check_destination(out, run.analysis, run.inputs)
        if not out.exists():
            draft.rename(out)
            return
        # The folder itself stays: it may be the working directory, or a mount. The record moves last.
        (scratch / "old").mkdir()
        for entry in sorted(out.iterdir(), key=lambda entry: entry.name != RECORD):
            shutil.move(entry, scratch / "old")
        for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == RECORD):
            shutil.move(entry, out)


@contextlib.contextmanager
def result_file(out: PathLike) -> Iterator[Path]:
    """Yield a path to write to. It becomes `out` only if the block ends without an error."""
    out = Path(out).resolve()
    with scratch_beside(out) as scratch:
        yield scratch / out.name
        (scratch / out.name).replace(out)


@contextlib.contextmanager
def scratch_beside(out: Path) -> Iterator[Path]:
    """A temporary folder from which a rename reaches `out`."""
    # Not tempfile's: its private permissions would pass to the result on Windows.
    scratch = out.parent / f".arthroquant-{secrets.token_hex(4)}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def visible_files(folder: Path) -> list[Path]:
    """The files below a folder, without drafts, locks, and what a file browser leaves behind."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(map(HOUSEKEEPING.fullmatch, path.relative_to(folder).parts))
    ]


def _hashes(folder: Path) -> dict[str, str]:
    files = [path for path in visible_files(folder) if path != folder / RECORD]
    return {path.relative_to(folder).as_posix(): file_hash(path) for path in files}
