"""What a user can set when training a knee model."""

from dataclasses import dataclass

from arthroquant.parameters import Parameters, parameter


@dataclass(frozen=True, kw_only=True)
class KneeParameters(Parameters):
    method: str = parameter("thesis", "How knees are compared and graded.", choices=("thesis",))
    resolution_mm: float = parameter(1.25, "Voxel size at which knees are registered.", unit="mm", limits=(0.5, 4))
    control_spacing_mm: float = parameter(
        10.0, "Distance between the B-spline's control points.", unit="mm", limits=(3, 50)
    )
    sample_mm: float = parameter(1.0, "Voxel size at which knees are compared.", unit="mm", limits=(0.3, 4))
    dilation_mm: float = parameter(
        2.5, "How far the region reaches beyond the reference's cartilage.", unit="mm", limits=(0, 20)
    )
    neighbours: int = parameter(
        0, "k, the neighbours of each knee in the graph. 0 scales it with the cohort.", limits=(0, 10_000)
    )
    dimensions: int = parameter(0, "m, the dimensions of the embedding. 0 scales it with the cohort.", limits=(0, 200))
    folds: int = parameter(20, "Folds of the cross-validation.", limits=(2, 100))
    seed: int = parameter(0, "Seed of the folds and of the bootstrap.", limits=(0, 2**31 - 1))
