"""A backup is whole, or says that it is not."""

import errno
import os
import shutil
import time

import pytest

import jobqueue_tools
from jobqueue_replay.archive import reading
from jobqueue_tools.backups import file_shipping
from tests.support import cli
from tests.support.cli import document, run
from tests.support.spools import append, changing, sandbox, submit_spooled, transaction, tree

pytestmark = pytest.mark.slow


def jobs_files(spool):
    return {name: content for name, content in tree(spool).items() if name[0].isdigit()}


def killed_backup(spool, repo, monkeypatch):
    """It gets as far as the log."""

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(file_shipping.FileShipper, "ship", die)
        jobqueue_tools.backup(spool, repo)


@pytest.mark.parametrize("harm", ["delete", "flip", "empty", "swap"])
def test_harm_to_any_one_file_is_found_and_never_gives_an_older_state(spool, repo, tmp_path, harm, plain_and_encrypted):
    run("backup", spool, repo)
    run("restore", repo, spool := tmp_path / "second", "--retire-source")
    for step in range(4):
        if step == 1:
            run("compact", spool)
        append(spool, transaction(f"103 1.0 Step {step}"))
        (sandbox(spool, step % 3 + 1) / "input").write_text(f"version {step}")
        run("backup", spool, repo)
    run("backups", "verify", repo)
    files = sorted(path for path in repo.rglob("*") if path.is_file())
    assert len(files) > 20
    for number, file in enumerate(files):
        content = file.read_bytes()
        flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
        other = files[number - 1].read_bytes()
        file.unlink() if harm == "delete" else file.write_bytes({"flip": flipped, "empty": b"", "swap": other}[harm])
        assert document("backups", "verify", repo, code=1)["faults"], file
        if run("restore", repo, back := tmp_path / "back", "--keep-source", code=None).exit_code != 3:
            assert (cli.ads(back)["1.0"]["Step"], jobs_files(back)) == (3, jobs_files(spool)), file
            shutil.rmtree(back)
        file.write_bytes(content)


def test_an_older_record_of_the_ends_hides_nothing(spool, repo):
    run("backup", spool, repo)
    records = {path: path.read_bytes() for path in (*repo.glob("timelines/*.head"), *repo.glob("timelines/*/*.end"))}
    append(spool, transaction("103 1.0 Step 1"))
    run("compact", spool)
    run("backup", spool, repo)
    for path, content in records.items():
        path.write_bytes(content)
    assert cli.ads(repo)["1.0"]["Step"] == 1


def test_after_a_lost_listing_the_next_backup_is_whole_again(spool, repo, tmp_path):
    first = document("backup", spool, repo)["position"]
    for step in (1, 2):
        append(spool, transaction(f"103 1.0 Step {step}"))
        (sandbox(spool, step) / "input").write_text(f"version {step}")
        run("backup", spool, repo)
    sorted(repo.glob("timelines/*/*/listings-*"))[1].unlink()
    assert "--at {generation}:{offset};".format(**first) in cli.refusal("restore", repo, tmp_path / "a")["message"]
    run("restore", repo, tmp_path / "a", "--at", "{generation}:{offset}".format(**first), "--keep-source")
    run("backup", spool, repo)
    run("restore", repo, tmp_path / "b", "--keep-source")
    assert jobs_files(tmp_path / "b") == jobs_files(spool)


def test_prune_after_a_killed_backup_keeps_the_files(spool, repo, tmp_path, monkeypatch):
    run("backup", spool, repo)
    run("compact", spool)
    killed_backup(spool, repo, monkeypatch)
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [1, 2]
    assert "did not get as far" in document("backups", "verify", repo, code=1)["faults"][0]
    assert not document("backups", "status", repo, code=1)["ok"]
    assert "did not get as far" in run("restore", repo, tmp_path / "back", "--keep-source").stderr
    assert jobs_files(tmp_path / "back") == jobs_files(spool)
    run("backup", spool, repo)
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [2]
    run("backups", "verify", repo)


def test_prune_in_the_middle_of_a_backup_takes_none_of_its_packs(spool, repo, tmp_path, monkeypatch):
    run("backup", spool, repo)
    run("compact", spool)
    (sandbox(spool, 1) / "large").write_bytes(os.urandom(9 << 20))
    real = file_shipping.serialized

    def prune_first(listing):
        for file in repo.rglob("*.zst"):
            os.utime(file, (0, 0))
        run("backups", "prune", repo, "--keep", "1")
        return real(listing)

    monkeypatch.setattr(file_shipping, "serialized", prune_first)
    run("backup", spool, repo)
    run("restore", repo, tmp_path / "back", "--keep-source")
    assert jobs_files(tmp_path / "back") == jobs_files(spool)


def test_jobs_whose_files_came_after_the_last_look_are_held(spool, repo, tmp_path, monkeypatch):
    run("backup", spool, repo)
    with changing(spool) as tx:
        submit_spooled(tx, spool)
        tx.set("2.0", "StageInFinish", 1798219800)
    killed_backup(spool, repo, monkeypatch)
    report = document("restore", repo, tmp_path / "back", code=1)
    assert report["held"] == sorted(one["job"] for one in report["missing"]) == ["2.0", "4.0"]


def too_deep(folder, monkeypatch):
    descriptor = os.open(folder, os.O_RDONLY)
    for _ in range(700):
        os.mkdir("output", dir_fd=descriptor)
        descriptor, _ = os.open("output", os.O_RDONLY, dir_fd=descriptor), os.close(descriptor)
    os.close(descriptor)


def failing(name, error):
    def harm(folder, monkeypatch):
        (odd := folder / "odd").write_text("x")
        real = getattr(os, name)

        def fail(target, *rest, **more):
            if (os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else str(target)) == str(odd):
                raise OSError(error, os.strerror(error))
            return real(target, *rest, **more)

        monkeypatch.setattr(os, name, fail)

    return harm


def rewritten(size):
    def harm(folder, monkeypatch):
        (odd := folder / "odd").write_bytes(bytes(5 << 20))
        real = reading.OpenFile.read

        def read(self, start, *rest):
            if self.entry.path.endswith("/odd") and start:
                time.sleep(0.01)
                odd.write_bytes(os.urandom(size))
            return real(self, start, *rest)

        monkeypatch.setattr(reading.OpenFile, "read", read)

    return harm


@pytest.mark.parametrize("way", ["backup", "snapshot", "migrate"])
@pytest.mark.parametrize(
    "harm",
    [too_deep, failing("open", errno.EACCES), failing("pread", errno.EIO), rewritten(10), rewritten(5 << 20)],
    ids=["too deep", "forbidden", "bad sector", "shrinks", "rewritten"],
)
def test_one_odd_file_is_named_and_holds_only_its_job(spool, tmp_path, monkeypatch, way, harm):
    copy, back = tmp_path / "copy", tmp_path / "back"
    with monkeypatch.context() as patched:
        harm(sandbox(spool, 2), patched)
        if way == "migrate":
            report = document("migrate", spool, back, "--allow-missing-accounts", code=1)
        else:
            assert [one["job"] for one in document(way, spool, copy, code=1)["missing"]] == ["2.0"]
    if way == "backup":
        assert "of job 2.0" in document("backups", "verify", copy, code=1)["faults"][0]
        assert document("backups", "status", copy, code=1)["missing"][0]["job"] == "2.0"
    if way != "migrate":
        assert document("restore", copy, back, "--dry-run", code=1)["held"] == ["2.0"]
        report = document("restore", copy, back, code=1)
    assert (report["held"], [one["job"] for one in report["missing"]]) == (["2.0"], ["2.0"])
    assert [ad["JobStatus"] for ad in cli.ads(back).values()] == [1, 5, 1]
    assert [(sandbox(back, job) / "input").read_text() for job in (1, 2, 3)] == ["of 1.0", "of 2.0", "of 3.0"]
    assert not (sandbox(back, 2) / "odd").exists()


def test_prune_keeps_the_last_chain_that_has_all_files(spool, repo, monkeypatch):
    run("backup", spool, repo)
    failing("open", errno.EACCES)(sandbox(spool, 2), monkeypatch)
    for _ in range(2):
        run("compact", spool)
        run("backup", spool, repo, code=1)
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [1, 3]
    monkeypatch.undo()
    assert document("backup", spool, repo)["missing"] == []
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [3]


@pytest.mark.parametrize("way", ["backup", "snapshot"])
def test_odd_names_and_dates_are_saved(spool, tmp_path, way, monkeypatch):
    for name in (b"line\nbreak \xff", b"job_queue.log", b"empty"):
        (sandbox(spool, 1) / os.fsdecode(name)).write_bytes(name.replace(b"empty", b""))
    (sandbox(spool, 1) / "link").symlink_to(os.fsdecode(b"/no\xffwhere"))
    real = reading.entry_of

    def dated(path, status, target):  # few file systems can hold such a date
        return real(path, os.stat_result(status, {"st_mtime": 4e11}), target)

    monkeypatch.setattr(reading, "entry_of", dated)
    run(way, spool, tmp_path / "copy")
    run("restore", tmp_path / "copy", tmp_path / "back", "--keep-source")
    assert jobs_files(tmp_path / "back") == jobs_files(spool)


def test_a_folder_that_is_swapped_for_a_link_leads_nowhere(spool, tmp_path, monkeypatch):
    for folder, text in ((sandbox(spool, 1) / "out", "mine"), (tmp_path / "private", "secret")):
        folder.mkdir()
        (folder / "file").write_text(text)
    real = reading.open_file

    def swap_first(place, *rest):
        if place.endswith("/out/file"):
            shutil.rmtree(sandbox(spool, 1) / "out")
            (sandbox(spool, 1) / "out").symlink_to(tmp_path / "private")
        return real(place, *rest)

    monkeypatch.setattr(reading, "open_file", swap_first)
    run("snapshot", spool, tmp_path / "copy", code=1)
    run("restore", tmp_path / "copy", tmp_path / "back", code=1)
    assert b"secret" not in tree(tmp_path / "back").values()


@pytest.mark.parametrize("holder", ["packs/*", "*/data-*"])
def test_lost_content_that_is_sent_again_serves_the_earlier_points_too(spool, repo, tmp_path, holder):
    run("backup", spool, repo)
    (sandbox(spool, 1) / "more").write_text("small data")
    then = "{generation}:{offset}".format(**document("backup", spool, repo)["position"])
    max(repo.glob(f"timelines/*/{holder}")).unlink()
    append(spool, transaction("103 1.0 Step 1"))
    run("backup", spool, repo)
    run("backups", "verify", repo)
    run("restore", repo, tmp_path / "back", "--at", then, "--keep-source")
    assert jobs_files(tmp_path / "back") == jobs_files(spool)
