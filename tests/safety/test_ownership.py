"""May this copy start? Each table gives the facts, and the code of the refusal or None."""

from dataclasses import replace
from pathlib import Path

import pytest

from jobqueue.errors import UnreadableError
from jobqueue.spool.fence import Fence, Kind
from jobqueue.spool.liveness import Activity
from jobqueue_replay.heartbeat import Heartbeat
from jobqueue_replay.repository.timeline import Copy
from jobqueue_tools.safety import ownership
from jobqueue_tools.safety.facts import Facts, LogFacts, RepositoryFacts, TimelineFacts, Watch
from jobqueue_tools.safety.ownership import Overrides, Use

NOW = 1_000_000
SPOOL = Facts(Path("/spool"))
FIRST = Copy(mark="", host="ap1", path="/spool", inode=1)
PROMOTED = Copy(mark="b", host="ap2", path="/spool", inode=2)
RESTORED = Copy(mark="c", host="ap3", path="/spool", inode=3)
ONE_TIMELINE = RepositoryFacts("/backup", [TimelineFacts(1, FIRST, NOW - 9000)], log_modified=NOW - 100)
AFTER_FAILOVER = RepositoryFacts("/backup", [*ONE_TIMELINE.timelines, TimelineFacts(2, PROMOTED, NOW - 1000)])
AWAY = UnreadableError("there is no backup repository at /backup", code="missing-repository")
NONE, SUPERSEDE, ASSUMED = Overrides(), Overrides(supersede=True), Overrides(assume_source_down=True)
REGARDLESS = Overrides(assume_source_down=True, allow_unreachable=True)


def code(use, facts, overrides=NONE):
    return (refusal := ownership.why_not(use, facts, overrides)) and refusal.code


FENCES = """
              manual  moved  superseded  standby  giving  taking
START         -       -      -           -        -       -
INDEX         -       -      -           -        -       -
EDIT          yes     -      -           -        -       -
BACK_UP       yes     yes    yes         -        yes     yes
RESTORE_INTO  -       -      -           -        -       -
MERGE_INTO    yes     -      -           -        -       yes
MIGRATE       yes     -      -           -        -       -
MERGE_FROM    yes     -      yes         yes      -       -
GIVE          yes     -      yes         -        -       -
UNFENCE       yes     yes    yes         -        yes     yes
STAND_BY      yes     yes    yes         yes      yes     yes
PROMOTE       -       -      -           yes      -       -
"""


def test_each_use_behind_each_fence():
    kinds, *rows = map(str.split, FENCES.strip().splitlines())
    assert ({*kinds}, {row[0] for row in rows}) == ({*Kind}, {use.name for use in Use})
    for name, *allowed in rows:
        fenced = (replace(SPOOL, fence=Fence(Kind(kind), "why", "ap2:/spool"), going_to="ap3:/") for kind in kinds)
        assert [name, *("-" if code(Use[name], one) == "fenced" else "yes" for one in fenced)] == [name, *allowed]


@pytest.mark.parametrize(("use", "kind"), [(Use.MIGRATE, Kind.MOVED), (Use.GIVE, Kind.GIVING)])
def test_a_second_attempt_passes_its_own_fence(use, kind):
    assert code(use, replace(SPOOL, fence=Fence(kind, "why", "ap2:/spool"), going_to="ap2:/spool")) is None


@pytest.mark.parametrize(
    ("repository", "log", "fence"),
    [
        (ONE_TIMELINE, LogFacts("log", FIRST), None),
        (ONE_TIMELINE, LogFacts("log", FIRST, continues=None), None),
        (ONE_TIMELINE, LogFacts("log", FIRST.model_copy(update={"host": "renamed"})), None),
        (ONE_TIMELINE, None, Kind.MANUAL),
        (ONE_TIMELINE, LogFacts("log", FIRST, is_same_queue=False), Kind.MANUAL),
        (ONE_TIMELINE, LogFacts("log", FIRST, continues=False), Kind.MANUAL),
        (ONE_TIMELINE, LogFacts("log", RESTORED, copied_at=NOW), Kind.MANUAL),
        (AFTER_FAILOVER, LogFacts("log", PROMOTED), None),
        (AFTER_FAILOVER, LogFacts("log", FIRST), Kind.SUPERSEDED),
        (AFTER_FAILOVER, LogFacts("log", RESTORED, copied_at=NOW - 2000), Kind.SUPERSEDED),
    ],
)
def test_a_start_beside_a_repository(repository, log, fence):
    refusal = ownership.why_not(Use.START, replace(SPOOL, repository=repository, log=log))
    assert (refusal and refusal.fence.kind) == fence


@pytest.mark.parametrize(
    ("use", "overrides", "refusal"),
    [
        (Use.START, NONE, "repository-unavailable"),
        (Use.START, Overrides(allow_unreachable=True), None),
        (Use.PROMOTE, ASSUMED, "repository-unavailable"),
        (Use.PROMOTE, Overrides(allow_unreachable=True), "repository-unavailable"),
        (Use.PROMOTE, REGARDLESS, None),
    ],
)
def test_without_the_repository(use, overrides, refusal):
    assert code(use, replace(SPOOL, unreachable=AWAY), overrides) == refusal


@pytest.mark.parametrize(
    ("repository", "log", "overrides", "refusal", "keeps_timeline"),
    [
        (ONE_TIMELINE, LogFacts("log", FIRST), NONE, None, True),
        (ONE_TIMELINE, LogFacts("log", FIRST, continues=False), SUPERSEDE, None, False),
        (ONE_TIMELINE, LogFacts("log", RESTORED, is_same_queue=False), SUPERSEDE, "other-queue", False),
        (ONE_TIMELINE, LogFacts("log", RESTORED, copied_at=NOW), NONE, None, False),
        (ONE_TIMELINE, LogFacts("log", RESTORED, copied_at=NOW - 200), NONE, "log-diverged", False),
        (replace(ONE_TIMELINE, backed_up_by="pid 1"), LogFacts("log", RESTORED, copied_at=NOW), NONE, "locked", False),
        (AFTER_FAILOVER, LogFacts("log", FIRST), NONE, "superseded", False),
        (AFTER_FAILOVER, LogFacts("log", FIRST), SUPERSEDE, None, False),
    ],
)
def test_a_backup(repository, log, overrides, refusal, keeps_timeline):
    assert code(Use.BACK_UP, replace(SPOOL, repository=repository, log=log), overrides) == refusal
    assert ownership.has_last_timeline(log, repository, overrides) == keeps_timeline


@pytest.mark.parametrize(("repository", "refusal"), [(ONE_TIMELINE, "is-primary"), (AFTER_FAILOVER, None)])
def test_becoming_a_standby(repository, refusal):
    assert code(Use.STAND_BY, replace(SPOOL, repository=repository, log=LogFacts("log", FIRST))) == refusal


@pytest.mark.parametrize(
    ("heartbeat", "watched", "overrides", "answer", "is_proved_clean"),
    [
        (Heartbeat(NOW - 1, Activity.RUNNING), {}, ASSUMED, "watch", False),
        (Heartbeat(NOW - 1, Activity.RUNNING), {"has_beaten": True}, REGARDLESS, "source-running", False),
        (Heartbeat(NOW - 999, Activity.RUNNING), {"heard_at": NOW - 1}, ASSUMED, "watch", False),
        (Heartbeat(NOW - 20, Activity.RUNNING), {}, NONE, "source-unknown", False),
        (Heartbeat(NOW - 20, Activity.RUNNING), {}, ASSUMED, None, False),
        (Heartbeat(NOW - 1, Activity.UNKNOWN), {}, NONE, "source-unknown", False),
        (Heartbeat(NOW - 1, Activity.STOPPED), {"has_beaten": True}, NONE, "watch", False),
        (Heartbeat(NOW - 1, Activity.STOPPED), {"has_beaten": True, "seconds": 31}, NONE, "source-unknown", False),
        (Heartbeat(NOW - 1, Activity.STOPPED, is_final=True, is_following=True), {}, NONE, None, True),
        (Heartbeat(NOW - 60, Activity.STOPPED, is_final=True, is_following=True), {}, NONE, None, False),
        (Heartbeat(NOW - 60, Activity.STOPPED, is_final=True, trouble="away"), {}, NONE, "source-unknown", False),
        (Heartbeat(NOW - 999, Activity.STOPPED, is_final=True), {}, NONE, "source-unknown", False),
        (Heartbeat(NOW - 999, Activity.FENCED, is_final=True), {}, NONE, None, True),
        (None, {}, NONE, "source-unknown", False),
    ],
)
def test_a_promotion(heartbeat, watched, overrides, answer, is_proved_clean):
    repository = replace(ONE_TIMELINE, heartbeat=heartbeat, backed_up_by="pid 1 on ap1")
    facts = replace(SPOOL, repository=repository, watch=Watch("b", NOW, **watched))
    assert ("watch" if ownership.must_watch_longer(facts, overrides) else code(Use.PROMOTE, facts, overrides)) == answer
    assert ownership.proves_clean_stop(heartbeat, NOW) == is_proved_clean


@pytest.mark.parametrize(
    ("mark", "age", "overrides", "refusal"),
    [
        ("b", 10, NONE, None),
        ("c", 10, ASSUMED, "superseded"),
        ("c", 200, NONE, "superseded"),
        ("c", 200, ASSUMED, None),
    ],
)
def test_a_promotion_just_after_another(mark, age, overrides, refusal):
    watch = Watch(mark, AFTER_FAILOVER.timelines[-1].since + age)
    facts = replace(SPOOL, repository=replace(AFTER_FAILOVER, is_unused=True), watch=watch)
    assert code(Use.PROMOTE, facts, overrides) == refusal
