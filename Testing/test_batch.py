"""The mechanism of batches, on an analysis that takes no time."""

import collections
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import threading
import time

import psutil
import pytest

from arthroquant.errors import InputError
from arthroquant.study import task, workers
from arthroquant.study.batch import run_batch
from arthroquant.study.cohort import Case
from arthroquant.study.inputs import case_content, case_stamp
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.store import case_folder
from Testing.support import ROOT, read_csv
from Testing.toy_analysis import ODD_IDS, Toy, calls, numbered_cases, run_inline, toy_cases, values


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def doubled(count):
    return {f"c{number}": str(2 * number) for number in range(count)}


def test_no_case_stops_the_others(tmp_path):
    cases = toy_cases(tmp_path, {"a": "refuse", "b": "crash", "c": "no number", "d": 4})
    steps = []
    run_batch(Toy(), cases, tmp_path / "out", BatchOptions(workers=2), lambda fraction, step: steps.append(step))
    assert [row["status"] for row in read_csv(tmp_path / "out/status.csv")] == ["refused", "crashed", "failed", "done"]
    assert values(tmp_path) == {"a": "", "b": "", "c": "", "d": "8"}
    assert all(row["reason"] for row in read_csv(tmp_path / "out/scores.csv")[:3])
    assert any(step.startswith("3 of 4 cases, ") and step.endswith(" left") for step in steps)
    for path in filter(os.path.isfile, (tmp_path / "out").rglob("*")):
        assert b"Jane" not in path.read_bytes() and os.fsencode(tmp_path) not in path.read_bytes()


def test_a_hanging_case_is_killed_and_its_worker_replaced(tmp_path):
    first, hanging, last = (
        task.Task(Toy(), case, "", workers.digest(task.settings_of(Toy())), tmp_path / "none")
        for case in toy_cases(tmp_path, {"a": 1, "b": -1, "c": 2})
    )
    processes = workers.Processes(1)
    try:
        outcomes = [
            processes.attempt(each, tmp_path, limit)[0] for each, limit in ((first, 99), (hanging, 0.2), (last, 99))
        ]
    finally:
        processes.close()
    assert [outcome.status for outcome in outcomes] == ["done", "timed out", "done"]
    assert not any(psutil.pid_exists(call.worker) for call in calls(tmp_path))


@pytest.mark.usefixtures("inline")
class TestResuming:
    def test_only_what_changed_is_redone(self, tmp_path):
        cases = numbered_cases(tmp_path, 5)
        run_batch(Toy(), cases, tmp_path / "out")
        (tmp_path / "calls.log").unlink()
        before = cases[0].images["scan"].stat()
        cases[0].images["scan"].write_text("7")
        os.utime(cases[0].images["scan"], ns=(before.st_atime_ns, before.st_mtime_ns))
        cases[1].images["scan"].touch()
        (tmp_path / "out/cases/c2/automatic/value.txt").unlink()
        (tmp_path / "out/cases/c3/automatic/case.json").write_text('{"stat')
        run_batch(Toy(), cases, tmp_path / "out")
        assert sorted(call.file[-1] for call in calls(tmp_path)) == ["0", "2", "3"]
        assert values(tmp_path) == doubled(5) | {"c0": "14"}

    def test_a_copied_study_is_not_redone(self, tmp_path):
        (first := tmp_path / "first").mkdir()
        run_batch(Toy(), numbered_cases(first, 3), first / "out")
        copy = shutil.copytree(first, tmp_path / "copy", copy_function=shutil.copy)
        run_batch(Toy(), numbered_cases(copy, 3), copy / "out")
        assert len(calls(copy)) == 3 and values(copy) == doubled(3)
        assert not any(row["doubts"] for row in read_csv(copy / "out/status.csv"))

    def test_other_parameters_are_refused_or_redo_all(self, tmp_path):
        cases = numbered_cases(tmp_path, 3)
        run_batch(Toy(), cases, tmp_path / "out")
        with pytest.raises(InputError, match=r"factor was 2\.0.*--redo"):
            run_batch(Toy(3.0), cases, tmp_path / "out")
        assert values(tmp_path) == doubled(3)

        def stop(fraction, step):
            if step.startswith("1 of"):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            run_batch(Toy(3.0), cases[::-1], tmp_path / "out", BatchOptions(workers=1, redo=True), stop)
        assert list(values(tmp_path).values()).count("") == 2
        run_batch(Toy(3.0), cases, tmp_path / "out")
        assert values(tmp_path) == {"c0": "0", "c1": "3", "c2": "6"}

    def test_edited_files_are_never_overwritten(self, tmp_path):
        run_batch(Toy(), toy_cases(tmp_path, {"a": 1}), tmp_path / "out")
        (edited := tmp_path / "out/cases/a/automatic/value.txt").write_text("by hand")
        (tmp_path / "out/scores.csv").write_text("my own column")
        run_batch(Toy(), toy_cases(tmp_path, {"a": 1}), tmp_path / "out")
        assert "ignore the edit of value.txt" in read_csv(tmp_path / "out/status.csv")[0]["doubts"]
        assert (tmp_path / "out/edited-1-scores.csv").read_text() == "my own column"
        run_batch(Toy(), toy_cases(tmp_path, {"a": 5}), tmp_path / "out")
        assert edited.read_text() == "by hand" and values(tmp_path) == {"a": ""}
        assert "Move value.txt" in read_csv(tmp_path / "out/status.csv")[0]["reason"]
        edited.rename(tmp_path / "mine.txt")
        run_batch(Toy(), toy_cases(tmp_path, {"a": 5}), tmp_path / "out")
        assert values(tmp_path) == {"a": "10"}

    def test_a_full_disk_stops_the_run_and_spoils_nothing(self, tmp_path, monkeypatch):
        cases = toy_cases(tmp_path, {"c0": 0, "c1": "full", "c2": 2})
        with pytest.raises(OSError, match="make room"):
            run_batch(Toy(), cases, tmp_path / "out", BatchOptions(workers=1))
        assert values(tmp_path)["c1"] == ""
        cases = numbered_cases(tmp_path, 3)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="MB are free"):
            patch.setattr(task, "RESERVE_BYTES", 10**18)
            run_batch(Toy(), cases, tmp_path / "out")
        run_batch(Toy(), cases, tmp_path / "out")
        assert values(tmp_path) == doubled(3)

    def test_odd_ids_stay_inside_and_apart(self, tmp_path):
        run_batch(Toy(), toy_cases(tmp_path, {name: at for at, name in enumerate(ODD_IDS)}), tmp_path / "out")
        assert {path.name for path in tmp_path.iterdir()} == {"scans", "out", "calls.log"}
        folders = [path.name.lower() for path in (tmp_path / "out/cases").iterdir()]
        assert len(set(folders)) == len(ODD_IDS) and not {"con", "nul", "com1"} & set(folders)
        assert values(tmp_path) == {
            ("'=1+1" if name == "=1+1" else name): str(2 * at) for at, name in enumerate(ODD_IDS)
        }

    def test_a_folder_of_other_files_is_left_alone(self, tmp_path):
        with pytest.raises(InputError, match="holds other files"):
            run_batch(Toy(), numbered_cases(tmp_path, 1), tmp_path)
        assert [path.name for path in tmp_path.iterdir()] == ["scans"]


def test_any_id_gets_a_folder_that_windows_takes(tmp_path):
    rng = random.Random(0)
    ids = {"".join(rng.choices("aAcCoOnN1.~ /\\:*é<\n", k=rng.randint(1, 4))) for _ in range(5000)}
    folders = [case_folder(tmp_path, name) for name in ids]
    assert len({folder.name.lower() for folder in folders}) == len(ids)
    for folder in folders:
        assert folder.parent == tmp_path / "cases"
        assert set(folder.name) <= set("aAcCoOnN1~_-se0123456789abcdef") and folder.name.lower() != "con"


@pytest.mark.parametrize("header, line", [("a.nhdr", "data file: b.raw"), ("a.mhd", "ElementDataFile = b.raw")])
def test_the_data_of_a_detached_header_count(tmp_path, header, line):
    (tmp_path / header).write_text(f"first\r\n{line}\r\n")
    case, found = Case("a", {"scan": tmp_path / header}), set()
    for data in ("1", "22"):
        (tmp_path / "b.raw").write_text(data)
        found |= {case_content(case), case_stamp(case)}
    assert len(found) == 4


def test_the_chosen_series_counts(tmp_path):
    (tmp_path / "1.dcm").write_text("slice")
    cases = [Case("a", {"scan": tmp_path / series}) for series in ("#4", "#5")]
    assert len({describe(case) for case in cases for describe in (case_content, case_stamp)}) == 4


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_twenty_kills_end_with_the_scores_of_a_plain_run(tmp_path):
    context, rng, count = multiprocessing.get_context("forkserver"), random.Random(0), 60
    context.set_forkserver_preload(["Testing.toy_analysis", "arthroquant.study.workers"])
    for kill in range(20):
        enough = len(calls(tmp_path)) + rng.randint(1, 6)
        run = context.Process(target=run_inline, args=(tmp_path, count))
        run.start()
        if kill % 3:  # The others are killed while they start.
            wait_for(lambda: len(calls(tmp_path)) >= enough or not run.is_alive())  # noqa: B023
        time.sleep(rng.uniform(0, 0.01 if kill % 3 else 0.1))
        run.kill()
        run.join()
        if (tmp_path / "out/scores.csv").exists():
            assert all(value in ("", doubled(count)[name]) for name, value in values(tmp_path).items())
    assert list(tmp_path.glob("out/cases/*/automatic"))
    run_inline(tmp_path, count)
    assert values(tmp_path) == doubled(count)
    assert not list(tmp_path.glob("out/edited-*"))


def test_a_second_run_is_refused_and_workers_end_with_a_killed_one(tmp_path):
    cases = toy_cases(tmp_path, {"c0": -1})
    code = "import sys; from Testing.toy_analysis import *; f = Path(sys.argv[1]); "
    code += "run_batch(Toy(), toy_cases(f, {'c0': -1}), f / 'out')"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], cwd=ROOT, stderr=subprocess.DEVNULL) as first:
        try:
            wait_for(lambda: calls(tmp_path))
            worker = psutil.Process(calls(tmp_path)[0].worker)
            with pytest.raises(InputError, match="Another run"):
                run_batch(Toy(), cases, tmp_path / "out")
        finally:
            first.kill()
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    run_inline(tmp_path, 1)
    assert values(tmp_path) == doubled(1)


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_scores(tmp_path):
    from distributed import LocalCluster

    def kill_one():
        wait_for(lambda: len(calls(tmp_path)) >= 4)
        psutil.Process(calls(tmp_path)[0].parent).kill()

    killer, cases = threading.Thread(target=kill_one), numbered_cases(tmp_path, 20)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        killer.start()
        run_batch(Toy(pause_s=0.03), cases, tmp_path / "out", BatchOptions(scheduler=cluster.scheduler_address))
        killer.join()
    assert values(tmp_path) == doubled(20)
    parents = collections.Counter(call.parent for call in calls(tmp_path))
    assert len(parents) > 1 and os.getpid() not in parents
