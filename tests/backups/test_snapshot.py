import io
import json
import os
import subprocess
import tarfile

import pytest

from jobqueue.zstd import zstd
from jobqueue_tools import snapshot
from tests.support import cli
from tests.support.cli import JOBQUEUE, document, refusal, run
from tests.support.spools import BEFORE_ACCIDENT, BUSY, ROTATED, append, tree

INPUT = "spool/15/0/cluster15.proc0.subproc0/input.dat"


@pytest.fixture
def copy(tmp_path, busy):
    run("snapshot", busy, path := tmp_path / "copy.tar.zst")
    return path


def repack(path, change):
    with tarfile.open(fileobj=io.BytesIO(zstd.decompress(path.read_bytes()))) as old:
        members = {one.name: [one, old.extractfile(one).read() if one.isreg() else None] for one in old}
    manifest = json.loads(members["manifest.json"][1])
    change(members, manifest)
    if manifest != json.loads(members["manifest.json"][1]):
        members["manifest.json"][1] = json.dumps(manifest).encode()
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as new:
        for header, content in members.values():
            header.size = len(content or b"")
            new.addfile(header, io.BytesIO(content or b""))
    path.write_bytes(zstd.compress(out.getvalue()))


def test_every_reading_command_takes_a_snapshot(copy, tmp_path):
    assert cli.ads(copy, "--show-secrets") == cli.ads(BUSY, "--show-secrets")
    assert document("status", copy) == document("status", BUSY)
    for command in (
        ["check"],
        ["log"],
        ["stats"],
        ["diff", BUSY],
        ["fleet"],
        ["index", tmp_path / "db"],
        ["report", tmp_path / "a.html"],
    ):
        run(command[0], copy, *command[1:])
    assert copy.stat().st_mode & 0o777 == 0o600


def test_plain_tar_and_sha256sum_accept_it(busy, tmp_path):
    (busy / "15/0/cluster15.proc0.subproc0" / os.fsdecode(b"odd\\ \n\xff")).write_text("x")
    run("snapshot", busy, tmp_path / "copy.tar.zst")
    (out := tmp_path / "out").mkdir()
    subprocess.run(["tar", "x"], input=zstd.decompress((tmp_path / "copy.tar.zst").read_bytes()), cwd=out, check=True)
    subprocess.run(["sha256sum", "--quiet", "--check", "SHA256SUMS"], cwd=out, check=True)
    run("restore", tmp_path / "copy.tar.zst", tmp_path / "back", "--keep-source")
    assert tree(out / "spool/15") == tree(tmp_path / "back/15") == tree(busy / "15")
    assert len(cli.ads(out / "spool")) == 30


@pytest.mark.slow
def test_it_streams(tmp_path):
    packed = subprocess.run([JOBQUEUE, "snapshot", BUSY, "-"], capture_output=True, check=True).stdout
    subprocess.run(
        [JOBQUEUE, "restore", "-", tmp_path / "back", "--keep-source"], input=packed, capture_output=True, check=True
    )
    assert cli.ads(tmp_path / "back").keys() == cli.ads(BUSY).keys()


def test_only_what_is_committed_and_no_other_file_is_overwritten(clean, tmp_path):
    append(clean, b"105 \n102 1.0\n")
    assert document("snapshot", clean, tmp_path / "copy.tar.zst")["jobs"] == 6
    assert refusal("snapshot", clean, clean / "job_queue.log")["code"] == "destination-not-empty"


def test_files_outside_the_spool_are_named(clean, tmp_path):
    append(clean, b'103 1.0 Iwd "/alternate/1/0/cluster1.proc0.subproc0"\n')
    assert "/alternate/1/0/cluster1.proc0.subproc0" in run("snapshot", clean, tmp_path / "copy.tar.zst", code=1).stderr
    assert document("restore", tmp_path / "copy.tar.zst", tmp_path / "back", code=1)["held"] == ["1.0"]
    assert cli.ads(tmp_path / "back")["1.0"]["Iwd"].startswith("/alternate/")


def test_files_that_go_or_grow_meanwhile(busy, tmp_path):
    class Meddler(io.BytesIO):
        def writelines(self, pieces):
            (busy.parent / INPUT.replace("spool", "busy")).unlink()
            (busy / "history").write_bytes((busy / "history").read_bytes() + b"more")
            super().writelines(pieces)

    snapshot(busy, out := Meddler())
    assert "input.dat" in run("restore", "-", tmp_path / "back", "--keep-source", stdin=out.getvalue()).stderr
    assert (tmp_path / "back/history").read_bytes() == (BUSY / "history").read_bytes() + b"more"


def test_a_snapshot_of_the_past_remembers_what_came_later(tmp_path):
    run("snapshot", ROTATED, tmp_path / "then.tar.zst", "--at", BEFORE_ACCIDENT)
    report = document("restore", tmp_path / "then.tar.zst", tmp_path / "back", "--id-gap", "0", "--keep-source", code=1)
    assert (report["next_cluster"], report["held"][-1]) == (9, "4.1")


def altered(members, manifest):
    members[INPUT][1] = members[INPUT][1].swapcase()[::-1]


def larger(members, manifest):
    members[INPUT][1] += bytes(10_000_000)


def left_out(members, manifest):
    del members[INPUT]


def other_log(members, manifest):
    members["spool/job_queue.log"][1] = members["spool/job_queue.log"][1].replace(b"JobPrio 5", b"JobPrio 6")


def other_mode(members, manifest):
    manifest["entries"][-1]["mode"] = 0o777


def climbs_out(members, manifest):
    next(entry for entry in manifest["entries"] if entry["path"] == "history")["path"] = "../../escaped"
    members["spool/history"][0].name = "spool/../../escaped"


def through_a_link(members, manifest):
    next(entry for entry in manifest["entries"] if entry["path"] == "15").update(kind="link", target="../..")
    members["spool/15"][0].type, members["spool/15"][0].linkname = tarfile.SYMTYPE, "../.."


def unlisted(members, manifest):
    members["spool/history"][0].name = "spool/extra"


@pytest.mark.parametrize(
    "change", [altered, larger, left_out, other_log, other_mode, climbs_out, through_a_link, unlisted]
)
def test_an_altered_snapshot_is_refused_by_name_and_nothing_is_published(copy, tmp_path, change):
    repack(copy, lambda *_: None)
    run("status", copy)
    repack(copy, change)
    (tmp_path / "empty").mkdir()
    before = tree(tmp_path)
    for command in (["restore", copy, tmp_path / "back"], ["restore", copy, tmp_path / "empty"], ["status", copy]):
        error = refusal(*command)
        assert (error["code"], str(copy) in error["message"]) == ("bad-archive", True)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("lost", [1, 5, 2000, 8000])
def test_a_cut_snapshot(copy, tmp_path, lost):
    copy.write_bytes(copy.read_bytes()[:-lost])
    assert "cut short" in refusal("restore", copy, tmp_path / "back")["message"]
    assert not (tmp_path / "back").exists()


def test_a_newer_format(copy):
    repack(copy, lambda _, manifest: manifest.update(version=4))
    assert refusal("status", copy)["code"] == "newer-format"
