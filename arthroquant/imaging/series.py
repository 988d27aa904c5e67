"""Sorting DICOM slices into stacks. Anything that could misplace a slice is refused."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.frames import Frame, read_frames
from arthroquant.imaging.limits import FEWEST_SLICES, check_size
from arthroquant.imaging.volume import SAME_POSITION_MM, Grid, affine

SLICE_TOLERANCE = 0.1  # How far a slice may lie from its place in an even stack, in slice steps.
SAME_DIRECTION = 2e-3
PLANES = ("sagittal", "coronal", "axial")


@dataclass(frozen=True)
class Stack:
    """One echo and image type of one series."""

    frames: list[Frame]
    label: str = ""
    """The series number, and which part of it if there are several: `5`, or `5.2`."""

    @property
    def tags(self) -> dict[str, str]:
        return self.frames[0].tags

    @property
    def no_volume(self) -> str:
        """Why this was never meant as a volume; empty if it was."""
        first = self.frames[0]
        if first.source.is_picture:
            return "it is in colour, or a segmentation"
        if len(self.frames) < FEWEST_SLICES:
            return f"it is 2D, with {len(self.frames)} slice(s); give the whole series' folder"
        if "LOCALIZER" in first.kind or len(_planes(self.frames)) > 1:
            return "it is a scout, or its slices lie in several planes"
        return ""

    @property
    def plane(self) -> str:
        along = self.frames[0].orientation
        return PLANES[abs(np.cross(along[:3], along[3:])).argmax()] if len(along) == 6 else ""

    def placed(self, role: str) -> tuple[list[Frame], Grid]:
        """The slices in order along their normal, and their grid."""
        frames, first = self.frames, self.frames[0]
        if self.no_volume:
            raise InputError(f"Expected a 3D volume as {role}, but {self.no_volume}.")
        check_size((len(frames), *first.source.shape), role)
        for name, length, values in (
            ("ImageOrientationPatient", 6, [frame.orientation for frame in frames]),
            ("ImagePositionPatient", 3, [frame.position_mm for frame in frames]),
            ("PixelSpacing", 2, [frame.pixel_mm for frame in frames]),
        ):
            if any(len(value) != length for value in values) or not (np.isfinite(values).all() and np.any(values)):
                raise InputError(f"The slices of {role} cannot be placed: {name} is missing.")
        if np.ptp([frame.pixel_mm for frame in frames], axis=0).max() > SAME_POSITION_MM:
            raise InputError(f"The slices of {role} differ in their pixel spacing.")
        along_row, along_column = (
            np.array(part) / np.linalg.norm(part) for part in np.reshape(first.orientation, (2, 3))
        )
        normal = np.cross(along_row, along_column)
        normal /= np.linalg.norm(normal) or 1
        frames = sorted(frames, key=lambda frame: float(normal @ frame.position_mm))
        positions = np.array([frame.position_mm for frame in frames])
        gaps_mm = np.diff(positions @ normal)
        if gaps_mm.min() < SAME_POSITION_MM:
            raise InputError(
                f"Two slices of {role} lie at the same position: a slice is repeated, or there are several phases."
            )
        step_mm = (positions[-1] - positions[0]) / len(gaps_mm)
        even = positions[0] + np.outer(np.arange(len(frames)), step_mm)
        if np.linalg.norm(positions - even, axis=1).max() > SLICE_TOLERANCE * gaps_mm.mean():
            raise InputError(
                f"The slices of {role} do not form an even stack (steps of {gaps_mm.min():.2f} to "
                f"{gaps_mm.max():.2f} mm, the widest after slice {gaps_mm.argmax() + 1}): a slice is missing."
            )
        # Rounding in the header tilts the stack a little; a real shear is kept, for `check_geometry` to judge.
        if np.linalg.norm(step_mm - normal * gaps_mm.mean()) * len(gaps_mm) < SLICE_TOLERANCE * gaps_mm.mean():
            step_mm = normal * gaps_mm.mean()
        steps = np.column_stack([step_mm, along_column * first.pixel_mm[0], along_row * first.pixel_mm[1]])
        return frames, Grid((len(frames), *first.source.shape), affine(steps, positions[0]))

    def summary(self) -> dict[str, str]:
        """A row for a list of series."""
        source = self.frames[0].source
        try:
            spacing = " x ".join(f"{step:.2f}" for step in self.placed("it")[1].spacing_mm[::-1])
            problem = ""
        except InputError as error:
            spacing, problem = "", self.no_volume or str(error)
        return {
            "series": f"#{self.label}",
            "description": source.description,
            "plane": self.plane,
            "voxels": " x ".join(map(str, (*source.shape[::-1], len(self.frames)))),
            "spacing_mm": spacing,
            **{name: self.tags.get(name, "") for name in ("side", "repetition_ms", "echo_ms")},
            "type": self.frames[0].kind.lower(),
            "problem": problem,
        }


def find_stacks(source: Path, role: str) -> list[Stack]:
    """The stacks in a file, or in a folder and its subfolders."""
    paths = sorted(filter(Path.is_file, source.rglob("*"))) if source.is_dir() else [source]
    if not (stacks := stacks_of(frame for path in paths for frame in read_frames(path, role))):
        raise InputError(f"Cannot read {role}: it holds no DICOM image.")
    return stacks


def stacks_of(frames: Iterable[Frame]) -> list[Stack]:
    """In order of series number, then echo time. The order does not depend on the files' names."""

    def key(frame: Frame) -> tuple[int, str, float, tuple[int, int]]:
        return int(frame.source.number), frame.source.series, float(frame.tags.get("echo_ms", 0)), frame.source.shape

    stacks = []
    for group in _grouped(sorted(frames, key=key), key):
        group = _without_copies(group)
        repeats = len({frame.position_mm for frame in group}) < len(group)
        kinds = _grouped(sorted(group, key=lambda frame: frame.kind), lambda frame: frame.kind) if repeats else [group]
        stacks += [_without_locator(kind) for kind in kinds]
    numbered: dict[str, list[Stack]] = defaultdict(list)
    for stack in stacks:
        numbered[stack[0].source.number].append(Stack(stack))
    return [
        replace(stack, label=f"{number}.{part}" if len(parts) > 1 else number)
        for number, parts in numbered.items()
        for part, stack in enumerate(parts, 1)
    ]


def _grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def _without_copies(frames: list[Frame]) -> list[Frame]:
    """A file that was copied twice counts once."""
    kept = []
    for together in _grouped(frames, lambda frame: (frame.position_mm, frame.index)):
        distinct: list[Frame] = []
        for frame in together:
            if not (
                frame.position_mm and any(filecmp.cmp(frame.source.path, each.source.path, False) for each in distinct)
            ):
                distinct.append(frame)
        kept += distinct
    return kept


def _planes(frames: list[Frame]) -> list[list[Frame]]:
    """The slices by their orientation, the largest group first."""
    planes: list[list[Frame]] = []
    for alike in _grouped((frame for frame in frames if len(frame.orientation) == 6), lambda frame: frame.orientation):
        for plane in planes:
            if np.allclose(plane[0].orientation, alike[0].orientation, 0, SAME_DIRECTION):
                plane += alike
                break
        else:
            planes.append(alike)
    return sorted(planes, key=len, reverse=True)


def _without_locator(frames: list[Frame]) -> list[Frame]:
    """Some scanners add one picture across the stack, to show where the slices lie."""
    planes = _planes(frames)
    return planes[0] if len(planes) == 2 and len(planes[0]) == len(frames) - 1 > 2 * FEWEST_SLICES else frames
