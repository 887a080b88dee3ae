import json
import shlex
import shutil
from types import SimpleNamespace

import pytest

import jobqueue
from jobqueue import disk
from tests.support import cli
from tests.support.cli import JOBQUEUE, document, refusal, run
from tests.support.spools import CLEAN, append, case_log, spool_with, transaction, tree

ANYONE = "--allow-missing-accounts"
SANDBOX = "15/0/cluster15.proc0.subproc0"


@pytest.fixture
def there(tmp_path):
    return tmp_path / "it's new"


def through(shell):
    """A stand-in for ssh: it drops the host's name, and gives the command to a shell."""
    return ["--rsh", f"sh -c {shlex.quote(shell)} rsh", "--remote-jobqueue", JOBQUEUE]


def test_paths_change_only_where_they_are_paths_and_at_boundaries(busy, there):
    old = "/srv/ap1/spool"
    untouched = {
        "Args": f"--in {old}/x",
        "Note": f"{old}/x",
        "Out": f"{old}2/x",
        "SUBMIT_Cmd": f"{old}/x",
        "Err": f"/a{old}/x",
    }
    settings = untouched | {"TransferInput": f"a, {old}/x,{old}x", "Environment": f"A={old}/x"}
    append(busy, transaction(*(f'103 2.0 {name} "{value}"' for name, value in settings.items())))
    before = tree(busy)
    run("migrate", busy, there, ANYONE, "--keep-source")
    assert tree(busy) == before
    ads = cli.ads(there)
    assert {name: ads["2.0"][name] for name in settings} == settings | {"TransferInput": f"a, {there}/x,{old}x"}
    assert ads["15.0"]["Iwd"] == f"{there}/{SANDBOX}"
    assert ads["10.1"]["JobMaterializeDigestFile"] == f"{there}/10/condor_submit.10.digest"
    assert f" from {there}/10/condor_submit.10.items\n" in (there / "10/condor_submit.10.digest").read_text()
    assert "_ADDRESS_FILE='" + f"{there}/.schedd_address'".replace("it's", "it''s") in ads["17.0"]["Environment"]
    assert not list(there.glob(".schedd*"))
    assert [finding["code"] for finding in document("check", there, code=1)["findings"]] == ["fenced"]


def test_domains_and_mapped_paths(busy, there):
    append(busy, transaction('103 2.0 User "guest@other.org"'))
    options = ["--uid-domain", "new.org", "--filesystem-domain", "fs.org", "--map-path", "/srv/users=/home"]
    plan = document("migrate", busy, there, ANYONE, *options, "--dry-run")
    assert not there.exists()
    report = document("migrate", busy, there, ANYONE, *options)
    assert report["changes"] == plan["changes"]
    assert {change["kind"] for change in plan["changes"]} == {
        "spool-path",
        "factory-digest",
        "uid-domain",
        "filesystem-domain",
        "mapped-path",
    }
    log, ads = (there / "job_queue.log").read_text(), cli.ads(there)
    assert '103 0.0 UidDomain "new.org"' in log
    assert '103 0.2 User "physics1@new.org"' in log
    assert [ads[job]["User"] for job in ("2.0", "2.1")] == ["guest@other.org", "physics1@new.org"]
    assert (ads["1.0"]["FileSystemDomain"], ads["15.0"]["SUBMIT_Iwd"]) == ("fs.org", "/home/genomics/ap1-remote")
    assert "FACTORY.Iwd=/home/genomics" in (there / "10/condor_submit.10.digest").read_text()
    assert "/home/physics1/ap1-pipeline/pipeline.dag" in report["missing_paths"]


def test_several_domains_and_no_header_need_the_old_one_named(tmp_path, there):
    log = CLEAN.replace(b'103 0.0 UidDomain "example.org"\n', b"") + b'103 02.-1 User "physics1@other.org"\n'
    spool = spool_with(tmp_path / "old", log)
    assert refusal("migrate", spool, there, ANYONE, "--uid-domain", "new.org")["code"] == "ambiguous-domain"
    run("migrate", spool, there, ANYONE, "--uid-domain", "new.org", "--old-uid-domain", "other.org")
    assert [cli.ads(there)[job]["User"] for job in ("1.0", "2.0")] == ["physics1@example.org", "physics1@new.org"]


def test_running_jobs_become_idle_if_claims_are_dropped(busy, there, tmp_path):
    assert len(document("migrate", busy, there, ANYONE, "--drop-claims", "--keep-source")["restarted"]) == 9
    assert (
        document("status", there)["schedd_ad"]["TotalRunningJobs"],
        b" ClaimId " in tree(there)["job_queue.log"],
    ) == (
        0,
        False,
    )
    run("migrate", busy, tmp_path / "same", ANYONE)
    assert "ClaimId" in jobqueue.read(tmp_path / "same").job("1.0")


def test_a_dry_run_shows_every_check(busy, there, monkeypatch):
    (busy / ".schedd_address").touch()
    spool_with(there, CLEAN)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    failed = [
        check["code"] for check in document("migrate", busy, there, "--dry-run", code=3)["checks"] if not check["ok"]
    ]
    assert failed == ["maybe-running", "destination-not-empty", "no-room", "missing-accounts"]
    assert run("migrate", busy, there, "--dry-run", code=3).stdout.count("FAILED") == 4


def test_an_unsound_log_and_a_destination_inside_the_source_are_refused(tmp_path, clean, there):
    assert (
        refusal("migrate", spool_with(tmp_path / "bad", case_log("owner-missing")), there, ANYONE)["code"]
        == "damaged-log"
    )
    assert refusal("migrate", clean, clean / "new", ANYONE)["code"] == "destination-not-empty"


def test_a_log_outside_the_spool_comes_along_and_can_be_retired(busy, there, tmp_path):
    (busy / "job_queue.log").rename(log := tmp_path / "queue.log")
    assert "THE COPY IS FENCED" in run("migrate", busy, there, ANYONE, "--log", log, "--keep-source").stdout
    report = document("migrate", busy, there, ANYONE, "--log", log)
    assert "fence" not in document("status", there)
    assert (report["already_there"], log.exists(), len(cli.ads(there))) == (True, False, 30)
    assert len(cli.ads(report["retired"])) == 30


@pytest.mark.parametrize("victim", [b"103 ", b"#!/"], ids=["log", "file"])
def test_what_does_not_read_back_is_not_published(busy, there, monkeypatch, victim):
    write = disk.write
    monkeypatch.setattr(
        disk,
        "write",
        lambda file, data: write(
            file, data.replace(b"JobPrio 5", b"JobPrio 6").replace(b"#!/", b"#?/") if victim in data else data
        ),
    )
    assert refusal("migrate", busy, there, ANYONE)["code"] == "proof-failed"
    assert not there.exists()


@pytest.mark.slow
def test_to_another_host(busy, there, tmp_path):
    arguments = [
        "migrate",
        busy,
        f"ap2:{there}",
        "--map-path",
        "/srv/users=/a $(b)",
        *through('echo hello; sh -c "$2"'),
    ]
    assert refusal(*arguments)["code"] == "missing-accounts"
    assert len(document(*arguments, ANYONE, "--dry-run")["changes"]) == 3
    assert not there.exists()
    run(*arguments, ANYONE)
    assert cli.ads(there)["1.0"]["Iwd"] == "/a $(b)/physics1/ap1-sim"
    assert tree(there / "15") == tree(busy / "15")


@pytest.mark.slow
def test_a_cut_connection_leaves_no_half_spool_and_a_second_run_finishes(busy, there, tmp_path):
    arguments, before = ["migrate", busy, f"ap2:{there}", ANYONE, "--retire-source"], tree(tmp_path)
    assert (
        refusal(*arguments, *through('head -c 8000 | sh -c "$2" >/dev/null; exit 255'))["code"] == "connection-failed"
    )
    assert refusal("unfence", busy)["code"] == "source-unknown"  # for all that the source can tell, it has arrived
    assert tree(tmp_path).keys() == {*before, "busy/job_queue.log.lock"}
    assert refusal(*arguments, *through('sh -c "$2" >/dev/null; exit 255'))["code"] == "connection-failed"
    assert document(*arguments, *through('sh -c "$2"'))["retired"]
    assert len(cli.ads(there)) == 30


def test_jobqueue_missing_on_the_other_side(busy, there):
    error = refusal("migrate", busy, f"ap2:{there}", *through('sh -c "$2"')[:2], "--remote-jobqueue", "/no/jobqueue")
    assert error["code"] == "remote-jobqueue-missing"
    run("migrate", busy, "--rsh", "false", "--", "-oProxyCommand=x:/y", code=2)


def test_a_dry_run_does_not_call_a_waived_check_ok(clean, tmp_path):
    append(clean, transaction('103 01.-1 Owner "nobody-here"', '103 01.-1 User "nobody-here@example.org"'))
    plan = run("migrate", clean, tmp_path / "new", "--dry-run", "--allow-missing-accounts").stdout
    assert "waived  every owner has an account there" in plan


@pytest.mark.parametrize(("version", "older"), [(0, "the host that sends the jobs"), (2, "this host")])
def test_the_far_end_says_which_end_to_upgrade(version, older):
    request = json.dumps({"format": "jobqueue-transfer", "version": version}) + "\n"
    error = document("receive", stdin=request, code=3)["error"]
    assert (error["code"], error["message"].endswith(f"Upgrade jobqueue on {older}")) == ("other-version", True)


def test_a_far_end_that_knows_no_request_leaves_the_source_as_it_was(busy, tmp_path):
    (old := tmp_path / "old").write_text(
        "#!/bin/sh\ncat >/dev/null; echo \"Error: No such command '$1'.\" >&2; exit 2\n"
    )
    old.chmod(0o755)
    shell = [*through('sh -c "$2"')[:2], "--remote-jobqueue", old]
    error = refusal("migrate", busy, "ap2:/spool", "--retire-source", *shell)
    assert (error["code"], "on ap2 is older" in error["message"]) == ("other-version", True)
    assert "fence" not in document("status", busy)
