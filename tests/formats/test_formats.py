"""What each version of a format stored must open whole, for ever. Never change or remake the files here.

The snapshot is of sample_spools/busy-25, and the repository of sample_spools/rotated-25. The index and the cursor had
read rotated-25 up to the end of its generation 4.
"""

import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

import jobqueue_replay
from jobqueue.repository_links import Link, links_in
from jobqueue.zstd import zstd
from tests.support import cli
from tests.support.cli import document, run
from tests.support.postgres import PROGRAMS
from tests.support.spools import BEFORE_ACCIDENT, BUSY, ROTATED, append, sandbox, transaction, tree


def having(name):
    """Each folder has the formats that were new with it."""
    folders = sorted(path.parent for path in Path(__file__).parent.glob(f"[0-9]*/{name}"))
    return pytest.mark.parametrize("stored", folders, ids=lambda path: path.name)


@having("snapshot.tar.zst")
def test_snapshot(stored, tmp_path):
    assert cli.ads(stored / "snapshot.tar.zst", "--show-secrets") == cli.ads(BUSY, "--show-secrets")
    run("restore", stored / "snapshot.tar.zst", tmp_path / "back", "--new-spool", "/srv/ap1/spool", "--keep-source")
    assert cli.ads(tmp_path / "back", "--show-secrets") == cli.ads(BUSY, "--show-secrets")
    for folder in ("10", "15", "16"):
        assert tree(tmp_path / "back" / folder) == tree(BUSY / folder)


@having("repository")
def test_repository(stored, rotated, tmp_path):
    repository = shutil.copytree(stored / "repository", tmp_path / "repository")
    assert document("backups", "verify", repository)["jobs"] == 10
    assert cli.ads(repository, "--at", BEFORE_ACCIDENT) == cli.ads(ROTATED, "--at", BEFORE_ACCIDENT)
    run("restore", repository, tmp_path / "back", "--keep-source")
    assert (tmp_path / "back/history").read_bytes() == (ROTATED / "history").read_bytes()
    append(rotated, more := transaction("103 7.0 Later true"))
    sent = document("backup", rotated, repository)
    if stored.name == "1":
        assert sent["log_bytes"] == len(more)
    else:  # which knows that another spool wrote it
        assert sent["timeline"] == 2
    assert cli.ads(repository)["7.0"]["Later"] is True


@having("repository")
def test_a_chain_can_be_read_without_jobqueue(stored):
    pieces = "chains/0000000003/*-s*.zst" if stored.name == "1" else "timelines/000001/0000000003/log-*.zst"
    parts = sorted(stored.glob(f"repository/{pieces}"))
    assert b"".join(zstd.decompress(part.read_bytes()) for part in parts) == (ROTATED / "job_queue.log.3").read_bytes()


@having("index.db.gz")
def test_index(stored, tmp_path):
    (index := tmp_path / "index.db").write_bytes(gzip.decompress((stored / "index.db.gz").read_bytes()))
    assert document("sql", index, "select count(*) as n from events where event = 'removed'") == [{"n": 7}]
    caught_up = run("q", ROTATED, "--index", index, "-json")
    assert (caught_up.stdout, caught_up.stderr) == (run("q", ROTATED, "-json").stdout, "")
    query = "select (select count(*) from finished_jobs) as jobs, count(*) as n from events where event = 'removed'"
    assert document("sql", index, query) == [{"jobs": 8, "n": 7}]


@having("cursor.json")
def test_cursor(stored, tmp_path):
    (stop := threading.Event()).set()
    watched = jobqueue_replay.watch(ROTATED, cursor=shutil.copy(stored / "cursor.json", tmp_path), stop=stop)
    expected = [event.to_json() for event in jobqueue_replay.log(ROTATED) if event.position.generation == 5]
    assert expected
    assert [event.to_json() for event in watched] == expected


@having("snapshot.tar.zst")
def test_the_digest_and_the_indexed_ads_are_as_the_manual_defines_them(stored, tmp_path):
    run("snapshot", stored / "snapshot.tar.zst", again := tmp_path / "again.tar.zst")
    for snapshot in (stored / "snapshot.tar.zst", again):
        with tarfile.open(fileobj=io.BytesIO(zstd.decompress(snapshot.read_bytes()))) as archive:
            manifest, log = (archive.extractfile(name).read() for name in ("manifest.json", "spool/job_queue.log"))
        ads = {}
        for _, key, rest in (line.split(b" ", 2) for line in log.split(b"\n")[1:-1]):
            ads[key] = ads[key] + b"\n" + rest if key in ads else rest
        digest = hashlib.sha256(b"".join(key + b" " + ad + b"\0" for key, ad in ads.items()))
        assert digest.hexdigest() == json.loads(manifest)["state_digest"]
    run("index", again, tmp_path / "index.db")
    (row,) = document("sql", tmp_path / "index.db", "select ad from _ads where key = cast('2.0' as blob)")
    assert row["ad"].encode() == ads[b"2.0"]


@pytest.mark.slow
@having("postgres.sql.gz")
def test_postgres(stored, url):
    dump = gzip.decompress((stored / "postgres.sql.gz").read_bytes())
    subprocess.run(
        [PROGRAMS / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url], input=dump, check=True, capture_output=True
    )
    assert cli.ads(url, "--name", "ap1") == cli.ads(ROTATED / "job_queue.log.4")
    assert run("index", ROTATED, url, "--name", "ap1").stderr == ""
    for command in ("q", "history"):
        assert document(command, url, "--name", "ap1") == document(command, ROTATED)
    assert document("sql", url, "select count(*) as n from events where event = 'removed'") == [{"n": 7}]


def test_a_sparse_file_an_amended_listing_a_transfer_and_the_gate(tmp_path):
    """Of four spooled jobs, the last was split off. The schedd then crashed, with the gate in force."""
    stored = Path(__file__).parent / "4"
    repository = shutil.copytree(stored / "gated-repository", tmp_path / "repository")
    assert document("backups", "verify", repository)["jobs"] == 3
    restore = ["restore", repository, "--allow-unreachable"]  # it was recorded at another path
    earlier = document(*restore, tmp_path / "earlier", "--at", "1:6288", "--dry-run", code=1)
    assert "4.0" in earlier["held"]
    assert document(*restore, tmp_path / "from-repository")["held"] == []
    assert document("review", tmp_path / "from-repository", code=None)["lost_owners"] == {"77.0": "genomics"}
    run("restore", stored / "sparse.tar.zst", tmp_path / "from-snapshot", "--keep-source")
    for spool in tmp_path.glob("from-*"):
        with (sandbox(spool, 1) / "image").open("rb") as file:
            assert (os.pread(file.fileno(), 5, 1 << 29), file.seek(0, os.SEEK_END)) == (b"data\0", 1 << 30)
        parts = tree(sandbox(spool, 2))
        assert (len(parts), parts["part7"], "part8" in parts) == (10, b"changed", False)
    assert links_in(stored) == [Link("/srv/backup")]
