"""Left and right."""

import enum

from arthroquant.errors import InputError
from arthroquant.imaging.volume import Volume

CONFLICT_TAG = "sides_disagree"  # Set where a header says both left and right.


class Side(enum.StrEnum):
    LEFT = "left"
    RIGHT = "right"

    @classmethod
    def parse(cls, text: str) -> "Side":
        """Read `left`, `L`, `Right` or OAI's `2: Left`. A bare number means different sides in different studies."""
        word = text.rpartition(":")[2].strip().lower()
        for side in cls:
            if word in (side.value, side.value[0]):
                return side
        raise InputError(f"The side must be left or right; found {text!r}.")

    @property
    def other(self) -> "Side":
        return Side.RIGHT if self is Side.LEFT else Side.LEFT


def stated_side(given: str | None, scan: Volume, role: str) -> Side | None:
    """The side that the user or the header states. They must agree."""
    side = Side.parse(given) if given else None
    recorded = Side(scan.tags["side"]) if "side" in scan.tags else None
    if side and recorded and side is not recorded:
        raise InputError(f"The side was given as {side}, but the header of {role} says {recorded}.")
    if not side and CONFLICT_TAG in scan.tags:
        raise InputError(f"The header of {role} says both left and right. Give the side.")
    return side or recorded
