"""The common space of a model: every knee is aligned to it, and read in its regions."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from arthroquant.imaging.labels import CARTILAGE, LabelMap, Segment
from arthroquant.imaging.resample import resample, rescale, sample
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array, Grid, Volume
from arthroquant.knee.features import Features
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.regions import MEMBERS, REGIONS
from arthroquant.knee.screening import Checks, bands_of
from arthroquant.knee.template import JOINT_MM, Template, levels_of, near, upright_grid
from arthroquant.parallel import map_threads
from arthroquant.registration.engine import Registration, align
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid
from arthroquant.registration.transform import Transform

ZONE_MM = 8.0  # Patterns are sought this near to the cartilage, which takes in the menisci and the bones' margins.
OTHER_CARTILAGE = max(REGIONS) + 1
CARTILAGES = REGIONS | {OTHER_CARTILAGE: Segment("Other cartilage", (200, 200, 200), CARTILAGE)}


@dataclass(frozen=True)
class Reading:
    """All that is kept of one knee."""

    voxels: Array
    """Shape (sequences, voxels of all regions)."""
    maps: Array
    """See `Features.maps`. Empty for the thesis method."""
    checks: Checks


def tie(template: Template, knee: Pyramid, linear: Array, other: Volume) -> Registration:
    """The rigid map from a knee's reference sequence to another of its sequences, fitted at the joint."""
    settings = RegistrationParameters(transform="rigid", metric="mutual-information", search_degrees=10)
    return align(knee.within(template.joint.moved(linear)), levels_of(other, knee.finest_mm), settings)


def carried(scan: Volume, scan_from_grid: Transform, grid: Grid) -> tuple[Array, Array]:
    """A scan's values on a grid, and where it reaches."""
    scan = scan.trimmed()
    scan = rescale(scan, scan.grid.with_spacing(np.maximum(scan.grid.spacing_mm, 0.8 * grid.spacing_mm[0])))
    index = scan_from_grid.indices(grid, scan.grid)
    return sample(scan, index), scan.grid.contains(index)


@dataclass(frozen=True, eq=False)
class Reference:
    image: Volume
    """What knees are aligned to."""
    means: Mapping[str, Volume]
    """The mean image of each sequence, the reference sequence first."""
    cartilage: LabelMap
    """In `CARTILAGES`."""
    side: Side
    parameters: KneeParameters

    @functools.cached_property
    def template(self) -> Template:
        return Template(self.image, near(self.cartilage, JOINT_MM, self.image.grid), self.side, self.parameters)

    @functools.cached_property
    def _grid(self) -> Grid:
        return upright_grid(self.cartilage, max(JOINT_MM, self.parameters.dilation_mm), self.parameters.sample_mm)

    @functools.cached_property
    def _masks(self) -> dict[int, Array]:
        """Each region, dilated. Neighbours overlap."""
        margin_mm = self.parameters.dilation_mm
        masks = map_threads(lambda value: near(self.cartilage.mask([value]), margin_mm, self._grid).array, REGIONS)
        return dict(zip(REGIONS, masks, strict=True))

    @functools.cached_property
    def _whole(self) -> Array:
        return np.asarray(np.any(list(self._masks.values()), axis=0))

    @functools.cached_property
    def columns(self) -> dict[str, Array]:
        """Which of a reading's voxels lie in each of the 25 regions."""
        inside = {value: mask[self._whole] for value, mask in self._masks.items()}
        return {name: np.flatnonzero(np.any([inside[v] for v in values], axis=0)) for name, values in MEMBERS.items()}

    @functools.cached_property
    def _reader(self) -> tuple[Array, Features, list[Array]]:
        means = np.array([resample(mean, self._grid).array for mean in self.means.values()])
        zone, cartilage = near(self.cartilage, ZONE_MM, self._grid).array, self.cartilage.onto(self._grid).array > 0
        core = cartilage & (means[0] >= np.median(means[0][cartilage]))
        return means, Features(means, self._grid, zone, core), bands_of(means[0], [zone & ~self._whole, self._whole])

    @property
    def reading_shapes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Of a reading's voxels and maps."""
        maps = (0, 0) if self.parameters.method == "thesis" else self._reader[1].shape
        return (len(self.means), int(self._whole.sum())), maps

    def read(self, scans: Sequence[Volume], side: Side, start: Array | None = None) -> tuple[Reading, Transform]:
        """Align a knee's scans, one per sequence, and read them. The transform leads to the first scan."""
        template, (means, features, bands) = self.template, self._reader
        knee = levels_of(scans[0], self.parameters.resolution_mm)
        placed = template.place(knee, side, start)
        bent = template.bend(knee, placed)
        transform = bent.moving_from_fixed
        ties = [tie(template, knee, transform.linear, scan) for scan in scans[1:]]
        matrices = [transform.linear, *(each.moving_from_fixed.linear @ transform.linear for each in ties)]

        raw, coverage = [], []
        for scan, matrix, mean in zip(scans, matrices, means, strict=True):
            values, inside = carried(scan, Transform(matrix, transform.warp), self._grid)
            seen = inside & self._whole
            # At the template's brightness; and where the scan ends, the template stands in for it.
            raw.append(np.where(inside, values * (mean[seen].sum() / (abs(values[seen]).sum() or 1)), mean))
            coverage.append(float(inside[self._whole].mean()))
        unshaded = np.array([features.unshaded(values, at) for at, values in enumerate(raw)], np.float32)
        thesis = self.parameters.method == "thesis"
        voxels = (np.array(raw) if thesis else unshaded)[:, self._whole]
        checks = Checks(
            quality=np.array([bent.merit, *(each.merit for each in ties)]),
            coverage=np.array(coverage),
            side_margin=placed.merit - template.as_other_side(knee, placed).merit,
            contrast=np.log([[max(np.median(each.take(band)), 1e-3) for band in bands] for each in unshaded]),
            timing=np.array(
                [[scan.tags.get(tag, "nan") for tag in ("echo_ms", "repetition_ms")] for scan in scans], float
            ),
        )
        maps = np.empty((0, 0), np.float16) if thesis else features.maps(unshaded, transform)
        voxels = np.clip(voxels / (abs(voxels).mean(axis=1, keepdims=True) + 1e-20), -100, 100)
        return Reading(voxels.astype(np.float16), maps, checks), transform

    @functools.cached_property
    def regions(self) -> LabelMap:
        """The dilated regions as one layer, in which a voxel goes to the nearest."""
        inner = self.cartilage.renumbered({value: value for value in REGIONS}, REGIONS)
        inner = inner.onto(upright_grid(inner, self.parameters.dilation_mm + 1, float(inner.grid.spacing_mm[0])))
        away_mm, nearest = ndimage.distance_transform_edt(inner.array == 0, inner.grid.spacing_mm, return_indices=True)
        return LabelMap(inner.array[tuple(nearest)] * (away_mm <= self.parameters.dilation_mm), inner.grid, REGIONS)

    def regions_on(self, grid: Grid, scan_from_reference: Transform) -> LabelMap:
        """The regions on a scan's own grid."""
        box = grid.box_around(scan_from_reference(self.regions.grid.with_spacing(4.0).points().reshape(3, -1)), 3.0)
        values = np.zeros(grid.shape, np.uint8)
        if values[box].size:
            values[box] = (
                scan_from_reference.inverse(like=grid).resample(self.regions, grid.cropped(box), nearest=True).array
            )
        return LabelMap(values, grid, REGIONS)
