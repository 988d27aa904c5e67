"""What the two logic classes share."""

from typing import ClassVar

from arthroquant.scene import packages
from arthroquant.scene.nodes import Node, Record
from arthroquant.scene.results import KIND_ATTRIBUTE, Result


class Logic:
    """Each analysis has a blocking call for scripts, and a `start_` call that returns a `Job` at once."""

    module: ClassVar[str]

    def getParameterNode(self) -> Node:
        """Where the panel keeps its settings; named as Slicer expects. The calls here take theirs as arguments."""
        return Record.of_module(self.module).node

    def results(self, kind: str) -> list[Result]:
        """The scene's results of one analysis, such as "wrist score", oldest first."""
        return [result for result in Result.all() if result.node.GetAttribute(KIND_ATTRIBUTE) == kind]

    def install_packages(self) -> None:
        """Install all that Slicer lacks, without asking."""
        packages.install(list(packages.EVERYTHING), ask=False)
