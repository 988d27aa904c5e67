"""Reading one knee of a cohort."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan, split_series
from arthroquant.imaging.limbs import one_knee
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
    try:
        return one_knee(scan, side), side
    except InputError as error:
        raise InputError(f"Cannot use {role}. {error}") from None


def load_scans(case: Case, sequences: Sequence[str]) -> tuple[list[Volume], Side]:
    """One scan per sequence. The first settles the side, and the others must not contradict it."""
    first, side = load_knee(case, sequences[0])
    return [first, *(load_knee(replace(case, side=side), name)[0] for name in sequences[1:])], side


def patient_of(case: Case) -> str:
    """The patient ID in the header of a knee's first scan; empty unless that is DICOM."""
    import pydicom
    from pydicom.errors import InvalidDicomError

    source = next(iter(case.images.values()))
    if isinstance(source, str | os.PathLike):
        place = split_series(source)[0]
        for path in filter(Path.is_file, [place, *sorted(place.rglob("*"))]):
            with contextlib.suppress(InvalidDicomError, OSError, EOFError, ValueError):
                if patient := pydicom.dcmread(path, specific_tags=["PatientID"]).get("PatientID"):
                    return str(patient).strip()
    return ""


def fingerprint_of(scans: Sequence[Volume]) -> str:
    return " ".join(scan.fingerprint() for scan in scans)
