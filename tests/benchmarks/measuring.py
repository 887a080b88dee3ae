"""Timing whole processes, and a real schedd on the same spool."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.pool import Pool
from tests.support.processes import descendants

LIST_ALL = ("-af:j", "Owner", "JobStatus", "Cmd")


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str = ""


def as_installed():
    """With its byte code, and beside no other HTCondor."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["JOBQUEUE_CONFIGS"] = ""


def peak_megabytes(pid):
    with contextlib.suppress(OSError, IndexError):
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
    return 0


def into_page_cache(*directories):
    """A virtual machine may drop idle files from it within minutes, which would slow only the long runs."""
    for path in (path for directory in directories for path in directory.rglob("*") if path.is_file()):
        with path.open("rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere)


def measure(command):
    """Memory is the sum of each process's own peak."""
    peaks, ended = {}, threading.Event()

    def watch_memory():
        while not ended.wait(0.02):
            for pid in (process.pid, *descendants(process.pid)):
                peaks[pid] = max(peaks.get(pid, 0), peak_megabytes(pid))

    with tempfile.TemporaryFile("w+") as out:
        began = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=out, stderr=subprocess.DEVNULL) as process:
            (watcher := threading.Thread(target=watch_memory)).start()
        seconds = time.perf_counter() - began
        ended.set()
        watcher.join()
        assert process.returncode in (0, 1), command
        out.seek(0)
        return Measured(seconds, sum(peaks.values()), out.read())


def schedd_on(spool):
    """From the start of the daemons to their first answer; and `condor_q` of all jobs once they are up."""
    with tempfile.TemporaryDirectory() as home:
        pool = Pool(25, home)
        shutil.copytree(spool, pool.spool)
        began = time.perf_counter()
        pool.start("MAX_JOBS_RUNNING = 0", "SCHEDD_INTERVAL = 300", "PERIODIC_EXPR_INTERVAL = 0", timeout=1800)
        try:
            start = Measured(time.perf_counter() - began, max(map(peak_megabytes, pool.processes())))
            listings = []
            for _ in range(3):
                began = time.perf_counter()
                pool.run("condor_q", "-allusers", *LIST_ALL, check=True, stdout=subprocess.DEVNULL)
                listings.append(time.perf_counter() - began)
            return start, sorted(listings)[1]
        finally:
            pool.crash()
