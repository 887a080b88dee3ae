"""Queues that were born in the same second are still told apart."""

import threading
import time

import pytest

import jobqueue
import jobqueue_replay
from jobqueue.log.file import LogFile
from tests.support.cli import refusal, run
from tests.support.spools import JOB, spool_with


@pytest.fixture
def twins(tmp_path, monkeypatch):
    now = time.time()
    with monkeypatch.context() as frozen:
        frozen.setattr(time, "time", lambda: now)
        for name in "ab":
            with jobqueue.Store.open(tmp_path / name, create=True) as store, store.transaction() as tx:
                tx.submit(JOB)
    return tmp_path / "a", tmp_path / "b"


def identity_of(spool):
    with LogFile.open(spool / "job_queue.log") as log:
        return log.identity


def test_a_position_an_index_and_a_cursor_know_their_queue(twins, tmp_path):
    a, b = twins
    with jobqueue.Store.open(a) as store:
        position = store.position
    assert position == jobqueue.Position(position.birth, position.generation, position.offset)
    run("index", a, tmp_path / "index.db")
    (stop := threading.Event()).set()
    list(jobqueue_replay.watch(a, cursor=tmp_path / "cursor", stop=stop))
    run("compact", b)
    assert refusal("index", b, tmp_path / "index.db")["code"] == "other-queue"
    for ask in (
        lambda: jobqueue_replay.read(b, at=position),
        lambda: list(jobqueue_replay.watch(b, cursor=tmp_path / "cursor", stop=stop)),
    ):
        with pytest.raises(jobqueue.RefusedError, match="another queue"):
            ask()
    assert len(jobqueue_replay.read(a, at=position).jobs()) == 1


def test_a_restored_spool_is_a_new_copy_of_the_same_queue(twins, tmp_path):
    run("restore", twins[0], tmp_path / "back", "--keep-source")
    run("compact", tmp_path / "back")
    original, copy = identity_of(twins[0]), identity_of(tmp_path / "back")
    assert copy.queue == original.queue != identity_of(twins[1]).queue
    assert copy.copy != original.copy


@pytest.mark.parametrize("padding", [0, *range(16290, 16345, 9), 100_000])
def test_the_identity_is_found_wherever_the_header_ad_lies(tmp_path, padding):
    before = b'107 1 CreationTimestamp 5\n101 0.1 Owner x\n103 0.1 Pad "%s"\n' % (b"x" * padding)
    log = before + b'101 0.0 Job Machine\n103 0.0 NextClusterNum 1\n103 0.0 JobQueueId "ab12"\n'
    assert identity_of(spool_with(tmp_path, log)).queue == "ab12"
