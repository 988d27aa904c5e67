"""What a user can set for a wrist."""

from dataclasses import dataclass

from arthroquant.parameters import Parameters, parameter


@dataclass(frozen=True, kw_only=True)
class WristParameters(Parameters):
    method: str = parameter(
        "marrow",
        "marrow compares each voxel with normal marrow. thesis follows Roex: majority vote and fuzzy C-means.",
        choices=("marrow", "thesis"),
    )
    sequence: str = parameter(
        "auto",
        "Of the fat-suppressed scan: t1-contrast, t2 (or proton density) or stir. auto reads the DICOM header.",
        choices=("auto", "t1-contrast", "t2", "stir"),
    )
    edema_threshold: float = parameter(
        2.2, "Standard deviations above normal marrow at which a voxel is edema.", unit="SD", limits=(0.5, 10)
    )
    speck_mm3: float = parameter(1.7, "Patches of edema up to this size are dropped.", unit="mm³", limits=(0, 1000))
    grade_floor_percent: float = parameter(3.0, "A bone with less edema gets grade 0.", unit="%", limits=(0.1, 33))
    long_bone_mm: float = parameter(
        10.0, "Radius, ulna and metacarpals count this far from the joint.", unit="mm", limits=(1, 300)
    )
    fusion: str = parameter(
        "auto",
        "How atlases are combined. auto is joint label fusion, or majority vote in the thesis method.",
        choices=("auto", "joint", "vote"),
    )
    metric: str = parameter(
        "local-correlation",
        "How the B-spline compares an atlas with the scan.",
        choices=("local-correlation", "correlation", "mutual-information", "squared-differences"),
    )
    resolution_mm: float = parameter(0.8, "Voxel size at which atlases are registered.", unit="mm", limits=(0.4, 3))
    control_spacing_mm: float = parameter(
        4.0, "Distance between the B-spline's control points.", unit="mm", limits=(2, 30)
    )
    stiffness: float = parameter(0.3, "How strongly the B-spline resists bending.", limits=(0.01, 100))
    iterations: int = parameter(30, "Most optimiser steps per level.", limits=(1, 2000))
    otsu: bool = parameter(False, "Trim the bones to bright marrow with Otsu's threshold. It also cuts dark lesions.")
    otsu_window_mm: float = parameter(
        2.0, "Width of the mean filter before Otsu's threshold.", unit="mm", limits=(0, 10)
    )
    clusters: int = parameter(3, "Thesis method: number of fuzzy C-means clusters.", limits=(3, 8))
    cluster_iterations: int = parameter(30, "Thesis method: steps of fuzzy C-means.", limits=(1, 1000))
    membership_threshold: float = parameter(
        0.6, "Thesis method: membership of the edema cluster above which a voxel is edema.", limits=(0, 1)
    )
    flatness_limit: float = parameter(
        2.0, "Thesis method: patches longer than this times their width, within a slice, are dropped.", limits=(1, 100)
    )
