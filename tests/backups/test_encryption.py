import io
import os
import re
import shutil
import subprocess
import tarfile

import pyrage
import pytest

import jobqueue_replay
import jobqueue_tools
from jobqueue.zstd import zstd
from tests.support import cli
from tests.support.cli import document, refusal, run
from tests.support.spools import new_key, sandbox, tree

pytestmark = pytest.mark.slow
WAYS = pytest.mark.parametrize("way", ["backup", "snapshot"])
needs_age = pytest.mark.skipif(not shutil.which("age"), reason="age is not installed; `make servers` installs it")


def for_key(key, data):
    """What anyone can make from the public key."""
    return pyrage.encrypt(data, [pyrage.x25519.Recipient.from_str(re.search(r"age1\w+", key.read_text())[0])])


@WAYS
def test_every_reader_takes_the_key_and_nothing_shows_without_it(spool, tmp_path, key, way, monkeypatch):
    (sandbox(spool, 1) / "large").write_bytes(os.urandom(3 << 20))
    (out := tmp_path / "out").mkdir()
    run(way, spool, copy := out / "copy", "--key-file", key)
    for content in filter(None, tree(out).values()):
        assert content.startswith((b"age-encryption.org/v1", b'{"format":"jobqueue-repository"'))
        assert f'"{os.uname().nodename}"'.encode() not in content[:200]  # a short name alone can come by chance
    readers = [["status"], ["q"], ["check"], ["log"], ["stats"], ["fleet"], ["diff", spool], ["index", tmp_path / "db"]]
    for command, *rest in [*readers, ["restore", tmp_path / "back", "--keep-source"]]:
        assert "is encrypted" in run(command, copy, *rest, code=3).output
        run(command, copy, *rest, "--key-file", key)
    assert tree(tmp_path / "back/1") == tree(spool / "1")
    assert len(jobqueue_replay.read(copy, key_file=key).jobs()) == 3
    assert len(list(jobqueue_replay.log(copy, key_file=key))) >= 3
    assert jobqueue_tools.restore(copy, tmp_path / "again", key_file=key).jobs == 3
    assert refusal("status", copy)["code"] == "missing-key"
    assert refusal("status", copy, "--key-file", new_key(tmp_path / "other"))["code"] == "wrong-key"
    monkeypatch.setenv("JOBQUEUE_KEY_FILE", str(key))
    assert cli.ads(copy) == cli.ads(spool)


def test_a_backup_goes_on_only_with_its_key(spool, repo, key, tmp_path):
    run("backup", spool, repo, "--key-file", key)
    before = tree(repo)
    assert refusal("backup", spool, repo)["code"] == "missing-key"
    assert refusal("backup", spool, repo, "--key-file", new_key(tmp_path / "other"))["code"] == "wrong-key"
    assert refusal("backups", "verify", repo, "--key-file", tmp_path / "other")["code"] == "wrong-key"
    assert tree(repo) == before


@WAYS
def test_a_plain_copy_cannot_stand_in_for_an_encrypted_one(spool, tmp_path, key, way):
    run(way, spool, tmp_path / "copy")
    assert refusal("restore", tmp_path / "copy", tmp_path / "back", "--key-file", key)["code"] == "not-encrypted"


def test_the_public_key_is_not_enough_to_forge_a_snapshot(spool, tmp_path, key):
    run("snapshot", spool, copy := tmp_path / "copy")
    copy.write_bytes(for_key(key, copy.read_bytes() + b"\x50\x2a\x4d\x18\x20\0\0\0" + bytes(32)))
    for command in (["status", copy], ["restore", copy, tmp_path / "back"]):
        assert "not made by jobqueue with this key" in refusal(*command, "--key-file", key)["message"]
    assert not (tmp_path / "back").exists()


def test_no_file_of_a_repository_can_be_forged_or_taken_from_another(spool, repo, tmp_path, key):
    for one in (repo, other := tmp_path / "other"):
        run("backup", spool, one, "--key-file", key)
    names = [sorted(path for path in one.glob("timelines/**/*") if path.is_file()) for one in (repo, other)]
    for ours, theirs in zip(*names, strict=True):
        content = ours.read_bytes()
        for forged in (for_key(key, b"{}\n"), theirs.read_bytes()):
            ours.write_bytes(forged)
            run("backups", "verify", repo, "--key-file", key, code=1)
        ours.unlink()
        shutil.copy(theirs, moved_in := ours.with_name(theirs.name))
        run("backups", "verify", repo, "--key-file", key, code=1)
        moved_in.unlink()
        ours.write_bytes(content)
    digests = [set(re.findall("[0-9a-f]{64}", str(some))) for some in names]
    assert digests[0] and not digests[0] & digests[1]


@pytest.mark.parametrize("lost", [1, 40, 70_000])
def test_a_cut_encrypted_snapshot(spool, tmp_path, key, lost):
    (sandbox(spool, 1) / "large").write_bytes(os.urandom(200_000))
    run("snapshot", spool, copy := tmp_path / "copy", "--key-file", key)
    copy.write_bytes(copy.read_bytes()[:-lost])
    assert "cut short" in refusal("restore", copy, tmp_path / "back", "--key-file", key)["message"]
    assert not (tmp_path / "back").exists()


@pytest.mark.parametrize("text", ["", "age1notanidentity\n", "\udcff\udcfe"])
def test_a_file_that_is_no_key(spool, tmp_path, text):
    (tmp_path / "key").write_bytes(os.fsencode(text))
    assert refusal("backup", spool, tmp_path / "repo", "--key-file", tmp_path / "key")["code"] == "bad-key"
    assert not (tmp_path / "repo").exists()


def test_a_key_that_went_through_windows(spool, repo, key):
    run("backup", spool, repo, "--key-file", key)
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b" \r\n"))
    assert document("backups", "verify", repo, "--key-file", key)["ok"]


@needs_age
def test_the_age_program_opens_each_piece(spool, repo, tmp_path):
    def opened(path):
        return subprocess.check_output(["age", "--decrypt", "--identity", key, path])

    subprocess.run(["age-keygen", "-o", key := tmp_path / "key"], check=True, capture_output=True)
    run("backup", spool, repo, "--key-file", key)
    pieces = {path.name: opened(path) for path in sorted(repo.glob("timelines/**/*")) if path.is_file()}
    log = b"".join(zstd.decompress(piece) for name, piece in pieces.items() if name.startswith("log-"))
    assert log == (spool / "job_queue.log").read_bytes()
    run("snapshot", spool, tmp_path / "copy", "--key-file", key)
    with tarfile.open(fileobj=io.BytesIO(zstd.decompress(opened(tmp_path / "copy")))) as archive:
        assert "spool/job_queue.log" in archive.getnames()
    assert document("restore", "-", tmp_path / "back", "--keep-source", stdin=opened(tmp_path / "copy"))["jobs"] == 3
