import pytest

from jobqueue import NoSuchJobError, Status, Store
from tests.support.spools import JOB, submit


def test_a_key_is_exact_and_gives_the_same_ids_again(queue):
    with queue.transaction() as tx:
        ids = tx.submit(JOB, 3, key="order-17")
        assert tx.submit(JOB, key="order-17") == ids
    with queue.transaction() as tx:
        tx.remove(ids[0])
        assert tx.submit(JOB, key="order-17") == ids
    assert submit(queue, "Order-17") == (2, 0)
    assert (queue.submitted("order-17"), queue.submitted("order-18")) == (ids, None)


def test_a_key_of_a_transaction_that_failed_is_free(queue):
    with pytest.raises(ZeroDivisionError), queue.transaction() as tx:
        tx.submit(JOB, key="k")
        raise ZeroDivisionError
    assert queue.submitted("k") is None


@pytest.mark.parametrize("key", ["k", 'a "b" \\', "東京"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_key_outlives_its_job_by_the_stated_time(tmp_path, clock, key, restarts):
    store = Store.open(tmp_path, create=True, keep_keys=100)
    job = submit(store, key)
    clock.advance(500)
    store.claim("w").complete()
    clock.advance(100)
    if restarts:
        store.close()
        store = Store.open(tmp_path, keep_keys=100)
    with store:
        assert submit(store, key) == job
        clock.advance(1)
        assert submit(store, key) == (2, 0)
        assert store.finished(job).status == Status.COMPLETED


def test_finished_tells_waiting_from_removed_from_unknown(queue):
    job = submit(queue)
    assert queue.finished(job) is None
    with queue.transaction() as tx:
        tx.remove(job, "not needed")
    assert (queue.finished(job).status, queue.finished(job)["RemoveReason"]) == (Status.REMOVED, "not needed")
    with pytest.raises(NoSuchJobError):
        queue.finished("9.0")


def test_an_outcome_is_found_in_a_rotated_history(tmp_path):
    with Store.open(tmp_path, create=True) as store:
        job = submit(store, "k")
        store.claim("w").complete(result=b"\0")
    (tmp_path / "history").rename(tmp_path / "history.20261225T173000")
    with Store.open(tmp_path) as store:
        assert (store.finished(job).result, submit(store, "k")) == (b"\0", job)


@pytest.mark.parametrize("text", ["503\r\nRetry-After: 1", "50%\r", "\r = "])
def test_a_carriage_return_hides_no_finished_job(tmp_path, text):
    with Store.open(tmp_path, create=True) as store:
        job = submit(store, "k", Note=text.replace("\n", ""))
        store.claim("w").retry(reason=OSError(text))
        store.claim("w").complete()
    with Store.open(tmp_path) as store:
        assert (store.finished(job)["Note"], store.submitted("k")) == (text.replace("\n", ""), [job])


@pytest.mark.parametrize("finished", [1, 2, 3])
def test_a_history_that_is_ahead_of_its_log_keeps_a_key_only_if_all_its_jobs_ended(tmp_path, finished):
    with Store.open(tmp_path, create=True) as store:
        before = (tmp_path / "job_queue.log").read_bytes()
        with store.transaction() as tx:
            ids = tx.submit(JOB, 3, key="k")
        first, *others = [store.claim("w") for _ in range(finished)]
        with first.transaction() as tx:
            for claim in (first, *others):
                tx.complete(claim.job.id)
    (tmp_path / "job_queue.log").write_bytes(before)
    with Store.open(tmp_path) as store:
        assert store.submitted("k") == (ids if finished == 3 else None)


def test_history_can_be_rotated_under_open_stores(tmp_path):
    with Store.open(tmp_path, create=True, shared=True) as one, Store.open(tmp_path, shared=True) as other:
        for number in range(3):
            job = submit(one, f"k{number}")
            one.claim("w").complete()
            (tmp_path / "history").rename(tmp_path / f"history.2026122{number}T100000")
            assert (other.submitted(f"k{number}"), other.finished(job).id, one.finished(job).id) == ([job], job, job)


def test_a_copy_of_a_job_does_not_take_its_key(queue):
    first = submit(queue, "k")
    submit(queue, JobQueueKey=queue.job(first)["JobQueueKey"])
    assert queue.submitted("k") == [first]


@pytest.mark.parametrize("in_procs", [False, True])
def test_a_copy_of_a_finished_job_has_only_the_key_that_it_is_given(tmp_path, in_procs):
    with Store.open(tmp_path, create=True) as store:
        with store.transaction() as tx:
            ids = tx.submit(JOB, 2, key="first")
        for _ in ids:
            store.claim("w").complete()
        marks = {name: store.finished(ids[0])[name] for name in ("JobQueueKey", "JobQueueNotLast")}
        with store.transaction() as tx:
            again = tx.submit(JOB, procs=[marks], key="second") if in_procs else tx.submit(JOB | marks, key="second")
        store.claim("w").complete()
    with Store.open(tmp_path) as store:
        assert (store.submitted("first"), store.submitted("second")) == (ids, again)
