"""The gate's hook, and what a takeover makes of the gate's record. tests/schedd/test_protect.py has real shadows."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from jobqueue import JobQueueError
from jobqueue.model import codes
from jobqueue.spool.layout import Spool
from jobqueue_replay.protected import uptime
from jobqueue_replay.repository.repository import Repository
from jobqueue_tools.backups.following import follow
from jobqueue_tools.backups.gate import FOR_EVER, Gate
from jobqueue_tools.backups.shipping import Shipper
from jobqueue_tools.protection import drop_in
from jobqueue_tools.safety.ownership import ShutOutError
from jobqueue_tools.transfer.promote import foresee_promotion
from tests.support import cli
from tests.support.access_point import ON_A_SLOT, event, schedd_on
from tests.support.cli import document, run
from tests.support.spools import append, transaction

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("apart")]


@pytest.fixture
def primary(tmp_path):
    """Only the last of its jobs has an event log."""
    with schedd_on(spool := tmp_path / "primary", crashes=True) as schedd:
        schedd.submit("plain", has_log=False)
        schedd.submit("local", has_log=False, JobUniverse=codes.LOCAL)
        schedd.submit("logged")
    return spool


@contextmanager
def gated(spool, repo):
    """Yields a round of the agent."""
    gate = Gate(spool.with_name("gate"), is_on=True)
    gate.universes = [codes.VANILLA]
    with Shipper(Spool.at(spool), str(repo), following=True) as shipper:

        def step():
            moment = uptime()
            shipper.ship()
            gate.open_up_to(moment, shipper.writer)

        step.gate = gate
        step()
        yield step


def take_over(primary, repo, way, *flags):
    shutil.rmtree(primary)
    new = primary.with_name("new")
    if way == "restore":
        return document("restore", repo, new, *flags, code=None)
    run("standby", repo, new, "--once")
    return document("promote", new, "--assume-source-down", *flags, code=None)


@pytest.mark.parametrize("way", ["restore", "promote"])
@pytest.mark.parametrize(
    ("since", "held"),
    [
        ("nothing", ["2.0"]),
        ("the hook was overridden", ["1.0", "2.0"]),
        ("a plain backup", ["1.0", "2.0"]),
        ("a start in an event log", ["2.0", "3.0"]),
    ],
)
def test_it_proves_that_no_job_of_its_universes_has_started(primary, repo, way, since, held):
    with gated(primary, repo) as step:
        if since == "the hook was overridden":
            step.gate.universes = []
            step()
    if since == "a plain backup":
        run("backup", primary, repo)
    if since == "a start in an event log":
        with (primary.parent / "logged.log").open("a") as log:
            log.write(event("execute", 3))
    assert take_over(primary, repo, way)["held"] == held


def test_it_proves_nothing_of_an_earlier_moment(primary, repo):
    with gated(primary, repo) as step:
        earlier = "{generation}:{offset}".format(**document("status", primary)["position"])
        append(primary, transaction("103 3.0 Later true"))
        step()
    assert "1.0" in take_over(primary, repo, "restore", "--at", earlier)["held"]


@pytest.mark.parametrize("way", ["restore", "promote"])
def test_an_idle_job_with_a_claim_reconnects_or_is_held(primary, repo, way):
    claim = (f'103 1.0 {name} "{ON_A_SLOT[name]}"' for name in ("ClaimId", "StartdIpAddr"))
    append(primary, transaction(*claim, "103 1.0 LastJobLeaseRenewal 1798219644"))
    with gated(primary, repo):
        pass
    report = take_over(primary, repo, way)
    assert (report["reconnecting"], "1.0" in report["unverified"]) == (["1.0"], True)
    assert cli.ads(primary.with_name("new"))["1.0"]["JobStatus"] == codes.RUNNING


def test_it_stays_shut_once_another_copy_has_taken_over(primary, repo, tmp_path):
    with gated(primary, repo) as step:
        run("restore", repo, tmp_path / "new", "--retire-source", "--assume-stopped", code=None)
        before = (tmp_path / "gate").read_text()
        append(primary, transaction('103 1.0 ClaimId "secret"'))
        with pytest.raises(ShutOutError):
            step()
    assert (tmp_path / "gate").read_text() == before


@pytest.mark.parametrize("left_over", ["", "nonsense", "another-boot 999999999999999\n", None])
def test_the_hook_waits_for_a_round_that_began_after_it(primary, repo, tmp_path, left_over):
    (hook := tmp_path / "hook").write_text(drop_in.gate_script(file := tmp_path / "gate"))
    with gated(primary, repo) as step:
        if left_over is not None:
            file.write_text(left_over)
        with subprocess.Popen(["sh", hook], stdin=subprocess.DEVNULL) as waiting:
            with pytest.raises(subprocess.TimeoutExpired):
                waiting.wait(0.3)
            file.unlink()
            while waiting.poll() is None:
                step()
    assert waiting.returncode == 0


def test_the_hook_refuses_before_a_jobs_allowed_duration_is_used_up(tmp_path):
    script, ad = drop_in.gate_script(tmp_path / "shut"), "AllowedJobDuration = 2\n"
    done = subprocess.run(["sh", "-c", script], input=ad, capture_output=True, text=True, check=True)
    assert "HookStatusCode = 300" in done.stdout


def test_an_agent_makes_no_repository_where_one_has_been_unmounted(primary, repo):
    with pytest.raises(JobQueueError, match="no backup repository"):
        follow(Spool.at(primary), str(repo), gate=Gate(primary.with_name("gate"), is_on=True))
    assert not repo.exists()


def test_what_a_former_primarys_factory_made_does_not_pause_it_on_the_way_back(primary, repo, tmp_path):
    (digest := primary / "1/condor_submit.1.digest").parent.mkdir()
    digest.write_text("Queue 9\n")
    append(primary, transaction(f'103 01.-1 JobMaterializeDigestFile "{digest}"', "103 01.-1 TotalSubmitProcs 9"))
    with gated(primary, repo):
        pass
    append(primary, transaction("101 1.1 Job Machine", "103 1.1 ProcId 1", "103 1.1 JobStatus 1"))
    run("standby", repo, second := tmp_path / "second", "--once")
    assert document("promote", second, "--assume-source-down", code=1)["paused_factories"] == []
    run("fence", second)
    run("backup", second, repo)
    assert document("standby", repo, primary, "--once", code=1)["diverged"]["submitted"] == ["1.1"]
    assert document("promote", primary)["paused_factories"] == []


def test_a_job_that_waits_for_review_already_stands_in_no_switchovers_way(a, repo, tmp_path):
    run("restore", repo, second := tmp_path / "second", "--no-files", code=1)
    run("backup", second, repo, code=1)
    run("standby", repo, third := tmp_path / "third", "--once", code=None)
    outcomes = foresee_promotion(Spool.at(third)).outcomes
    assert (outcomes.all_held, list(outcomes.lacks.files)) == (set(), [])
    assert document("promote", third, "--assume-source-down", code=1)["held"] == ["1.0", "2.0", "3.0"]


def test_one_that_is_turned_off_stays_shut_until_the_repository_knows(primary, repo, tmp_path):
    with gated(primary, repo):
        before = (file := tmp_path / "gate").read_text()
    gate = Gate(file, is_on=False)
    assert file.read_text() == before
    with Shipper(Spool.at(primary), str(repo), following=True) as shipper:
        gate.open_up_to(uptime(), shipper.writer)
    assert (file.read_text().split()[1], Repository.open(str(repo)).current.head.gated) == (str(FOR_EVER), [])


def test_a_reconfig_does_not_end_the_guards_script(tmp_path):
    (interrupted := tmp_path / "jobqueue").write_text('#!/bin/sh\nkill -HUP "$GUARD"\n')
    interrupted.chmod(0o755)
    words = {"written": "", "waiting": tmp_path / "waits", "arguments": "", "log": tmp_path / "log", "schedd": "echo"}
    script = drop_in._GUARD.format(**words, jobqueue=f"GUARD=$$ {interrupted}")
    assert subprocess.run(["sh", "-c", script, "guard", "started"], capture_output=True).stdout == b"started\n"
