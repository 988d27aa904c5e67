"""Ids and paths that hold no name. A folder that may be named for a person is written as `~` and a hash."""

import functools
import hashlib
import os
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ANONYMOUS = {"anon", "anonymous", "anonymized", "anonymised", "unknown", "none", "patient"}
CODE_WORDS = ANONYMOUS | {"subj", "subject", "case", "study", "knee", "wrist"}


def words(text: str) -> set[str]:
    """Runs of letters, without case or accents."""
    bare = "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))
    return set(re.findall(r"[^\W\d_]+", bare))


def pseudonym(text: str) -> str:
    # Normalised, since macOS and Linux store an accented name differently.
    return hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", text))).hexdigest()[:10]


@dataclass(frozen=True)
class Patient:
    """What a DICOM header says of whom it shows, and when. Only `code` may be written anywhere."""

    id: str
    name: str
    birth_date: str
    study_date: str
    study_uid: str
    study_description: str

    @classmethod
    def of(cls, path: Path) -> "Patient":
        from arthroquant.imaging.frames import read_header

        header = read_header(path)
        fields = ("PatientID", "PatientName", "PatientBirthDate", "StudyDate", "StudyInstanceUID", "StudyDescription")
        id, name, born, date, uid, description = (str(header.get(field) or "").strip() for field in fields)
        # Anonymisers copy a code, such as RA012, into the name.
        return cls(id, "" if name == id and _is_code(id) else name, born, date, uid, description)

    def named_in(self, text: str) -> bool:
        """Whether the text holds a part of the name, or the birth date in any usual order."""
        year, month, day = self.birth_date[:4], self.birth_date[4:6], self.birth_date[6:8]
        digits = re.sub(r"[-./_ ]", "", text)
        if day and any(date in digits for date in (year[2:] + month + day, day + month + year, month + day + year)):
            return True
        found = words(text)
        return any(
            part in found or (len(part) > 3 and any(part in word for word in found))
            for part in words(self.name)
            if len(part) > 1 or not part.isascii()
        )

    @property
    def code(self) -> str:
        """The patient ID, unless it may be a name; then a pseudonym. Headers that name nobody are each a person."""
        if _is_code(self.id) and not self.named_in(self.id):
            return self.id
        nobody = words(f"{self.id} {self.name}") <= ANONYMOUS and not re.search(r"\d", self.id + self.name)
        return "p" + pseudonym(self.study_uid if nobody else "|".join((self.id, self.name, self.birth_date)))


def _is_code(text: str) -> bool:
    """Digits, with no run of letters long enough to be most names."""
    long_words = {word for word in words(text) if len(word) > 3}
    return bool(re.fullmatch(r"[\w.-]*\d[\w.-]*", text, re.ASCII)) and long_words <= CODE_WORDS


def masked(name: str) -> str:
    return f"~{pseudonym(name)}"


def unmasker() -> Callable[[Path], Path]:
    """A function that gives a path its real folder names back. It lists each folder once."""

    @functools.cache
    def real_names(folder: Path) -> dict[str, str]:
        return {masked(entry.name): entry.name for entry in folder.iterdir()} if folder.is_dir() else {}

    def unmask(path: Path) -> Path:
        real = Path()
        for part in path.parts:
            real /= real_names(real).get(part, part) if re.fullmatch(r"~[0-9a-f]{10}", part) else part
        return real

    return unmask
