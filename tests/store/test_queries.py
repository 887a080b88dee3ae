import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import jobqueue
from jobqueue import Status
from jobqueue.model.table import JobTable
from jobqueue.query import Query
from tests.support.spools import BUSY, JOB, submit


def ids(jobs):
    return [str(job.id) for job in jobs]


def test_order_limit_and_params(queue):
    for attributes in ({"Size": 2}, {}, {"Size": 10}, {"Size": 2, "JobPrio": 1}, {"Size": "big"}):
        submit(queue, **attributes)
    assert ids(queue.jobs(order_by="Size")) == ["1.0", "4.0", "3.0", "5.0", "2.0"]
    assert ids(queue.jobs(order_by=["-Size", "-JobPrio"], limit=4)) == ["5.0", "3.0", "4.0", "1.0"]
    assert ids(queue.jobs("Size == size && JobStatus == idle", params={"size": 2, "idle": Status.IDLE})) == [
        "1.0",
        "4.0",
    ]
    assert ids(queue.jobs('member(Size, sizes) && "sizes" != ""', params={"sizes": [10]})) == ["3.0"]
    assert queue.jobs(limit=0) == []


def test_a_queue_that_was_read_takes_them_too():
    held = jobqueue.read(BUSY).jobs("JobStatus == held", params={"held": Status.HELD}, order_by="-ClusterId", limit=2)
    assert ids(held) == ["14.0", "5.1"]


def test_lookups_look_at_few_jobs(queue, monkeypatch):
    with queue.transaction() as tx:
        tx.submit(JOB | {"Queue": "sound"}, 500)
        tx.hold("1.7")
    submit(queue, "k", Queue="images", JobPrio=1)
    queue.totals()
    sizes, make = [], JobTable.__init__

    def counting(table, *arguments, **options):
        make(table, *arguments, **options)
        sizes.append(len(table.keys))

    monkeypatch.setattr(JobTable, "__init__", counting)
    assert ids(queue.jobs("JobStatus == 5")) == ["1.7"]
    assert ids(queue.jobs("Queue == name", params={"name": "IMAGES"})) == ["2.0"]
    assert ids(queue.jobs("JobStatus == 1", order_by="-JobPrio", limit=2)) == ["2.0", "1.0"]
    assert (queue.totals().jobs.idle, queue.submitted("k")) == (500, [(2, 0)])
    assert queue.claim("w", 'Queue == "images"')
    assert 0 < max(sizes) < 5


def test_a_long_query_does_not_block_a_writer(queue, monkeypatch):
    submit(queue)
    begun, may_end, matching = threading.Event(), threading.Event(), Query.matching
    monkeypatch.setattr(Query, "matching", lambda *arguments: (begun.set(), may_end.wait()) and matching(*arguments))
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(queue.jobs, "ProcId >= 0")
        begun.wait()
        submit(queue)
        may_end.set()
    assert ids(answer.result()) == ["1.0"]


@pytest.mark.parametrize("options", [{"limit": -1}, {"order_by": "a b"}, {"params": {"x": b""}}])
def test_a_bad_query_is_refused(queue, options):
    with pytest.raises(ValueError):
        queue.jobs("Size == x", **options)


def test_a_limit_does_not_change_the_order(queue):
    with queue.transaction() as tx:
        tx.submit(JOB, procs=[{"JobPrio": priority} for priority in (*range(200), "high")])
    assert [job.id for job in queue.jobs(order_by="-JobPrio", limit=2)] == [(1, 200), (1, 199)]
