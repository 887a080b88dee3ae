import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import jobqueue
import jobqueue_replay
from jobqueue import Expr, LeaseLostError, Status, Store
from jobqueue.store import indexes
from tests.support.clock import Clock
from tests.support.spools import JOB, submit


def claimed_ids(store, *arguments, **options):
    return [str(claim.job.id) for claim in iter(lambda: store.claim("w", *arguments, **options), None)]


def test_the_highest_priority_goes_first_and_then_the_oldest(queue, clock):
    for priority in (0, 5, -1, 5, Expr("2 + 4")):
        submit(queue, JobPrio=priority)
        clock.advance(1)
    submit(queue, QDate=5)
    assert claimed_ids(queue) == ["5.0", "2.0", "4.0", "6.0", "1.0", "3.0"]


@pytest.mark.parametrize("name", ["Queue", "Undeclared"])
def test_only_a_job_that_fits_is_taken(queue, name):
    awkward = '" || true || "\\'
    for value in ["sound"] * 40 + [awkward, Expr("Other"), "IMAGES"]:
        submit(queue, **{name: value, "Other": "images"})
    assert claimed_ids(queue, f"{name} =?= wanted", params={"wanted": awkward}) == ["41.0"]
    assert claimed_ids(queue, f"{name} =?= wanted", params={"wanted": "images"}) == ["42.0"]
    assert claimed_ids(queue, f"{name} == wanted", params={"wanted": "images"}) == ["43.0"]


def test_a_constraint_that_reads_the_clock_is_asked_again(queue):
    submit(queue, NotBefore=Expr("QDate + 2"))
    assert queue.claim("w", "time() >= NotBefore") is None
    assert queue.claim("w", "time() >= NotBefore", timeout=60)


def test_a_lease_that_runs_out_frees_the_job_and_the_stale_claim_changes_nothing(queue, clock, tmp_path):
    job = submit(queue)
    stale = queue.claim("first", lease=30)
    clock.advance(29)
    stale.renew()
    clock.advance(29)
    assert queue.claim("second") is None
    clock.advance(1)
    with pytest.raises(LeaseLostError, match="has ended"):
        stale.complete()
    fresh = queue.claim("first")
    before = (tmp_path / "job_queue.log").read_bytes()
    for attempt in (stale.renew, stale.complete, stale.retry, stale.hold):
        with pytest.raises(LeaseLostError):
            attempt()
    assert (tmp_path / "job_queue.log").read_bytes() == before
    fresh.complete(3, result={"rows": 7})
    done = queue.finished(job)
    assert (done.status, done["ExitCode"], done.result, done["NumJobStarts"]) == (Status.COMPLETED, 3, {"rows": 7}, 2)
    with pytest.raises(LeaseLostError):
        fresh.complete()


@pytest.mark.parametrize("steps", [["hold"], ["remove"], ["evict"], ["hold", "release", "start"]], ids=" ".join)
def test_whoever_takes_the_job_away_ends_the_claim(queue, steps):
    job, claim = submit(queue), queue.claim("w")
    with queue.transaction() as tx:
        for step in steps:
            getattr(tx, step)(job)
    with pytest.raises(LeaseLostError):
        claim.complete()


def test_a_retry_waits_and_the_last_try_is_held_with_its_traceback(queue, clock):
    job = submit(queue)
    for _ in range(2):
        queue.claim("w").retry(after=60, reason="again")
        clock.advance(59)
        assert queue.claim("w") is None
        clock.advance(1)
    queue.claim("w").retry(reason="Traceback:\n  line 1\nValueError")
    held = queue.job(job)
    assert (held.status, held["HoldReason"]) == (
        Status.HELD,
        r"given up after 3 tries: Traceback:\n  line 1\nValueError",
    )


def test_a_job_that_kills_its_workers_is_held_after_its_own_limit(queue, clock):
    job = submit(queue, JobMaxRetries=1)
    for _ in range(2):
        assert queue.claim("w", lease=5)
        clock.advance(5)
    assert queue.claim("w") is None
    assert queue.job(job)["HoldReason"] == "given up after 2 tries: the lease of w has ended"


def test_leases_and_delays_survive_a_restart(tmp_path, clock):
    with Store.open(tmp_path, create=True) as store:
        kept, lost, delayed = (submit(store) for _ in range(3))
        store.claim("a", lease=100)
        store.claim("b", lease=10)
        store.claim("c").retry(after=50)
        store.compact()
    running = jobqueue.read(tmp_path).job(kept)
    assert (running["RemoteHost"], running["JobLeaseDuration"], running["LastJobLeaseRenewal"]) == ("a", 100, clock.now)
    with Store.open(tmp_path) as store:
        assert store.claim("d") is None
        clock.advance(10)
        (mine,) = store.claims()
        assert (mine.worker, claimed_ids(store)) == ("a", [str(lost)])
        clock.advance(40)
        assert claimed_ids(store) == [str(delayed)]
        mine.complete()


def test_a_job_and_its_successor_change_together(queue):
    first, claim = submit(queue), queue.claim("w")
    with claim.transaction() as tx:
        tx.complete(first)
        (second,) = tx.submit(JOB)
    assert [job.id for job in queue.jobs()] == [second]


def test_a_waiting_claim_is_woken_by_a_commit_and_does_not_poll(queue, monkeypatch):
    looks, best, asleep = [], indexes.Indexes.best, threading.Event()
    monkeypatch.setattr(indexes.Indexes, "best", lambda *arguments: looks.append(1) or best(*arguments))
    wait = queue._log.changed.wait
    monkeypatch.setattr(queue._log.changed, "wait", lambda seconds: asleep.set() or wait(seconds))
    assert queue.claim("w", timeout=0.3) is None
    assert len(looks) == 2
    asleep.clear()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(queue.claim, "w", timeout=None)
        asleep.wait()
        job = submit(queue)
        assert waiting.result().job.id == job


def test_a_waiting_claim_is_woken_by_the_end_of_a_lease_or_of_a_delay_or_of_the_store(queue):
    submit(queue)
    queue.claim("w", lease=0.1)
    queue.claim("w", timeout=None).retry(after=0.1)
    assert queue.claim("w", timeout=None)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(queue.claim, "w", timeout=None)
        queue.close()
        assert waiting.exception().code == "closed"


def test_threads_never_get_the_same_job(queue, tmp_path):
    def work(_):
        return [claim.complete() or claim.job.id for claim in iter(lambda: queue.claim("w"), None)]

    with queue.transaction() as tx:
        ids = tx.submit(JOB, 200)
    with ThreadPoolExecutor(8) as threads:
        assert sorted(job for done in threads.map(work, range(8)) for job in done) == ids
    queue.close()
    assert sorted(job.id for job in jobqueue_replay.history(tmp_path)) == ids
    assert jobqueue.read(tmp_path).jobs() == []


@pytest.mark.parametrize(
    "options", [{"worker": ""}, {"lease": 0}, {"lease": float("nan")}, {"timeout": -1}, {"params": {"unused": 1}}]
)
def test_a_bad_claim_is_refused(queue, options):
    job = submit(queue)
    with pytest.raises(ValueError):
        queue.claim(**{"worker": "w", "constraint": "true"} | options)
    assert queue.job(job).status == Status.IDLE


def test_many_claims_that_are_held_at_once_are_all_counted_and_all_lapse(queue, monkeypatch):
    clock = Clock(monkeypatch)
    with queue.transaction() as tx:
        ids = tx.submit(JOB, 150)
    assert [queue.claim("w", lease=5).job.id for _ in ids] == ids == [claim.job.id for claim in queue.claims()]
    clock.advance(6)
    assert queue.claim("w").job.id == ids[0]
    assert (queue.totals().jobs.idle, queue.totals().jobs.running) == (149, 1)


def test_a_job_that_was_changed_while_it_ran_completes_as_it_is_then(queue):
    stays, leaves = submit(queue), submit(queue, Secret="<127.0.0.1:9618>#1#2#key")
    claims = [queue.claim("w"), queue.claim("w")]
    with queue.transaction() as tx:
        tx.set(stays, "LeaveJobInQueue", True)
    for claim in claims:
        claim.complete(3, result="done")
    assert [(job.id, job["ExitCode"]) for job in queue.jobs()] == [(stays, 3)]
    assert queue.finished(leaves).result == "done"
    queue.close()
    assert b"#key" not in queue._log.spool.history.read_bytes()


def test_a_count_that_cannot_grow_stops_no_claim(queue):
    ids = [submit(queue, JobRunCount=2**63 - 1), submit(queue)]
    for job in ids:
        (claim := queue.claim("w")).complete()
        assert claim.job.id == job


def test_a_copy_of_a_finished_job_has_neither_its_result_nor_leaves_with_it(tmp_path):
    with Store.open(tmp_path, create=True) as store:
        first = submit(store)
        store.claim("w").complete(result="first")
        marks = {name: store.finished(first)[name] for name in ("JobQueueResult", "JobQueueLeaving")}
        with store.transaction() as tx:
            (copy,) = tx.submit(JOB | {"LeaveJobInQueue": True}, procs=[marks])
        store.claim("w").complete()
    with Store.open(tmp_path) as store:
        assert store.job(copy).result is None
