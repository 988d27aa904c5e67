"""An analysis that takes no time, for testing batches. A case is a text file: a number, or a way to go wrong."""

import collections
import csv
import os
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from PIL import Image

from arthroquant.errors import InputError
from arthroquant.imaging.labels import load_labels
from arthroquant.study.analysis import Analysis, Findings
from arthroquant.study.batch import run_batch
from arthroquant.study.cohort import Case
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.report import Report
from arthroquant.study.task import perform
from arthroquant.study.workers import Processes

ODD_IDS = [
    "<script>alert(1)</script>",
    "=1+1",
    "../x",
    '"><img src=x>',
    "CON",
    "nul",
    "com1",
    "p1",
    "P1",
    "007",
    "Zoë",
    "x" * 300,
]
Call = collections.namedtuple("Call", "file worker parent")


@dataclass(frozen=True)
class Toy(Analysis):
    factor: float = 2.0
    pause_s: float = 0.0

    name = "toy"
    can_correct = True
    memory_gb = 0.1

    def settings(self):
        return {"factor": self.factor}

    def analyse(self, case, out):
        path = Path(case.images["scan"])
        text = path.read_text()
        with (path.parent.parent / "calls.log").open("a") as log:
            log.write(f"{path.stem} {os.getpid()} {os.getppid()}\n")
        if text == "refuse":
            raise InputError(f"Cannot read the scan ({path}): {path.name} is odd.")
        if text == "crash":
            os._exit(9)
        if text == "full":
            raise OSError(28, "No space left on device")
        value = self.factor * (float(load_labels(case.labels).array.sum()) if case.labels else float(text))
        with result_folder(out, Run("toy")) as folder:
            (folder / "value.txt").write_text(str(value))
            time.sleep(1000 if value < 0 else self.pause_s)
            report = Report(case.id)
            report.write(folder / "report.html")
        picture = Image.new("L", (300, 200), int(value) % 256)
        doubts = ["It is large."] if value > 1000 else []
        return Findings({"scores": [{"value": value, "reason": ""}]}, {"quality": value}, picture, doubts)


def toy_cases(folder, texts):
    """From {id: text}. Files that hold their text already are left alone."""
    (folder / "scans").mkdir(exist_ok=True)
    cases = []
    for number, (name, text) in enumerate(texts.items()):
        path = folder / "scans" / f"Jane Doe {number}.txt"
        if not path.exists() or path.read_text() != str(text):
            path.write_text(str(text))
        cases.append(Case(name, {"scan": path}))
    return cases


def numbered_cases(folder, count):
    return toy_cases(folder, {f"c{number}": number for number in range(count)})


def calls(folder):
    """Each time that a case was analysed, and by which process."""
    lines = (folder / "calls.log").read_text().splitlines() if (folder / "calls.log").exists() else []
    return [Call(file, int(worker), int(parent)) for file, worker, parent in (line.rsplit(" ", 2) for line in lines)]


def values(folder, table="scores"):
    with (folder / "out" / f"{table}.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["id"]: row.get("value", "") for row in csv.DictReader(file)}


def without_processes():
    """Cases run in the calling process. All that touches the disk is as ever, and nothing has to start."""
    return mock.patch.object(Processes, "_perform", lambda self, task, draft, time_limit_s: perform(task, draft))


def run_inline(folder, count):
    with without_processes():
        run_batch(Toy(pause_s=0.005), numbered_cases(folder, count), folder / "out", BatchOptions(workers=2))
