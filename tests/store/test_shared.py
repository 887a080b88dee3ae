from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import jobqueue
import jobqueue_replay
from jobqueue import InUseError, Store
from jobqueue_tools import check
from tests.support import cli, workers
from tests.support.spools import JOB, append, submit


@pytest.fixture
def pair(tmp_path):
    with Store.open(tmp_path, create=True, shared=True) as first, Store.open(tmp_path, shared=True) as second:
        yield first, second


def test_each_sees_the_others_commits_also_through_compactions(pair):
    first, second = pair
    job = submit(first, "k")
    claim = second.claim("w")
    assert first.claim("w") is None
    for _ in range(7):
        first.compact()
    assert submit(second) == (2, 0)
    claim.complete(result=7)
    assert (first.finished(job).result, submit(first, "k"), first.totals().jobs.idle) == (7, job, 1)


def test_one_closes_with_commits_to_sync_after_the_other_has_written(pair, tmp_path):
    with pair[0].transaction(durable=False) as tx:
        tx.submit(JOB)
    submit(pair[1])
    pair[0].close()
    assert len(jobqueue.read(tmp_path).jobs()) == 2


def test_a_waiting_claim_gets_the_others_job(pair):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(pair[0].claim, "w", timeout=None)
        assert submit(pair[1]) == waiting.result().job.id


def test_what_a_killed_writer_left_half_written_is_never_committed(pair, tmp_path):
    job = submit(pair[0])
    append(tmp_path, b"105 \n103 1.0 JobStatus 5\n103 1.0 Hold")
    assert pair[0].job(job).status == 1
    submit(pair[1])
    assert [one.status for one in (*pair[0].jobs(), *jobqueue.read(tmp_path).jobs())] == [1] * 4
    assert not check(tmp_path).has("error")


def test_shared_and_sole_writers_keep_each_other_out(tmp_path):
    with Store.open(tmp_path, create=True), pytest.raises(InUseError):
        Store.open(tmp_path, shared=True)
    with Store.open(tmp_path, shared=True):
        with pytest.raises(InUseError):
            Store.open(tmp_path)
        cli.refusal("compact", tmp_path)


def open_and_submit(spool):
    with Store.open(spool, create=True, shared=True) as store:
        return submit(store, "once")


def test_many_processes_make_one_spool_and_submit_one_job(tmp_path):
    with ProcessPoolExecutor(4) as processes:
        for spool in (tmp_path / str(attempt) / "spool" for attempt in range(5)):
            assert set(processes.map(open_and_submit, [spool] * 4)) == {(1, 0)}


@pytest.mark.slow
def test_four_workers_under_kills_finish_5000_jobs_once_each(tmp_path):
    spool, ledger = tmp_path / "spool", tmp_path / "ledger"
    with Store.open(spool, create=True) as store, store.transaction() as tx:
        ids = [str(job) for _ in range(500) for job in tx.submit(JOB, 10)]
    kills = workers.work_under_kills(spool, ledger, lambda: not jobqueue.read(spool).jobs("JobStatus != 4"))
    Store.open(spool).close()

    recorded = list(jobqueue_replay.history(spool))
    assert sorted(str(job.id) for job in recorded) == sorted(ids)
    assert jobqueue.read(spool).jobs() == []
    lines = set(ledger.read_text().splitlines())
    assert all(f"ran {job.id} {job.result}" in lines for job in recorded)
    assert {line for line in lines if line.startswith("completed")} <= {
        f"completed {j.id} {j.result}" for j in recorded
    }
    assert max(workers.noted(ledger, "completed").values()) == 1
    assert kills > 8
