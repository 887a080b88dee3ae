"""May this job start from this copy? Each row has one job, the evidence, and what becomes of the job."""

import pytest

from jobqueue.classad import values
from jobqueue.log import records
from jobqueue.model import codes
from jobqueue.model.state import State
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.daemons.witnesses import Slot
from jobqueue_tools.readiness.takeover import forecast_of
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.evidence import Evidence, Purpose, Since
from jobqueue_tools.safety.outcomes import Rules, judge
from jobqueue_tools.users_files.event_logs import EventLog, Seen

SUBMITTED, COPIED, NOW = 1_000_000, 1_001_000, 1_002_000
KEY, LOG, NAME = b"1.0", "/home/job.log", "ap1#1.0#1000000"
IDLE = {"JobStatus": codes.IDLE, "JobUniverse": codes.VANILLA, "Iwd": "/home", "UserLog": LOG, "GlobalJobId": NAME}
IDLE |= {"QDate": SUBMITTED, "EnteredCurrentStatus": SUBMITTED}
HELD_BY_ITS_OWNER = IDLE | {"JobStatus": codes.HELD, "HoldReasonCode": codes.HOLD_BY_USER}
HELD_BY_A_FAILURE = IDLE | {"JobStatus": codes.HELD, "HoldReasonCode": 13}
RUNNING = IDLE | {"JobStatus": codes.RUNNING, "RemoteHost": "slot1@node1", "JobCurrentStartDate": SUBMITTED + 10}
RUNNING |= {"JobLeaseDuration": 2400, "LastJobLeaseRenewal": COPIED, "StartdIpAddr": "<127.0.0.1:1>", "ClaimId": "c"}
RUNNING |= {"NumJobStarts": 1, "JobRunCount": 1}
WITHOUT_LEASE = RUNNING | {"JobLeaseDuration": 0}
PARALLEL = RUNNING | {"JobUniverse": codes.PARALLEL}
AT_A_GRID_SITE = IDLE | {"JobUniverse": codes.GRID, "GridJobId": "batch slurm 7"}
RESTORE = Rules(Purpose.RESTORE)
DROPPING = RESTORE._replace(keeps_claims=False)


def logged(last, *, whole=True, hours=0, **more):
    seen = Seen(last, COPIED + 100 + 3600 * hours, **{"submitted": SUBMITTED + 3600 * hours} | more)
    return {"logs": {LOG: EventLog({KEY: seen}, whole)}}


def on(slot):
    return {"slots": [Slot(f"slot1@{slot}", slot, NAME)]}


def copy_with(job):
    state, changes = State(), {name: values.encode(value) for name, value in job.items()}
    state.apply(records.joined([records.create(KEY), records.changes(KEY, changes)]))
    return CopiedJobs(state)


def outcome(job, since, evidence, rules):
    found = judge(copy_with(job), Evidence(since, COPIED, NOW, **evidence), rules)
    if KEY in found.all_held:
        return f"held: {found.held[KEY].why if KEY in found.held else 'missing-files'}"
    if KEY in found.held_unless_reconnected:
        return "reconnects, or is held"
    return "reconnects" if KEY in found.reconnecting else "restarts" if KEY in found.restarted else "stays"


@pytest.mark.parametrize(
    ("job", "since", "evidence", "rules", "expected"),
    [
        (IDLE, Since.NOTHING, {}, RESTORE, "stays"),
        (IDLE, Since.NOTHING, logged("terminated"), RESTORE, "stays"),
        (IDLE, Since.NOTHING, {"moved": {1: "ap2:/spool"}}, RESTORE, "held: moved"),
        (
            IDLE,
            Since.NOTHING,
            {"missing": [Missing.at("1/0/cluster1.proc0.subproc0", "gone")]},
            RESTORE,
            "held: missing-files",
        ),
        (IDLE, Since.RECORDED, {}, RESTORE, "stays"),
        (IDLE, Since.RECORDED, {"left": {KEY}}, RESTORE, "held: finished"),
        (IDLE, Since.RECORDED, {"left": {KEY}}, RESTORE._replace(rerun_finished=True), "stays"),
        (IDLE, Since.RECORDED, {"started": {KEY}}, RESTORE, "held: started"),
        (IDLE, Since.UNWATCHED, {}, RESTORE, "stays"),
        (IDLE, Since.UNWATCHED, {"submitted": {b"2.0": "ann"}}, RESTORE, "held: unverified"),
        (IDLE, Since.UNWATCHED, logged("terminated"), RESTORE, "held: finished"),
        (IDLE, Since.UNKNOWN, {}, RESTORE, "held: unverified"),
        (IDLE, Since.UNKNOWN, {}, RESTORE._replace(hold_unverified=False), "stays"),
        (IDLE, Since.UNKNOWN, logged("submitted"), RESTORE, "stays"),
        (IDLE, Since.UNKNOWN, logged("submitted", hours=-9), RESTORE, "stays"),
        (IDLE, Since.UNKNOWN, logged("submitted", whole=False), RESTORE, "held: unverified"),
        (IDLE, Since.UNKNOWN, logged("idle", submitted=None), RESTORE, "held: unverified"),
        (IDLE, Since.UNKNOWN, logged("terminated", is_mixed=True), RESTORE, "held: unverified"),
        (IDLE, Since.UNKNOWN, logged("started", starts=1), RESTORE, "held: started"),
        (IDLE, Since.UNKNOWN, logged("idle", starts=1, hours=-9), RESTORE, "held: started"),
        (IDLE, Since.UNKNOWN, logged("held"), RESTORE, "held: held"),
        (IDLE, Since.UNKNOWN, logged("aborted"), RESTORE, "held: finished"),
        (IDLE, Since.UNKNOWN, logged("submitted") | on("node1"), RESTORE, "held: started"),
        (IDLE | {"ClaimId": "c"}, Since.UNKNOWN, logged("submitted"), RESTORE, "held: unverified"),
        (HELD_BY_ITS_OWNER, Since.UNKNOWN, {}, RESTORE, "stays"),
        (HELD_BY_ITS_OWNER, Since.UNKNOWN, logged("terminated", starts=1), RESTORE, "held: finished"),
        (HELD_BY_A_FAILURE, Since.UNKNOWN, {}, RESTORE, "held: unverified"),
        (AT_A_GRID_SITE, Since.UNKNOWN, {}, RESTORE, "stays"),
        (RUNNING, Since.NOTHING, {}, RESTORE, "reconnects"),
        (RUNNING, Since.NOTHING, {}, DROPPING, "restarts"),
        (RUNNING, Since.NOTHING, {"absent_iwds": {"/home"}}, RESTORE, "held: missing-files"),
        (RUNNING, Since.NOTHING, {"absent_iwds": {"/home"}}, Rules(Purpose.MOVE), "reconnects"),
        (RUNNING, Since.UNKNOWN, {}, RESTORE, "reconnects, or is held"),
        (RUNNING, Since.UNKNOWN, {}, DROPPING, "held: unverified"),
        (RUNNING, Since.UNKNOWN, logged("started", starts=1), RESTORE, "reconnects, or is held"),
        (RUNNING, Since.UNKNOWN, logged("started", starts=1), DROPPING, "held: unverified"),
        (IDLE, Since.UNKNOWN, logged("submitted", has_moved_files=True), RESTORE, "held: unverified"),
        (RUNNING, Since.UNKNOWN, logged("started", starts=2), RESTORE, "held: started"),
        (RUNNING, Since.UNKNOWN, logged("terminated", starts=1), RESTORE, "held: finished"),
        (RUNNING, Since.UNKNOWN, on("node1"), RESTORE, "reconnects, or is held"),
        (RUNNING, Since.UNKNOWN, on("node2"), RESTORE, "held: started"),
        (WITHOUT_LEASE, Since.NOTHING, {}, RESTORE, "stays"),
        (WITHOUT_LEASE, Since.UNKNOWN, {}, RESTORE, "held: unverified"),
        (WITHOUT_LEASE, Since.UNKNOWN, logged("started", starts=1), RESTORE, "held: unverified"),
        (WITHOUT_LEASE | {"JobUniverse": codes.LOCAL}, Since.UNKNOWN, logged("started", starts=1), RESTORE, "stays"),
        (PARALLEL, Since.UNKNOWN, logged("started", starts=1), RESTORE, "held: unverified"),
        (PARALLEL, Since.NOTHING, {}, DROPPING, "held: parallel"),
    ],
)
def test_one_job(job, since, evidence, rules, expected):
    assert outcome(job, since, evidence, rules) == expected


@pytest.mark.parametrize(
    ("job", "evidence", "expected"),
    [
        (IDLE, logged("submitted"), (0, 0, 0)),
        (IDLE | {"UserLog": "/dev/null"}, {}, (0, 0, 1)),
        (AT_A_GRID_SITE | {"UserLog": "/dev/null"}, {}, (0, 0, 0)),
        (RUNNING, logged("started", starts=1), (1, 0, 0)),
        (WITHOUT_LEASE, logged("started", starts=1), (0, 0, 1)),
        (WITHOUT_LEASE | {"JobUniverse": codes.LOCAL}, logged("started", starts=1), (0, 1, 0)),
    ],
)
def test_the_forecast_is_what_a_crash_brings(job, evidence, expected):
    jobs = copy_with(job)
    forecast = forecast_of(judge(jobs, Evidence(Since.AT_WORK, COPIED, NOW), RESTORE), jobs, gated=())
    assert (forecast.reconnect, forecast.restart, forecast.held) == expected
    crash = judge(jobs, Evidence(Since.UNKNOWN, COPIED, NOW, **evidence), RESTORE)
    assert (len(crash.reconnecting), len(crash.held)) == (forecast.reconnect, forecast.held)
