"""Each offline edit, on each kind of job, against HTCondor's own tool on that job's twin."""

import json

import pytest

from tests.support import cli
from tests.support.cli import run
from tests.support.pool import INERT, WITH_SLOTS
from tests.support.processes import eventually

GRID = "universe = grid\ngrid_resource = condor ce@example.org 127.0.0.1:9\n"
# A submit description, and what a grid manager or a job router would then have set.
KINDS = {
    "plain": ("queue", []),
    "local": ("universe = local\nqueue", []),
    "scheduler": ("universe = scheduler\nqueue", []),
    "deferred": ("deferral_time = 4000000000\nqueue", []),
    "kept": ("leave_in_queue = true\nqueue", []),
    "parallel": ("universe = parallel\nmachine_count = 1\nqueue 2", []),
    "grid, not yet submitted": (GRID + "queue", []),
    "grid": (
        GRID + "queue",
        ['GridJobId="condor ce@example.org 127.0.0.1:9 6.0"', 'Managed="External"', "JobStatus=2"],
    ),
    "routed": ("queue", ['Managed="External"', 'ManagedManager="router"', 'RoutedToJobId="77.0"', "JobStatus=2"]),
    "spooled": ("queue", []),
    "removed on release": ("queue", ["JobStatusOnRelease=3"]),
}
# These tell the twins apart, or tell when and by whom something was done.
OWN = {"clusterid", "globaljobid", "qdate", "enteredcurrentstatus", "servertime", "autoclusterid", "autoclusterattrs"}
OWN |= {"iwd", "stageinstart", "stageinfinish"}
REASONS = {f"{last}{name}reason" for last in ("", "last") for name in ("hold", "release", "remove")}
# A schedd notes with these that it has written the job's event log and cleaned up, which an offline edit does not do.
AFTERWARDS = {"jobfinishedhookdone", "jobaborteventlogged"}


def comparable(ad):
    return {
        name.lower(): True if name.lower() in REASONS else value
        for name, value in ad.items()
        if name.lower() not in OWN | AFTERWARDS and value is not None
    }


def fate(pool, cluster):
    """The ads of a cluster in the queue, and of its first job in the history file."""
    history = pool.spool / "history"
    gone = pool.output("condor_history", "-file", history, "-json", f"{cluster}.0") if history.exists() else ""
    ads = {f"queued {ad['ProcId']}": ad for ad in pool.ads(str(cluster)).values()}
    ads |= {f"history {number}": ad for number, ad in enumerate(json.loads(gone or "[]"))}
    return {(place, name): value for place, ad in ads.items() for name, value in comparable(ad).items()}


def differences(ours, theirs):
    return {
        key: (ours.get(key), theirs.get(key)) for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key)
    }


@pytest.mark.parametrize("steps", [["hold", "release", "hold", "rm"], ["rm"]], ids=" ".join)
def test_jobs_that_wait_or_run_elsewhere(pool, steps):
    pool.start(*INERT)
    twins = {
        kind: [
            pool.submit(f"executable = /bin/sleep\narguments = 600\n{description}\n", *["-spool"] * (kind == "spooled"))
            for _ in range(2)
        ]
        for kind, (description, _) in KINDS.items()
    }
    eventually(lambda: not pool.ads("-constraint", "JobStatus == 5"))
    pool.stop()
    for kind, (_, settings) in KINDS.items():
        if settings:
            run("edit", pool.spool, *twins[kind], *(f"--set={setting}" for setting in settings))
    is_gone = set()
    for step in steps:
        kinds = [kind for kind in KINDS if kind not in is_gone]
        run(step, pool.spool, *(f"{twins[kind][0]}.0" for kind in kinds))
        pool.start(*INERT, "PERIODIC_EXPR_INTERVAL = 1").output(
            f"condor_{step}", *(f"{twins[kind][1]}.0" for kind in kinds)
        )
        is_gone |= {kind for kind in kinds if not cli.ads(pool.spool, twins[kind][0])}
        for kind in is_gone:
            eventually(lambda kind=kind: not pool.ads(str(twins[kind][1])), patience=60)
        differing = {kind: found for kind in kinds if (found := differences(*(fate(pool, one) for one in twins[kind])))}
        assert differing == {}, step
        pool.stop()


@pytest.mark.parametrize("step", ["hold", "rm"])
@pytest.mark.parametrize("universe", ["vanilla", "local"])
def test_jobs_that_run(pool, step, universe):
    """A real one also gets the starter's last report, so only what the schedd decides is compared."""
    decided = "JobStatus LastJobStatus HoldReasonCode HoldReasonSubCode NumHolds NumHoldsByReason CurrentHosts MaxHosts"
    decided += " RemoteHost ClaimId ShadowBday"
    pool.start(WITH_SLOTS, "USE_PROCD = true", "SHADOW_QUEUE_UPDATE_INTERVAL = 1")
    pool.submit(f"executable = /bin/sleep\narguments = 600\nuniverse = {universe}\nleave_in_queue = true\nqueue 2\n")
    eventually(lambda: [ad.get("JobStatus") == 2 for ad in cli.ads(pool.spool).values()] == [True, True])
    pool.output(f"condor_{step}", "1.1")
    eventually(
        lambda: not cli.ads(pool.spool)["1.1"].get("CurrentHosts") and "ShadowBday" not in cli.ads(pool.spool)["1.1"]
    )
    pool.crash()
    run(step, pool.spool, "1.0", "--assume-stopped")
    listed = pool.start(*INERT).ads()
    ours, theirs = listed["1.0"], listed["1.1"]
    names = decided.split()
    assert {name: ours.get(name) for name in names} == {name: theirs.get(name) for name in names}


def test_a_factory(pool):
    def pauses():
        listed = pool.output("condor_q", "-allusers", "-factory", "-af", "ClusterId", "JobMaterializePaused ?: 0")
        return [line.split()[1] for line in sorted(listed.splitlines())]

    quiet = ("DAEMON_LIST = MASTER SCHEDD", "PERIODIC_EXPR_INTERVAL = 1")
    pool.start(*quiet)
    pool.write("factory.sub", "executable = /bin/true\nmax_materialize = 2\nqueue 9\n")
    for _ in range(2):
        pool.output("condor_submit", "factory.sub")
    eventually(lambda: len(pool.ids()) == 4)
    for step, expected in (("hold", ["1", "1"]), ("release", ["0", "0"]), ("rm", [])):
        pool.stop()
        run(step, pool.spool, "1")
        pool.start(*quiet).output(f"condor_{step}", "2")
        eventually(lambda expected=expected: pauses() == expected, patience=60)
        assert [ad["JobStatus"] for ad in pool.ads("1").values()] == [ad["JobStatus"] for ad in pool.ads("2").values()]
    assert pool.ids() == []
