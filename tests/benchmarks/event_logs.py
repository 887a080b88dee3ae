"""How fast a takeover reads users' event logs, beside the bindings' own reader.

python -m tests.benchmarks.event_logs [JOBS]
"""

import getpass
import statistics
import sys
import tempfile
import time
from pathlib import Path

import htcondor2

from jobqueue_tools.users_files.event_logs import read_event_logs

ROUNDS = 5
USAGE = "".join(
    f"\t\tUsr 0 00:00:01, Sys 0 00:00:00  -  {span} {place} Usage\n"
    for span in ("Run", "Total")
    for place in ("Remote", "Local")
)
BYTES = "".join(f"\t512  -  {span} Bytes {way} By Job\n" for span in ("Run", "Total") for way in ("Sent", "Received"))
RESOURCES = """\tPartitionable Resources :    Usage  Request Allocated
\t   Cpus                 :        0        1         1
\t   Disk (KB)            :       36     1024   1048576
\t   Memory (MB)          :        1       32       128
"""
ADDRESS = "<10.0.0.1:9618?addrs=10.0.0.1-9618&alias=ap1.example.org&noUDP&sock=schedd_1_a>"
LIFE = [
    ("000", f"Job submitted from host: {ADDRESS}\n"),
    ("040", f"Started transferring input files\n\tTransferring to host: {ADDRESS}\n"),
    ("040", "Finished transferring input files\n"),
    ("001", f"Job executing on host: {ADDRESS}\n\tSlotName: slot1_1@node1.example.org\n"),
    ("006", "Image size of job updated: 1\n\t1  -  MemoryUsage of job (MB)\n\t900  -  ResidentSetSize of job (KB)\n"),
    ("040", "Started transferring output files\n"),
    ("040", "Finished transferring output files\n"),
    ("005", f"Job terminated.\n\t(1) Normal termination (return value 0)\n{USAGE}{BYTES}{RESOURCES}"),
]


def main(path, jobs):
    with path.open("w") as log:
        for job in range(jobs):
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(1_798_000_000 + job))
            log.writelines(f"{number} (001.{job:03}.000) {when} {text}...\n" for number, text in LIFE)

    def ours():
        (read,) = read_event_logs({str(path): getpass.getuser()}).values()
        return sum(seen.has_ended for seen in read.jobs.values())

    def theirs():
        events = htcondor2.JobEventLog(str(path)).events(0)
        return sum(event.type == htcondor2.JobEventType.JOB_TERMINATED for event in events)

    times, megabytes = {ours: [], theirs: []}, path.stat().st_size / 1e6
    for _ in range(ROUNDS):
        for read, seconds in times.items():
            began = time.perf_counter()
            assert read() == jobs
            seconds.append(time.perf_counter() - began)
    speeds = [megabytes / statistics.median(seconds) for seconds in times.values()]
    print(
        f"A log of {megabytes:.0f} MB is read at {speeds[0]:.0f} MB a second, and by the bindings at {speeds[1]:.0f}.\n"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        main(Path(folder, "events.log"), int(sys.argv[1]) if sys.argv[1:] else 30_000)
