"""Reading one knee of a cohort."""

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan
from arthroquant.imaging.sides import Side, stated_side
from arthroquant.imaging.volume import Volume
from arthroquant.study.cohort import Case


def load_knee(case: Case, sequence: str) -> tuple[Volume, Side]:
    """The scan and its side, which is never assumed."""
    role = f"the {sequence} scan of {case.id}"
    if sequence not in case.images:
        raise InputError(f"Expected a scan named {sequence} for {case.id}; found {', '.join(case.images)}.")
    scan = load_scan(case.images[sequence], role)
    if (side := stated_side(case.side, scan, role)) is None:
        raise InputError(f"Give the side of {case.id}: left or right.")
    return scan, side
