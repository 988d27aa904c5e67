"""Long work in a child process. It needs no Qt and no thread: a thread starves while Slicer's event loop idles."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike, write_volume
from arthroquant.imaging.labels import LabelMap, write_labels
from arthroquant.imaging.volume import Volume
from arthroquant.parameters import Parameters
from arthroquant.progress import Progress, silent
from arthroquant.scene.nodes import all_or_nothing

PACKAGE_PARENT = Path(__file__).resolve().parents[2]
BAD_INPUT = 2
GRACE_S = 0.5  # For a cancelled child to clear its drafts.


class JobFailed(RuntimeError):
    """The child process crashed, or was cancelled."""


class Command:
    """A command line, and a private folder for the files that it exchanges with Slicer."""

    def __init__(self, *words: str) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="arthroquant-", ignore_cleanup_errors=True)
        self.folder = Path(self._folder.name)
        self.words = [sys.executable, "-m", "arthroquant", *words, "--progress=json"]

    def add(self, *words: str | Path) -> None:
        self.words += map(str, words)

    def option(self, name: str, value: object) -> None:
        """Nothing is added for None or an empty text."""
        if value is not None and value != "":
            self.add(f"--{name}={value}")

    def parameters(self, parameters: Parameters | None) -> None:
        if parameters is not None:
            (self.folder / "parameters.json").write_text(json.dumps(parameters.to_dict()))
            self.option("params", self.folder / "parameters.json")

    def options(self, record: Parameters | None) -> None:
        """A second record, beside that of `parameters`."""
        for name, value in (record.to_dict() if record else {}).items():
            if isinstance(value, bool):
                self.add(f"--{'' if value else 'no-'}{name.replace('_', '-')}")
            else:
                self.option(name.replace("_", "-"), value)

    def stage(self, name: str, volume: Volume) -> Path:
        """Write an input for the child."""
        if isinstance(volume, LabelMap):
            write_labels(volume, path := self.folder / f"{name}.seg.nrrd")
        else:
            write_volume(volume, path := self.folder / f"{name}.nrrd", compress=False)
        return path

    def out(self, kept: PathLike | None, name: str = "result") -> Path:
        """Where the result goes: to `kept`, or to a place that lasts until it has been loaded."""
        path = absolute(kept) if kept else self.folder / name
        self.option("out", path)
        return path

    def clean(self) -> None:
        self._folder.cleanup()


def absolute(path: PathLike) -> Path:
    """The child has another working directory."""
    return Path(path).expanduser().absolute()


class Job[Outcome]:
    """A running command. The scene changes only in `result`, after the child has succeeded."""

    def __init__(self, command: Command, load: Callable[[], Outcome]) -> None:
        self._command, self._load = command, load
        self._output, self._errors = command.folder / "progress.jsonl", command.folder / "errors.txt"
        self._read_bytes = 0
        self.fraction, self.step, self.cancelled = 0.0, "Starting", False
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            # With -m, Python looks in the working directory first, whatever Slicer's launcher does to PYTHONPATH.
            self.process = subprocess.Popen(
                command.words,
                cwd=PACKAGE_PARENT,
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    def running(self) -> bool:
        """Update `fraction` and `step`, without waiting."""
        if self.cancelled:
            return False
        is_running = self.process.poll() is None
        with self._output.open("rb") as output:
            output.seek(self._read_bytes)
            lines = output.read().split(b"\n")[:-1]
        self._read_bytes += sum(len(line) + 1 for line in lines)
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError):  # Libraries print other things.
                report = json.loads(line)
                self.fraction, self.step = report["fraction"], report["step"]
        return is_running

    def result(self, progress: Progress = silent) -> Outcome:
        """Wait for the child, and load what it wrote. Bad input raises `InputError`, and a crash `JobFailed`."""
        try:
            while self.running():
                progress(self.fraction, self.step)
                time.sleep(0.02)
            if self.cancelled:
                raise JobFailed("Cancelled.")
            if status := self.process.returncode:
                errors = self._errors.read_text("utf-8", "replace").strip()
                if status == BAD_INPUT:
                    raise InputError(errors.rpartition("arthroquant: ")[2])
                failure = JobFailed(f"The analysis stopped with status {status}. {errors.rpartition(chr(10))[2]}")
                failure.add_note(errors)
                raise failure
            with all_or_nothing():
                return self._load()
        finally:
            self.cancel()

    def cancel(self) -> None:
        """End the child and everything that it started, and delete the exchanged files."""
        if not self.cancelled:
            self.cancelled = True
            _end_tree(self.process)
            self._command.clean()


def _end_tree(process: "subprocess.Popen[bytes]") -> None:
    # PythonSlicer is a launcher, so even one analysis is two processes.
    if sys.platform == "win32":
        if process.poll() is None:
            words = ["taskkill", "/T", "/F", "/PID", str(process.pid)]
            subprocess.run(words, capture_output=True, check=False, creationflags=subprocess.CREATE_NO_WINDOW)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # The group has ended.
            os.killpg(process.pid, signal.SIGTERM)
            deadline = time.monotonic() + GRACE_S
            while time.monotonic() < deadline:
                process.poll()
                os.killpg(process.pid, 0)
                time.sleep(0.01)
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def blocking[**Arguments, Outcome](start: Callable[Arguments, Job[Outcome]]) -> Callable[Arguments, Outcome]:
    """The call for scripts: start the job, and wait for its result."""

    @functools.wraps(start)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Outcome:
        return start(*arguments, **options).result()

    return run
