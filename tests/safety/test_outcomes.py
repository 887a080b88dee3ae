"""May this job start from this copy? Each row has one job, the evidence, and what becomes of the job."""

import pytest

from jobqueue.classad import values
from jobqueue.log import records
from jobqueue.model import codes
from jobqueue.model.state import State
from jobqueue_replay.archive.manifest import Missing
from jobqueue_tools.safety.copied_jobs import CopiedJobs
from jobqueue_tools.safety.evidence import Evidence, Purpose, Since
from jobqueue_tools.safety.outcomes import Rules, judge, keeps_claims
from jobqueue_tools.safety.witnesses import Seen, Slot

SUBMITTED, COPIED, NOW = 1_000_000, 1_001_000, 1_002_000
KEY, LOG, NAME = b"1.0", "/home/job.log", "ap1#1.0#1000000"
IDLE = {"JobStatus": codes.IDLE, "JobUniverse": codes.VANILLA, "Iwd": "/home", "UserLog": LOG, "GlobalJobId": NAME}
IDLE |= {"QDate": SUBMITTED, "EnteredCurrentStatus": SUBMITTED}
HELD = IDLE | {"JobStatus": codes.HELD}
RUNNING = IDLE | {"JobStatus": codes.RUNNING, "RemoteHost": "slot1@node1", "JobCurrentStartDate": SUBMITTED + 10}
RUNNING |= {"JobLeaseDuration": 2400, "LastJobLeaseRenewal": COPIED, "StartdIpAddr": "<127.0.0.1:1>", "ClaimId": "c"}
WITHOUT_LEASE = RUNNING | {"JobLeaseDuration": 0}
RESTORE = Rules(Purpose.RESTORE, keeps_claims=True)


def logged(last, *, whole=True, **more):
    seen = Seen(last, COPIED + 100, submitted=SUBMITTED, **more)
    return {"logs": {LOG: {KEY: seen}}, "whole_logs": {LOG} if whole else set()}


def outcome(job, since, evidence, rules):
    state, changes = State(), {name: values.encode(value) for name, value in job.items()}
    state.apply(records.joined([records.create(KEY), records.changes(KEY, changes)]))
    found = judge(CopiedJobs(state), Evidence(since, COPIED, NOW, **evidence), rules)
    if KEY in found.all_held:
        return "held"
    what = "reconnects" if KEY in found.reconnecting else "restarts" if KEY in found.restarted else "stays"
    return what + (", unverified" if KEY in found.unverified else "")


@pytest.mark.parametrize(
    ("job", "since", "evidence", "rules", "expected"),
    [
        (IDLE, Since.NOTHING, {}, RESTORE, "stays"),
        (IDLE, Since.RECORDED, {"left": {KEY}}, RESTORE, "held"),
        (IDLE, Since.RECORDED, {"left": {KEY}}, RESTORE._replace(rerun_finished=True), "stays"),
        (IDLE, Since.UNKNOWN, {}, RESTORE, "stays, unverified"),
        (IDLE, Since.UNKNOWN, {}, RESTORE._replace(hold_unverified=True), "held"),
        (IDLE, Since.UNKNOWN, {"quiet_logs": {LOG}}, RESTORE, "stays"),
        (IDLE, Since.UNKNOWN, logged("idle"), RESTORE, "stays"),
        (IDLE, Since.UNKNOWN, logged("idle", whole=False), RESTORE, "stays, unverified"),
        (IDLE, Since.UNKNOWN, logged("ended", is_mixed=True), RESTORE, "stays, unverified"),
        (IDLE, Since.UNKNOWN, logged("started"), RESTORE, "held"),
        (IDLE, Since.UNKNOWN, logged("held"), RESTORE, "held"),
        (IDLE, Since.UNKNOWN, logged("ended"), RESTORE, "held"),
        (IDLE, Since.UNKNOWN, {"slots": [Slot("slot1@node1", "node1", NAME)]}, RESTORE, "held"),
        (IDLE, Since.NOTHING, {"missing": [Missing.at("1/0/cluster1.proc0.subproc0", "gone")]}, RESTORE, "held"),
        (HELD, Since.UNKNOWN, {}, RESTORE, "stays"),
        (RUNNING, Since.NOTHING, {}, RESTORE, "reconnects"),
        (RUNNING, Since.NOTHING, {}, RESTORE._replace(keeps_claims=False), "restarts"),
        (RUNNING, Since.NOTHING, {"absent_directories": {"/home"}}, RESTORE, "held"),
        (RUNNING, Since.NOT_ASKED, {"absent_directories": {"/home"}}, Rules(Purpose.MOVE, True), "reconnects"),
        (RUNNING, Since.UNKNOWN, {}, RESTORE, "reconnects, unverified"),
        (RUNNING, Since.UNKNOWN, logged("started"), RESTORE, "reconnects"),
        (RUNNING, Since.UNKNOWN, logged("started", stopped=COPIED + 50), RESTORE, "held"),
        (RUNNING, Since.UNKNOWN, logged("ended"), RESTORE, "held"),
        (RUNNING, Since.UNKNOWN, {"slots": [Slot("slot1@node1", "node1", NAME)]}, RESTORE, "reconnects"),
        (RUNNING, Since.UNKNOWN, {"slots": [Slot("slot1@node1", "node1", "")]}, RESTORE, "held"),
        (RUNNING, Since.UNKNOWN, {"slots": [Slot("slot1@node2", "node2", NAME)]}, RESTORE, "held"),
        (WITHOUT_LEASE, Since.NOTHING, {}, RESTORE, "stays"),
    ],
)
def test_one_job(job, since, evidence, rules, expected):
    assert outcome(job, since, evidence, rules) == expected


@pytest.mark.parametrize(
    ("purpose", "is_at_home", "is_source_shut", "expected"),
    [
        (Purpose.RESTORE, True, False, True),
        (Purpose.RESTORE, False, False, False),
        (Purpose.PROMOTE, False, False, True),
        (Purpose.MOVE, True, False, False),
        (Purpose.MOVE, False, True, True),
        (Purpose.MERGE, True, False, False),
        (Purpose.MERGE, False, True, True),
    ],
)
def test_whether_running_jobs_keep_their_claims(purpose, is_at_home, is_source_shut, expected):
    asked = (
        keeps_claims(purpose, one, is_at_home=is_at_home, is_source_shut=is_source_shut) for one in (None, True, False)
    )
    assert list(asked) == [expected, True, False]
