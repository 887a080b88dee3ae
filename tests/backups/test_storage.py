"""A storage must refuse to overwrite, or two takeovers would both win."""

import errno

import pytest

from jobqueue import disk
from jobqueue_replay.repository import storage
from tests.support.cli import refusal, run

pytestmark = pytest.mark.slow


def test_one_that_overwrites_is_refused(spool, repo, tmp_path, monkeypatch):
    run("backup", spool, repo)
    run("standby", repo, standby := tmp_path / "standby", "--once")
    monkeypatch.setattr(storage.Directory, "put_new", lambda self, name, data: self.put(name, data) or True)
    for words in (["backup", spool, tmp_path / "another"], ["promote", standby]):
        assert refusal(*words)["code"] == "unsafe-storage"
    assert b"999" in (standby / "spool_version").read_bytes()


def test_a_link_that_nfs_made_and_called_taken_counts_as_made(tmp_path, monkeypatch):
    def sent_twice(existing, new, link=disk.link):
        link(existing, new)
        raise FileExistsError(errno.EEXIST, "File exists")

    monkeypatch.setattr(disk, "link", sent_twice)
    (tmp_path / "repository.json").touch()
    folder = storage.Directory(str(tmp_path))
    assert [folder.put_new("claim", content) for content in (b"first", b"second")] == [True, False]
    assert folder.get("claim") == b"first"
