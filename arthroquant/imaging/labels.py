"""Label maps whose values have names, and Slicer's `.seg.nrrd` files."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike, described, from_itk, read_file, write_volume
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import Array, Grid, Volume, apply_affine

LARGEST_LABEL = 65_535
LEAST_INSIDE = 0.5  # Labels with less than this share inside their scan belong to another scan.

# Slicer's terminology entries, in SNOMED CT: category, then type.
BONE = "SCT^85756007^Tissue~SCT^272673000^Bone"
CARTILAGE = "SCT^85756007^Tissue~SCT^309312004^Cartilage"
EDEMA = "SCT^49755003^Morphologically Altered Structure~SCT^79654002^Edema"


@dataclass(frozen=True)
class Segment:
    name: str
    colour: tuple[int, int, int] = (128, 128, 128)
    tissue: str = ""

    @property
    def key(self) -> str:
        """The name without its case and punctuation, for matching and for tables."""
        return re.sub(r"[\s_-]+", " ", self.name).strip().lower()

    @property
    def terminology(self) -> str:
        """The value of Slicer's TerminologyEntry tag; empty if the tissue is unknown."""
        context = "Segmentation category and type - 3D Slicer General Anatomy list"
        return self.tissue and f"{context}~{self.tissue}~^^~Anatomic codes - DICOM master list~^^~^^"


Wanted = Callable[[Segment], bool]


@dataclass(frozen=True, eq=False)
class LabelMap(Volume):
    """Whole numbers on a grid, 0 for background. `segments` is empty if the values have no names."""

    segments: Mapping[int, Segment] = field(default_factory=dict)

    def values(self) -> list[int]:
        """The labels that occur."""
        return [int(value) for value in np.unique(self.array[self.array != 0])]

    def mask(self, values: Iterable[int]) -> Volume:
        return Volume(np.isin(self.array, list(values)), self.grid)

    def renumbered(self, new_from_old: Mapping[int, int], segments: Mapping[int, Segment]) -> "LabelMap":
        """Values that are not listed become background."""
        table = np.zeros(LARGEST_LABEL + 1, np.min_scalar_type(max(new_from_old.values(), default=0)))
        table[list(new_from_old)] = list(new_from_old.values())
        return LabelMap(table[self.array], self.grid, segments)

    def onto(self, grid: Grid, labels_from_grid: Array | None = None) -> "LabelMap":
        """The nearest label at each voxel of another grid."""
        if labels_from_grid is None and self.grid.matches(grid):
            return replace(self, grid=grid)
        return replace(self, array=resample(self.trimmed(), grid, labels_from_grid, nearest=True).array, grid=grid)


def load_labels(
    source: ImageLike,
    role: str = "the labels",
    *,
    wanted: Wanted = lambda segment: True,
    on_top: Wanted = lambda segment: False,
    may_be_empty: bool = False,
) -> LabelMap:
    """Checked labels from a label image or a `.seg.nrrd` file.

    Of a segmentation with several layers, the `wanted` segments are merged into one. They must not overlap,
    except for those that are `on_top`, which cover the others.
    """
    role = described(source, role)
    if isinstance(source, Volume):
        segments = source.segments if isinstance(source, LabelMap) else {}
        labels = LabelMap(_whole_numbers(source.array, role), source.grid, segments)
    else:
        image = source if isinstance(source, sitk.Image) else read_file(Path(source), role)
        try:
            labels = _named(image, role, wanted, on_top)
        except InputError:
            raise
        except (ValueError, IndexError) as error:
            raise InputError(f"Cannot read {role}: its list of segments is damaged ({error}).") from error
    if labels.array.ndim != 3:
        raise InputError(f"Expected one label per voxel of a 3D volume in {role}; found shape {labels.array.shape}.")
    if not may_be_empty and not labels.array.any():
        raise InputError(f"Nothing is labelled in {role}.")
    return labels


def check_inside(labels: Volume, scan: Volume, role: str) -> None:
    """Refuse labels that were drawn on some other scan."""
    part = labels.trimmed()
    index = apply_affine(
        scan.grid.index_from_world @ part.grid.world_from_index, np.array(np.nonzero(part.array), np.float32)
    )
    if (inside := scan.grid.contains(index).mean()) < LEAST_INSIDE:
        raise InputError(f"Only {inside:.0%} of {role} lies inside the scan. Were these labels drawn on another scan?")


def write_labels(labels: LabelMap, path: PathLike) -> None:
    """Write one layer, with the names, colours and terminology that Slicer reads from a `.seg.nrrd` file."""
    header = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for number, (value, segment) in enumerate(sorted(labels.segments.items())):
        fields = {
            "ID": f"Segment_{value}",
            "Name": segment.name,
            "NameAutoGenerated": "0",
            "LabelValue": str(value),
            "Layer": "0",
            "Color": " ".join(f"{channel / 255:.6g}" for channel in segment.colour),
            "ColorAutoGenerated": "0",
            "Extent": " ".join(f"0 {size - 1}" for size in labels.grid.shape[::-1]),
            "Tags": segment.terminology and f"TerminologyEntry:{segment.terminology}|",
        }
        header |= {f"Segment{number}_{name}": text for name, text in fields.items() if text}
    write_volume(labels, path, header=header)


def _whole_numbers(array: Array, role: str) -> Array:
    if array.dtype.kind == "f" and not (np.isfinite(array).all() and abs(array - np.rint(array)).max(initial=0) < 1e-3):
        raise InputError(f"Expected whole numbers in {role}; found fractions or NaN. Is it a scan, or interpolated?")
    if array.min(initial=0) < 0 or (largest := round(float(array.max(initial=0)))) > LARGEST_LABEL:
        raise InputError(f"Expected values from 0 to {LARGEST_LABEL} in {role}; found {array.min()} to {array.max()}.")
    return (np.rint(array) if array.dtype.kind == "f" else array).astype(np.min_scalar_type(largest), copy=False)


def _named(image: sitk.Image, role: str, wanted: Wanted, on_top: Wanted = lambda segment: False) -> LabelMap:
    volume = from_itk(image, role)
    array = _whole_numbers(volume.array, role)
    header = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith("Segment")}
    found: list[tuple[Segment, int, int]] = []
    while f"{(prefix := f'Segment{len(found)}_')}Name" in header:
        red, green, blue = (round(255 * float(part)) for part in header.get(prefix + "Color", "0.5 0.5 0.5").split())
        tissue = next((code for code in (BONE, CARTILAGE, EDEMA) if code in header.get(prefix + "Tags", "")), "")
        # Before Slicer 4.11 each segment had a layer to itself, and neither field.
        layer, value = int(header.get(prefix + "Layer", len(found))), int(header.get(prefix + "LabelValue", 1))
        found.append((Segment(header[prefix + "Name"], (red, green, blue), tissue), layer, value))
    if not found or array.ndim == 3:
        return LabelMap(array, volume.grid, {value: segment for segment, _, value in found})

    found = sorted([entry for entry in found if wanted(entry[0])] or found, key=lambda entry: on_top(entry[0]))
    merged = np.zeros(volume.grid.shape, np.min_scalar_type(len(found)))
    for number, (segment, layer, value) in enumerate(found, 1):
        inside = array[..., layer] == value
        if not on_top(segment) and (other := merged[inside].max(initial=0)):
            raise InputError(f"The segments {found[other - 1][0].name!r} and {segment.name!r} overlap in {role}.")
        merged[inside] = number
    return LabelMap(merged, volume.grid, {number: entry[0] for number, entry in enumerate(found, 1)})
