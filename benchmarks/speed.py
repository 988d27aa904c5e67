"""Every feature through Python, the command line and Slicer's logic, from files to files, beside the fastest peer."""

import argparse
import functools
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import slicer

from benchmarks import peers, speed_knee, speed_wrist
from benchmarks.timing import timed
from Testing.slicer_tests import core

ENOUGH_S, MOST_RUNS = 8, 3
# A small process starts the command, since a child's peak memory begins at its parent's.
METER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"""


def median(measure):
    """Of three runs, or of fewer if they are long."""
    start, runs = time.perf_counter(), []
    while len(runs) < MOST_RUNS and time.perf_counter() - start < ENOUGH_S:
        runs.append(measure())
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def command(words):
    """Its seconds, and the peak of its largest process in GB."""
    line = [sys.executable, "-c", METER, sys.executable, "-m", "arthroquant", *map(str, words)]
    return [float(word) for word in subprocess.check_output(line).split()]


def print_row(feature, folders):
    def seconds(work):
        return work and median(lambda: timed(work, next(folders))[1:])[0]

    def words():
        return [*feature.words, "--out", next(folders).with_suffix(feature.suffix)]

    python = seconds(feature.python)
    line, memory_gb = median(lambda: command(words())) if feature.words else (None, None)
    logic, peer = seconds(feature.logic), feature.peer and median(lambda: [feature.peer()])[0]
    cells = (python, line, logic, memory_gb, peer, peer and python and peer / python, peer and peer / line)
    print(f"| {feature.name} | {' | '.join(f'{cell:.2f}' if cell else '' for cell in cells)} |", flush=True)


def main():
    parts = {"wrist": speed_wrist.features, "knee": speed_knee.features, "cohort": speed_knee.of_cohort}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sizes", nargs="+", choices=["usual", "large"], default=["usual", "large"])
    parser.add_argument("--named", default="", metavar="TEXT", help="only the features with this in their name")
    parser.add_argument("--seed", type=int, default=4, help="of the simulated scans; 1 to 3 served development")
    parser.add_argument("--copies", type=int, default=3, help="of each knee in the large cohort")
    parser.add_argument("--pymskt", metavar="PYTHON", help="the interpreter of an environment that has mskt")
    options = parser.parse_args()
    print(f"--help: {median(functools.partial(command, ['--help']))[0]:.2f} s")
    peers.greedy_process()
    with tempfile.TemporaryDirectory() as temporary:
        core.add_module_paths()
        core.start_scene(scratch := Path(temporary))
        folders = (scratch / f"result{number}" for number in itertools.count())
        for size, part in itertools.product(options.sizes, options.only):
            print(f"\n| {part}, {size} | Python | Command | Logic | GB | Peer | Over Python | Over command |")
            print("|" + "---|" * 8)
            (inputs := next(folders)).mkdir()
            for feature in parts[part](options, size == "large", inputs):
                if options.named in feature.name:
                    print_row(feature, folders)
            slicer.mrmlScene.Clear(0)


if __name__ == "__main__":
    main()
