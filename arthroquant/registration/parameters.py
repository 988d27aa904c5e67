"""What a user can set for one registration."""

from dataclasses import dataclass

from arthroquant.parameters import Parameters, parameter


@dataclass(frozen=True, kw_only=True)
class RegistrationParameters(Parameters):
    transform: str = parameter(
        "affine",
        "rigid; affine9 (rigid and three scales); affine (12 parameters); or bspline (affine, then a cubic B-spline).",
        choices=("rigid", "affine9", "affine", "bspline"),
    )
    metric: str = parameter(
        "auto",
        "auto takes local correlation, or mutual information if the scans differ in contrast.",
        choices=("auto", "local-correlation", "correlation", "mutual-information", "squared-differences"),
    )
    search_degrees: float = parameter(
        40.0,
        "Largest rotation tried for the start. 180 tries every pose; 0 tries shifts alone.",
        unit="degrees",
        limits=(0, 180),
    )
    resolution_mm: float = parameter(
        0.0, "Voxel size of the finest level. 0 chooses it from the size of the scans.", unit="mm", limits=(0, 20)
    )
    control_spacing_mm: float = parameter(
        0.0,
        "Distance between the B-spline's control points. 0 chooses it from the size of the scans.",
        unit="mm",
        limits=(0, 100),
    )
    stiffness: float = parameter(1.0, "How strongly the B-spline resists bending.", limits=(0.01, 100))
    iterations: int = parameter(20, "Most optimiser steps per level.", limits=(1, 2000))
