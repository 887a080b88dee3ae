import os
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobqueue.spool.layout import Spool
from jobqueue_replay.repository.storage import RepositoryUnavailableError, storage_at
from jobqueue_tools.backups.shipping import Shipper
from tests.support import cli
from tests.support.cli import document, run
from tests.support.processes import eventually
from tests.support.s3 import WEED, s3_server
from tests.support.spools import (
    BEFORE_ACCIDENT,
    CLEAN,
    ROTATED,
    append,
    sandbox,
    spool_with,
    transaction,
    tree,
    with_sandboxes,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not WEED.exists():
        pytest.skip("seaweedfs is not installed; `make test-schedd` installs it")
    with s3_server(tmp_path_factory.mktemp("s3")) as process:
        yield process


@pytest.fixture
def bucket(server):
    import fsspec

    return fsspec.filesystem("s3", use_listings_cache=False)


@pytest.fixture
def repo(server):
    return f"s3://backups/{secrets.token_hex(4)}"


def test_backup_verify_restore_and_prune(server, busy, crashed, tmp_path):
    run("backup", busy, "s3://backups/busy")
    assert document("backup", busy, "s3://backups/busy")["log_bytes"] == 0
    assert document("backups", "verify", "s3://backups/busy")["jobs"] == 30
    run("restore", "s3://backups/busy", tmp_path / "back", "--keep-source")
    assert tree(tmp_path / "back/15") == tree(busy / "15")
    assert cli.refusal("backup", crashed, "s3://backups/busy")["code"] == "other-queue"

    run("backup", crashed, "s3://backups/rotated")
    assert cli.ads("s3://backups/rotated", "--at", BEFORE_ACCIDENT) == cli.ads(ROTATED, "--at", BEFORE_ACCIDENT)
    run("backups", "prune", "s3://backups/rotated", "--keep", "2")
    assert [span["generation"] for span in document("backups", "list", "s3://backups/rotated")["spans"]] == [4, 5]
    assert cli.refusal("status", "s3://backups/none")["code"] == "missing-repository"


def test_follow_goes_on_after_the_server_was_away(server, clean):
    def has_step(step):
        return run("q", "s3://backups/followed", "1.0", "-af", "Step", code=None).stdout == f"{step}\n"

    with cli.running("backup", clean, "s3://backups/followed", "--follow"):
        append(clean, transaction("103 1.0 Step 1"))
        eventually(lambda: has_step(1))
        server.send_signal(signal.SIGSTOP)
        append(clean, transaction("103 1.0 Step 2"))
        run("compact", clean, "--keep", "0")
        append(clean, transaction("103 1.0 Step 3"))
        server.send_signal(signal.SIGCONT)
        eventually(lambda: has_step(3))
    assert [span["complete"] for span in document("backups", "list", "s3://backups/followed")["spans"]] == [True, False]


def test_more_keys_than_one_listing_gives(bucket, repo, clean, plain_and_encrypted):
    with Shipper(Spool.at(clean), repo) as shipper:
        for step in range(1050):
            append(clean, transaction(f"103 1.0 Step {step}"))
            chain, _ = shipper.log.ship()
        shipper.files.ship(chain, chain.end, None)
    assert len(bucket.find(repo)) > 1050
    assert cli.ads(repo)["1.0"]["Step"] == 1049
    assert document("backups", "prune", repo, "--keep", "1")["merged"] > 1000
    assert len(bucket.find(repo)) < 20
    run("backups", "verify", repo)


def test_a_piece_that_is_uploaded_in_parts(bucket, repo, tmp_path, plain_and_encrypted):
    noise = b"".join(b'103 1.0 Noise%d "%s"\n' % (i, os.urandom(1 << 20).hex().encode()) for i in range(17))
    run("backup", spool := spool_with(tmp_path / "spool", CLEAN.partition(b"105 ")[0] + noise), repo)
    (first,) = bucket.glob(f"{repo}/timelines/*/*/log-00000000000000-*")
    assert bucket.info(first)["ETag"].strip('"').endswith("-3")  # how S3 marks an object of three parts
    assert document("backups", "list", repo)["spans"][0]["last_offset"] == (spool / "job_queue.log").stat().st_size
    run("backups", "verify", repo)


def test_of_many_that_create_one_name_one_wins(repo):
    storage = storage_at(repo)
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: storage.put_new("claim", b"%d" % number), range(8)))
    assert (won.count(True), storage.get("claim")) == (1, b"%d" % won.index(True))


def test_one_writer_and_timelines(repo, tmp_path):
    with Shipper(Spool.at(spool := with_sandboxes(tmp_path / "spool", 2)), repo) as shipper:
        shipper.ship()
        assert cli.refusal("backup", spool, repo)["code"] == "locked"
    run("restore", repo, tmp_path / "new", "--retire-source")
    assert document("backup", tmp_path / "new", repo)["timeline"] == 2
    assert cli.refusal("backup", spool, repo)["code"] == "superseded"
    assert document("backups", "prune", repo, "--keep", "1")["kept"] == [2]
    run("backups", "verify", repo)
    run("restore", repo, tmp_path / "back", "--keep-source")
    assert (sandbox(tmp_path / "back", 2) / "input").read_text() == "of 2.0"


def test_folder_markers_are_no_other_repository(bucket, repo, clean):
    for marker in ("/", "/timelines/", "_$folder$"):
        bucket.call_s3("put_object", Bucket="backups", Key=repo.removeprefix("s3://backups/") + marker, Body=b"")
    run("backup", clean, repo)
    run("backups", "verify", repo)


def test_a_stalled_server_is_an_error_and_holds_up_no_stop(server, repo, clean):
    storage = storage_at(repo)
    asks = [storage.names, storage.children, lambda: storage.get("a"), lambda: storage.put("b", os.urandom(8 << 20))]
    with cli.running("backup", clean, repo + "-followed", "--follow") as follower, ThreadPoolExecutor(4) as pool:
        eventually(lambda: run("backups", "status", repo + "-followed", code=None).exit_code == 0)
        server.send_signal(signal.SIGSTOP)
        try:
            asked = list(map(pool.submit, asks))
            append(clean, transaction("103 1.0 Step 1"))
            follower.terminate()
            assert follower.wait(120) == 143
            assert not any(one.done() for one in asked)  # so it did not wait for its own requests either
            assert [type(one.exception(120)) for one in asked] == [RepositoryUnavailableError] * 4
        finally:
            server.send_signal(signal.SIGCONT)


def test_a_server_that_ignores_if_none_match_is_refused(clean, repo, bucket, monkeypatch):
    real = type(bucket)._call_s3

    async def without_the_header(self, *arguments, **options):
        options.pop("IfNoneMatch", None)
        return await real(self, *arguments, **options)

    monkeypatch.setattr(type(bucket), "_call_s3", without_the_header)
    assert cli.refusal("backup", clean, repo)["code"] == "unsafe-storage"
