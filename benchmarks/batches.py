"""`wrist batch` on simulated exams: throughput, memory, and the scores after kills.

python -m benchmarks.batches throughput|memory|kills
"""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from arthroquant.study.tables import write_table
from arthroquant.wrist.atlas import AtlasSet
from benchmarks import data
from benchmarks.timing import timed


def cohort(folder, count, *, with_bones):
    """Five exams, over and over. With their bones given, a case takes a fraction of the time."""
    exams = data.wrists(4, 8)[3:]
    files = {"t1": "t1.nrrd", "post": "post.nrrd"} | ({"labels": "bones.nrrd"} if with_bones else {})
    rows = [
        {"id": f"w{number:03d}"} | {name: str(exams[number % len(exams)] / file) for name, file in files.items()}
        for number in range(count)
    ]
    write_table(rows, folder / "cohort.csv")
    return folder / "cohort.csv"


def start(table, out, *options, threads=2):
    command = [sys.executable, "-m", "arthroquant", "wrist", "batch", table, "--out", out, "--progress=json", *options]
    environment = os.environ | {"ARTHROQUANT_THREADS": str(threads)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True)


def finished_counts(process):
    """The number of finished cases, each time that it grows."""
    for line in process.stdout:
        if (word := json.loads(line)["step"].split()[0]).isdigit():
            yield int(word)
    assert process.wait() == 0


def scores(table, out, *options, threads=2):
    list(finished_counts(start(table, out, *options, threads=threads)))
    assert (out / "status.csv").read_text().count(",done,") == table.read_text().count("\n") - 1
    return (out / "scores.csv").read_bytes()


def throughput(folder, count=20):
    pairs = [(exam / "t1.nrrd", exam / "bones.nrrd") for exam in data.wrists(4, 8)[:3]]
    AtlasSet.from_pairs(pairs, "right").save(folder / "atlas")
    table, atlas = cohort(folder, count, with_bones=False), f"--atlas={folder / 'atlas'}"
    one, one_s = timed(lambda: scores(table, folder / "one", atlas, threads=1))
    two, two_s = timed(scores, table, folder / "two", atlas)
    _, again_s = timed(scores, table, folder / "two", atlas)
    print(f"{count} wrists, 3 atlases. One worker on one thread: {one_s:.1f} s. Two cores: {two_s:.1f} s.")
    print(f"Ratio {one_s / two_s:.2f}. Same scores: {one == two}. Run again, with nothing to do: {again_s:.1f} s.")


def memory(folder, count=201):
    process, samples_mb = start(cohort(folder, count, with_bones=True), folder / "out", threads=1), {}
    for done in finished_counts(process):
        if done in (20, 100, 200):
            parent = psutil.Process(process.pid)
            worker = max(parent.children(), key=lambda child: child.memory_info().rss)
            peak_kb = Path(f"/proc/{worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            samples_mb[done] = worker.pid, int(peak_kb) / 1e3, parent.memory_info().rss / 1e6
    for done, (pid, worker_mb, parent_mb) in samples_mb.items():
        print(
            f"After {done} cases: the peak of worker {pid} is {worker_mb:.0f} MB; its parent holds {parent_mb:.0f} MB."
        )


def kills(folder, count=30):
    from distributed import LocalCluster

    table, rng = cohort(folder, count, with_bones=True), random.Random(0)
    plain, plain_s = timed(scores, table, folder / "plain")
    finished = []
    for number in range(20):
        process = start(table, folder / "killed")
        if number % 4 > 1:  # Half are killed after a first result, and the others from their start on.
            list(itertools.islice(finished_counts(process), 2))
        time.sleep(rng.uniform(0, 2 * plain_s / count))
        with contextlib.suppress(ProcessLookupError):  # In turn, the parent alone and all its processes.
            (os.killpg if number % 2 else os.kill)(process.pid, signal.SIGKILL)
        process.wait()
        finished.append(len(list(folder.glob("killed/cases/*/automatic"))))
    print(f"Cases finished at each kill: {finished}. Same scores: {scores(table, folder / 'killed') == plain}")

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        for done in finished_counts(start(table, folder / "dask", f"--scheduler={cluster.scheduler_address}")):
            if done == 5:
                os.kill(cluster.workers[0].pid, signal.SIGKILL)
    print(f"Dask, with one of two workers killed. Same scores: {(folder / 'dask/scores.csv').read_bytes() == plain}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"throughput": throughput, "memory": memory, "kills": kills}[sys.argv[1]](Path(scratch))
