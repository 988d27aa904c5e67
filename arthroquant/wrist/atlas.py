"""Atlas sets: a user's labelled T1 scans, stored as plain files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike, load_scan, write_volume
from arthroquant.imaging.labels import LabelMap, Segment, load_labels, write_labels
from arthroquant.imaging.resample import grown
from arthroquant.imaging.sides import Side, stated_side
from arthroquant.imaging.volume import Volume
from arthroquant.parallel import map_threads
from arthroquant.registration.carry import Shares, shares_of
from arthroquant.registration.pyramid import Pyramid
from arthroquant.study.folder import Run, intact, read_manifest, result_file, result_folder, write_json
from arthroquant.wrist.bones import load_bones

FORMAT = 1
MANIFEST = "atlas.json"
CONTEXT_MM = 8.0  # The tissue around the bones that takes part in registration.
STORED_MM = 20.0  # How much of the scan around the bones is kept.


@dataclass(frozen=True, eq=False)
class Atlas:
    name: str
    scan: Volume
    bones: LabelMap
    side: Side
    _prepared: dict[float, tuple[Pyramid, Shares]] = field(default_factory=dict, init=False, repr=False)

    def prepared(self, resolution_mm: float) -> tuple[Pyramid, Shares]:
        """The levels, masked to the bones and their context, and the bones one by one. Made once."""
        if resolution_mm not in self._prepared:
            mask = grown(self.bones.onto(self.bones.grid.standard().with_spacing(1.6)), CONTEXT_MM).trimmed()
            self._prepared[resolution_mm] = Pyramid(self.scan, resolution_mm, mask), shares_of(self.bones)
        return self._prepared[resolution_mm]


@dataclass(frozen=True)
class AtlasSet:
    atlases: Sequence[Atlas]

    def __post_init__(self) -> None:
        if not self.atlases:
            raise InputError("An atlas set needs at least one labelled scan.")
        for atlas in self.atlases:
            if differing := set(_keys(atlas)) ^ set(_keys(self.atlases[0])):
                names = ", ".join(sorted(differing))
                raise InputError(
                    f"Every atlas must hold the same bones; {atlas.name} differs from the first in: {names}."
                )

    @property
    def segments(self) -> dict[int, Segment]:
        return dict(self.atlases[0].bones.segments)

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[ImageLike, ImageLike]], side: str | None) -> "AtlasSet":
        """From (T1 scan, bone labels) pairs of one side."""
        numbered = list(enumerate(pairs, 1))
        atlases = cls(map_threads(lambda entry: _atlas(entry[0], *entry[1], side), numbered)).atlases
        return cls([_numbered_like(atlas, atlases[0]) for atlas in atlases])

    @classmethod
    def load(cls, folder: PathLike) -> "AtlasSet":
        folder = Path(folder)

        def read(entry: dict[str, str]) -> Atlas:
            name = Path(entry["name"]).name
            scan = load_scan(folder / f"{name}.nrrd", "an atlas scan")
            return Atlas(name, scan, load_labels(folder / f"{name}.seg.nrrd", "an atlas's labels"), Side(entry["side"]))

        with intact(f"the atlas set ({folder})"):
            return cls(map_threads(read, read_manifest(folder / MANIFEST, "the atlas set", FORMAT)["atlases"]))

    def save(self, out: PathLike) -> None:
        with result_folder(out, Run("wrist atlas", inputs=self.fingerprints())) as folder:
            map_threads(lambda atlas: _write(atlas, folder), self.atlases)
            self._write_manifest(folder / MANIFEST)

    def fingerprints(self) -> dict[str, str]:
        return {
            f"{atlas.name} {part}": getattr(atlas, part).fingerprint()
            for atlas in self.atlases
            for part in ("scan", "bones")
        }

    def _write_manifest(self, path: Path) -> None:
        write_json(
            {"format": FORMAT, "atlases": [{"name": atlas.name, "side": atlas.side} for atlas in self.atlases]}, path
        )


def add_to_atlas_set(folder: PathLike, scan: ImageLike, labels: ImageLike, side: str | None) -> AtlasSet:
    """Add a labelled scan to a stored set, or start a set with it."""
    folder = Path(folder)
    if not (folder / MANIFEST).exists():
        started = AtlasSet.from_pairs([(scan, labels)], side)
        started.save(folder)
        return started
    stored = AtlasSet.load(folder).atlases
    number = next(number for number in range(len(stored) + 1, 10**6) if not (folder / f"{_name(number)}.nrrd").exists())
    added = AtlasSet([*stored, _atlas(number, scan, labels, side)]).atlases[-1]
    if added.scan.fingerprint() in (atlas.scan.fingerprint() for atlas in stored):
        raise InputError("This scan is in the atlas set already.")
    larger = AtlasSet([*stored, _numbered_like(added, stored[0])])
    _write(larger.atlases[-1], folder)
    with result_file(folder / MANIFEST) as path:  # Until this is replaced, the set is the old one.
        larger._write_manifest(path)
    return larger


def _name(number: int) -> str:
    return f"atlas-{number:02d}"


def _keys(atlas: Atlas) -> dict[str, int]:
    return {segment.key: value for value, segment in atlas.bones.segments.items()}


def _numbered_like(atlas: Atlas, first: Atlas) -> Atlas:
    new_from_old = {old: _keys(first)[key] for key, old in _keys(atlas).items()}
    return replace(atlas, bones=atlas.bones.renumbered(new_from_old, first.bones.segments))


def _atlas(number: int, image: ImageLike, labels: ImageLike, side: str | None) -> Atlas:
    scan = load_scan(image, f"scan {number}")
    bones = load_bones(labels, scan, f"the labels of scan {number}")
    if empty := [bones.segments[value].name for value in set(bones.segments) - set(bones.values())]:
        raise InputError(f"In the labels of scan {number}, nothing is drawn for: {', '.join(empty)}.")
    if (known_side := stated_side(side, scan, f"scan {number}")) is None:
        raise InputError(f"Give the side of scan {number}: left or right.")
    box = scan.grid.box_around(bones.trimmed().grid.corners_mm, STORED_MM)
    return Atlas(_name(number), scan.cropped(box), bones.cropped(box), known_side)


def _write(atlas: Atlas, folder: Path) -> None:
    write_volume(atlas.scan, folder / f"{atlas.name}.nrrd", compress=False)
    write_labels(atlas.bones, folder / f"{atlas.name}.seg.nrrd")
