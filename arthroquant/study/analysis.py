"""What a batch needs to know of an analysis."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image

from arthroquant.imaging.io import ImageLike
from arthroquant.imaging.labels import LabelMap, load_labels
from arthroquant.study.cohort import Case
from arthroquant.study.tables import Row


@dataclass(frozen=True)
class Findings:
    """What a study keeps of one case, beside its result folder."""

    tables: Mapping[str, Sequence[Row]]
    """By name. The study joins those of all cases."""
    summary: Row
    """The few values on the study's page. Of two cases, that with the lower `quality` is shown first."""
    picture: Image.Image
    doubts: Sequence[str] = ()
    refusal: str = ""
    """Why there are no scores, where the result folder is still worth a look."""


class Analysis(ABC):
    """Sent to each worker process once per case, so it holds paths and parameters, and loads the rest on first use."""

    name: ClassVar[str]
    main_table: ClassVar[str] = "scores"
    memory_gb: ClassVar[float] = 1.5
    """What one worker may need."""
    can_correct: ClassVar[bool] = False
    """Whether `analyse` scores a case's `labels`."""

    @abstractmethod
    def settings(self) -> Mapping[str, Any]:
        """The parameters, as plain values."""

    def sources(self) -> Mapping[str, Path]:
        """The atlas or model that all cases share."""
        return {}

    @abstractmethod
    def analyse(self, case: Case, out: Path) -> Findings:
        """Write the case's result folder. Bad input raises `InputError`."""

    def read_correction(self, labels: ImageLike, case: Case) -> LabelMap:
        """A reviewer's segmentation, in the form in which it is stored."""
        return load_labels(labels, "the corrected segmentation")
