"""What a user can set when training a knee model."""

from dataclasses import dataclass

from arthroquant.parameters import Parameters, parameter

COMBINATIONS = ("pca", "eigenmap", "composite")


@dataclass(frozen=True, kw_only=True)
class KneeParameters(Parameters):
    method: str = parameter(
        "pattern",
        "pattern learns where shape and tissue follow the grade, on the cohort's mean knee; "
        "thesis applies LDA to the eigenmaps, on one reference knee.",
        choices=("pattern", "thesis"),
    )
    one_knee_per_subject: bool = parameter(
        False, "Declare that no person occurs twice, if neither the table nor the scans name subjects."
    )
    folds: int = parameter(20, "Folds of the cross-validation.", limits=(2, 100))
    folds_by: str = parameter("subject", "site holds out one site at a time.", choices=("subject", "site"))
    similarity: str = parameter(
        "ncc",
        "How two knees are compared: correlation, normalised mutual information or squared differences.",
        choices=("ncc", "nmi", "ssd"),
    )
    combination: str = parameter(
        "pca",
        "How the regions become one embedding: by PCA, by a second eigenmap, or as one composite region.",
        choices=COMBINATIONS,
    )
    neighbours: int = parameter(
        0, "k, the neighbours of each knee in the graph. 0 scales it with the cohort.", limits=(0, 10_000)
    )
    dimensions: int = parameter(0, "m, the dimensions of the embedding. 0 scales it with the cohort.", limits=(0, 200))
    search: bool = parameter(False, "Choose k and m on a fifth of the people, who then count in no validation figure.")
    dilation_mm: float = parameter(
        2.5, "How far each region reaches beyond the reference's cartilage.", unit="mm", limits=(0, 10)
    )
    weight_bearing: float = parameter(
        0.6, "How far the femur's regions reach from the notch to the back of the condyles.", limits=(0.3, 0.9)
    )
    resolution_mm: float = parameter(
        0.0, "Voxel size at which knees are registered. 0 chooses it from the scans.", unit="mm", limits=(0, 4)
    )
    control_spacing_mm: float = parameter(
        0.0,
        "Distance between the B-spline's control points. 0 takes four voxels, or 10 mm for the thesis method.",
        unit="mm",
        limits=(0, 50),
    )
    sample_mm: float = parameter(
        0.0, "Voxel size at which knees are compared. 0 takes 0.8 registration voxels.", unit="mm", limits=(0, 4)
    )
    seed: int = parameter(0, "Seed of the folds and of the bootstrap.", limits=(0, 2**31 - 1))
