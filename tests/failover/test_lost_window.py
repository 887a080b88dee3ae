"""What a restore learns from users' event logs. tests/schedd/test_failover.py has real ones."""

import getpass
import os
import shutil
import time

import pytest

from jobqueue.model.cluster_counter import Numbering
from jobqueue_tools.safety.id_gap import after_gap
from tests.support import cli
from tests.support.access_point import ON_A_SLOT, event
from tests.support.cli import document, refusal, run
from tests.support.clock import Clock
from tests.support.pool import account
from tests.support.processes import free_port
from tests.support.spools import JOB, append, changing, finish, sandbox, submit_spooled, transaction

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("apart")]


def snapshot_beside_a_schedd(spool, file):
    (spool / ".schedd_address").touch()
    run("snapshot", spool, file)
    (spool / ".schedd_address").unlink()


@pytest.fixture
def events(tmp_path):
    return tmp_path / "events.log"


@pytest.fixture
def copy(tmp_path, events):
    """Four jobs that log there, of which the last is running."""
    with changing(tmp_path / "spool") as tx:
        for _ in range(4):
            (job,) = tx.submit(JOB | {"Owner": getpass.getuser(), "UserLog": str(events), "JobLeaseDuration": 2400})
        tx.start(job)
        for name, value in (ON_A_SLOT | {"LastJobLeaseRenewal": int(time.time())}).items():
            tx.set(job, name, value)
    snapshot_beside_a_schedd(tmp_path / "spool", tmp_path / "copy")
    return tmp_path / "copy"


def make_a_factory(spool, cluster, description):
    (digest := spool / f"{cluster}/condor_submit.{cluster}.digest").parent.mkdir()
    digest.write_text(description)
    setting = f"103 0{cluster}.-1"
    append(spool, transaction(f'{setting} JobMaterializeDigestFile "{digest}"', f"{setting} TotalSubmitProcs 9"))


def waits(ad):
    return ad.get("JobCoolDownExpiration", 0) > time.time() + 2000


@pytest.mark.parametrize("hours", [0, -9, 9], ids="zone {}".format)
def test_jobs_that_went_on_are_held_and_later_ones_named(copy, events, tmp_path, hours):
    told = [("submit", number) for number in (1, 2, 3, 4, 2500)]
    told += [("transfer", 4), ("execute", 4), ("execute", 1), ("abort", 2)]
    events.write_text("".join(event(*one, hours=hours) for one in told))
    report = document("restore", copy, tmp_path / "new", code=1)
    assert (report["held"], report["lost"], report["reconnecting"]) == (["1.0", "2.0"], ["2500.0"], ["4.0"])
    assert (report["unverified"], report["next_cluster"] > 3500) == (["4.0"], True)
    *others, _ = cli.ads(tmp_path / "new").values()
    assert (list(map(waits, others)), report["held_unless_reconnected"]) == ([True, False, False], ["4.0"])


@pytest.mark.parametrize("of_its_run", ["execute", "transfer execute", "transfer execute transfer"])
def test_a_run_that_may_have_ended_unlogged_must_reconnect(copy, events, tmp_path, of_its_run):
    told = [*(("submit", number) for number in (1, 2, 3, 4)), *((name, 4) for name in of_its_run.split())]
    events.write_text("".join(event(*one) for one in told))
    report = document("restore", copy, tmp_path / "new")
    assert (report["held"], report["reconnecting"], report["unverified"]) == ([], ["4.0"], ["4.0"])
    assert document("review", tmp_path / "new")["reconnecting"] == report["held_unless_reconnected"] == ["4.0"]
    moved = document("migrate", tmp_path / "new", tmp_path / "third")
    assert (moved["unverified"], moved["held_unless_reconnected"]) == ([], ["4.0"])


@pytest.mark.parametrize(("lease", "wait"), [("undefined", 960), ("40", 960), ("2400", 2460)])
def test_a_process_is_outwaited_until_its_starter_has_noticed_a_power_cut(copy, tmp_path, lease, wait):
    run("edit", tmp_path / "spool", "4.0", "--set", f"JobLeaseDuration={lease}")
    before = int(time.time())
    run("migrate", tmp_path / "spool", tmp_path / "new", "--drop-claims")
    assert before <= cli.ads(tmp_path / "new")["4.0"]["JobCoolDownExpiration"] - wait <= time.time()


@pytest.mark.parametrize("hours", [0, -9, 9], ids="zone {}".format)
def test_a_hold_is_not_forgotten(copy, events, tmp_path, hours):
    events.write_text(event("submit", 3, hours=hours) + event("hold", 3, hours=hours))
    assert document("restore", copy, tmp_path / "new", "--start-unverified", code=1)["held"] == ["3.0"]


@pytest.mark.parametrize("earlier", [[], [("submit", 4)]], ids=["submitted at another time", "at once"])
def test_another_schedds_job_with_the_same_id_is_not_taken_for_ours(copy, events, tmp_path, earlier):
    theirs = event("submit", 4, hours=0 if earlier else 0.1) + event("abort", 4, hours=0.1)
    events.write_text("".join(event(*one) for one in earlier) + theirs)
    report = document("restore", copy, tmp_path / "new", code=1)
    assert (report["reconnecting"], "4.0" in report["unverified"]) == (["4.0"], True)


def test_after_a_fenced_stop_no_log_overrules_the_queue(copy, events, tmp_path):
    events.write_text(event("submit", 4) + event("abort", 4) + event("submit", 9))
    run("fence", tmp_path / "spool")
    run("backup", tmp_path / "spool", tmp_path / "repo")
    assert document("restore", tmp_path / "repo", tmp_path / "new")["reconnecting"] == ["4.0"]


def test_a_log_in_a_sandbox_vouches_for_nothing(tmp_path):
    with changing(spool := tmp_path / "spool") as tx:
        (submit_spooled(tx, spool) / "events.log").write_text(event("submit", 1))
        tx.set("1.0", "UserLog", "events.log")
    os.utime(sandbox(spool, 1) / "events.log", (0, 0))
    run("backup", spool, tmp_path / "repo")
    (spool / ".schedd_address").touch()
    run("backup", spool, tmp_path / "repo")
    run("standby", tmp_path / "repo", tmp_path / "b", "--once")
    assert document("promote", tmp_path / "b", "--assume-source-down", code=1)["unverified"] == ["1.0"]


@pytest.mark.parametrize("since", [["abort"], ["execute", "exception"]], ids=["finished", "evicted"])
def test_a_factory_whose_job_has_gone_on_is_paused(copy, events, tmp_path, since):
    make_a_factory(tmp_path / "spool", 2, "log = events.$(Process)\nQueue 9\n")
    snapshot_beside_a_schedd(tmp_path / "spool", copy)
    assert document("restore", copy, tmp_path / "new", "--start-unverified", "--dry-run")["paused_factories"] == []
    assert document("restore", copy, tmp_path / "new", "--dry-run", code=1)["paused_factories"] == [2]
    events.write_text("".join(event(name, 2) for name in ["submit", *since]))
    assert document("restore", copy, tmp_path / "new", "--start-unverified", code=1)["paused_factories"] == [2]


@pytest.mark.parametrize("of_its_run", ["execute", "transfer execute transfer"])
def test_a_factory_whose_schedd_saw_no_end_goes_on(copy, events, tmp_path, of_its_run):
    make_a_factory(tmp_path / "spool", 4, "Queue 9\n")
    snapshot_beside_a_schedd(tmp_path / "spool", copy)
    assert document("restore", copy, tmp_path / "new", "--dry-run", code=1)["paused_factories"] == [4]
    events.write_text("".join(event(name, 4) for name in ["submit", *of_its_run.split()]))
    report = document("restore", copy, tmp_path / "new", code=1)
    assert (report["paused_factories"], report["held_unless_reconnected"]) == ([], ["4.0"])


@pytest.mark.parametrize(("program", "lost"), [("/bin/sleep", []), ("/bin/condor_dagman", ["2.0"])])
def test_a_job_of_the_scheduler_universe_that_has_started_since(tmp_path, events, program, lost):
    job = {"Cmd": program, "JobUniverse": 7, "Arguments": "-Dag d.dag" if lost else "60", "UserLog": str(events)}
    with changing(tmp_path / "spool") as tx:
        tx.submit(JOB | job | {"Owner": getpass.getuser(), "Iwd": str(tmp_path)})
    snapshot_beside_a_schedd(tmp_path / "spool", tmp_path / "copy")
    events.write_text(event("submit", 1) + event("execute", 1))
    (tmp_path / "d.dag.nodes.log").write_text(event("submit", 2))
    report = document("restore", tmp_path / "copy", tmp_path / "new", code=1)
    assert (report["held"], report["lost"]) == (["1.0"], lost)


def test_the_gap_never_stops_growing():
    gaps = [after_gap(0, seconds, Numbering(), None) for seconds in (0, 60, 86400, 172800, 172860, 10**8)]
    assert gaps[:3] == [1000, 1600, 865000]
    assert gaps == sorted(set(gaps))


@pytest.mark.parametrize(
    ("submitted", "told", "held"),
    [
        (0, [("submit", 2)], ["1.0"]),
        (3, [("submit", 0), ("abort", 0)] * 3, []),
        (3, [("submit", 0), ("abort", 0)], ["1.0"]),
        (3, None, ["1.0"]),
    ],
    ids=["its first node is lost", "empty nodes", "a stale log", "no log"],
)
def test_a_dag_without_a_node_in_the_queue(tmp_path, submitted, told, held):
    dag = {"Cmd": "/bin/condor_dagman", "JobUniverse": 7, "Arguments": "-Dag d.dag", "DAG_JobsSubmitted": submitted}
    with changing(tmp_path / "spool") as tx:
        tx.start(*tx.submit(JOB | dag | {"Owner": getpass.getuser(), "Iwd": str(tmp_path)}))
    snapshot_beside_a_schedd(tmp_path / "spool", tmp_path / "copy")
    (tmp_path / "d.dag.lock").touch()
    if told:
        (tmp_path / "d.dag.nodes.log").write_text("".join(event(*one) for one in told))
    assert document("restore", tmp_path / "copy", tmp_path / "new", "--start-unverified", code=None)["held"] == held


@pytest.mark.parametrize("odd", ["missing", "a pipe", "a folder", "noise"])
def test_an_odd_log_stops_nothing_and_vouches_for_nothing(copy, events, tmp_path, odd):
    {
        "a pipe": os.mkfifo,
        "a folder": os.mkdir,
        "noise": lambda path: path.write_bytes(b"\xff\0 no log\n...\n" * 99),
    }.get(odd, str)(events)
    report = document("restore", copy, tmp_path / "new", code=1)
    assert (len(report["unverified"]), report["held"], report["reconnecting"]) == (4, ["1.0", "2.0", "3.0"], ["4.0"])


def test_a_log_that_is_damaged_half_way_vouches_for_nothing(copy, events, tmp_path):
    events.write_text(event("submit", 1) + "\0\0\0 noise\n...\n" + event("execute", 1))
    report = document("restore", copy, tmp_path / "new", code=None)
    assert "1.0" in report["held"]


def test_a_log_cannot_use_the_numbers_up(copy, events, tmp_path):
    events.write_text(event("submit", 2_000_000_000))
    assert document("restore", copy, tmp_path / "new", "--id-gap", "7", code=1)["next_cluster"] == 12


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can read as someone else")
def test_a_log_is_read_as_its_owner(tmp_path, events):
    with changing(tmp_path / "spool") as tx:
        tx.submit(JOB | {"Owner": account().pw_name, "UserLog": str(events)})
    snapshot_beside_a_schedd(tmp_path / "spool", tmp_path / "copy")
    events.write_text(event("submit", 1) + event("abort", 1))
    events.chmod(0o600)
    assert document("restore", tmp_path / "copy", tmp_path / "new", code=1)["unverified"] == ["1.0"]


def test_the_gap_keeps_the_schedds_series(copy, tmp_path):
    step = ("--knob", "SCHEDD_CLUSTER_INCREMENT_VALUE=10")
    assert document("restore", copy, tmp_path / "new", *step, code=1)["next_cluster"] % 10 == 4


def test_a_collector_that_is_down_is_a_refusal(copy, tmp_path):
    assert (
        refusal("restore", copy, tmp_path / "new", "--pool", f"127.0.0.1:{free_port()}")["code"]
        == "collector-unavailable"
    )
    assert not (tmp_path / "new").exists()


def test_a_running_job_without_its_directory_is_held(copy, tmp_path):
    run("edit", tmp_path / "spool", "3.0", "4.0", "--set", 'Iwd="/no/such/folder"')
    assert document("restore", tmp_path / "spool", tmp_path / "new", "--retire-source", code=1)["held"] == ["4.0"]
    assert "Iwd" in cli.ads(tmp_path / "new")["4.0"]["HoldReason"]


def test_wherever_a_claim_is_dropped_the_job_waits_for_its_lease(copy, tmp_path):
    spool, new = tmp_path / "spool", tmp_path / "new"
    for number, words in enumerate((["restore", copy], ["migrate", spool], ["migrate", spool, "--allow-overlap"])):
        said = run(*words, target := f"{new}{number}", "--drop-claims", "--keep-source").stderr
        assert ("lease ends" in said, waits(cli.ads(target)["4.0"])) == (number < 2, number < 2)
    for command in ("hold", "release"):
        assert "lease ends" in run(command, spool, "4.0").stderr
    assert waits(cli.ads(spool)["4.0"])


@pytest.mark.parametrize("way", ["restore", "merge", "snapshot", "backup"])
def test_a_copy_of_a_live_spool_is_not_taken_for_a_clean_stop(tmp_path, events, monkeypatch, way):
    """It was made an hour ago, and has lost its modification times on the way."""
    an_hour_ago = time.time() - 3600
    with monkeypatch.context() as patched:
        Clock(patched).now = an_hour_ago
        with changing(source := tmp_path / "spool") as tx:
            for _ in range(2):
                tx.submit(JOB | {"Owner": getpass.getuser(), "UserLog": str(events)})
    (source / ".schedd_address").touch()
    events.write_text(event("submit", 2, hours=-1) + event("abort", 2, hours=-0.5) + event("submit", 9, hours=-0.5))
    os.utime(events, (time.time() - 1800,) * 2)
    if way in ("snapshot", "backup"):
        run(way, source, source := tmp_path / "copy")
    report = document("merge" if way == "merge" else "restore", source, tmp_path / "new", "--assume-stopped", code=1)
    assert (report["rerun"], report["lost"], report["window_s"] >= 3600) == (["2.0"], ["9.0"], True)


@pytest.mark.parametrize(
    "commands",
    [
        "restore logs new",
        "restore logs/job_queue.log new",
        "migrate logs new",
        "merge logs new",
        "snapshot logs copy; restore copy new",
        "backup logs copy; restore copy new",
        "restore logs new --keep-source; fence logs; unfence new --assume-source-down",
    ],
)
def test_a_copy_of_the_logs_alone_is_not_taken_for_a_clean_stop(tmp_path, monkeypatch, commands):
    monkeypatch.chdir(tmp_path)
    with changing(tmp_path / "spool") as tx:
        tx.submit(JOB | {"Owner": getpass.getuser()})
    os.mkdir("logs")
    shutil.copy("spool/job_queue.log", "logs")
    shutil.rmtree("spool")
    for command in commands.split("; "):
        run(*command.split(), code=None)
    assert [(job["job"], job["why"]) for job in document("review", "new", code=1)["jobs"]] == [("1.0", "unverified")]


def test_a_dag_whose_folder_only_its_owner_may_enter_is_checked(tmp_path, monkeypatch):
    dag = {"Cmd": "/bin/condor_dagman", "JobUniverse": 7, "Arguments": "-Dag d.dag"}
    with changing(tmp_path / "spool") as tx:
        tx.start(*tx.submit(JOB | dag | {"Owner": getpass.getuser(), "Iwd": str(home := tmp_path / "home")}))
    snapshot_beside_a_schedd(tmp_path / "spool", tmp_path / "copy")
    home.mkdir()
    (home / "d.dag.nodes.log").write_text(event("submit", 2))
    real = os.stat

    def as_squashed_root(path, **options):
        if str(path).startswith(str(home)):
            raise PermissionError
        return real(path, **options)

    monkeypatch.setattr(os, "stat", as_squashed_root)
    assert document("restore", tmp_path / "copy", tmp_path / "new", code=1)["held"] == ["1.0"]


def test_a_second_reason_to_hold_does_not_hide_the_first(tmp_path):
    with changing(spool := tmp_path / "spool") as tx:
        submit_spooled(tx, spool)
    position = document("status", spool)["position"]
    with changing(spool) as tx:
        finish(tx, "1.0")
    shutil.rmtree(sandbox(spool, 1))
    run("restore", spool, tmp_path / "new", "--at", "{generation}:{offset}".format(**position), code=1)
    reason = cli.ads(tmp_path / "new")["1.0"]["HoldReason"]
    assert "this job lacks" in reason and "would run again" in reason
    assert [case["why"] for case in document("review", tmp_path / "new", code=1)["jobs"]] == ["finished"]


def test_the_running_nodes_of_a_spooled_dag_keep_their_claims(tmp_path):
    """Their Iwd is the DAG's sandbox, which has yet to be placed when they are judged."""
    with changing(spool := tmp_path / "spool") as tx:
        folder = submit_spooled(tx, spool)
        for name, value in {"Cmd": "/bin/condor_dagman", "JobUniverse": 7, "Arguments": "-Dag d.dag"}.items():
            tx.set("1.0", name, value)
        tx.submit(JOB | ON_A_SLOT | {"Iwd": str(folder), "DAGManJobId": 1, "DAGManNodesLog": f"{folder}/nodes.log"})
        for job in ("1.0", "2.0"):
            tx.start(job)
        tx.set("2.0", "LastJobLeaseRenewal", int(time.time()))
    (folder / "d.dag.lock").touch()
    report = document("merge", spool, tmp_path / "new")
    assert (report["held"], report["reconnecting"]) == ([], ["2.0"])


def test_no_program_is_run_from_a_folder_that_a_backup_names(tmp_path, clean):
    (program := tmp_path / "condor_version").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    run("snapshot", clean, tmp_path / "copy", "--knob", f"BIN={tmp_path}")
    shutil.rmtree(clean)
    run("restore", tmp_path / "copy", clean)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("has_crashed", [True, False])
def test_a_job_whose_input_went_to_the_lost_schedd_waits_for_review(tmp_path, has_crashed):
    with changing(old := tmp_path / "old") as tx:
        tx.submit(JOB | {"JobStatus": 5, "HoldReasonCode": 16, "HoldReason": "Spooling input data files"})
    if has_crashed:
        (old / ".schedd_address").touch()
    run("backup", old, tmp_path / "repository")
    shutil.rmtree(old)
    run("restore", tmp_path / "repository", tmp_path / "new", code=int(has_crashed))
    waiting = document("review", tmp_path / "new", code=int(has_crashed))["jobs"]
    assert [(one["job"], one["why"]) for one in waiting] == [("1.0", "missing-files")] * has_crashed
