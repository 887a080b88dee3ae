"""What the gate costs short jobs, and a switchover and the agent beside a large queue. It takes root.

python -m tests.benchmarks.protection [throughput | JOBS]
"""

import os
import shutil
import statistics
import sys
import time
from pathlib import Path

from jobqueue_tools.readiness.in_repository import REPORT_SECONDS
from tests.benchmarks.backups import DELAY, delay_requests_to
from tests.benchmarks.make_spool import make_spool
from tests.benchmarks.measuring import as_installed, peak_megabytes
from tests.support.processes import eventually
from tests.support.protected import protected_site
from tests.support.site import parsed

SLOTS, JOB_SECONDS, WINDOW_SECONDS, QUIET_SECONDS, ROUNDS = 16, 2, 30, 60, 3
OWNERS = 200
INERT = ("MAX_JOBS_RUNNING = 0", "SCHEDD_INTERVAL = 300", "PERIODIC_EXPR_INTERVAL = 0")


def jobs_a_second(site):
    site.wait_for_short_jobs(2 * SLOTS)
    before = site.short("ends").total()
    time.sleep(WINDOW_SECONDS)
    return (site.short("ends").total() - before) / WINDOW_SECONDS


def throughput(storage):
    with protected_site(25, f"NUM_CPUS = {SLOTS}") as (site, add_host):
        home, point = site.manager.home, add_host()
        if storage == "S3":
            (home / "s3").mkdir()
            site.use_s3(home / "s3")
            with site.network.entered(site.manager.namespace):
                port = delay_requests_to(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]), site.address)
            os.environ["AWS_ENDPOINT_URL"] = f"http://{site.address}:{port}"
            site.use_keys(home)
        point.start()
        point.submit_short_jobs(6000, JOB_SECONDS)
        plain, gated = [], []
        for _ in range(ROUNDS):
            plain.append(jobs_a_second(site))
            assert point.protect()["has_gate"]
            gated.append(jobs_a_second(site))
            assert point.jobqueue("protect", "--off").returncode == 0
        assert set(site.short().values()) == {1}
    plain, gated = statistics.median(plain), statistics.median(gated)
    far = f" with {DELAY * 1000:.0f} ms added" * (storage == "S3")
    print(f"{storage}{far}: {gated:.2f} jobs a second, against {plain:.2f} unprotected: {gated / plain:.2f} times.")


def processor_seconds(pid):
    """With those of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def restart_seconds(point):
    began = time.monotonic()
    point.pool.output("condor_off", "-fast", "-schedd")
    eventually(lambda: not point.named("condor_schedd"))
    point.pool.output("condor_on", "-schedd")
    eventually(point.answers, 600)
    return time.monotonic() - began


def doctor_seconds(point):
    began = time.monotonic()
    assert len(parsed(point.jobqueue("doctor", "--json"))["checks"]) > 10
    return time.monotonic() - began


def large_queue(jobs):
    with protected_site(25) as (_, add_host):
        a, b = add_host(*INERT), add_host(*INERT)
        accounts = (f"group{number:02}:x:{5000 + number}:100::/:/bin/sh\n" for number in range(OWNERS))
        (passwd := a.pool.home / "passwd").write_text(Path("/etc/passwd").read_text() + "".join(accounts))
        for point in (a, b):
            point.shell(f"mount --bind {passwd} /etc/passwd")
        shutil.rmtree(a.spool)
        make_spool(a.spool, jobs, owners=OWNERS)
        a.pool.start(*a.knobs, timeout=600)
        restart = statistics.median(restart_seconds(a) for _ in range(ROUNDS))
        b.start()
        a.protect()
        b.protect("--standby")
        time.sleep(QUIET_SECONDS)  # past the agents' first examinations, which are counted apart
        agents = [pid for point in (a, b) for pid in point.named("jobqueue")]
        before = list(map(processor_seconds, agents))
        time.sleep(QUIET_SECONDS)
        shares = [(processor_seconds(pid) - was) / QUIET_SECONDS for pid, was in zip(agents, before, strict=True)]
        examinations = [statistics.median(doctor_seconds(point) for _ in range(ROUNDS)) for point in (a, b)]
        shares = [share + seconds / REPORT_SECONDS for share, seconds in zip(shares, examinations, strict=True)]
        pauses = []
        for _ in range(ROUNDS):
            eventually(b.is_standby, 600)
            done = b.jobqueue("switchover", "--accept-losses", "--json")  # the generated jobs have no claims
            assert parsed(done).get("pause_s"), (done.stdout, done.stderr)
            pauses.append(parsed(done)["pause_s"])
            a, b = b, a
        eventually(b.is_standby, 600)
        agent, (schedd,) = max(map(peak_megabytes, agents)), map(peak_megabytes, a.named("condor_schedd"))
    pause = statistics.median(pauses)
    print(f"With {jobs:,} jobs, a switchover pauses for {pause:.1f} s, and a restart for {restart:.1f} s:")
    print(f"{pause / restart:.2f} times. The agent takes at most {agent:.0f} MB, and the schedd {schedd:.0f} MB.")
    print("`doctor` takes {:.1f} s on the primary, and {:.1f} s on the standby.".format(*examinations))
    print(f"On a quiet queue it takes {shares[0]:.1%} of a core on the primary, and {shares[1]:.1%} on the standby.\n")


if __name__ == "__main__":
    as_installed()
    asked = sys.argv[1] if sys.argv[1:] else None
    for kind in ("folder", "S3") if asked in (None, "throughput") else ():
        throughput(kind)
    if asked != "throughput":
        large_queue(int(asked or 100_000))
