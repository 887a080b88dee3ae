import os
import re
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobqueue
from jobqueue import Expr, Store, disk
from jobqueue.classad import values
from tests.support.processes import eventually
from tests.support.spools import CLEAN, JOB, append, case_log, spool_with, transaction


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "spool"


@pytest.fixture
def store(spool):
    with Store.open(spool, create=True) as opened:
        yield opened


def submit(store, count=1, **attributes):
    with store.transaction() as tx:
        return tx.submit(JOB | attributes, count)


def log_bytes(spool):
    return (spool / "job_queue.log").read_bytes()


def test_a_transaction_sees_its_own_changes_and_nobody_else_does_before_the_commit(store, spool):
    with store.transaction() as tx:
        ids = tx.submit(JOB | {"Rank": Expr("Mips")}, count=3)
        tx.hold(ids[0], reason="waiting for data")
        tx.set(ids[1], "JobPrio", 5)
        assert [job.id for job in tx.jobs("JobStatus == 5 || JobPrio == 5")] == ids[:2]
        assert store.jobs() == jobqueue.read(spool).jobs() == []
    for queue in (store, jobqueue.read(spool)):
        assert queue.job("1.0")["HoldReason"] == "waiting for data"
        assert queue.job("1.2")["Rank"] == Expr("Mips")
        assert queue.totals().jobs.idle == 2
    assert re.search(rb"\n106 # \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\n\Z", log_bytes(spool))
    assert store.position == jobqueue.read(spool).position
    with pytest.raises(jobqueue.JobQueueError, match="ended"):
        tx.set(ids[0], "A", 1)


def test_an_exception_undoes_everything_and_uses_up_no_id(store, spool):
    before = log_bytes(spool)
    with pytest.raises(ZeroDivisionError), store.transaction() as tx:
        tx.set(tx.submit(JOB)[0], "A", 1 / 0)
    assert log_bytes(spool) == before
    assert submit(store) == [(1, 0)]


def test_a_life_keeps_the_attributes_that_a_schedd_keeps(store, spool):
    job, other = submit(store, 2)
    with store.transaction() as tx:
        tx.start(job, "slot1@node7")
        assert (tx.job(job)["CurrentHosts"], tx.job(job)["NumJobStarts"]) == (1, 1)
        tx.hold(job, "why")
        held = tx.job(job)
        assert (held["LastJobStatus"], held["CurrentHosts"], held["LastRemoteHost"]) == (2, 0, "slot1@node7")
        assert "RemoteHost" not in held
        tx.release(job)
        assert (tx.job(job).get("HoldReason"), tx.job(job)["LastHoldReason"]) == (None, "why")
        tx.start(job)
        tx.evict(job)
        tx.start(job)
        tx.complete(job, 7)
    assert job not in store
    assert b"102 01.-1" not in log_bytes(spool)
    with store.transaction() as tx:
        tx.remove(other)
    assert b"102 01.-1" in log_bytes(spool)
    history = (spool / "history").read_text()
    assert re.findall(r"(?m)^\*\*\* .*ProcId = (\d)", history) == ["0", "1"]
    assert "ExitCode = 7\n" in history
    assert "NumJobStarts = 3\n" in history


def test_release_covers_a_hold_reason_that_the_cluster_has(store):
    (job,) = submit(store, JobStatus=5, HoldReason="at submit")
    with store.transaction() as tx:
        tx.release(job)
    assert store.job(job)["HoldReason"] is None


def test_leave_job_in_queue_keeps_a_finished_job(store):
    (job,) = submit(store, LeaveJobInQueue=Expr("JobStatus == 4"))
    with store.transaction() as tx:
        tx.start(job)
        tx.complete(job)
    assert store.job(job)["JobStatus"] == 4
    with store.transaction() as tx:
        tx.remove(job)
    assert job not in store


def test_a_factory_outlives_its_jobs(busy):
    with Store.open(busy) as store, store.transaction() as tx:
        for job in tx.jobs("ClusterId == 10"):
            tx.remove(job.id)
    assert jobqueue.read(busy).totals().unmaterialized == 16


@pytest.mark.parametrize("step", ["release", "evict", "complete"])
def test_an_impossible_transition(store, step):
    (job,) = submit(store)
    with store.transaction() as tx, pytest.raises(jobqueue.InvalidTransitionError, match="it is idle"):
        getattr(tx, step)(job)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("A", bad) for bad in ("a\nb", "a\0b", Expr(""), Expr("1 +"), Expr("1\n102 1.0"), Expr("1 105"), 2**63)),
        *(("A", bad) for bad in (object(), ["ends in \\"], {"a b": 1}, "\ud800")),
        *((bad, 1) for bad in ("", "a b", "A\n", "1a", "true", "ClusterId", "procid", "Owner")),
        ("JobUniverse", 99),
        ("JobStatus", "idle"),
    ],
)
def test_what_a_schedd_could_not_read_back_is_refused_before_a_byte_is_written(store, spool, name, value):
    (job,) = submit(store)
    before = log_bytes(spool)
    with store.transaction() as tx:
        for attempt in (lambda: tx.set(job, name, value), lambda: tx.submit(JOB | {name: value})):
            with pytest.raises((jobqueue.InvalidValueError, jobqueue.ExpressionError)):
                attempt()
    assert log_bytes(spool) == before


TEXT = st.text(
    st.sampled_from('"\\ \r\t#')
    | st.characters(exclude_characters="\n\0", exclude_categories=["Cs"], max_codepoint=0x10FEFF)
)
SCALARS = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
)
NESTED = st.recursive(
    SCALARS | TEXT.filter(lambda text: not text.endswith("\\")),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=6,
)


@given(TEXT | NESTED)
def test_values_come_back_the_same(value):
    decoded = values.decode(values.encode(value))
    assert decoded == value
    assert type(decoded) is type(value)


def test_compaction_keeps_birth_unknown_ads_and_five_generations(tmp_path):
    odd = b'101 7.-77 Novel (empty)\n103 7.-77 Note "caf\xe9"\n'
    spool = spool_with(tmp_path, CLEAN + odd)
    with Store.open(spool) as store:
        for _ in range(7):
            store.compact()
        assert submit(store) == [(8, 0)]
    assert log_bytes(spool).startswith(b"107 8 CreationTimestamp 1790000000\n")
    assert odd in log_bytes(spool)
    assert sorted(path.suffix for path in spool.glob("job_queue.log.[0-9]")) == [".3", ".4", ".5", ".6", ".7"]


def test_it_compacts_by_itself_once_the_log_has_outgrown_the_state(spool):
    with Store.open(spool, create=True, compact_above=20_000) as store:
        (job,) = submit(store)
        for number in range(1000):
            with store.transaction(durable=False) as tx:
                tx.set(job, "Counter", number)
    assert len(log_bytes(spool)) < 21_000
    assert jobqueue.read(spool).job(job)["Counter"] == 999


@pytest.mark.parametrize("name", ["torn-line", "open-transaction", "commit-without-newline", "nul-tail"])
def test_the_tail_is_set_aside(tmp_path, name):
    spool = spool_with(tmp_path, case_log(name))
    with Store.open(spool) as store:
        (aside,) = spool.glob("job_queue.log.tail-*")
        assert log_bytes(spool) + aside.read_bytes() == case_log(name)
        submit(store)
    assert len(jobqueue.read(spool).jobs()) == 5


@pytest.mark.parametrize("log", [case_log("bad-opcode"), case_log("crlf"), case_log("job-before-cluster")[:-5], b""])
def test_a_log_that_appending_would_make_worse_is_refused(tmp_path, log):
    with pytest.raises(jobqueue.JobQueueError):
        Store.open(spool_with(tmp_path, log))
    assert log_bytes(tmp_path) == log


def test_create_does_not_hide_a_lost_log(rotated):
    (rotated / "job_queue.log").unlink()
    with pytest.raises(jobqueue.RefusedError, match="older generations"):
        Store.open(rotated, create=True)


def test_the_lock_dies_with_its_holder(clean):
    program = "import jobqueue, sys; store = jobqueue.Store.open(sys.argv[1]); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", program, clean], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(jobqueue.InUseError, match="another writer"):
            Store.open(clean, assume_stopped=True)
        holder.kill()
    Store.open(clean).close()


def test_an_address_file_needs_assume_stopped_and_an_open_log_is_always_refused(clean):
    (clean / ".schedd_address").touch()
    with pytest.raises(jobqueue.InUseError, match=r"give assume_stopped=True$"):
        Store.open(clean)
    with (clean / "job_queue.log").open("rb"):
        Store.open(clean, assume_stopped=True).close()
    with (clean / "job_queue.log").open("ab"), pytest.raises(jobqueue.InUseError, match="open"):
        Store.open(clean, assume_stopped=True)


def test_it_looks_again_before_a_rename(clean):
    with Store.open(clean) as store:
        (clean / ".schedd_address").touch()
        with pytest.raises(jobqueue.InUseError):
            store.compact()
    assert log_bytes(clean) == CLEAN


@pytest.mark.parametrize("how", ["append", "replace"])
def test_it_stops_when_another_process_changes_the_log(clean, how):
    with Store.open(clean) as store:
        if how == "replace":
            (clean / "new").write_bytes(CLEAN)
            (clean / "new").rename(clean / "job_queue.log")
        else:
            append(clean, transaction("103 1.0 A 1"))
        theirs = log_bytes(clean)
        for attempt in (lambda: submit(store), store.compact):
            with pytest.raises(jobqueue.WriteError, match="another process"):
                attempt()
    assert log_bytes(clean) == theirs


def test_owner_and_mode_are_kept(clean):
    owner = (4321, 4321) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    for path in (clean, clean / "job_queue.log"):
        os.chown(path, *owner)
    (clean / "job_queue.log").chmod(0o640)
    with Store.open(clean) as store:
        with store.transaction() as tx:
            tx.remove("1.0")
        store.compact()
    assert disk.Access.of((clean / "job_queue.log").stat()) == (0o640, *owner)
    assert {(clean / name).stat().st_uid for name in ("history", "job_queue.log.lock")} == {owner[0]}


def test_waiting_commits_share_one_fsync(store, monkeypatch):
    jobs, syncs, real_sync = submit(store, 8), [], disk.write_synced

    def held_back(descriptor, data):
        syncs.append(descriptor)
        eventually(lambda: len(store.jobs("Done")) == 8)
        real_sync(descriptor, data)

    def commit(job):
        with store.transaction() as tx:
            tx.set(job, "Done", True)

    monkeypatch.setattr(disk, "write_synced", held_back)
    threads = [threading.Thread(target=commit, args=[job]) for job in jobs]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert 1 <= len(syncs) <= 2


@pytest.mark.parametrize("fails", [False, True], ids=["one is interrupted", "the sync fails"])
def test_no_commit_that_waits_for_a_sync_is_left_asleep(store, monkeypatch, fails):
    jobs, writer, real = submit(store, 6), store._log._writer, disk.write_synced
    interrupted, wake_one = [], writer._wake_one

    def held_back(descriptor, data):
        monkeypatch.setattr(disk, "write_synced", real)
        eventually(lambda: len(writer._sleepers) == len(jobs) - 1)
        if fails:
            raise OSError(5, "Input/output error")
        real(descriptor, data)

    def interrupt_the_next_writer(*, is_served):
        if is_served and not (fails or interrupted):
            interrupted.append(True)
            raise KeyboardInterrupt
        return wake_one(is_served=is_served)

    def commit(job):
        with store.transaction() as tx:
            tx.set(job, "Step", 1)

    monkeypatch.setattr(disk, "write_synced", held_back)
    monkeypatch.setattr(writer, "_wake_one", interrupt_the_next_writer)
    with ThreadPoolExecutor(len(jobs)) as threads:
        first = threads.submit(commit, jobs[0])
        eventually(lambda: disk.write_synced is real)
        errors = [one.exception(60) for one in [first, *(threads.submit(commit, job) for job in jobs[1:])]]
    expected = {jobqueue.WriteError: 6} if fails else {KeyboardInterrupt: 1}
    assert Counter(map(type, filter(None, errors))) == expected


def test_threads_lose_no_update_through_compactions(spool):
    with Store.open(spool, create=True, compact_above=5000) as store:
        (job,) = submit(store, Counter=0)

        def count():
            for _ in range(100):
                with store.transaction() as tx:
                    tx.set(job, "Counter", tx.job(job)["Counter"] + 1)

        threads = [threading.Thread(target=count) for _ in range(6)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    queue = jobqueue.read(spool)
    assert queue.job(job)["Counter"] == 600
    assert queue.position.generation > 1


def test_a_nested_transaction_is_an_error_and_no_deadlock(store):
    with store.transaction(), pytest.raises(jobqueue.JobQueueError, match="nest"), store.transaction():
        pass
