"""One user's files cost what they hold, and what a job needs or leaves comes along with it."""

import os
import shutil

import pytest

from jobqueue import Configured
from jobqueue.spool.layout import Spool
from jobqueue_tools import migrate
from jobqueue_tools.backups.shipping import Shipper
from tests.support import cli
from tests.support.cli import document, run
from tests.support.spools import JOB, changing, finish, sandbox, tree

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("apart")]
GB = 1 << 30


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def by_snapshot(spool, repo, new, *flags):
    run("snapshot", spool, repo, *flags)
    return document("restore", repo, new, *flags, code=None)


def by_backup(spool, repo, new, *flags):
    run("backup", spool, repo, *flags)
    run("backups", "verify", repo)
    return document("restore", repo, new, *flags, code=None)


def by_standby(spool, repo, new, *flags):
    run("backup", spool, repo, *flags)
    run("standby", repo, new, "--once", *flags)
    return document("promote", new, "--assume-source-down", *flags, code=None)


def by_migrate(spool, _, new, *flags):
    """On the command line, a knob is only the source's."""
    knobs = dict(flag.removeprefix("--knob=").split("=") for flag in flags)
    return migrate(Configured(spool, knobs), Configured(new, knobs), allow_missing_accounts=True).model_dump()


EACH_WAY = pytest.mark.parametrize("move", [by_snapshot, by_backup, by_standby, by_migrate])


@EACH_WAY
@pytest.mark.parametrize("offsets", [[], [0], [5 * GB + 7], [0, GB - 2, 200 * GB - 4]], ids=str)
def test_a_sparse_file_costs_its_data(spool, repo, tmp_path, move, offsets):
    with (sandbox(spool, 2) / "image").open("wb") as file:
        file.truncate(200 * GB)
        for offset in offsets:
            os.pwrite(file.fileno(), b"data", offset)
    new = tmp_path / "new"
    assert move(spool, repo, new)["missing"] == []
    with (sandbox(new, 2) / "image").open("rb") as file:
        status = os.fstat(file.fileno())
        assert (status.st_size, status.st_blocks * 512 < 1 << 20) == (200 * GB, True)
        assert [os.pread(file.fileno(), 4, offset) for offset in offsets] == [b"data"] * len(offsets)
        assert os.pread(file.fileno(), 4, 100 * GB) == bytes(4)


def test_a_hole_that_is_filled_later_reaches_the_standby(spool, repo, tmp_path):
    with (sandbox(spool, 2) / "image").open("wb") as file:
        file.truncate(GB)
        for offset in (GB // 2, 5, GB):
            os.pwrite(file.fileno(), b"data", offset)
            run("backup", spool, repo)
            run("standby", repo, tmp_path / "new", "--once")
    with (sandbox(tmp_path / "new", 2) / "image").open("rb") as file:
        assert [os.pread(file.fileno(), 9, at) for at in (0, GB // 2, GB)] == [
            bytes(5) + b"data",
            b"data" + bytes(5),
            b"data",
        ]


def test_a_change_in_a_large_sandbox_costs_one_entry(spool, repo, tmp_path):
    for number in range(1000):
        (sandbox(spool, 2) / f"part{number}").write_text(str(number))
    run("backup", spool, repo)
    run("standby", repo, standby := tmp_path / "standby", "--once")
    before = bytes_in(repo)
    (sandbox(spool, 2) / "part7").write_text("changed")
    (sandbox(spool, 2) / "part8").unlink()
    (sandbox(spool, 2) / "part9").unlink()
    (sandbox(spool, 2) / "part9/deep").mkdir(parents=True)
    run("backup", spool, repo)
    assert bytes_in(repo) - before < 2000
    run("standby", repo, standby, "--once")
    run("restore", repo, restored := tmp_path / "restored", "--keep-source")
    assert tree(sandbox(standby, 2)) == tree(sandbox(restored, 2)) == tree(sandbox(spool, 2))


@pytest.mark.parametrize("way", ["restore", "promote"])
def test_no_job_leaves_the_copy_before_its_record_has_arrived(spool, repo, tmp_path, way):
    with Shipper(Spool.at(spool), str(repo), following=True) as shipper:
        for cluster in (1, 2, 3):
            with changing(spool) as tx:
                finish(tx, f"{cluster}.0")
            shipper.ship() if cluster == 1 else shipper.log.ship()
    history = (spool / "history").read_bytes()
    shutil.rmtree(spool)
    assert document("backups", "verify", repo, code=None)["jobs"] == 0
    if way == "restore":
        run("restore", repo, new := tmp_path / "new", code=None)
    else:
        run("standby", repo, new := tmp_path / "new", "--once", code=None)
        run("promote", new, "--assume-source-down", code=None)
    assert (cli.ads(new), (new / "history").read_bytes()) == ({}, history)


@EACH_WAY
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_waiting_job_gets_its_credential_or_is_held(repo, tmp_path, move, is_stored):
    with changing(spool := tmp_path / "spool") as tx:
        tx.submit(JOB | {"OAuthServicesNeeded": "box*read"})
    ((outside := tmp_path / "spool-tokens") / "physics1").mkdir(parents=True)
    if is_stored:
        (outside / "physics1/box_read.top").write_text("secret")
    (outside / "pid").write_text("4711")
    knob = "--knob=SEC_CREDENTIAL_DIRECTORY_OAUTH=$(SPOOL)-tokens"
    report = move(spool, repo, new := tmp_path / "new", knob)
    assert report["held"] == ["1.0"] * (not is_stored)
    if is_stored:
        assert tree(tmp_path / "new-tokens") == {"physics1": False, "physics1/box_read.top": b"secret"}
    else:
        assert "box_read" in cli.ads(new)["1.0"]["HoldReason"]
