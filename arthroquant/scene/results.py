"""The nodes that one run of an analysis leaves in the scene."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import slicer

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.labels import LabelMap, load_labels
from arthroquant.scene.charts import Chart, draw
from arthroquant.scene.nodes import RECORD_CLASS, Node, Record, add_folder, add_node, file_under, hierarchy
from arthroquant.scene.segments import add_segmentation, read_segments, write_segments
from arthroquant.scene.space import load_transform
from arthroquant.scene.tables import read_rows, table_digest, write_rows
from arthroquant.study.folder import RECORD, read_json, result_file
from arthroquant.study.tables import Row, cell_text, write_table

KIND_ATTRIBUTE = "ArthroQuant.Result"
FORMAT = 1


class Result(Record):
    """Outputs by role: `result["bones"]` is the node made from `bones.seg.nrrd`, and so on.

    All of it lives in the scene, so `Result(node)` works again after the scene has been saved and loaded.
    """

    _folder = 0

    @classmethod
    def create(cls, kind: str, name: str, **inputs: Node | None) -> Self:
        """An empty result, with a folder in the study of its first input."""
        inputs = {role: node for role, node in inputs.items() if node and node.GetScene()}
        result = cls(add_node(RECORD_CLASS, name, hidden=True, attributes={KIND_ATTRIBUTE: kind}))
        result.set_value("format", FORMAT)
        result._folder = add_folder(result.name, next(iter(inputs.values()), None))
        for role, node in inputs.items():
            result.set_reference(f"input {role}", node)
        return result

    @classmethod
    def all(cls) -> list[Self]:
        """Every result in the scene, oldest first."""
        return [cls(node) for node in slicer.util.getNodesByClass(RECORD_CLASS) if node.GetAttribute(KIND_ATTRIBUTE)]

    @property
    def name(self) -> str:
        return str(self.node.GetName())

    def __getitem__(self, role: str) -> Node | None:
        return self.reference(role)

    def input(self, role: str) -> Node | None:
        return self.reference(f"input {role}")

    def outputs(self, kind: str = "vtkMRMLNode") -> dict[str, Node]:
        """Those of one class that are still in the scene."""
        nodes = {role: self[role] for role in self.value("roles", [])}
        return {role: node for role, node in nodes.items() if node and node.IsA(kind)}

    def tables(self) -> list[str]:
        return [role.removesuffix(" table") for role in self.value("roles", []) if role.endswith(" table")]

    def rows(self, table: str = "scores") -> list[Row]:
        """The table as it was computed, whatever has been done to its node."""
        return list(self.value(f"rows {table}", []))

    def export_csv(self, path: PathLike, table: str = "scores") -> None:
        if not (rows := self.rows(table)):
            raise InputError(f"{self.name} has no table named {table}.")
        with result_file(path) as draft:
            write_table(rows, draft)

    def load_folder(self, folder: Path, *, first: str = "scores", only_tables: bool = False) -> None:
        """Add the tables, segmentations and transforms of a result folder, and the record of its run.

        The table named `first` is listed before the others.
        """
        run = read_json(folder / RECORD, "the result") if (folder / RECORD).is_file() else {}
        for key in ("version", "parameters", "checks"):
            self.set_value(key, run.get(key))
        segmented = [] if only_tables else sorted(folder.glob("*.seg.nrrd"))
        for path in segmented:
            self.put_labels(path.name.removesuffix(".seg.nrrd"), load_labels(path, may_be_empty=True))
        for path in sorted(folder.glob("*.csv"), key=lambda path: (path.stem != first, path.stem)):
            if rows := read_rows(path):
                self.put_rows(path.stem, rows)
        for path in [] if only_tables else sorted(folder.glob("*.tfm")):
            self.put(path.stem, load_transform(path, self.title(path.stem)))

    def title(self, role: str) -> str:
        return f"{self.name} {role}"

    def put(self, role: str, node: Node) -> None:
        """Make a node an output, and file it with the others."""
        tree = hierarchy()
        filed = filter(None, map(tree.GetItemByDataNode, self.outputs().values()))
        self._folder = self._folder or next(map(tree.GetItemParent, filed), tree.GetSceneItemID())
        file_under(self._folder, node)
        self.set_reference(role, node)
        self.set_value("roles", list(dict.fromkeys([*self.value("roles", []), role])))

    def put_labels(self, role: str, labels: LabelMap) -> None:
        if node := self._unedited(role, _labels_digest):
            write_segments(labels, node)
        else:
            self.put(role, node := add_segmentation(labels, self.title(role)))
        self.set_value(f"digest {role}", _labels_digest(node))

    def put_rows(self, table: str, rows: Sequence[Row]) -> None:
        """The node's role is the table's name, followed by " table"."""
        role = f"{table} table"
        rows = [{name: cell if cell_text(cell) else None for name, cell in row.items()} for row in rows]
        if not (node := self._unedited(role, table_digest)):
            self.put(role, node := add_node("vtkMRMLTableNode", self.title(table)))
            node.SetLocked(True)
        write_rows(rows, node)
        self.set_value(f"rows {table}", rows)
        self.set_value(f"digest {role}", table_digest(node))

    def put_chart(self, chart: Chart) -> None:
        """The node's role is the chart's title."""
        if not (node := self[chart.title]):
            self.put(chart.title, node := add_node("vtkMRMLPlotChartNode", self.title(chart.title)))
        draw(chart, node)

    def _unedited(self, role: str, digest: Callable[[Node], str]) -> Node | None:
        """The output, if it may be overwritten. One that the user has edited is set aside."""
        node = self[role]
        if node is None or digest(node) == self.value(f"digest {role}"):
            return node
        node.SetName(slicer.mrmlScene.GenerateUniqueName(f"{node.GetName()} (edited)"))
        if node.IsA("vtkMRMLDisplayableNode"):
            node.SetDisplayVisibility(False)
        return None


def _labels_digest(node: Node) -> str:
    try:
        labels = read_segments(node, "").standard().trimmed()
    except InputError:
        return "edited"
    names = [segment.name for segment in labels.segments.values()]
    return hashlib.sha256(repr((labels.array.shape, names)).encode() + labels.array.astype("u2").tobytes()).hexdigest()
