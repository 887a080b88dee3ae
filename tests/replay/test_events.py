import contextlib
import itertools
import re
from contextlib import closing
from datetime import datetime

import pytest

import jobqueue
import jobqueue_replay
import jobqueue_tools
from jobqueue.spool.layout import Spool
from jobqueue_replay import Event
from jobqueue_replay.events.cursor import follow
from jobqueue_replay.events.event import NOTABLE, OF_STATUS
from jobqueue_replay.events.reader import EventStream
from jobqueue_replay.sources.opening import open_source
from tests.support import cli
from tests.support.cli import events, run
from tests.support.spools import BEFORE_ACCIDENT, BUSY, CLEAN, JOB, ROTATED, append, spool_with, transaction

HOLD = transaction("103 1.0 JobStatus 5", '103 1.0 HoldReason "why"')


def told(events):
    return [(event["event"], event["job"]) for event in events if event["event"] != "updated"]


def test_a_jobs_life_from_submission_to_removal():
    life = [line.split(None, 4)[4] for line in run("log", ROTATED, "3.2").stdout.splitlines()]
    assert [" ".join(step.split()) for step in life] == [
        "submitted by physics1: /srv/users/physics1/ap3-thesis/sleep.sh",
        "edited RequestMemory: 64 -> 4096",
        "removed via condor_rm (by user physics1)",
        "left left the queue, removed",
        "recorded in history: removed, via condor_rm (by user physics1), by physics1: "
        "/srv/users/physics1/ap3-thesis/sleep.sh",
    ]


@pytest.mark.parametrize("spool", [ROTATED, BUSY])
def test_events_add_up_to_the_queue_and_a_compaction_submits_nothing(spool):
    events, queue = cli.events("log", spool), {}
    for event in events:
        if event["event"] == "left":
            del queue[event["job"]]
        else:
            assert (event["event"] == "submitted") == (event["job"] not in queue)
            queue.setdefault(event["job"], {}).update({name: pair["new"] for name, pair in event["changes"].items()})
    assert {job: ad["JobStatus"] for job, ad in queue.items()} == {
        job: ad["JobStatus"] for job, ad in cli.ads(spool).items()
    }
    assert "ffffffff" not in repr(events)


def test_since_until_and_no_such_job():
    events = cli.events("log", ROTATED, "3", "--since", "2026-12-25T17:30:19Z", "--until", "2026-12-25T17:30:20Z")
    assert told(events) == [("edited", "3.2"), ("held", "3.3")]
    run("log", ROTATED, "99.0", code=1)


def test_every_step_of_a_life_has_its_word(tmp_path):
    with jobqueue.Store.open(tmp_path, create=True) as store:
        with store.transaction() as tx:
            (job,) = tx.submit(JOB)
        for step in ("start", "evict", "hold", "release", "start", "complete"):
            with store.transaction() as tx:
                getattr(tx, step)(job, *["slot1@node7"] * (step == "start"))
    events = cli.events("log", tmp_path)
    words = ["submitted", "started", "evicted", "held", "released", "started", "completed", "left"]
    assert [event["event"] for event in events] == words
    assert events[1]["detail"] == "on slot1@node7"


def test_an_edit_of_a_cluster_reaches_its_jobs_and_a_gap_is_told(clean, rotated):
    append(clean, transaction("103 02.-1 JobPrio 4"))
    assert told(cli.events("log", clean))[-2:] == [("edited", "2.0"), ("edited", "2.1")]
    (rotated / "job_queue.log.3").unlink()
    assert told(cli.events("log", rotated, "3.0")) == [
        ("submitted", "3.0"),
        ("gap", None),
        ("left", "3.0"),
        ("recorded", "3.0"),
    ]


def until_caught_up(events):
    return itertools.takewhile(lambda event: isinstance(event, Event), events)


@contextlib.contextmanager
def watcher(spool, cursor=None):
    """Gives a function that returns what has happened since it was last called."""
    with contextlib.closing(follow(Spool.at(spool), cursor, None)) as events:
        yield lambda: [(event.event, event.job and str(event.job)) for event in until_caught_up(events)]


@pytest.fixture
def news(clean):
    with watcher(clean) as poll:
        assert {word for word, _ in poll()} == {"present"}
        yield poll


def compact(spool, **options):
    with jobqueue.Store.open(spool, **options) as store:
        store.compact()


def test_half_a_line_and_an_open_transaction_wait_for_their_ends(clean, news):
    for part in (HOLD[:15], HOLD[15:-5], HOLD[-5:-1]):
        append(clean, part)
        assert news() == []
    append(clean, HOLD[-1:])
    assert news() == [("held", "1.0")]


def test_cluster_and_user_ads_are_no_jobs_and_a_line_has_no_cap(clean, news):
    append(clean, transaction("101 0.5 Owner (empty)", "101 09.-1 Job Machine", "101 9.-2 ClusterPvt (empty)"))
    append(clean, transaction(f'103 1.0 Note "{"x" * 500_000}"'))
    assert news() == [("edited", "1.0")]


def test_a_compaction_to_a_larger_file_loses_neither_the_old_end_nor_the_new_start(clean, news):
    append(clean, HOLD)
    compact(clean, keep_generations=0)
    append(clean, transaction(f'103 2.0 Note "{"x" * 5000}"') + transaction("102 3.0"))
    assert news() == [("held", "1.0"), ("edited", "2.0"), ("left", "3.0")]


def test_a_cursor_resumes_across_compactions_and_never_pairs_an_old_offset_with_a_new_file(clean, tmp_path):
    with watcher(clean, tmp_path / "cursor") as poll:
        poll()
    for job in ("1.0", "2.0", "3.0"):
        run("hold", clean, job)
        compact(clean)
    with watcher(clean, tmp_path / "cursor") as poll:
        assert poll() == [("held", "1.0"), ("held", "2.0"), ("held", "3.0")]


def test_an_event_that_was_not_dealt_with_comes_again(clean, tmp_path):
    with contextlib.closing(follow(Spool.at(clean), tmp_path / "cursor", None)) as events:
        list(until_caught_up(events))
        append(clean, HOLD + transaction("102 2.0"))
        assert [next(events).event, next(events).event] == ["held", "left"]
    with watcher(clean, tmp_path / "cursor") as poll:
        assert poll() == [("left", "2.0")]


def test_a_cursor_whose_history_is_gone_says_so_and_one_of_another_queue_is_refused(clean, tmp_path):
    with watcher(clean, tmp_path / "cursor") as poll:
        poll()
    compact(clean, keep_generations=0)
    with watcher(clean, tmp_path / "cursor") as poll:
        assert [word for word, _ in poll()] == ["gap", *["present"] * 6]
    assert cli.refusal("watch", BUSY, "--cursor", tmp_path / "cursor")["code"] == "other-queue"


def test_a_log_changed_in_place(clean, news):
    spool_with(clean, CLEAN.replace(b"3.1 JobStatus 1", b"3.1 JobStatus 5"))
    assert news() == [("gap", None), ("held", "3.1")]


def test_a_job_that_is_retried_by_its_own_policy_says_so(clean):
    run_once = ("JobStatus 2", "NumJobStarts 1")
    for settings in (run_once, ("NumJobCompletions 1", "ExitCode 3"), ("JobStatus 1",)):
        append(clean, transaction(*(f"103 1.0 {one}" for one in settings)))
    assert cli.events("log", clean, "1.0")[-1]["detail"] == "it ended by itself, and is to run again, exit code 3"


def test_a_users_own_attributes_are_edits_and_a_renewal_is_routine(tmp_path):
    with jobqueue.Store.open(tmp_path, create=True) as store:
        with store.transaction() as tx:
            tx.submit(JOB)
        claim = store.claim("w")
        claim.renew(7)
        for name in ("LastError", "NumRows", "TotalCost", "RemotePath", "Stage", "TokenUsage", "BytesToRead"):
            with store.transaction() as tx:
                tx.set("1.0", name, 1)
    told = [event.event for event in jobqueue_replay.log(tmp_path)]
    assert told == ["submitted", "started", "updated", *["edited"] * 7]


def test_a_subscriber_from_now_misses_nothing_after_its_call_and_gets_the_ad(clean):
    with closing(jobqueue_replay.watch(clean, from_now=True)) as events:
        append(clean, transaction("103 1.0 Note 7"))
        first = next(events)
    assert (first.event, first.ad["Note"], first.ad["Owner"]) == ("edited", 7, jobqueue.read(clean).job("1.0")["Owner"])


def test_every_at_takes_the_same_types(tmp_path):
    position = jobqueue_replay.read(ROTATED, at=BEFORE_ACCIDENT).position
    moment = datetime.fromisoformat(BEFORE_ACCIDENT)
    for number, at in enumerate([position, moment, moment.timestamp(), BEFORE_ACCIDENT]):
        jobs = len(jobqueue_replay.read(ROTATED, at=at).jobs())
        assert jobqueue_tools.snapshot(ROTATED, tmp_path / f"{number}.tar.zst", at=at).jobs == jobs > 10
        assert jobqueue_tools.restore(ROTATED, tmp_path / "new", at=at, retire_source=False, dry_run=True).jobs == jobs


@pytest.mark.parametrize("kinds", [NOTABLE, OF_STATUS, ["held"], ["edited"], ["placed", "left"]], ids=len)
@pytest.mark.parametrize("is_stamped", [True, False])
def test_selecting_before_events_are_built_changes_none(busy, kinds, is_stamped):
    append(
        busy, transaction("103 02.-1 JobPrio 3") + transaction("103 2.0 jobstatus 5") + transaction("104 2.0 JobStatus")
    )
    if not is_stamped:
        spool_with(busy, re.sub(rb"(?m)^106 .*", b"106 ", (busy / "job_queue.log").read_bytes()))
    everything = events("log", busy)
    assert events("log", busy, *(f"--event={kind}" for kind in kinds)) == [
        one for one in everything if one["event"] in kinds
    ]
    of_two = [one for one in events("log", busy, "2") if one["event"] != "recorded"]
    assert of_two == [one for one in everything if one["job"].startswith("2.")]


def test_a_clusters_edits_make_no_event_for_each_job_unless_asked(clean):
    append(clean, transaction("103 02.-1 JobPrio 3"))
    with open_source(clean) as source:
        assert [event.event for event in EventStream(source, None, kinds=OF_STATUS)] == ["submitted"] * 6
