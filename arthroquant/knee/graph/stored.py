"""The graph of a knee cohort, and its folder of plain files."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.volume import Grid, Volume
from arthroquant.knee.graph.report import edge_rows, graph_report, scan_rows
from arthroquant.registration.graph.checks import Checks
from arthroquant.registration.graph.edges import Edges
from arthroquant.registration.graph.graph import Graph
from arthroquant.registration.graph.miniature import Miniature
from arthroquant.registration.graph.parameters import GraphParameters, QueryParameters
from arthroquant.registration.transform import Transform
from arthroquant.study.folder import Run, intact, read_manifest, result_folder, write_json
from arthroquant.study.tables import write_table

FORMAT = 1
ANALYSIS = "graph build"
PER_EDGE = ("ranks", "before", "after", "cycle_errors_mm")
PER_SCAN = ("poses", "consensus", "fits", "mirrored_fits")


@dataclass(frozen=True, eq=False)
class KneeGraph:
    graph: Graph
    inputs: dict[str, str]
    """The fingerprint of each scan by its id, in the graph's order."""
    sequence: str
    parameters: GraphParameters

    @functools.cached_property
    def ids(self) -> list[str]:
        return list(self.inputs)

    @functools.cached_property
    def checks(self) -> Checks:
        return Checks.of(self.graph)

    @property
    def doubtful(self) -> dict[str, str]:
        """The reason for each knee that does not belong, or that could not be placed."""
        return {name: reason for name, reason in zip(self.ids, self.checks.scans, strict=True) if reason}

    def number(self, name: str) -> int:
        if name not in self.inputs:
            raise InputError(f"The graph has no knee with the id {name!r}. Its ids begin {', '.join(self.ids[:3])}.")
        return self.ids.index(name)

    def register(
        self, fixed: str, moving: str, query: QueryParameters | None = None, *, force: bool = False
    ) -> Transform:
        """Map the points of one knee to another's, mirroring if their sides differ. `force` overrides the checks."""
        query, scans = query or QueryParameters(), (self.number(fixed), self.number(moving))
        for scan in () if force else scans:
            if reason := self.checks.scans[scan]:
                raise InputError(f"The knee {self.ids[scan]} {reason}. Check its scan and its side, or use force.")
            if query.method != "consensus" and (reason := self.checks.edges_by_scan[scan]):
                raise InputError(f"Most edges of {self.ids[scan]} are bad ({reason}). Use the method consensus.")
        return Transform(self.graph.between(*scans, query))

    def save(self, out: PathLike) -> None:
        graph, parameters = self.graph, self.parameters.to_dict()
        images = [miniature.image for miniature in graph.miniatures]
        with result_folder(out, Run(ANALYSIS, parameters, self.inputs, {"doubtful": self.doubtful})) as folder:
            np.save(folder / "miniatures.npy", np.concatenate([image.array.ravel() for image in images]))
            np.savez(
                folder / "arrays.npz",
                shapes=[image.grid.shape for image in images],
                centred_from_index=[image.grid.world_from_index for image in images],
                centred_from_world=[miniature.centred_from_world for miniature in graph.miniatures],
                pairs=graph.edges.pairs,
                second_from_first=graph.edges.second_from_first,
                mean=graph.mean.array,
                common_from_index=graph.mean.grid.world_from_index,
                **{name: getattr(graph, name) for name in PER_EDGE + PER_SCAN},
            )
            manifest = {"sequence": self.sequence, "k": graph.k, "parameters": parameters}
            write_json({"format": FORMAT} | manifest | {"scans": list(self.inputs.items())}, folder / "graph.json")
            scans = scan_rows(graph, self.checks, self.ids)
            write_table(scans, folder / "scans.csv")
            write_table(edge_rows(graph, self.checks, self.ids), folder / "edges.csv")
            graph_report(graph, self.checks, scans).write(folder / "report.html")

    @classmethod
    def load(cls, folder: PathLike) -> "KneeGraph":
        folder = Path(folder)
        manifest = read_manifest(folder / "graph.json", "the graph", FORMAT)
        with intact(f"the graph ({folder})"), np.load(folder / "arrays.npz") as arrays:
            # Mapped, not read: most queries need no voxel.
            voxels = np.asarray(np.load(folder / "miniatures.npy", mmap_mode="r"))
            shapes, inputs = arrays["shapes"], dict(manifest["scans"])
            parts = np.split(voxels, np.cumsum(shapes.prod(axis=1))[:-1])
            placed = zip(
                parts, shapes.tolist(), arrays["centred_from_index"], arrays["centred_from_world"], strict=True
            )
            miniatures = [
                Miniature(Volume(part.reshape(shape), Grid(tuple(shape), axes)), centring)
                for _, (part, shape, axes, centring) in zip(inputs, placed, strict=True)
            ]
            graph = Graph(
                miniatures,
                manifest["k"],
                Edges(len(inputs), arrays["pairs"], arrays["second_from_first"]),
                Volume(arrays["mean"], Grid(arrays["mean"].shape, arrays["common_from_index"])),
                **{name: arrays[name] for name in PER_EDGE + PER_SCAN},
            )
            return cls(graph, inputs, manifest["sequence"], GraphParameters.from_dict(manifest["parameters"]))
