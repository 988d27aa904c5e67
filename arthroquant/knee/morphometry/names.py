"""The regions of Wirth and Eckstein (2008), and the composites of Donoghue (2013)."""

import colorsys

from arthroquant.imaging.labels import CARTILAGE, Segment

_PARTS = {"cMF": "eci", "cLF": "eci", "MT": "ceiap", "LT": "ceiap"}  # Central, external, internal, anterior, posterior.
_HUES = {"cMF": 0.33, "cLF": 0.6, "MT": 0.98, "LT": 0.13}


def _colour(plate: str, part: int) -> tuple[int, int, int]:
    hue = _HUES[plate] + 0.025 * (part - 2)
    red, green, blue = (round(255 * level) for level in colorsys.hls_to_rgb(hue % 1, (0.4, 0.75, 0.55)[part % 3], 0.9))
    return red, green, blue


REGIONS = dict(
    enumerate(
        (
            Segment(part + plate, _colour(plate, number), CARTILAGE)
            for plate, parts in _PARTS.items()
            for number, part in enumerate(parts)
        ),
        1,
    )
)
VALUES = {segment.name: value for value, segment in REGIONS.items()}
PLATES = {plate: tuple(VALUES[part + plate] for part in parts) for plate, parts in _PARTS.items()}
COMPOSITES = PLATES | {
    "F": PLATES["cMF"] + PLATES["cLF"],
    "T": PLATES["MT"] + PLATES["LT"],
    "M": PLATES["cMF"] + PLATES["MT"],
    "L": PLATES["cLF"] + PLATES["LT"],
    "All": tuple(REGIONS),
}
"""The values of the regions in each composite."""
