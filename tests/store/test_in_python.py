"""The store among forks, pickles and asyncio tasks."""

import asyncio
import ctypes
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

import jobqueue
from jobqueue import JobQueueError, Store
from tests.support.spools import CLEAN, JOB, case_log, spool_with, submit, transaction

FORK = multiprocessing.get_context("fork")


def test_a_forked_worker_does_not_keep_the_lock(tmp_path):
    with ProcessPoolExecutor(1, FORK) as workers:
        with Store.open(tmp_path, create=True):
            workers.submit(os.getpid).result()
        Store.open(tmp_path).close()


def test_a_child_that_was_forked_inside_a_transaction_writes_nothing(queue, tmp_path):
    child = None
    try:
        with queue.transaction() as tx:
            tx.submit(JOB)
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
    except JobQueueError as error:
        assert child == 0
        queue.close()
        os._exit(error.code != "forked")
    finally:
        if child == 0:
            os._exit(2)
    assert (tmp_path / "job_queue.log").read_bytes().count(b"101 1.0 ") == 1
    with pytest.raises(jobqueue.InUseError):
        Store.open(tmp_path)
    assert submit(queue) == (2, 0)


@pytest.mark.slow
def test_the_library_forks_only_when_allowed(tmp_path):
    spool = spool_with(tmp_path, CLEAN + transaction(f'103 1.0 Note "{"x" * 1000}"') * 30_000)
    program = """
import os, sys, jobqueue
os.sched_getaffinity = lambda _: {0, 1}
os.register_at_fork(after_in_parent=lambda: print("forked"))
jobqueue.read(sys.argv[1])
print("allowed")
jobqueue.allow_forking()
jobqueue.read(sys.argv[1])
"""
    assert subprocess.check_output([sys.executable, "-c", program, spool], text=True).split() == ["allowed", "forked"]


def test_an_error_comes_back_from_another_process(tmp_path):
    spool = spool_with(tmp_path, case_log("bad-opcode"))
    with pytest.raises(jobqueue.DamagedLogError) as here:
        jobqueue.read(spool)
    with FORK.Pool(1) as workers, pytest.raises(jobqueue.DamagedLogError) as there:
        workers.apply_async(jobqueue.read, [spool]).get(60)
    assert (str(there.value), vars(there.value)) == (str(here.value), vars(here.value))


def test_an_error_keeps_its_code_and_a_job_its_values(queue):
    assert pickle.loads(pickle.dumps(jobqueue.RefusedError("no", code="read-only"))).code == "read-only"
    job = queue.job(submit(queue, payload=[1], Rank=jobqueue.Expr("Mips")))
    assert (dict(copy := pickle.loads(pickle.dumps(job))), copy.payload) == (dict(job), [1])


def test_asyncio_tasks_work_through_threads(queue):
    async def work():
        claim = await asyncio.to_thread(queue.claim, "w", timeout=60)
        await asyncio.to_thread(claim.complete)
        return claim.job.id

    async def both():
        return await asyncio.gather(work(), work(), *(asyncio.to_thread(submit, queue) for _ in range(2)))

    assert sorted(asyncio.run(both())) == [(1, 0), (1, 0), (2, 0), (2, 0)]


def test_two_tasks_in_one_thread_are_told_so(queue):
    async def wait_inside():
        with queue.transaction():
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(wait_inside(), wait_inside())

    with pytest.raises(JobQueueError, match="another asyncio task"):
        asyncio.run(both())


def test_a_store_outlasts_its_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Store.open("work", create=True) as store:
        (tmp_path / "gone").mkdir()
        monkeypatch.chdir("gone")
        (tmp_path / "gone").rmdir()
        job = submit(store)
        claim = store.claim("w")
        with pytest.raises(jobqueue.InvalidValueError):
            claim.complete(1.5)
        claim.complete()
        assert store.finished(job)["ExitCode"] == 0


def test_two_shared_stores_of_one_thread_do_not_wait_for_each_other(tmp_path):
    with Store.open(tmp_path, create=True, shared=True) as one, Store.open(tmp_path, shared=True) as other:
        with one.transaction(), pytest.raises(jobqueue.JobQueueError, match="do not nest"):
            submit(other)
        submit(other)


def test_a_fork_that_python_is_not_told_of_cannot_write_either(queue):
    submit(queue)
    if not (child := ctypes.PyDLL(None).fork()):
        try:
            queue.claim("child")
        except jobqueue.JobQueueError as error:
            os._exit(7 if error.code == "forked" else 1)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert queue.claim("parent")
