"""Which bones a label map holds."""

import colorsys
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, described
from arthroquant.imaging.labels import BONE, EDEMA, LabelMap, Segment, check_inside, load_labels
from arthroquant.imaging.volume import Array, Volume, apply_affine, bounding_box

CARPALS = {
    1: Segment("Scaphoid", (255, 0, 0), BONE),
    2: Segment("Lunate", (0, 255, 0), BONE),
    3: Segment("Triquetrum", (0, 0, 255), BONE),
    4: Segment("Pisiform", (255, 255, 0), BONE),
    5: Segment("Trapezium", (0, 255, 255), BONE),
    6: Segment("Trapezoid", (255, 0, 255), BONE),
    7: Segment("Capitate", (255, 157, 0), BONE),
    8: Segment("Hamate", (0, 170, 127), BONE),
}
"""The thesis's values and colours."""
EDEMA_SEGMENT = Segment("Edema", (255, 80, 150), EDEMA)
MOST_BONES = 64


def _plain_bone(value: int, name: str) -> Segment:
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(0.618 * value % 1, 0.45, 0.95))
    return Segment(name, (red, green, blue), BONE)


LONG_BONES = {
    value: _plain_bone(value, name)
    for value, name in enumerate(["Radius", "Ulna", *(f"Metacarpal {number}" for number in range(1, 6))], 9)
}
WRIST_BONES = CARPALS | LONG_BONES
"""The 15 wrist sites of RAMRIS."""
_SYNONYMS = {"triquetral": "triquetrum", "navicular": "scaphoid", "capitatum": "capitate", "hamatum": "hamate"}


def is_lesion(segment: Segment) -> bool:
    """Erosions and cysts are bright too, but hold no marrow."""
    return bool(re.search(r"\b(erosion|cyst)s?(?![a-z])", segment.key))


def near_joint(bones: LabelMap, reach_mm: float) -> LabelMap:
    """Keep of each long bone what lies within reach of its joint surface, which is where it is nearest the carpals."""
    present = set(bones.values())
    if not (present & set(LONG_BONES) and present & set(CARPALS)):
        return bones
    box, array = bounding_box(bones.array), bones.array.copy()
    distance_mm = ndimage.distance_transform_edt(~np.isin(array[box], list(CARPALS)), bones.grid.spacing_mm)
    for value in present & set(LONG_BONES):
        bone = array[box] == value
        array[box][bone & (distance_mm > distance_mm[bone].min() + reach_mm + 1e-6)] = 0
    return replace(bones, array=array)


def centres_mm(bones: LabelMap, values: Iterable[int] | None = None) -> Array:
    """The centre of each bone, shape (3, n)."""
    boxes = ndimage.find_objects(bones.array)
    centres = []
    for value in bones.segments if values is None else values:
        part = bones.cropped(boxes[value - 1])
        centres.append(apply_affine(part.grid.world_from_index, np.argwhere(part.array == value).mean(axis=0)))
    return np.transpose(centres)


def without(bones: LabelMap, values: Iterable[int]) -> LabelMap:
    """These bones as empty segments."""
    return replace(bones, array=bones.array * ~bones.mask(values).array)


def load_bones(source: ImageLike, scan: Volume, role: str = "the bone labels") -> LabelMap:
    """Named bones on the scan's grid, with the wrist's bones under their standard values.

    Bare values are the wrist's only if all of 1 to 8 occur: other sets of numbers mean other things elsewhere.
    """
    labels = load_labels(source, role, wanted=lambda segment: segment.key != EDEMA_SEGMENT.key, on_top=is_lesion)
    role = described(source, role)
    check_inside(labels, scan, role)
    present = labels.values()
    if len(present) > MOST_BONES:
        raise InputError(f"Expected at most {MOST_BONES} bones in {role}; found {len(present)} values. Is it a scan?")
    if not labels.segments:
        known = WRIST_BONES if set(CARPALS) <= set(present) else {}
        named = {value: known.get(value) or _plain_bone(value, f"Label {value}") for value in present}
        return LabelMap(labels.array, labels.grid, named).onto(scan.grid)

    standard = {segment.key: value for value, segment in WRIST_BONES.items()}
    new_from_old: dict[int, int] = {}
    segments: dict[int, Segment] = {}
    for old, segment in labels.segments.items():
        key = " ".join(word for word in segment.key.split() if word not in ("os", "bone", "left", "right"))
        key = _SYNONYMS.get(key, key)
        if key == EDEMA_SEGMENT.key or is_lesion(segment):
            continue
        new = standard.get(key, max([*WRIST_BONES, *segments]) + 1)
        bone = WRIST_BONES.get(new, Segment(segment.name, segment.colour, BONE))
        if bone.key in (other.key for other in segments.values()):
            raise InputError(f"Two segments are named {bone.name!r} in {role}.")
        new_from_old[old], segments[new] = new, bone
    if not segments:
        raise InputError(f"There is no bone in {role}.")
    return labels.renumbered(new_from_old, dict(sorted(segments.items()))).onto(scan.grid)
