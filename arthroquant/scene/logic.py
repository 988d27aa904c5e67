"""What the two logic classes share."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from arthroquant.imaging.io import PathLike
from arthroquant.scene import packages
from arthroquant.scene.job import Command, Job, absolute
from arthroquant.scene.nodes import Node, Record
from arthroquant.scene.results import KIND_ATTRIBUTE, Result
from arthroquant.scene.tables import read_rows
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.tables import Row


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


def tables_job(
    command: Command,
    out: PathLike | None,
    kind: str,
    title: str,
    first: str,
    *,
    skip: Sequence[str] = (),
    then: Callable[[Result], None] = lambda result: None,
) -> Job[Result]:
    """Run an analysis of files, whose tables come into the scene. `then` adds to the result."""
    folder = command.out(out)

    def load() -> Result:
        result = Result.create(kind, title)
        result.load_tables(folder, first=first, skip=skip)
        result.set_value("folder", out and str(folder))
        then(result)
        return result

    return Job(command, load)


def batch_job(command: Command, cohort: PathLike, out: PathLike, options: BatchOptions | None) -> Job[list[Row]]:
    """Run or resume a study in the folder `out`. The scene stays as it is; the outcome is each case's status."""
    packages.require()
    command.add(absolute(cohort))
    command.options(options)
    folder = command.out(out)
    return Job(command, lambda: read_rows(folder / "status.csv"))
