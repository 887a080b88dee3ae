import contextlib
import json
import signal
import subprocess

import pytest

from tests.support import cli
from tests.support.cli import document, run
from tests.support.pool import TOOLS
from tests.support.processes import eventually, free_port, is_listening
from tests.support.spools import BEFORE_ACCIDENT, ROTATED, append, transaction, tree

WEED = TOOLS / "seaweedfs/bin/weed"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not WEED.exists():
        pytest.skip("seaweedfs is not installed; `make test-schedd` installs it")
    import fsspec

    home, port = tmp_path_factory.mktemp("s3"), free_port()
    keys = {"accessKey": "dummy", "secretKey": "dummy"}
    (home / "s3.json").write_text(
        json.dumps({"identities": [{"name": "test", "credentials": [keys], "actions": ["Admin"]}]})
    )
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    command = [WEED, "server", f"-dir={home}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports, "-master.telemetry=false"]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-volume.minFreeSpace=0",
        "-s3",
        "-s3.ip.bind=127.0.0.1",
    ]
    command += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0", f"-s3.config={home}/s3.json"]
    environment = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "NO_PROXY": "127.0.0.1",
    }

    def bucket_is_made():
        assert process.poll() is None, (home / "log").read_text()[-2000:]
        with contextlib.suppress(OSError):
            if is_listening(port):
                fsspec.filesystem("s3", skip_instance_cache=True).mkdir("backups")
                return True
        return False

    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        (home / "log").open("wb") as log,
        subprocess.Popen(command, cwd=home, stdout=log, stderr=log) as process,
    ):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        try:
            eventually(bucket_is_made)
            yield process
        finally:
            process.kill()


def test_backup_verify_restore_and_prune(server, busy, tmp_path):
    run("backup", busy, "s3://backups/busy")
    assert document("backup", busy, "s3://backups/busy")["log_bytes"] == 0
    assert document("backups", "verify", "s3://backups/busy")["jobs"] == 30
    run("restore", "s3://backups/busy", tmp_path / "back")
    assert tree(tmp_path / "back/15") == tree(busy / "15")
    assert cli.refusal("backup", ROTATED, "s3://backups/busy")["code"] == "other-queue"

    run("backup", ROTATED, "s3://backups/rotated")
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
