"""A table of landmark files, checked against a graph."""

from dataclasses import dataclass
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.markups import Landmarks, read_landmarks
from arthroquant.imaging.volume import Array, apply_affine
from arthroquant.knee.graph.stored import KneeGraph
from arthroquant.study.cohort import refuse_faults
from arthroquant.study.tables import MISSING, read_table

FIRST, REPEAT = "landmarks", "landmarks_repeat"


@dataclass(frozen=True)
class Readings:
    """Points of shape (3, n), in the same order throughout, by the number of their scan in the graph."""

    first: dict[int, Array]
    repeat: dict[int, Array]
    """A second reading of the same scan."""
    subjects: dict[int, str]


def read_readings(path: PathLike, knees: KneeGraph) -> Readings:
    role = "the landmark table"
    table = read_table(path, role)
    if FIRST not in table.columns:
        raise InputError(f"Expected the column {FIRST} in {role} ({path}); found {', '.join(table.columns)}.")
    points: dict[str, dict[int, Array]] = {FIRST: {}, REPEAT: {}}
    model: Landmarks | None = None
    subjects, faults = {}, []
    for line, row in table.rows.items():
        for column in (name for name in points if row.get(name, "").lower() not in MISSING):
            try:
                scan = knees.number(row["id"])
                if scan in points[column]:
                    raise InputError(f"The id {row['id']!r} stands twice. A second reading goes under {REPEAT}.")
                if column == REPEAT and row[FIRST].lower() in MISSING:
                    raise InputError(f"There is a second reading of {row['id']}, but no first.")
                found = read_landmarks(Path(path).parent / row[column].replace("\\", "/"))
                model = model or found
                points[column][scan] = _inside(found.in_order_of(model), knees, scan)
                if row.get("subject", "").lower() not in MISSING:
                    subjects[scan] = row["subject"]
            except InputError as error:
                faults.append(f"line {line}: {error}")
    refuse_faults(faults, f"{role} ({path})")
    if len(points[FIRST]) < 2:
        raise InputError(f"Expected landmarks for at least two knees in {role} ({path}).")
    return Readings(points[FIRST], points[REPEAT], subjects)


def _inside(points_mm: Array, knees: KneeGraph, scan: int) -> Array:
    miniature = knees.graph.miniatures[scan]
    grid = miniature.image.grid
    if not grid.contains(apply_affine(grid.index_from_world @ miniature.centred_from_world, points_mm)).all():
        raise InputError(f"A landmark lies outside the scan of {knees.ids[scan]}. Was it placed on another scan?")
    return points_mm
