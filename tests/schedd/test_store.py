"""The store and a real schedd, turn about."""

import os
import subprocess
import sys

import pytest

import jobqueue
from jobqueue import Expr, Store
from tests.support import cli, workers
from tests.support.manual import examples
from tests.support.pool import INERT, WITH_SLOTS
from tests.support.processes import eventually
from tests.support.spools import ROOT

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


def test_a_schedd_takes_over_half_way_from_workers_that_were_killed(pool):
    ledger, job = (
        pool.work / "ledger",
        {"Owner": pool.user.pw_name, "Cmd": str(pool.work / "job"), "Iwd": str(pool.work)},
    )
    pool.write("job", f'#!/bin/sh\necho "scheduled $1" >> {ledger}\n')
    pool.write("ledger", "")
    with Store.open(pool.spool, create=True) as store, store.transaction() as tx:
        # The scheduler universe starts a job soonest. The last few need a slot.
        ids = [
            str(one)
            for cluster in range(1, 501)
            for one in tx.submit(
                job | {"JobUniverse": 7 if cluster < 500 else 5},
                procs=[{"Arguments": f"{cluster}.{proc}"} for proc in range(10)],
                payload={"text": 'a "b" \\ $$(c)'},
            )
        ]
    workers.work_under_kills(pool.spool, ledger, lambda: len(workers.noted(ledger, "completed")) >= 2500)
    left = {str(one.id) for one in jobqueue.read(pool.spool).jobs("JobStatus != 4")}
    assert len(left) > 1000

    pool.start(WITH_SLOTS, "MAX_HISTORY_LOG = 1000000000")
    eventually(lambda: len(workers.noted(ledger, "scheduled")) >= len(left) and not pool.ids(), patience=400)
    pool.stop()
    assert workers.noted(ledger, "scheduled") == dict.fromkeys(left, 1)
    assert not workers.noted(ledger, "completed").keys() & left
    assert workers.noted(ledger, "ran").keys() | left == set(ids) == set(pool.completed())
    with Store.open(pool.spool) as store:
        assert store.finished(ids[-1]).payload == {"text": 'a "b" \\ $$(c)'}


def test_a_schedd_obeys_a_retrys_delay_and_runs_a_job_that_was_claimed(pool):
    job = {"Owner": pool.user.pw_name, "Cmd": "/bin/true", "Iwd": str(pool.work)}
    with Store.open(pool.spool, create=True) as store:
        with store.transaction() as tx:
            tx.submit(job, 2)
        store.claim("w").retry(after=3600.5)
        store.claim("w", lease=3600)
    pool.start(WITH_SLOTS)
    eventually(lambda: "1.1" in pool.completed())
    assert {key: (ad["JobStatus"], ad["NumJobStarts"]) for key, ad in pool.ads().items()} == {"1.0": (1, 1)}


def test_the_example_schedulers_queue_is_handed_over_as_its_guide_says(pool, tmp_path):
    scheduler = [sys.executable, ROOT / "docs/examples/scheduler.py", tmp_path / "work"]
    options = {"cwd": pool.work, "env": os.environ | {"LOGNAME": pool.user.pw_name}, "check": True}
    pool.write("ledger", "")
    subprocess.run([*scheduler, "submit", "a", "echo first >> ledger"], **options)
    subprocess.run([*scheduler, "run"], **options)
    subprocess.run([*scheduler, "submit", "b", """echo 'the  "second"' >> ledger"""], **options)
    pool.start().stop()
    words = examples((ROOT / "docs/scheduler.md").read_text())[0].command.split()[1:]
    cli.run(*({"work": tmp_path / "work", "/var/lib/condor/spool": pool.spool}.get(word, word) for word in words))
    with pytest.raises(jobqueue.RefusedError):
        Store.open(tmp_path / "work", shared=True)
    pool.start(WITH_SLOTS)
    eventually(lambda: pool.completed() == ["1.0", "2.0"])
    assert (pool.work / "ledger").read_text() == 'first\nthe  "second"\n'


DESCRIPTION = """executable = job
arguments = "$(word) '$(Cluster) $(Process)'"
transfer_input_files = input
output = out.$(Cluster).$(Process)
log = events.$(Cluster)
environment = "GREETING='a b'"
request_memory = 32
+Project = "higgs"
queue word in one, two
"""


def test_a_submit_file_runs_as_if_condor_submit_had_queued_it(pool, monkeypatch):
    for name, text in {"job": '#!/bin/sh\necho "$1|$2|$GREETING|$(cat input)"\n', "input": "data"}.items():
        pool.write(name, text)
    pool.write("job.sub", DESCRIPTION)
    pool.start().output("condor_submit", "job.sub")
    pool.stop()
    pool.output("condor_submit", "-dry-run:cluster=3", "dry", "job.sub")
    monkeypatch.chdir(pool.work)
    monkeypatch.setenv("JOBQUEUE_CONFIGS", str(pool.home / "config"))
    for file in ("job.sub", "dry"):
        assert cli.document("submit", pool.spool, file, "--owner", pool.user.pw_name)["warnings"] == []
    theirs, *ours = (jobqueue.read(pool.spool).job(f"{cluster}.1") for cluster in (1, 2, 3))
    asked = "Cmd Iwd Owner User Environment TransferInput RequestMemory Project FileSystemDomain JobUniverse".split()
    assert [[job[name] for name in asked] for job in ours] == [[theirs[name] for name in asked]] * 2

    pool.start(WITH_SLOTS)
    for cluster in (1, 2, 3):
        assert "All jobs done" in pool.output("condor_wait", "-wait", "120", f"events.{cluster}")
        outputs = [(pool.work / f"out.{cluster}.{proc}").read_text() for proc in (0, 1)]
        assert outputs == [f"one|{cluster} 0|a b|data\n", f"two|{cluster} 1|a b|data\n"]


def test_a_schedd_runs_no_job_before_its_parents_and_a_store_goes_on_from_there(pool):
    job = {"Owner": pool.user.pw_name, "Cmd": "/bin/true", "Iwd": str(pool.work), "PeriodicRelease": True}
    spool = jobqueue.Configured(pool.spool, {"MAX_HISTORY_LOG": "1"})
    with Store.open(spool, create=True) as store:
        with store.transaction() as tx:
            parents = tx.submit(job, 4)
            (child,) = tx.submit(job, after=parents)
            (doomed,) = tx.submit(job, after=tx.submit(job | {"Cmd": "/bin/false"}))
        for _ in range(2):
            store.claim("w").complete()
            assert store.claim("w", "false") is None
    pool.start(WITH_SLOTS, "SYSTEM_PERIODIC_RELEASE = true", "PERIODIC_EXPR_INTERVAL = 1")
    eventually(lambda: pool.ids() == [str(child), str(doomed)])
    assert pool.completed() == list(map(str, parents))  # two of them from files that the store has rotated
    assert {ad["JobStatus"] for ad in pool.ads().values()} == {5}
    pool.stop()
    with Store.open(pool.spool) as store:
        assert [claim.job.id for claim in store.claim_many("w", 5)] == [child]
        assert store.job(doomed)["HoldReason"].endswith("exit code 1")


def test_a_schedd_runs_a_job_whose_time_has_passed(new_pool):
    pool = new_pool(25)
    job = {"Owner": pool.user.pw_name, "Cmd": "/bin/true", "Iwd": str(pool.work)}
    with Store.open(pool.spool, create=True) as store, store.transaction() as tx:
        tx.submit(job | {"DeferralTime": 1_700_000_000})
        tx.set(tx.submit(job)[0], "DeferralTime", 1_700_000_000)
    pool.start(WITH_SLOTS)
    eventually(lambda: pool.completed() == ["1.0", "2.0"])
