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
from jobqueue_tools.safety.facts import Facts, Life, LogFacts, Other, RepositoryFacts, TimelineFacts, Watch
from jobqueue_tools.safety.ownership import Overrides, Use

NOW = 1_000_000
SPOOL = Facts(Path("/spool"))
FIRST = Copy(mark="", host="ap1", path="/spool", inode=1)
PROMOTED = Copy(mark="b", host="ap2", path="/spool", inode=2)
RESTORED = Copy(mark="c", host="ap3", path="/spool", inode=3)
ONE_TIMELINE = RepositoryFacts("/backup", [TimelineFacts(1, FIRST, NOW - 9000)], position=(3, 500))
AFTER_FAILOVER = RepositoryFacts(
    "/backup", [*ONE_TIMELINE.timelines, TimelineFacts(2, PROMOTED, NOW - 1000, "promotion")], position=(5, 500)
)
AFTER_MERGE = RepositoryFacts("/backup", [*ONE_TIMELINE.timelines, TimelineFacts(2, RESTORED, NOW, "merge")])
FOLLOWED = replace(ONE_TIMELINE, backed_up_by="pid 1", is_backed_up_from_here=True)
AWAY = UnreadableError("there is no backup repository at /backup", code="missing-repository")
NONE, SUPERSEDE, ASSUMED = Overrides(), Overrides(supersede=True), Overrides(assume_source_down=True)
REGARDLESS = Overrides(assume_source_down=True, allow_unreachable=True)


def code(use, facts, overrides=NONE):
    return (refusal := ownership.why_not(use, facts, overrides)) and refusal.code


FENCES = """
              manual  moved  superseded  standby  copy  giving  taking
START         -       -      -           -        -     -       -
INDEX         -       -      -           -        -     -       -
EDIT          yes     -      -           -        yes   -       -
BACK_UP       yes     yes    yes         -        -     yes     yes
RESTORE_FROM  yes     yes    yes         yes      yes   yes     yes
RESTORE_INTO  -       -      -           -        yes   -       -
MERGE_INTO    yes     -      -           -        -     -       yes
MIGRATE       yes     -      -           -        -     -       -
MERGE_FROM    yes     -      yes         yes      yes   -       -
GIVE          yes     -      -           -        -     -       -
UNFENCE       yes     yes    yes         -        yes   yes     yes
TAKE_BACK     yes     yes    yes         -        yes   yes     yes
STAND_BY      yes     yes    yes         yes      yes   yes     yes
PROMOTE       -       -      -           yes      -     -       -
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
        (ONE_TIMELINE, LogFacts("log", FIRST, is_same_queue=False), Kind.MANUAL),
        (ONE_TIMELINE, LogFacts("log", FIRST, continues=False), Kind.MANUAL),
        (ONE_TIMELINE, LogFacts("log", RESTORED, 4), Kind.MANUAL),
        (ONE_TIMELINE, LogFacts("log", FIRST.model_copy(update={"mark": "restored in place"}), 4), None),
        (AFTER_FAILOVER, LogFacts("log", PROMOTED), None),
        (AFTER_FAILOVER, LogFacts("log", FIRST), Kind.SUPERSEDED),
        (AFTER_FAILOVER, LogFacts("log", RESTORED, 4), Kind.SUPERSEDED),
        (AFTER_MERGE, LogFacts("log", FIRST), Kind.SUPERSEDED),
    ],
)
def test_a_start_beside_a_repository(repository, log, fence):
    refusal = ownership.why_not(Use.START, replace(SPOOL, repository=repository, log=log))
    assert (refusal and refusal.fence.kind) == fence


def test_a_spool_without_a_log_does_not_start_and_gets_no_fence_that_would_hinder_its_restore():
    refusal = ownership.why_not(Use.START, replace(SPOOL, repository=ONE_TIMELINE, log=None))
    assert (refusal.code, hasattr(refusal, "fence")) == ("missing-log", False)


@pytest.mark.parametrize(
    ("use", "overrides", "refusal"),
    [
        (Use.START, NONE, "repository-unavailable"),
        (Use.START, Overrides(allow_unreachable=True), None),
        (Use.PROMOTE, ASSUMED, "repository-unavailable"),
        (Use.PROMOTE, Overrides(allow_unreachable=True), "repository-unavailable"),
        (Use.PROMOTE, REGARDLESS, None),
        *((use, NONE, "repository-unavailable") for use in (Use.RESTORE_FROM, Use.MIGRATE, Use.GIVE, Use.MERGE_FROM)),
        *((use, REGARDLESS, None) for use in (Use.RESTORE_FROM, Use.MIGRATE, Use.GIVE, Use.MERGE_FROM)),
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
        (ONE_TIMELINE, LogFacts("log", RESTORED, 4, (3, 500)), NONE, None, False),
        (ONE_TIMELINE, LogFacts("log", RESTORED, 4, (3, 499)), NONE, "log-diverged", False),
        (FOLLOWED, LogFacts("log", RESTORED, 4, (3, 500)), NONE, "locked", False),
        (AFTER_MERGE, LogFacts("log", FIRST), NONE, "superseded", False),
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


@pytest.mark.parametrize("clock", [0, 45, -86400], ids="the primary's clock is off by {}".format)
@pytest.mark.parametrize(
    ("schedd", "said", "watch", "life"),
    [
        (Activity.RUNNING, {}, Watch(), "watch on"),
        (Activity.RUNNING, {}, Watch(silence=14), "watch on"),
        (Activity.RUNNING, {}, Watch(silence=15), Life.SILENT),
        (Activity.RUNNING, {}, Watch(has_beaten=True), Life.RUNNING),
        (Activity.UNKNOWN, {}, Watch(has_beaten=True), Life.HOST_UP),
        (Activity.STOPPED, {}, Watch(has_beaten=True), "watch on"),
        (Activity.STOPPED, {}, Watch(has_beaten=True, seconds=31), Life.HOST_UP),
        (Activity.STOPPED, {"is_final": True}, Watch(has_beaten=True), Life.STOPPED),
        (Activity.STOPPED, {"is_final": True}, Watch(silence=15), Life.SILENT),
        (Activity.FENCED, {"is_final": True, "is_known_to_spool": True}, Watch(silence=15), Life.FENCED),
        (Activity.FENCED, {"is_final": True}, Watch(silence=15), Life.SILENT),
    ],
)
def test_what_a_heartbeat_tells(clock, schedd, said, watch, life):
    repository = replace(ONE_TIMELINE, heartbeat=Heartbeat(NOW + clock, schedd, **said), backed_up_by="pid 1 on ap1")
    is_told = not ownership.must_watch_longer(repository, watch)
    assert (ownership.as_heard(repository, watch, (3, 500)).life if is_told else "watch on") == life


BESIDE_ANOTHER_COPY = """
                 restore  PROMOTE  MERGE_FROM  MIGRATE  TAKE_BACK
RUNNING   there  fenced   no       no          no       no
RUNNING   here   fenced   no       no          no       no
STOPPED   there  fenced   yes      word        no       word
STOPPED   here   fenced   yes      no          no       no
HOST_UP   there  fenced   word     word        no       word
TOOK_OVER there  fenced   word     word        no       word
CRASHED   here   yes      word     yes         yes      yes
FENCED    there  yes      yes      yes         yes      yes
FENCED    here   yes      yes      yes         yes      yes
SILENT    there  yes      word     yes         yes      word
"""


def test_each_way_to_take_over_beside_another_copy():
    """With "word", it takes a person's word that the other is down. With "no", no flag helps."""
    (_, *uses), *rows = map(str.split, BESIDE_ANOTHER_COPY.strip().splitlines())
    assert {row[0] for row in rows} == {life.name for life in Life}
    for life, place, *expected in rows:
        others = [Other("ap2:/spool", Life[life], is_here=place == "here")]
        facts = replace(SPOOL, repository=ONE_TIMELINE, watch=Watch(), others=others, mark="b")
        answers = ["fenced" if ownership.lives_elsewhere(facts, NONE) else "yes"]
        answers += [
            "no" if code(Use[use], facts, REGARDLESS) else "word" if code(Use[use], facts) else "yes" for use in uses
        ]
        assert [life, place, *answers] == [life, place, *expected]


@pytest.mark.parametrize(
    ("began_with", "mark", "silence", "overrides", "refusal"),
    [
        ("promotion", "b", 10, NONE, None),
        ("promotion", "c", 10, ASSUMED, "superseded"),
        ("promotion", "c", 200, NONE, "superseded"),
        ("promotion", "c", 200, ASSUMED, None),
        ("promotion", "c", 200, ASSUMED._replace(is_automatic=True), None),
        ("transfer", "c", 200, ASSUMED, None),
        ("transfer", "c", 200, ASSUMED._replace(is_automatic=True), "superseded"),
    ],
)
def test_a_promotion_just_after_another_takeover(began_with, mark, silence, overrides, refusal):
    timelines = [*ONE_TIMELINE.timelines, TimelineFacts(2, PROMOTED, NOW, began_with)]
    repository = RepositoryFacts("/backup", timelines, is_unused=True)
    facts = replace(SPOOL, repository=repository, watch=Watch(silence=silence), mark=mark)
    assert code(Use.PROMOTE, facts, overrides) == refusal
