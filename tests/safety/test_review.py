"""``review`` on stopped spools. tests/schedd/test_review.py has running schedds."""

import getpass
import json
import shutil

import pytest

import jobqueue
from tests.support import cli
from tests.support.access_point import able_to_start, event, jobs_by_name, schedd_on
from tests.support.cli import document, refusal, run
from tests.support.spools import append, transaction, tree

pytestmark = pytest.mark.slow
ME = getpass.getuser()


@pytest.fixture
def restored(tmp_path, apart):
    """Of the copy's jobs, the first has finished since, and the second started. The third has no event log."""
    with schedd_on(old := tmp_path / "old", crashes=True) as schedd:
        for name in ("done", "started", "unknown", "idle", "running"):
            schedd.submit(
                name, has_log=name not in ("unknown", "running"), PeriodicRemove=jobqueue.Expr("JobStatus == 5")
            )
        schedd.start("running")
    run("backup", old, tmp_path / "repo")
    with schedd_on(old, crashes=True) as schedd:
        schedd.finish("done")
        schedd.start("started")
        schedd.submit("lost", UserLog="idle.log")
    assert "jobqueue review" in run("restore", tmp_path / "repo", tmp_path / "new", code=1).stdout
    return tmp_path / "new"


def causes(*words, code=1):
    return {case["job"]: case["why"] for case in document("review", *words, code=code)["jobs"]}


def test_it_lists_each_job_with_its_evidence_and_advice(restored, tmp_path):
    before, report = tree(restored), document("review", restored, code=1)
    assert causes(restored) == {"1.0": "finished", "2.0": "started", "3.0": "unverified"}
    assert (report["lost"], report["lost_owners"], report["reconnecting"]) == (["6.0"], {"6.0": ME}, ["5.0"])
    first = report["jobs"][0]
    assert (first["owner"], str(tmp_path / "done.log") in first["evidence"], "--finished" in first["advice"]) == (
        ME,
        True,
        True,
    )
    assert [causes(restored, *one) for one in (["2"], ["--why", "started"], ["--constraint", "ClusterId == 2"])] == [
        {"2.0": "started"}
    ] * 3
    assert causes(restored, "nobody-else") == {}
    assert "3 jobs waiting" in run("review", restored, code=1).stdout
    assert tree(restored) == before


def test_settling_takes_a_selection_and_ends_the_wait(restored):
    for words in (["--rerun"], ["--all", "--rerun", "--finished"], ["1", "--all", "--rerun"], ["--why", "typo"]):
        run("review", restored, *words, code=2)
    before = tree(restored)
    assert document("review", restored, "1", "4.0", "--finished", code=1)["error"]["code"] == "no-such-job"
    assert document("review", restored, "--all", "--rerun", "--dry-run")["released"] == ["1.0", "2.0", "3.0"]
    assert tree(restored)["job_queue.log"] == before["job_queue.log"]
    assert document("review", restored, "--why", "finished", "--finished", code=1)["finished"] == ["1.0"]
    assert document("history", restored, "1.0")[0]["JobStatus"] == 4
    assert document("review", restored, "--all", "--rerun")["released"] == ["2.0", "3.0"]
    assert (able_to_start(restored), causes(restored, code=0)) == ({"started", "unknown", "idle"}, {})


def test_a_jobs_own_policy_waits_while_it_does(restored):
    def is_removed_by_its_policy():
        return run("q", restored, "3.0", "-af", "PeriodicRemove").stdout.strip()

    assert is_removed_by_its_policy() == "false"
    run("review", restored, "3", "--rerun", code=1)
    run("hold", restored, "3.0")
    assert is_removed_by_its_policy() == "true"


def test_a_hold_survives_a_removal_and_a_second_transfer(restored, tmp_path):
    run("rm", restored, "1.0")
    assert "jobqueue review" in run("undelete", restored, "1.0", "--release").stdout
    run("migrate", restored, moved := tmp_path / "moved")
    with schedd_on(other := tmp_path / "other") as schedd:
        schedd.submit("theirs")
    assert document("merge", moved, other, code=1)["held"] == []
    assert sorted(causes(other).values()) == ["finished", "started", "unverified"]
    assert able_to_start(other) == {"idle", "theirs"}


def test_a_job_that_could_not_reconnect_waits_too(restored):
    append(restored, transaction("103 5.0 JobStatus 1", "103 5.0 CurrentHosts 0"))
    assert (causes(restored, "5"), "running" in able_to_start(restored)) == ({"5.0": "unverified"}, False)
    run("review", restored, "5", "--rerun", code=1)
    assert (
        run("q", restored, "5.0", "-af", "JobStatus", "JobCoolDownExpiration", "PeriodicHold").stdout == "1 0 false\n"
    )


@pytest.mark.parametrize("verb", ["rerun", "finished"])
def test_a_job_that_the_sites_policy_has_removed_is_still_listed(restored, verb):
    with jobqueue.Store.open(restored) as store, store.transaction() as tx:
        tx.remove("3.0", "The system macro SYSTEM_PERIODIC_REMOVE expression 'JobStatus == 5' evaluated to TRUE")
        tx.remove("2.0", "via condor_rm (by user ann)")
    run("compact", restored, "--keep", "0")
    assert [(case["job"], case["removed"]) for case in document("review", restored, code=1)["jobs"]] == [
        ("1.0", False),
        ("3.0", True),
    ]
    run("review", restored, "3.0", f"--{verb}", code=1)
    assert (causes(restored), "unknown" in able_to_start(restored)) == ({"1.0": "finished"}, verb == "rerun")


@pytest.mark.parametrize("has_the_node", [True, False])
def test_a_dag_learns_that_its_node_is_taken_as_finished(restored, tmp_path, has_the_node):
    (nodes := tmp_path / "nodes.log").write_text(event("submit", 3) if has_the_node else "")
    run("edit", restored, "3.0", "--set", f'DAGManNodesLog="{nodes}"')
    report = document("review", restored, "1", "3", "--finished", code=1)
    assert (report["finished"], len(report["not_settled"])) == ((["1.0", "3.0"], 0) if has_the_node else (["1.0"], 1))
    assert [path.read_text().count("Job terminated") for path in (nodes, tmp_path / "done.log")] == [has_the_node, 1]


def test_a_job_that_another_spool_has_is_released_only_by_its_name(tmp_path):
    with schedd_on(spool := tmp_path / "spool") as schedd:
        schedd.submit("given")
        schedd.submit("kept")
    run("backup", spool, tmp_path / "repo")
    run("split", spool, tmp_path / "other", "1")
    (spool / "job_queue.log").unlink()
    run("restore", tmp_path / "repo", spool, code=1)
    assert causes(spool) == {"1.0": "moved"}
    assert document("review", spool, "--all", "--rerun", code=1)["not_settled"][0]["job"] == "1.0"
    assert document("review", spool, "1", "--rerun", "--dry-run")["released"] == ["1.0"]
    run("review", spool, "--all", "--finished")
    assert (list(jobs_by_name(spool)), "terminated" in (tmp_path / "given.log").read_text()) == (["kept"], False)


def test_a_parallel_job_is_not_released_beside_its_old_nodes(tmp_path):
    with schedd_on(spool := tmp_path / "spool") as schedd:
        schedd.submit("nodes", JobUniverse=11)
        schedd.start("nodes")
    run("migrate", spool, new := tmp_path / "new", "--drop-claims", code=1)
    assert "may run until" in document("review", new, "--all", "--rerun", code=1)["not_settled"][0]["reason"]
    run("edit", new, "1.0", "--set", "JobCoolDownExpiration=0")
    run("review", new, "--all", "--rerun")


def test_a_paused_factory_is_resumed_and_never_taken_as_finished(tmp_path, busy):
    run("restore", busy, new := tmp_path / "new", "--at", "2026-12-25T17:27:30Z", "--retire-source", code=1)
    assert causes(new, "--why", "factory") == {"10": "factory"}
    assert document("review", new, "--why", "factory", "--finished", code=1)["not_settled"][0]["job"] == "10"
    run("review", new, "--why", "factory", "--rerun", code=None)
    assert document("status", new)["unmaterialized"] > 0


def test_each_owner_gets_a_letter_in_which_their_text_stays_text(restored, tmp_path):
    append(restored, transaction('103 03.-1 Owner "../bob"', '103 3.0 Cmd "a\x1b[2Jb"'))
    letters = document("review", restored, "--letters", folder := tmp_path / "letters", code=1)["letters"]
    assert (
        sorted(letters)
        == sorted(map(str, folder.iterdir()))
        == sorted([f"{folder}/..%2Fbob.txt", f"{folder}/{ME}.txt"])
    )
    mine, theirs = ((folder / name).read_text() for name in (f"{ME}.txt", "..%2Fbob.txt"))
    assert [job in mine for job in ("1.0", "2.0", "3.0", "6.0")] == [True, True, False, True]
    assert ("3.0" in theirs, "\x1b" in theirs) == (True, False)


def test_a_standby_is_not_settled(tmp_path, restored):
    run("backup", restored, tmp_path / "repo")
    run("standby", tmp_path / "repo", standby := tmp_path / "standby", "--once")
    assert len(causes(standby)) == 3
    assert refusal("review", standby, "--all", "--rerun")["code"] == "fenced"
    assert cli.ads(standby)["1.0"]["JobStatus"] == 5


def take_over(tmp_path, spool, *more, code=1):
    """The spool's host is lost, and another restores its backup."""
    shutil.rmtree(spool)
    return document("restore", tmp_path / "repo", tmp_path / "third", *more, code=code)


def test_a_second_takeover_sees_what_jobs_did_after_their_release(restored, tmp_path):
    run("backup", restored, tmp_path / "repo")
    run("review", restored, "1", "2", "--rerun", code=1)
    with schedd_on(restored, crashes=True) as schedd:
        schedd.start("done")
        schedd.finish("started")
    take_over(tmp_path, restored)
    assert causes(third := tmp_path / "third", "1", "2") == {"1.0": "started", "2.0": "finished"}
    assert run("q", third, "1.0", "-af", "JobCoolDownExpiration > time() + 2000").stdout == "true\n"
    assert [ad.get("HoldReason", "").count("jobqueue: ") for ad in cli.ads(third).values()] == [1, 1, 1, 0, 0]


def test_a_second_takeover_without_news_keeps_each_cause(restored, tmp_path):
    before = causes(restored)
    (restored / ".schedd_address").touch()
    run("backup", restored, tmp_path / "repo")
    take_over(tmp_path, restored, code=None)
    assert causes(tmp_path / "third") == before


@pytest.mark.parametrize("way", ["restore", "promote", "migrate", "merge"])
def test_lost_jobs_are_still_named_after_the_next_transfer(restored, tmp_path, way):
    for name in ("idle.log", "done.log", "started.log"):  # which would tell of them again
        (tmp_path / name).unlink()
    run("backup", restored, repo := tmp_path / "repo")
    run("standby", repo, standby := tmp_path / "standby", "--once")
    third = standby if way == "promote" else tmp_path / "third"
    sources = {"restore": [repo, "--retire-source"], "promote": ["--assume-source-down"]}
    run(way, *sources.get(way, [restored]), third, code=None)
    assert document("review", third, code=1)["lost_owners"] == {"6.0": ME}


def test_a_merge_names_the_waiting_jobs_that_the_sites_policy_has_removed(restored, tmp_path):
    with jobqueue.Store.open(restored) as store, store.transaction() as tx:
        tx.remove("3.0", "The system macro SYSTEM_PERIODIC_REMOVE expression 'JobStatus == 5' evaluated to TRUE")
    assert document("merge", restored, other := tmp_path / "other", code=1)["lost"] == ["3.0", "6.0"]
    assert document("review", other, code=1)["lost"] == ["3.0", "6.0"]


def test_a_review_lifts_no_earlier_hold(tmp_path, apart):
    with schedd_on(old := tmp_path / "old", crashes=True) as schedd:
        schedd.submit("on hold", has_log=False)
    hold = {"JobStatus": 5, "HoldReason": "submitted on hold", "HoldReasonCode": 15, "HoldReasonSubCode": 0}
    append(old, transaction(*(f"103 1.0 {name} {json.dumps(value)}" for name, value in hold.items())))
    run("backup", old, tmp_path / "repo")
    take_over(tmp_path, old)
    report = document("review", third := tmp_path / "third", "--all", "--rerun")
    assert (report["released"], report["held_as_before"], causes(third, code=0)) == ([], ["1.0"], {})
    assert hold.items() <= cli.ads(third)["1.0"].items()


def test_a_dag_that_is_not_known_to_have_ended_is_taken_as_finished_only_by_its_name(restored):
    run("edit", restored, "3.0", "--set", "JobUniverse=7", "--set", 'Cmd="/usr/bin/condor_dagman"')
    report = document("review", restored, "--all", "--finished", code=1)
    assert (report["finished"], [one["job"] for one in report["not_settled"]]) == (["1.0", "2.0"], ["3.0"])
    run("review", restored, "3", "--finished")


@pytest.mark.parametrize(
    ("end", "recorded"),
    [
        (event("terminate", 1).replace("value 0", "value 7"), {"JobStatus": 4, "ExitCode": 7, "ExitBySignal": False}),
        (
            event("terminate", 1).replace(
                "(1) Normal termination (return value 0", "(0) Abnormal termination (signal 9"
            ),
            {"JobStatus": 4, "ExitSignal": 9, "ExitBySignal": True},
        ),
        (event("abort", 1), {"JobStatus": 3}),
    ],
    ids=["failed", "killed", "removed"],
)
def test_history_gets_the_end_that_a_jobs_event_log_has(restored, tmp_path, end, recorded):
    (tmp_path / "done.log").write_text(event("submit", 1) + end)
    run("review", restored, "1", "--finished", code=1)
    assert recorded.items() <= document("history", restored, "1.0")[0].items()
