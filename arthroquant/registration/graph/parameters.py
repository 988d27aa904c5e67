"""What a user can set when building a graph, and when asking it for a transform."""

from dataclasses import dataclass

from arthroquant.parameters import Parameters, parameter

PATH_METHODS = {
    "geodesic-before": ("before", False),
    "geodesic": ("after", False),
    "cycles": ("cycles", False),
    "fusion": ("after", True),
    "thesis": ("cycles", True),
}
"""For each method that follows paths: what weighs an edge, and whether several paths are fused."""
METHODS = ("consensus", "poses", "direct", *PATH_METHODS)


@dataclass(frozen=True, kw_only=True)
class GraphParameters(Parameters):
    neighbours: int = parameter(
        10, "k, the nearest scans that each is registered to. 0 takes the smallest k that connects.", limits=(0, 200)
    )
    resolution_mm: float = parameter(2.5, "Voxel size at which scans are registered.", unit="mm", limits=(1.5, 4))


@dataclass(frozen=True, kw_only=True)
class QueryParameters(Parameters):
    method: str = parameter(
        "consensus",
        "consensus: one transform per scan, solved over all edges (poses), then fitted to the mean image. "
        "direct, geodesic, cycles, fusion and thesis are the thesis's methods 1 to 5; "
        "geodesic-before weighs edges by the similarity before registration.",
        choices=METHODS,
    )
    paths: int = parameter(3, "How many shortest paths fusion and thesis average.", limits=(1, 50))
    weighted: bool = parameter(False, "Count shorter paths more in that average.")
    refine: bool = parameter(False, "Register the two scans, starting from the graph's answer.")
