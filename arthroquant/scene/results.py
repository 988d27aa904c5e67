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
from arthroquant.scene.surfaces import own_colours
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

    @property
    def report(self) -> Path | None:
        """The page in the result's folder, if that was kept and is still there."""
        page = Path(self.value("folder", "")) / "report.html"
        return page if self.value("folder") and page.is_file() else None

    def __getitem__(self, role: str) -> Node | None:
        return self.reference(role)

    def input(self, role: str) -> Node | None:
        return self.reference(f"input {role}")

    def outputs(self, kind: str = "vtkMRMLNode") -> dict[str, Node]:
        """Those of one class that are still in the scene."""
        nodes = {role: self[role] for role in self.value("roles", [])}
        return {role: node for role, node in nodes.items() if node and node.IsA(kind)}

    def tables(self) -> list[str]:
        """Their names, the main one first."""
        names = [role.removesuffix(" table") for role in self.value("roles", []) if role.endswith(" table")]
        return sorted(names, key=lambda name: name != self.value("main table"))

    def rows(self, table: str = "") -> list[Row]:
        """A table, by default the main one, as it was computed, whatever has been done to its node."""
        if self.value("format", FORMAT) > FORMAT:
            raise InputError(f"{self.name} was made by a later release. Update ArthroQuant.")
        return list(self.value(f"rows {table or self.value('main table', 'scores')}", []))

    def export_csv(self, path: PathLike, table: str = "") -> None:
        if not (rows := self.rows(table)):
            raise InputError(f"{self.name} has no such table. It has: {', '.join(self.tables()) or 'none'}.")
        with result_file(path) as draft:
            write_table(rows, draft)

    def load_folder(self, folder: Path, *, first: str = "scores") -> None:
        """Add the tables, segmentations and transforms of a result folder."""
        for path in sorted(folder.glob("*.seg.nrrd")):
            self.load_labels(path)
        self.load_tables(folder, first=first)
        for path in sorted(folder.glob("*.tfm")):
            self.put(path.stem, load_transform(path, self.title(path.stem)))

    def load_tables(self, folder: Path, *, first: str, skip: Sequence[str] = ()) -> None:
        """Add the tables of a result folder, and the record of its run."""
        run = read_json(folder / RECORD, "the result") if (folder / RECORD).is_file() else {}
        for key in ("version", "parameters", "checks"):
            self.set_value(key, run.get(key))
        self.set_value("main table", first)
        for path in sorted(folder.glob("*.csv")):
            if path.stem not in skip and (rows := read_rows(path)):
                self.put_rows(path.stem, rows)

    def load_labels(self, path: Path) -> None:
        """Its role is the file's name. It may be empty, as edema often is."""
        self.put_labels(path.name.removesuffix(".seg.nrrd"), load_labels(path, may_be_empty=True))

    def remove(self) -> None:
        """Take the result and its outputs out of the scene."""
        tree, nodes = hierarchy(), list(self.outputs().values())
        folders = {tree.GetItemParent(item) for item in map(tree.GetItemByDataNode, nodes) if item} | {self._folder}
        shown = self.outputs("vtkMRMLDisplayableNode").values()
        displays = [node.GetNthDisplayNode(at) for node in shown for at in range(node.GetNumberOfDisplayNodes())]
        colours = filter(None, map(own_colours, self.outputs("vtkMRMLModelNode").values()))
        for node in [*nodes, *displays, *colours, self.node]:
            if node and node.GetScene():
                slicer.mrmlScene.RemoveNode(node)
        for folder in folders - {0, tree.GetSceneItemID()}:
            if tree.GetItemName(folder) == self.name and not tree.GetNumberOfItemChildren(folder):
                tree.RemoveItem(folder)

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

    def is_edited(self, role: str) -> bool:
        """Whether a segmentation has been changed since it was put."""
        return self[role] is not None and _labels_digest(self[role]) != self.value(f"digest {role}")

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
