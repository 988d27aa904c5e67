"""The child process."""

import os
import sys
import time

import pytest

from arthroquant.errors import InputError
from arthroquant.scene.job import Command, Job, JobFailed

STUBBORN = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
print("a library's chatter", 7, '{"fraction": 0.5, "step": "%d"}' % child.pid, '{"fraction": 0.9', sep="\\n", end="")
sys.stdout.flush()
time.sleep(60)
"""


def python(code):
    command = Command()
    command.words = [sys.executable, "-c", code]
    return command


def is_alive(process_id):
    return os.popen(f"ps -o stat= -p {process_id}").read().strip()[:1] not in ("", "Z")


@pytest.mark.skipif(sys.platform == "win32", reason="asks ps")
def test_progress_is_read_while_it_runs_and_cancel_ends_the_whole_tree():
    job = Job(command := python(STUBBORN), pytest.fail)
    while job.running() and not job.fraction:
        time.sleep(0.01)
    assert job.fraction == 0.5
    assert is_alive(job.step)
    job.cancel()
    assert job.process.poll() is not None
    assert not is_alive(job.step)
    assert not command.folder.exists()
    with pytest.raises(JobFailed, match="Cancelled"):
        job.result()


def test_a_crash_names_its_cause_and_bad_input_its_message():
    with pytest.raises(JobFailed, match=r"status 1\. MemoryError: full"):
        Job(python("raise MemoryError('full')"), pytest.fail).result()
    command = Command("register", "missing é.nrrd", "other.nrrd")
    command.out(None, "transform.tfm")
    with pytest.raises(InputError, match=r"^Cannot read the fixed scan \(missing é.nrrd\)"):
        Job(command, pytest.fail).result()
