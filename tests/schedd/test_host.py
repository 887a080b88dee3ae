"""Verdicts on a whole host, held against a ledger in which the jobs write each start."""

import json
import os
import re
import shutil
import subprocess

import pytest

from jobqueue.spool import host
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.load import STAYS_IDLE
from tests.support.pool import INERT, WITH_SLOTS
from tests.support.processes import eventually
from tests.support.spools import CLEAN, spool_with

QUICK = ("USE_PROCD = true", "STARTER_INITIAL_UPDATE_INTERVAL = 1", "RECONNECT_BACKOFF_CEILING = 1")
SECOND = (
    "SCHEDD2 = $(SCHEDD)",
    "SCHEDD2_ARGS = -f -local-name SCHEDD2",
    "DC_DAEMON_LIST = +SCHEDD2",
    "SCHEDD2.SCHEDD_NAME = two@example.org",
    "SCHEDD2.SPOOL = $(LOCAL_DIR)/spool2",
    "SCHEDD2.SCHEDD_LOG = $(LOG)/SchedLog2",
    "SCHEDD2.JOB_QUEUE_LOG = $(LOCAL_DIR)/fast/queue.log",
    "SCHEDD2.SCHEDD_ADDRESS_FILE = $(LOCAL_DIR)/spool2/.schedd_address",
)


@pytest.fixture
def ledger(pool, monkeypatch):
    """Gives the starts so far. A job runs until there is a file `go`."""
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
    starts = pool.work / "starts"
    pool.write("starts", "")
    noting = f"echo $$ >> {pool.work}/pids\necho $1 >> {starts}"
    pool.write("job.sh", f"#!/bin/sh\n{noting}\nwhile [ ! -e {pool.work}/go ]; do sleep 0.2; done\n")
    return lambda: sorted(starts.read_text().split())


def job(name, extra=""):
    return f"executable = job.sh\narguments = {name}\n{extra}\nqueue\n"


def restart(pool, *daemons):
    master_log = pool.home / "log/MasterLog"
    for daemon in daemons:
        pool.output("condor_off", "-fast", "-daemon", daemon)
        eventually(lambda daemon=daemon: re.search(f"The {daemon} .* exited", master_log.read_text()))
    for daemon in daemons:
        pool.output("condor_on", "-daemon", daemon)


def verdict(*options):
    return document("shutdown-check", *options, code=None)


def test_two_schedds_of_which_one_has_its_log_elsewhere(pool, ledger, monkeypatch):
    pool.run("mkdir", pool.home / "spool2", pool.home / "fast", check=True)
    pool.start(f"{WITH_SLOTS} SCHEDD2", *SECOND, *QUICK)
    eventually(lambda: "two@" in pool.output("condor_status", "-schedd", "-af", "Name"))
    assert verdict("--require-empty")["reason"] == "all 2 schedds are safe"
    for name, extra in (("leased", ""), ("local", "universe = local")):
        pool.submit(job(name, extra), "-name", "two@example.org")
    eventually(lambda: ledger() == ["leased", "local"])
    report = eventually(lambda: (found := verdict("--downtime", "10m", "--schedd-only"))["survive"] and found)
    assert [(one["verdict"], one["log"]) for one in report["schedds"]] == [
        ("safe", str(pool.log)),
        ("unsafe", str(pool.home / "fast/queue.log")),
    ]
    assert (report["verdict"], report["survive"], [risk["job"] for risk in report["at_risk"]]) == (
        "unsafe",
        ["1.0"],
        ["2.0"],
    )
    assert verdict(pool.home / "spool2", "--require-empty")["totals"]["running"] == 2

    with monkeypatch.context() as unlisted:  # as on a host where only the running master leads to its configuration
        unlisted.delenv("JOBQUEUE_CONFIGS")
        assert verdict(pool.home / "spool2")["totals"]["running"] == 2
        found = {one.spool.log for one in host.survey().in_use()}
        assert {pool.log, pool.home / "fast/queue.log"} <= found

    restart(pool, "SCHEDD", "SCHEDD2")
    eventually(lambda: "Reconnect SUCCESS" in (pool.home / "log/ShadowLog").read_text())
    eventually(lambda: ledger() == ["leased", "local", "local"])
    assert refusal("hold", "--schedd", "two", "1.0", "--assume-stopped")["code"] == "schedd-running"
    pool.output("condor_off", "-fast", "-daemon", "SCHEDD2")
    eventually(lambda: refusal("hold", pool.home / "spool2", "1.0", "--assume-stopped")["code"] == "master-running")


def test_a_running_parallel_job_is_at_risk(pool, ledger):
    """Its nodes all reconnect after some restarts and not after others, so a restart cannot be the judge here."""
    dedicated = ('DedicatedScheduler = "DedicatedScheduler@ap1@example.org"', "STARTD_ATTRS = DedicatedScheduler")
    pool.start(WITH_SLOTS, *dedicated, *QUICK)
    pool.submit(job("node", "universe = parallel\nmachine_count = 2"))
    eventually(lambda: ledger() == ["node", "node"] and cli.ads(pool.spool)["1.0"].get("LastJobLeaseRenewal"))
    assert [risk["job"] for risk in verdict("--downtime", "2m")["at_risk"]] == ["1.0"]


def test_a_job_router(pool, ledger):
    router = (
        "JOB_ROUTER_POLLING_PERIOD = 1",
        "JOB_ROUTER_USE_DEPRECATED_ROUTER_ENTRIES = false",
        "JOB_ROUTER_ROUTE_NAMES = here",
        "JOB_ROUTER_ROUTE_here @=end\nUNIVERSE vanilla\nREQUIREMENTS WantRoute is true\n"
        "SET WantRoute false\nSET Requirements true\n@end",
    )
    pool.start(f"{WITH_SLOTS} JOB_ROUTER", *router, *QUICK)
    pool.submit(job("routed", "+WantRoute = true\nrequirements = false"))
    report = eventually(lambda: len((found := verdict("--downtime", "10m", "--schedd-only"))["survive"]) == 2 and found)
    assert (report["verdict"], cli.ads(pool.spool)["1.0"]["Managed"]) == ("safe", "External")
    assert [risk["job"] for risk in verdict()["at_risk"]] == ["2.0"]
    restart(pool, "JOB_ROUTER", "SCHEDD")
    eventually(lambda: "Reconnect SUCCESS" in (pool.home / "log/ShadowLog").read_text())
    pool.write("go", "")
    eventually(lambda: "1.0" in pool.completed())
    assert ledger() == ["routed"]


HARMS = {
    "an empty line between two ads": (rb"101 02.-1", rb"\n\g<0>"),
    "an empty line inside a job's ad": (rb"103 2.1 ProcId", rb"\n\g<0>"),
    "an empty line inside a cluster's ad": (rb"(101 02.-1.*\n)", rb"\1\n"),
    "a bad line": (rb"101 02.-1.*\n", rb"\g<0>x"),
    "a bad ad": (rb"103 02.-1 ClusterId 2", rb"103 02.-1 ClusterId 9"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_the_jobs_that_a_start_dropped_come_back_by_the_advice_and_run_once(pool, ledger, tmp_path, harm):
    pool.write("go", "")
    pool.start(*INERT)
    for _ in range(3):
        pool.submit("executable = job.sh\narguments = $(Cluster).$(Process)\nhold = true\nqueue 2\n")
    everyone = pool.ids()
    pool.stop()
    run("compact", pool.spool, "--keep", "0")
    pool.log.write_bytes(re.sub(*HARMS[harm], pool.log.read_bytes(), count=1))
    lost = sorted({*everyone} - {*pool.start(*INERT).ids()})
    assert lost
    (finding,) = eventually(lambda: [one for one in document("check", code=None)["findings"] if one["jobs"] == lost])
    assert (finding["code"], verdict()["verdict"]) == ("dropped-at-start", "unsafe")

    save, _, bring_back = finding["fix"].partition("; only then stop the schedd, and run: jobqueue")
    shell = {
        "shell": True,
        "check": True,
        "env": os.environ | {"HOME": str(tmp_path)},
        "capture_output": True,
        "text": True,
    }
    subprocess.run(save, **shell)
    pool.stop()
    if "jobqueue repair" in subprocess.run(cli.JOBQUEUE + bring_back, **shell).stderr:
        run("repair", pool.spool, code=1)
    pool.start(WITH_SLOTS).output("condor_release", "-all")
    eventually(lambda: pool.completed() == sorted(everyone))
    assert ledger() == sorted(everyone)


def test_a_configuration_that_changes_under_a_running_schedd(pool, ledger):
    pool.start()
    shutil.copy(pool.log, stale := pool.home / "stale.log")
    pool.submit(STAYS_IDLE.format(1))
    config = (pool.home / "config").read_text()
    (pool.home / "config").write_text(f"{config}JOB_QUEUE_LOG = {stale}\n")
    for source in ([], [pool.spool], ["--schedd", "ap1"], [pool.spool, "--log", pool.log]):
        report = verdict(*source)
        assert (report["verdict"], report["totals"]["idle"], "now names" in report["reason"]) == ("unknown", 1, True)
    assert verdict(pool.spool, "--log", stale)["verdict"] == "unknown"
    (pool.home / "config").write_text(f"{config}if this is broken\n")
    assert refusal("compact", pool.spool, "--log", stale, "--assume-stopped")["code"] == "schedd-running"


def test_numbers_that_wrap(pool, monkeypatch):
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
    knobs = (*INERT, "SCHEDD_CLUSTER_MAXIMUM_VALUE = 3")
    pool.start(*knobs)
    assert [pool.submit(STAYS_IDLE.format(1)) for _ in range(3)] == [1, 2, 3]
    pool.output("condor_rm", "1", "2")
    eventually(lambda: pool.ids() == ["3.0"])
    pool.stop()
    assert (document("check")["findings"], document("repair", pool.spool)["changed"]) == ([], False)
    (pool.work / "ads").write_text(f'Owner = "{pool.user.pw_name}"\nCmd = "/bin/true"\n')
    assert document("submit", pool.spool, "--ads", pool.work / "ads")["jobs"] == ["1.0"]
    assert pool.start(*knobs).submit(STAYS_IDLE.format(1)) == 2


def test_check_names_what_preen_deletes(pool, monkeypatch):
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
    pool.start(*INERT, "VALID_SPOOL_FILES = keep*", "HISTORY = $(SPOOL)/done")
    names = ["keep.me", "done.1", "history.1", "my_history", "a.ccb_reconnect", "job_queue.log.x", "7", ".schedd_x"]
    pool.run("touch", *(pool.spool / name for name in names), check=True)
    (finding,) = document("check")["findings"]
    pool.run("condor_preen", "-remove", capture_output=True)
    deleted = sorted(name for name in names if not (pool.spool / name).exists())
    assert f"would delete {', '.join(deleted)}, unless" in finding["message"]


@pytest.mark.parametrize("form", ["-long", "-json", "-xml"])
def test_finished_jobs_that_are_submitted_again_really_run(pool, ledger, monkeypatch, form):
    pool.write("go", "")
    pool.start(WITH_SLOTS)
    pool.submit(job("again"))
    eventually(lambda: pool.completed() == ["1.0"])
    (pool.work / "ads").write_text(pool.output("condor_history", form))
    pool.stop()
    shutil.rmtree(pool.spool)
    monkeypatch.setenv("JOBQUEUE_CONFIGS", "")
    assert "ExitCode" in document("submit", pool.spool, "--ads", pool.work / "ads")["dropped_attributes"]
    (pool.work / "bare").write_text(
        json.dumps({"Owner": pool.user.pw_name, "Cmd": f"{pool.work}/job.sh", "Args": "bare", "Iwd": str(pool.work)})
    )
    run("submit", pool.spool, "--ads", pool.work / "bare")
    pool.start(WITH_SLOTS)
    eventually(lambda: pool.completed() == ["1.0", "2.0"])
    assert ledger() == ["again", "again", "bare"]


def test_how_deep_a_value_may_be(pool, tmp_path):
    log = CLEAN + b"105 \n103 1.0 Deep " + b"ifThenElse(A, 1, " * 200 + b"2" + b")" * 200 + b"\n106 \n"
    (finding,) = document("check", spool_with(tmp_path, log))["findings"]
    assert (finding["code"], pool.jobs_on(log) is None) == ("deep-value", pool.version == 25)
