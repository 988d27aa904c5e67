"""What the values of a knee label map mean. Sources number their tissues differently, so numbers alone never do."""

import re

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, described
from arthroquant.imaging.labels import BONE, CARTILAGE, LabelMap, Segment, load_labels

FEMUR, FEMORAL_CARTILAGE, TIBIA, TIBIAL_CARTILAGE, PATELLA, PATELLAR_CARTILAGE, MENISCI = range(1, 8)
TISSUES = {
    FEMUR: Segment("Femur", (241, 214, 145), BONE),
    FEMORAL_CARTILAGE: Segment("Femoral cartilage", (60, 180, 255), CARTILAGE),
    TIBIA: Segment("Tibia", (216, 170, 110), BONE),
    TIBIAL_CARTILAGE: Segment("Tibial cartilage", (90, 220, 120), CARTILAGE),
    PATELLA: Segment("Patella", (230, 190, 160), BONE),
    PATELLAR_CARTILAGE: Segment("Patellar cartilage", (200, 130, 255), CARTILAGE),
    MENISCI: Segment("Menisci", (255, 110, 110)),
}
_OAI_ZIB = (FEMUR, FEMORAL_CARTILAGE, TIBIA, TIBIAL_CARTILAGE)
SCHEMES = {
    "oai-zib": _OAI_ZIB,
    "cartimorph": (*_OAI_ZIB, TIBIAL_CARTILAGE),
    "casnet": (FEMUR, FEMORAL_CARTILAGE, MENISCI, TIBIA, TIBIAL_CARTILAGE, PATELLA, PATELLAR_CARTILAGE),
    "uq": (*_OAI_ZIB, PATELLA, PATELLAR_CARTILAGE, FEMUR, TIBIA, PATELLA),
    "pymskt": (
        FEMORAL_CARTILAGE,
        TIBIAL_CARTILAGE,
        TIBIAL_CARTILAGE,
        PATELLAR_CARTILAGE,
        FEMUR,
        TIBIA,
        PATELLA,
        0,
        MENISCI,
        MENISCI,
    ),
}
"""The tissue of the values 1, 2, ... in each scheme."""
_QUALIFIERS = {"medial", "med", "lateral", "lat", "left", "right", "bone", "articular", "of", "the"}
_STEMS = {"femoral": "femur", "tibial": "tibia", "patellar": "patella", "meniscus": "menisci", "cart": "cartilage"}
_BY_WORDS = {
    "femur": FEMUR,
    "tibia": TIBIA,
    "patella": PATELLA,
    "menisci": MENISCI,
    "cartilage femur": FEMORAL_CARTILAGE,
    "cartilage tibia": TIBIAL_CARTILAGE,
    "cartilage patella": PATELLAR_CARTILAGE,
}


def check_scheme(scheme: str | None) -> None:
    if scheme and scheme not in SCHEMES:
        raise InputError(f"The scheme must be one of {', '.join(SCHEMES)}; found {scheme!r}.")


def load_tissues(source: ImageLike, scheme: str | None, role: str = "the knee labels") -> LabelMap:
    """A label map with the values of `TISSUES`, from its segments' names or else from a named scheme."""
    check_scheme(scheme)
    labels = load_labels(source, role, wanted=lambda segment: _tissue(segment) > 0 or _is_cartilage(segment))
    role = described(source, role)
    new_from_old = {old: tissue for old, segment in labels.segments.items() if (tissue := _tissue(segment))}
    for old, segment in labels.segments.items():
        # Left out, it would be measured as bare bone.
        if new_from_old and old not in new_from_old and _is_cartilage(segment):
            raise InputError(
                f"Cannot tell which cartilage the segment {segment.name!r} of {role} is. "
                "Name it femoral, tibial or patellar cartilage, or remove it."
            )
    if not new_from_old:
        if not scheme:
            raise InputError(f"The values in {role} have no tissue names. Give their scheme: {', '.join(SCHEMES)}.")
        new_from_old = dict(enumerate(SCHEMES[scheme], 1))
        if unknown := sorted(set(labels.values()) - set(new_from_old)):
            raise InputError(f"The scheme {scheme} has no value {unknown[0]}, which occurs in {role}.")
    tissues = labels.renumbered(new_from_old, TISSUES)
    return LabelMap(tissues.array, tissues.grid, {value: TISSUES[value] for value in tissues.values()})


def _tissue(segment: Segment) -> int:
    """By the words of the name, in any order: `Medial tibial cartilage`, `cartilage_tibia_left`."""
    words = {_STEMS.get(word, word) for word in re.findall("[a-z]+", segment.key)} - _QUALIFIERS
    return _BY_WORDS.get(" ".join(sorted(words)), 0)


def _is_cartilage(segment: Segment) -> bool:
    return "cart" in segment.key
