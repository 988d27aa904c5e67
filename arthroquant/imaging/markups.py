"""Landmarks from 3D Slicer's markups files."""

import csv
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.volume import Array

LARGEST_FILE_BYTES = 10_000_000
_TO_LPS = {"LPS": (1, 1, 1), "1": (1, 1, 1), "RAS": (-1, -1, 1), "0": (-1, -1, 1)}
_TO_MM = {"mm": 1.0, "um": 1e-3}


@dataclass(frozen=True, eq=False)
class Landmarks:
    names: list[str]
    points_mm: Array
    """LPS, shape (3, n)."""

    def in_order_of(self, other: "Landmarks") -> Array:
        """The points that answer to the other's: by name, or by order if both have Slicer's automatic names."""
        if sorted(self.names) == sorted(other.names) and len(set(self.names)) == len(self.names):
            return self.points_mm[:, [self.names.index(name) for name in other.names]]
        if len(self.names) == len(other.names) and self._unnamed and other._unnamed:
            return self.points_mm
        raise InputError(f"Expected the landmarks {', '.join(other.names)}, once each; found {', '.join(self.names)}.")

    @property
    def _unnamed(self) -> bool:
        return len({re.sub(r"\d+$", "", name) for name in self.names}) == 1


def read_landmarks(path: Path) -> Landmarks:
    """The points of a `.mrk.json` or `.fcsv` file. Names are in lower case."""
    if path.suffix.lower() not in (".json", ".fcsv"):
        raise InputError(f"Expected landmarks in a .mrk.json or .fcsv file; found {path}.")
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise ValueError(f"it exceeds {LARGEST_FILE_BYTES // 10**6} MB")
        text = path.read_text("utf-8-sig")
        names, positions, scale = _from_json(text) if path.suffix.lower() == ".json" else _from_fcsv(text)
        points = np.array(positions, float).reshape(len(names), 3) * scale
        if not (len(points) and np.isfinite(points).all()):
            raise ValueError("it has no points, or a position that is not a number")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, csv.Error) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else getattr(error, "strerror", error)
        raise InputError(f"Cannot read the landmarks in {path}: {cause}.") from error
    return Landmarks([str(name).strip().lower() for name in names], points.T)


def _from_json(text: str) -> tuple[list[str], list[Any], Array]:
    markups = json.loads(text)["markups"]
    if len(markups) != 1:
        raise ValueError(f"expected one point list; found {len(markups)}")
    points, units = markups[0]["controlPoints"], markups[0].get("coordinateUnits", "mm")
    if any(point.get("positionStatus", "defined") != "defined" for point in points):
        raise ValueError("a point has not been placed")
    scale = np.multiply(
        _TO_LPS[markups[0].get("coordinateSystem", "LPS")], _TO_MM[units if isinstance(units, str) else units[0]]
    )
    return [point.get("label", "") for point in points], [point["position"] for point in points], scale


def _from_fcsv(text: str) -> tuple[list[str], list[Any], Array]:
    system = re.search(r"^# *CoordinateSystem *= *(\w+)", text, re.MULTILINE)
    if system is None:
        raise ValueError("it does not state its coordinate system. Save it again from Slicer")
    lines = (line for line in text.splitlines() if line.strip() and not line.startswith("#"))
    rows = list(csv.reader(lines, skipinitialspace=True))
    if any(len(row) < 12 for row in rows):
        raise ValueError("a line lacks some of Slicer's columns")
    # Since Slicer 5, the fifteenth column is the point's status, and 2 means placed.
    if any(row[14:15] not in ([], [""], ["2"]) for row in rows):
        raise ValueError("a point has not been placed")
    return [row[11] for row in rows], [row[1:4] for row in rows], np.array(_TO_LPS[system[1]])
