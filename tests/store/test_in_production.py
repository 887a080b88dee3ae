"""A store beside fences, signals, stopped processes and the command line."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from jobqueue import Expr, InvalidValueError, LeaseLostError, RefusedError, Status, Store
from jobqueue.spool import processes
from jobqueue_tools import backup, check, fence, promote, standby, unfence
from tests.support import cli
from tests.support.processes import eventually
from tests.support.spools import JOB, submit


def test_a_batch_is_claimed_in_order_and_completed_in_one_commit(queue, tmp_path):
    ids = [submit(queue, Queue="ab"[number % 2], JobPrio=number % 3) for number in range(9)]
    claims = queue.claim_many("w", 3, 'Queue == "a"')
    assert [claim.job.id for claim in claims] == [ids[2], ids[8], ids[4]]
    with pytest.raises(InvalidValueError):
        queue.complete_many(claims, results=[1])
    queue.complete_many(claims, results="xyz")
    assert [job.result for job in queue.wait([ids[4], ids[2]])] == ["z", "x"]
    commits = (tmp_path / "job_queue.log").read_bytes().split(b"105 \n")
    assert [commit.count(b"JobStatus 4") for commit in commits if b"JobStatus 4" in commit] == [3]
    assert len(queue.claim_many("w", 50)) == 6


def test_a_batch_with_a_lost_claim_changes_nothing(queue):
    ids = [submit(queue) for _ in range(3)]
    claims = queue.claim_many("w", 3)
    claims[1].release()
    with pytest.raises(LeaseLostError, match=str(ids[1])):
        queue.complete_many(claims)
    assert [job.status for job in queue.jobs()] == [Status.RUNNING, Status.IDLE, Status.RUNNING]


def test_giving_a_job_back_spends_no_try(queue):
    job = submit(queue)
    for _ in range(5):
        queue.claim("w").release()
    for _ in range(3):
        queue.claim("w").retry()
    assert queue.job(job)["HoldReason"].startswith("given up after 3 tries")


def test_wait_ends_with_the_last_job_or_its_time(queue):
    first, second = submit(queue), submit(queue)
    with pytest.raises(TimeoutError, match=str(first)):
        queue.wait(first, timeout=0.01)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(queue.wait, [second, first])
        queue.claim("w").complete(3)
        with queue.transaction() as tx:
            tx.remove(second)
        assert [job.status for job in waiting.result()] == [Status.REMOVED, Status.COMPLETED]


@pytest.mark.parametrize("when", [1_800_000_060, Expr("QDate + 60"), Expr("1800000060.0")])
def test_a_deferred_job_waits_for_its_time(tmp_path, clock, when):
    with Store.open(tmp_path, create=True) as store:
        job = submit(store, DeferralTime=when)
        clock.advance(59)
        assert store.claim("w") is None
        clock.advance(1)
        assert store.claim("w").job.id == job


def test_a_deferral_that_is_relative_to_now_comes(queue):
    submit(queue, DeferralTime=Expr("time() + 1"))
    assert queue.claim("w", timeout=30)


@pytest.mark.parametrize("shared", [False, True])
def test_an_open_store_stops_behind_a_fence(tmp_path, shared):
    with Store.open(tmp_path, create=True, shared=shared) as store, ThreadPoolExecutor() as threads:
        submit(store), submit(store)
        claim, waiting = store.claim("w"), threads.submit(store.claim, "w", "false", timeout=None)
        assert not fence(tmp_path, reason="for a look").running
        before = store.position
        for call in (waiting.result, lambda: store.claim("w"), claim.complete, lambda: submit(store), store.compact):
            with pytest.raises(RefusedError, match="for a look"):
                call()
        assert store.position == before
        unfence(tmp_path)
        claim.complete()


def test_a_superseded_store_says_where_its_queue_went(tmp_path):
    with Store.open(tmp_path / "old", create=True) as store:
        submit(store)
        backup(tmp_path / "old", tmp_path / "repository")
        standby(tmp_path / "repository", tmp_path / "new", once=True)
        with pytest.raises(RefusedError, match="a store is running"):
            promote(tmp_path / "new")
        promote(tmp_path / "new", assume_source_down=True)
        with pytest.raises(RefusedError, match=f"has gone to .*{tmp_path}/new"):
            store.claim("w")


def stop_inside_a_transaction(spool):
    with Store.open(spool, shared=True) as store, store.transaction() as tx:
        tx.submit(JOB)
        os.kill(os.getpid(), signal.SIGSTOP)


@contextmanager
def held_up(spool):
    (other := multiprocessing.get_context("fork").Process(target=stop_inside_a_transaction, args=[spool])).start()
    eventually(lambda: processes.is_stopped(other.pid))
    try:
        yield
    finally:
        os.kill(other.pid, signal.SIGCONT)
        other.join()


@contextmanager
def handling(number, handler):
    earlier = signal.signal(number, handler)
    try:
        yield
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, earlier)


@pytest.mark.slow
def test_a_stopped_process_keeps_no_claim_and_no_signal_waiting(tmp_path):
    with Store.open(tmp_path, create=True, shared=True) as store:
        with held_up(tmp_path):
            with ThreadPoolExecutor() as threads:
                assert list(threads.map(lambda timeout: store.claim("w", timeout=timeout), [0, 0.1])) == [None] * 2
            with handling(signal.SIGALRM, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                submit(store)
        assert store.claim("w").job.id == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_ctrl_c_at_any_step_leaves_the_store_at_work(tmp_path, shared):
    """The signal comes at each call and return in turn, which is where Python looks for one."""

    def cycle():
        with store.transaction(durable=False) as tx:
            tx.submit(JOB, key=f"key {step}")
        (claim := store.claim("w")).renew()
        with claim.transaction() as tx:
            tx.complete(claim.job.id)
        store.finished(claim.job.id)

    def interrupt(frame, *_):
        nonlocal left
        if frame.f_globals["__name__"].startswith("jobqueue.store") and not (left := left - 1):
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    with Store.open(tmp_path, create=True, shared=shared) as store, handling(signal.SIGINT, signal.default_int_handler):
        for step in range(1, 10**6):
            left, was_raised = step, False
            sys.setprofile(interrupt)
            try:
                cycle()
            except KeyboardInterrupt:
                was_raised = True
            finally:
                sys.setprofile(None)
            if left > 0:
                break
            assert was_raised
            store.complete_many([*store.claims(), *store.claim_many("w", 5)])
            assert store.jobs() == []
    assert step > 300
    assert not check(tmp_path).has("error")


def test_the_command_line_works_beside_shared_workers(tmp_path):
    (ads := tmp_path / "ads").write_text('Owner = "web"\nCmd = "/bin/true"\n')
    with Store.open(spool := tmp_path / "spool", create=True, shared=True) as store:
        for _ in range(3):
            submit(store)
        claim = store.claim("w")
        cli.run("hold", spool, "1", "2")
        cli.run("release", spool, "2")
        cli.run("rm", spool, "3")
        cli.run("submit", spool, "--ads", ads)
        cli.run("edit", spool, "4", "--set", "JobPrio=5")
        with pytest.raises(LeaseLostError):
            claim.complete()
        assert [one.job.id for one in store.claim_many("w", 9)] == [(4, 0), (2, 0)]
        assert store.finished("3.0").status == Status.REMOVED
    with Store.open(spool):
        assert cli.refusal("hold", spool, "2")["code"] == "locked"


ON_AN_OVERLAY = """
import jobqueue, sys
from jobqueue.spool.layout import Spool
from jobqueue.spool.liveness import activity_on
with jobqueue.Store.open(sys.argv[1], create=True):
    print(activity_on(Spool.at(sys.argv[1])))
print(activity_on(Spool.at(sys.argv[1])))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="a mount takes root")
def test_a_store_is_seen_where_files_have_another_device_than_their_mount(tmp_path):
    script = """mkdir low up all; mount -t tmpfs none low; mount -t tmpfs none up; mkdir up/per up/work
    mount -t overlay -o lowerdir=low,upperdir=up/per,workdir=up/work,xino=off none all; exec "$@" """
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", sys.executable, "-c", ON_AN_OVERLAY, "all/spool"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ["running", "stopped"]
