"""Knowing a case's files again, without recording their paths: a path may hold a patient's name."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arthroquant.imaging.io import DETACHED_HEADERS, HEADER_BYTES, split_series
from arthroquant.study.cohort import Case
from arthroquant.study.folder import file_hash, visible_files


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def paths_of(case: Case) -> dict[str, Path]:
    sources = {**case.images, "labels": case.labels}
    return {name: Path(source) for name, source in sources.items() if isinstance(source, str | os.PathLike)}


def files_of(source: Path) -> list[Path]:
    """All that is read for an image: a folder's files, or a file and the data files that it is the header of."""
    source, _ = split_series(source)
    if source.is_dir():
        return visible_files(source)
    if source.suffix.lower() not in (*DETACHED_HEADERS, ".img"):
        return [source]
    with source.open("rb") as file:
        named = re.findall(rb"(?im)^(?:data ?file:|ElementDataFile *=) *(.+?)\s*$", file.read(HEADER_BYTES))
    if not named:
        return sorted({source, source.with_suffix(".hdr"), source.with_suffix(".img")} & set(source.parent.iterdir()))
    data = source.parent / os.fsdecode(named[0])
    return [source, data] if data.is_file() else visible_files(source.parent)  # Else it is a list, or a pattern.


def content_of(source: Path) -> str:
    """A hash that survives copying and renaming."""
    return digest(split_series(source)[1], sorted(map(file_hash, files_of(source))))


def corrected_recipe(settings: str, labels: Path) -> str:
    return digest(settings, labels.is_file() and file_hash(labels))


def case_content(case: Case) -> str:
    return _of_case(case, content_of)


def case_stamp(case: Case) -> str:
    """A hash of sizes and times. It is quick, and while it stays the same, so does `case_content`."""

    def stamp(source: Path) -> str:
        try:
            found = {os.fspath(path): path.stat() for path in files_of(source)}
        except OSError:
            return "unreadable"
        stats = {path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in found.items()}
        return digest(split_series(source)[1], stats)

    return _of_case(case, stamp)


def _of_case(case: Case, describe: Callable[[Path], str]) -> str:
    files = {name: describe(path) for name, path in paths_of(case).items()}
    return f"{digest(files)} {digest(case.side, case.subject)}"


def same_files(one: str, other: str) -> bool:
    """Whether two values of `case_content` differ at most in side or subject."""
    return one.partition(" ")[0] == other.partition(" ")[0]


def without_paths(message: object, case: Case, *others: Path) -> str:
    """A message for a result file."""
    text = str(message)
    sources = [*paths_of(case).values(), *others]
    sources += [split_series(source)[0] for source in sources]
    inside = [path for source in sources if source.is_dir() for path in source.rglob("*")]
    for path in sorted([*sources, *inside], key=lambda path: -len(str(path))):
        for written in (str(path), path.as_posix(), repr(str(path))[1:-1]):
            text = text.replace(f" ({written})", "").replace(written, "a file")
    for source in sources:
        if source.parent != Path(source.anchor):
            text = text.replace(f"{source.parent}{os.sep}", "")
    # Short names are numbers, which a message has of its own.
    for name in sorted({path.name for path in [*sources, *inside] if len(path.name) > 4}, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "a file", text) if name in text else text
    return text
