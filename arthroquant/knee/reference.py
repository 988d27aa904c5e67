"""The reference knee: every other knee is aligned to it, and read in its cartilage region."""

import functools
from dataclasses import dataclass

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import CARTILAGE, LabelMap, Segment, check_inside
from arthroquant.imaging.resample import grown, rescale
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array, Grid, Volume
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, TIBIAL_CARTILAGE
from arthroquant.registration.carry import carry, shares_of, vote
from arthroquant.registration.engine import Registration, align
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid

JOINT_MM = 15.0  # Tissue this near to the cartilage takes part in registration.
REGION = Segment("Cartilage region", (60, 200, 255), CARTILAGE)


@dataclass(frozen=True, eq=False)
class Reference:
    image: Volume
    region: LabelMap
    side: Side
    parameters: KneeParameters

    @classmethod
    def from_labels(cls, scan: Volume, tissues: LabelMap, side: Side, parameters: KneeParameters) -> "Reference":
        check_inside(tissues, scan, "the reference's labels")
        if not {FEMORAL_CARTILAGE, TIBIAL_CARTILAGE} <= set(tissues.segments):
            raise InputError("The reference's labels must hold femoral and tibial cartilage. Is the scheme right?")
        grid = scan.grid.standard().with_spacing(parameters.sample_mm)
        region = grown(tissues.onto(grid).mask([FEMORAL_CARTILAGE, TIBIAL_CARTILAGE]), parameters.dilation_mm).trimmed()
        around = grid.cropped(grid.box_around(region.grid.corners_mm, JOINT_MM + 5)).with_spacing(
            parameters.resolution_mm
        )
        return cls(
            rescale(scan, around), LabelMap(region.array.astype(np.uint8), region.grid, {1: REGION}), side, parameters
        )

    @functools.cached_property
    def levels(self) -> Pyramid:
        joint = grown(self.region.onto(self.image.grid.with_spacing(2.0)), JOINT_MM).trimmed()
        return Pyramid(self.image, self.parameters.resolution_mm, joint)

    @property
    def _settings(self) -> RegistrationParameters:
        spacing_mm = self.parameters.control_spacing_mm
        return RegistrationParameters(transform="bspline", metric="local-correlation", control_spacing_mm=spacing_mm)

    def align(self, scan: Volume, side: Side) -> Registration:
        """Map the reference's points to the scan's, mirroring a knee of the other side."""
        levels = Pyramid(scan, self.parameters.resolution_mm)
        return align(self.levels, levels, self._settings, mirrors=(side is not self.side,))

    def read(self, scan: Volume, registration: Registration) -> Array:
        """The scan's voxels in the region, with zero mean and unit length: their products are correlations."""
        scan = rescale(scan, scan.grid.with_spacing(np.maximum(scan.grid.spacing_mm, self.parameters.sample_mm)))
        values = registration.moving_from_fixed.resample(scan, self.region.grid).array[self.region.array > 0]
        values -= values.mean()
        return np.asarray(values / (np.linalg.norm(values) or 1))

    def region_on(self, grid: Grid, registration: Registration) -> LabelMap:
        """The region on a scan's own grid."""
        reference_from_scan = registration.moving_from_fixed.inverse(like=grid)
        return vote([carry(shares_of(self.region), reference_from_scan, grid)], grid, self.region.segments)
