"""The 16 regions of the weight-bearing cartilage and their 9 composites, found from tissue labels."""

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.sides import Side
from arthroquant.knee.morphometry.charts import restored_to, upright
from arthroquant.knee.morphometry.names import COMPOSITES, REGIONS
from arthroquant.knee.morphometry.plates import find_plates, region_voxels

__all__ = ["COMPOSITES", "MEMBERS", "REGIONS", "find_regions"]

MEMBERS: dict[str, tuple[int, ...]] = {segment.name: (value,) for value, segment in REGIONS.items()} | COMPOSITES
"""The label values of all 25, by name."""


def find_regions(tissues: LabelMap, side: Side, weight_bearing: float = 0.6) -> LabelMap:
    """The cartilage of `tissues` as `REGIONS`, on the same grid. Bones make it more exact, but are not needed.

    `weight_bearing` is how far the femur's regions reach from the notch to the back of the condyles.
    """
    knee, knee_from_world = upright(tissues, side)
    return restored_to(tissues.grid, region_voxels(knee, find_plates(knee, weight_bearing)), knee_from_world)
