"""What a heading such as `1 Sca`, `BME_MC2_r1` or `Erosion lunate` stands for."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

from arthroquant.wrist.bones import WRIST_BONES

TOTAL = "total"
STANDARD = [segment.key for segment in WRIST_BONES.values()]

_OTHER_NAMES = {
    "scaphoid": "sca scaph scaphoideum navicular",
    "lunate": "lun lunatum",
    "triquetrum": "tri triq triquetral",
    "pisiform": "pis pisi pisiforme",
    "trapezium": "tpm trm",
    "trapezoid": "tpd trd trapezoideum",
    "capitate": "cap capit capitatum",
    "hamate": "ham hamatum",
    "radius": "rad",
    "ulna": "uln",
    TOTAL: "sum mean average",
}
_BONES = {name: bone for bone, names in _OTHER_NAMES.items() for name in (bone, *names.split())}
_ORDINALS = ["first|1st|i", "second|2nd|ii", "third|3rd|iii", "fourth|4th|iv", "fifth|5th|v"]
_METACARPAL = r"(?:metacarpal|mcb|bmc|mc)"
_EDEMA = {"bme", "bmo", "edema", "oedema", "osteitis", "ost"}
_OTHER_FEATURE = r"\b(?:ero(?:s|sions?)?|syn(?:ovitis)?|teno\w*|jsn|cysts?)\b"
_VALUE = _EDEMA | {"ramris", "grade", "score", "percent"}
_FILLER = {"os", "bone", "marrow", "distal", "base", "of", "wrist", "carpal", "carpals"}
_READER = r"\b(?:reader|rater|observer|obs|r(?= \d)) (\w+)\b"


@dataclass(frozen=True)
class Heading:
    bone: str
    """A bone's standard name, `total`, or nothing."""
    reader: str
    side: str
    edema: bool
    """Whether it names edema itself."""
    other_feature: bool
    """Whether it names erosion, synovitis or another part of RAMRIS."""
    holds_value: bool
    """Whether it names a grade or a reader."""
    rest: str
    """The words that were not understood."""


def plain(text: str) -> str:
    """Lower-case words and numbers, parted by single spaces."""
    return " ".join(
        re.findall(r"\d+(?:st|nd|rd|th)\b|\d+|[^\W\d_]+", unicodedata.normalize("NFKC", text).lower().replace("_", " "))
    )


def parse_heading(text: str, own_bones: Collection[str] = ()) -> Heading:
    """`own_bones` are further names to know, in their `plain` form."""
    text = re.sub(r"\b0 (?:3|10)\b", "", plain(text))  # The scale, as in "Lunate (0-3)".

    def take(pattern: str) -> str:
        nonlocal text
        if not (found := re.search(pattern, text)):
            return ""
        text = f"{text[: found.start()]} {text[found.end() :]}"
        return found[found.lastindex or 0]

    own = [name for name in own_bones if name not in (*STANDARD, TOTAL) and f" {name} " in f" {text} "]
    bone = take(rf"\b{max(own, key=len)}\b") if own else ""
    reader, other_feature = take(_READER), bool(take(_OTHER_FEATURE))
    edema, holds_value = (not words.isdisjoint(text.split()) for words in (_EDEMA, _VALUE))
    side = take(r"\b(?:left|right|l|r)\b")[:1]
    text = " ".join(word for word in text.split() if word not in _VALUE | _FILLER)
    for number, names in enumerate(_ORDINALS, 1):
        if not bone and take(rf"\b{_METACARPAL} (?:{number}|{names})\b|\b(?:{names}) {_METACARPAL}\b"):
            bone = f"metacarpal {number}"
    bone = bone or _BONES.get(take(rf"\b(?:{'|'.join(_BONES)})\b"), "")
    text = re.sub(r"^\d+ ", "", text) if bone else text  # The bone's number, as in "1 Sca".
    return Heading(bone, reader, side, edema, other_feature, holds_value or bool(reader), " ".join(text.split()))
