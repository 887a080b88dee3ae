"""Rotation, and keys and results wherever the queue goes."""

import multiprocessing
import os
import shutil
import signal
import time

import pytest

import jobqueue
import jobqueue_replay
from jobqueue import Configured, NoSuchJobError, Store
from jobqueue.log.file import LogFile
from jobqueue_tools import merge, migrate, promote, restore, review, snapshot, split, standby
from tests.support import cli
from tests.support.processes import eventually
from tests.support.spools import JOB, submit

KEYS = [f"order-{number}" for number in range(12)]


def small(spool):
    """Each file holds three records."""
    return Configured(spool, {"MAX_HISTORY_LOG": "5000"})


def finish(store, keys=KEYS, **attributes):
    for key in keys:
        submit(store, key, Order=key, **attributes)
        store.claim("w", "Order =?= key", params={"key": key}).complete(result=key)


def results(store, keys=KEYS):
    return [ids and store.finished(ids[0]).result for ids in map(store.submitted, keys)]


def rotated(spool):
    return sorted(spool.glob("history.2*"))


def test_history_is_rotated_and_nothing_is_deleted_unasked(tmp_path, clock):
    with (
        Store.open(small(tmp_path), create=True, shared=True) as one,
        Store.open(small(tmp_path), shared=True) as other,
    ):
        for number, key in enumerate(KEYS):
            finish((one, other)[number % 2], [key])
            assert results(one, KEYS[: number + 1]) == results(other, KEYS[: number + 1]) == KEYS[: number + 1]
        clock.advance(10**8)
        finish(one, ["late", "later", "latest", "last"])
    assert len(rotated(tmp_path)) > 3
    assert max(path.stat().st_size for path in tmp_path.glob("history*")) <= 5000
    assert [job.result for job in jobqueue_replay.history(tmp_path, forwards=True)][:-4] == KEYS


def test_a_lookup_reads_no_rotated_file_but_that_of_its_record(tmp_path, monkeypatch):
    with Store.open(small(tmp_path), create=True) as store:
        finish(store)
        store.submitted("any")
    opened, real = [], LogFile.open.__func__
    monkeypatch.setattr(LogFile, "open", classmethod(lambda kind, path: opened.append(path) or real(kind, path)))
    with Store.open(tmp_path) as store:
        assert (store.submitted("new"), store.submitted(KEYS[0])) == (None, [(1, 0)])
    assert [path for path in opened if path in rotated(tmp_path)] == rotated(tmp_path)[:1]


@pytest.mark.parametrize("content", [None, b"", b"no database" * 1000])
def test_the_index_is_made_again(tmp_path, content):
    with Store.open(small(tmp_path), create=True) as store:
        finish(store)
    index = tmp_path / "job_queue.log.history-index"
    index.unlink() if content is None else index.write_bytes(content)
    with Store.open(tmp_path) as store:
        assert results(store) == KEYS


@pytest.mark.parametrize(("keep_keys", "keep_history"), [(100, 1000), (1000, 100), (1000, 0)])
def test_old_files_go_when_both_times_are_over(tmp_path, clock, keep_keys, keep_history):
    options = {"create": True, "keep_keys": keep_keys, "keep_history": keep_history}
    with Store.open(small(tmp_path), **options) as store:
        finish(store)
        old = rotated(tmp_path)
        clock.advance(1000)
        finish(store, ["a", "b", "c", "d"])
        assert store.finished("1.0").result == KEYS[0]
        assert store.submitted(KEYS[0]) == ([(1, 0)] if keep_keys == 1000 else None)
        clock.advance(2)
        finish(store, ["e", "f", "g", "h"])
        assert not set(old) & set(rotated(tmp_path))
        assert results(store, "ah") == ["a", "h"]
        with pytest.raises(NoSuchJobError):
            store.finished("1.0")
    clock.advance(1002)
    Store.open(tmp_path, **options).close()
    assert rotated(tmp_path) == []


def test_a_record_that_a_killed_writer_left_is_not_repeated_after_a_rotation(tmp_path):
    with Store.open(tmp_path, create=True) as store:
        finish(store, ["k"])
    log = tmp_path / "job_queue.log"
    log.write_bytes(log.read_bytes().rpartition(b"105 \n")[0])
    (tmp_path / "history").rename(tmp_path / "history.20261225T173000")
    Store.open(tmp_path).close()
    assert (len(list(jobqueue_replay.history(tmp_path))), jobqueue.read(tmp_path).jobs()) == (1, [])


@pytest.fixture
def spools(tmp_path):
    with Store.open(small(tmp_path / "a"), create=True) as store:
        finish(store)
        finish(store, ["theirs"], Owner="geo")
    with Store.open(tmp_path / "b", create=True) as store:
        finish(store, ["own", "own too"])
    return tmp_path / "a", tmp_path / "b"


@pytest.mark.parametrize("has_jobs", [False, True])
@pytest.mark.parametrize("way", ["spool", "snapshot", "stream"])
def test_a_merge_brings_keys_and_results(spools, tmp_path, way, has_jobs):
    source, destination = spools
    with Store.open(source) as store:
        if has_jobs:
            with store.transaction() as tx:
                tx.submit(JOB, 2, key="half")
            store.claim("w").complete(result="first half")
    if way != "spool":
        snapshot(source, copy := tmp_path / "copy.tar.zst")
        shutil.rmtree(source)
        source = copy
    with open(source if way == "stream" else os.devnull, "rb") as stream:
        report = merge(stream if way == "stream" else source, destination)
    with Store.open(destination) as store:
        assert results(store, everyone := [*KEYS, "theirs", "own", "own too"]) == everyone
        assert store.finished(f"{report.finished_clusters[1]}.0")["JobQueueFormerCluster"] == 1
        assert submit(store).cluster > max(report.finished_clusters.values())
        if has_jobs:
            done, waiting = store.submitted("half")
            assert (store.finished(done).result, store.job(waiting).status) == ("first half", 1)


def test_a_split_copies_the_keys_of_those_who_move(spools):
    source, destination = spools
    with Store.open(source) as store:
        submit(store, Owner="geo")
    split(source, destination, "geo", allow_missing_accounts=True)
    with Store.open(source) as left, Store.open(destination) as moved:
        assert (results(moved, ["theirs", KEYS[0]]), results(left, ["theirs"])) == (["theirs", None], ["theirs"])


def test_a_move_takes_all_files(spools, tmp_path):
    migrate(spools[0], tmp_path / "new", allow_missing_accounts=True)
    with Store.open(tmp_path / "new") as store:
        assert results(store) == KEYS


@pytest.mark.parametrize("selection", ["12", "12.0", jobqueue.JobId(12, 0)])
def test_one_name_is_a_selection(spools, selection):
    assert [job.id for job in jobqueue_replay.history(spools[0], selection)] == [(12, 0)]


ORDERS = 150


def work(spool, ledger):
    """As a service does after any start: it submits every order again, and then works."""
    notes = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    with Store.open(Configured(spool, {"MAX_HISTORY_LOG": "60000"}), shared=True, max_retries=1000) as store:
        for order in range(ORDERS):
            with store.transaction() as tx:
                parts = tx.submit(JOB, 2, key=f"parts {order}")
                tx.submit(JOB, key=f"total {order}", after=parts)
        while claims := store.claim_many(str(os.getpid()), 3, lease=1, timeout=2):
            os.write(notes, "".join(f"{one.job['JobQueueKey']}\n" for one in claims).encode())
            time.sleep(0.04)
            try:
                store.complete_many(claims, results=[os.getpid()] * len(claims))
            except jobqueue.LeaseLostError:
                continue


@pytest.mark.slow
@pytest.mark.parametrize("way", ["promote", "restore"])
def test_workers_are_killed_and_their_host_is_lost(tmp_path, way):
    def start(spool):
        (worker := multiprocessing.get_context("fork").Process(target=work, args=(spool, ledger))).start()
        return worker

    def runs():
        return ledger.read_text().splitlines() if ledger.exists() else []

    old, new, repository, ledger = (tmp_path / name for name in ("old", "new", "repository", "ledger"))
    Store.open(old, create=True).close()
    with cli.running("backup", old, repository, "--follow") as follower:
        eventually(lambda: cli.run("backups", "status", repository, code=None).exit_code == 0)
        workers = [start(old), start(old)]
        for enough in range(30, 331, 60):
            eventually(lambda enough=enough: len(runs()) >= enough)
            workers.pop(0).kill()
            workers.append(start(old))
        follower.send_signal(signal.SIGKILL)
        for worker in workers:
            worker.kill()
            worker.join()
    shutil.rmtree(old)
    if way == "promote":
        standby(repository, new, once=True)
        report = promote(new, assume_source_down=True)
    else:
        report = restore(repository, new)
    finished = {job.id: job.result for job in jobqueue_replay.history(new)}
    assert len(finished) > 100
    assert len(finished.keys() | {job.id for job in jobqueue.read(new).jobs()}) == 3 * ORDERS
    with Store.open(new) as store:
        assert report.held
        assert store.claim("w", timeout=1.5) is None
    review(new, all=True, rerun=True)
    (last := start(new)).join()
    assert last.exitcode == 0

    records = list(jobqueue_replay.history(new, forwards=True))
    assert sorted(job["JobQueueKey"] for job in records) == sorted(
        f"{kind} {order}" for order in range(ORDERS) for kind in ("parts", "parts", "total")
    )
    assert {job.id: job.result for job in records}.items() >= finished.items()
    place = {job["JobQueueKey"]: number for number, job in enumerate(records)}
    assert all(place[f"parts {order}"] < place[f"total {order}"] for order in range(ORDERS))
