"""The store and a real schedd, turn about."""

import pytest

import jobqueue
from jobqueue import Expr, Store
from tests.support import cli
from tests.support.pool import INERT, WITH_SLOTS
from tests.support.processes import eventually

STRINGS = [
    'say "hi"',
    "C:\\temp\\new",
    "C:\\dir\\",
    '\\"',
    '"',
    "\\",
    "",
    " a\tb\r ",
    "Zürich 東京 🚀",
    '" + 1 + "',
    "x 105 ",
]
VALUES = {f"Text{number}": text for number, text in enumerate(STRINGS)}
VALUES |= {"Big": 2**62, "Real": 0.25, "Tiny": 1e-30, "Yes": True, "Nothing": None, "List": [1, 'a"b', {"x": "c:\\d"}]}


def test_turn_about(pool):
    job = {"Owner": pool.user.pw_name, "Cmd": "/bin/true", "Iwd": str(pool.work)}
    with Store.open(pool.spool, create=True) as store, store.transaction() as tx:
        first, second, gone = tx.submit(job | VALUES | {"Rank": Expr("Mips")}, count=3)
        (local,) = tx.submit(job | {"JobUniverse": 12})
        tx.hold(second, reason="waiting for data")
        tx.start(gone)
        tx.complete(gone)
    born = jobqueue.read(pool.spool).position

    for _ in range(2):  # the second time from the schedd's own compaction
        listed = pool.start(*INERT).ads()
        assert {key: ad["JobStatus"] for key, ad in listed.items()} == {"1.0": 1, "1.1": 5, "2.0": 1}
        assert {name: listed["1.0"][name] for name in VALUES} == VALUES
        assert listed["1.0"]["Rank"] == "/Expr(Mips)/"
        pool.stop()
    assert born.queue
    assert jobqueue.read(pool.spool).position.queue == born.queue
    assert (
        pool.output("condor_history", "-file", pool.spool / "history", "-af:j", "JobStatus", "Text2")
        == "1.2 4 C:\\dir\\\n"
    )

    pool.start(WITH_SLOTS)
    assert pool.submit("executable = /bin/true\nhold = true\nqueue\n") == 3
    eventually(lambda: pool.completed() == sorted(map(str, (first, gone, local))))
    pool.crash()

    with Store.open(pool.spool, assume_stopped=True) as store:
        assert {name: store.job(second)[name] for name in VALUES} == VALUES
        with store.transaction() as tx:
            for held in tx.jobs("JobStatus == 5"):
                tx.release(held.id)
            assert tx.submit(job) == [(4, 0)]
        store.compact()
    pool.start(WITH_SLOTS)
    eventually(lambda: {*pool.completed()} == {"1.0", "1.1", "1.2", "2.0", "3.0", "4.0"})
    pool.stop()
    assert jobqueue.read(pool.spool).jobs() == []


def test_a_live_schedd_and_a_master_that_could_restart_it_are_refused(pool, clean):
    pool.start()
    assert cli.refusal("compact", pool.spool, "--assume-stopped")["code"] == "schedd-running"
    cli.run("compact", clean)
    pool.output("condor_off", "-fast", "-schedd")
    eventually(lambda: cli.refusal("compact", pool.spool, "--assume-stopped")["code"] == "master-running")
    pool.stop()
    cli.run("compact", pool.spool)


def test_an_open_store_notices_a_schedd_that_starts_on_its_log(pool):
    with Store.open(pool.spool, create=True) as store:
        with store.transaction() as tx:
            (job,) = tx.submit({"Owner": pool.user.pw_name, "Cmd": "/bin/true"})
        pool.start(*INERT)
        with pytest.raises(jobqueue.WriteError), store.transaction() as tx:
            tx.hold(job)
