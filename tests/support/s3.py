"""An S3 server on loopback, with the bucket `backups`."""

import contextlib
import json
import subprocess
import time

import pytest

from tests.support.pool import TOOLS
from tests.support.processes import eventually, free_port, is_listening

WEED = TOOLS / "seaweedfs/bin/weed"


@contextlib.contextmanager
def s3_server(home):
    """Meanwhile the environment has its address and dummy keys."""
    import fsspec

    port = free_port()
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
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }

    def bucket_is_made():
        assert process.poll() is None, (home / "log").read_text()[-2000:]
        with contextlib.suppress(OSError):
            if is_listening(port):
                system = fsspec.filesystem("s3", skip_instance_cache=True)
                system.mkdirs("backups", exist_ok=True)
                # After its first write, it stalls for 15 s before it makes the rest of its volumes.
                for _ in range(3):
                    system.pipe_file("backups/ready", b"ready")
                    time.sleep(0.5)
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
