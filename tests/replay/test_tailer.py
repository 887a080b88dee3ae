import pytest

import jobqueue
from jobqueue.spool.layout import Spool
from jobqueue_replay.sources.spool import SpoolSource
from jobqueue_replay.sources.tailer import Continuity, LiveTailer, Tailer
from tests.support.cli import run
from tests.support.spools import CLEAN, append, spool_with, transaction

EDIT = transaction("103 1.0 Step 1")


def read(tailer):
    """For each generation: its number, how it continues the last, and whether the edit came by."""
    return [
        (tail.number, tail.continuity, EDIT in [commit.records for commit in tail.commits()])
        for tail in tailer.catch_up()
    ]


def read_from(spool, bookmark=None):
    with SpoolSource(Spool.at(spool)) as source:
        return read(tailer := Tailer(source, bookmark)), tailer.tail.bookmark


def test_from_a_bookmark_through_compactions_and_a_gap(clean):
    bookmark = read_from(clean)[1]
    append(clean, EDIT)
    for _ in range(3):
        run("compact", clean)
    (clean / "job_queue.log.3").unlink()
    expected = [(1, Continuity.RESUMED, True), (2, Continuity.COMPACTED, False), (4, Continuity.GAP, False)]
    assert read_from(clean, bookmark)[0] == expected
    (clean / "job_queue.log.1").unlink()
    assert read_from(clean, bookmark)[0][0] == (2, Continuity.GAP, False)


def test_a_log_that_is_no_longer_the_one_it_was(clean):
    bookmark = read_from(clean)[1]
    spool_with(clean, CLEAN.replace(b"physics1", b"physics2") + EDIT)
    assert read_from(clean, bookmark)[0] == [(1, Continuity.CHANGED, True)]


def test_a_live_log_that_is_rotated_away_changed_and_replaced(clean):
    with SpoolSource(Spool.at(clean)) as source, LiveTailer(source) as tailer:
        read(tailer)
        append(clean, EDIT)
        run("compact", clean, "--keep", "0")
        tailer.look_again()
        assert read(tailer) == [(1, Continuity.FIRST, True), (2, Continuity.COMPACTED, False)]
        spool_with(clean, CLEAN)
        tailer.look_again()
        assert read(tailer) == [(1, Continuity.CHANGED, False)]
        spool_with(clean, CLEAN.replace(b"1790000000\n101", b"1790000001\n101"))
        tailer.look_again()
        with pytest.raises(jobqueue.RefusedError, match="another queue"):
            tailer.require_same_queue()
