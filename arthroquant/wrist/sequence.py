"""Which fat-suppressed sequence a scan is. Scores of different sequences cannot be compared."""

from arthroquant.errors import InputError
from arthroquant.imaging.volume import Volume
from arthroquant.wrist.parameters import WristParameters

UNKNOWN = "unknown"
LONGEST_T1_REPETITION_MS = 1200.0
STIR_INVERSION_MS = (50.0, 260.0)  # What nulls fat, from 0.2 to 3 tesla.


def sequence_of(scan: Volume, parameters: WristParameters) -> str:
    """As the user states it, or else as the header shows it."""
    sequence = _recorded(scan) if parameters.sequence == "auto" else parameters.sequence
    if parameters.method == "thesis" and sequence in ("t2", "stir"):
        raise InputError(
            f"The thesis method needs a T1 scan after contrast; the fat-suppressed scan is {sequence.upper()}. "
            "Use the default method."
        )
    return sequence


def _recorded(scan: Volume) -> str:
    repetition_ms, inversion_ms = (float(scan.tags.get(name, 0)) for name in ("repetition_ms", "inversion_ms"))
    if not repetition_ms:
        return UNKNOWN
    if repetition_ms <= LONGEST_T1_REPETITION_MS:
        return "t1-contrast"
    return "stir" if STIR_INVERSION_MS[0] <= inversion_ms <= STIR_INVERSION_MS[1] else "t2"
