"""The packages that Slicer lacks. They are installed on first use, and only with consent."""

import importlib.metadata
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

from arthroquant.errors import InputError

EVERYTHING = (
    "charset-normalizer>=3.3",
    "filelock>=4.7",
    "loky>=3.7",
    "matplotlib>=3.11",
    "openpyxl>=3.1",
    "psutil>=7.2",
    "scikit-learn>=1.10",
    "threadpoolctl>=3.8",
)
"""With `BUNDLED`, the dependencies in pyproject.toml."""
BUNDLED = ("numpy", "pillow", "pydicom", "scipy", "SimpleITK")
"""Slicer is built against its own versions of these, so pip must leave them alone."""


class MissingPackages(InputError):
    def __init__(self, requirements: list[str]) -> None:
        super().__init__(
            f"This needs {', '.join(requirements)}. In a script, call logic.install_packages() once, to install them."
        )
        self.requirements = requirements


def require() -> None:
    """All of them at once, so that the user is asked only once."""

    def is_met(requirement: Requirement) -> bool:
        try:
            return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
        except importlib.metadata.PackageNotFoundError:
            return False

    if missing := [text for text in EVERYTHING if not is_met(Requirement(text))]:
        raise MissingPackages(missing)


def install(requirements: list[str], *, ask: bool) -> None:
    """Raises RuntimeError if the user declines."""
    import slicer.packaging

    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder) / "constraints.txt"
        constraints.write_text("".join(f"{name}=={importlib.metadata.version(name)}\n" for name in BUNDLED))
        slicer.packaging.pip_ensure(
            requirements, constraints, prompt_install=ask, prompt_restart=ask, requester="ArthroQuant"
        )
