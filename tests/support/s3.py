"""An S3 server on loopback or in a network namespace, with the bucket `backups`."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
from s3fs import S3FileSystem

from tests.support.network import inside
from tests.support.pool import TOOLS
from tests.support.processes import descendants, eventually, free_port

WEED = TOOLS / "seaweedfs/bin/weed"
# After its first write, the server stalls for 15 s before it makes the rest of its volumes.
MAKE_BUCKET = """
import fsspec, time
system = fsspec.filesystem("s3")
system.mkdirs("backups", exist_ok=True)
for _ in range(3):
    system.pipe_file("backups/ready", b"ready")
    time.sleep(0.5)
"""


@contextlib.contextmanager
def s3_server(home, namespace=None, address="127.0.0.1"):
    """Meanwhile the environment has its address and dummy keys."""
    port = free_port()
    keys = {"accessKey": "dummy", "secretKey": "dummy"}
    (home / "s3.json").write_text(
        json.dumps({"identities": [{"name": "test", "credentials": [keys], "actions": ["Admin"]}]})
    )
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    command = [
        *inside(namespace, cwd=home),
        WEED,
        "server",
        f"-dir={home}",
        f"-ip={address}",
        f"-ip.bind={address}",
        *ports,
        "-master.telemetry=false",
    ]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-volume.minFreeSpace=0",
        "-s3",
        f"-s3.ip.bind={address}",
    ]
    command += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0", f"-s3.config={home}/s3.json"]
    environment = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{address}:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": address,
    }

    def bucket_is_made():
        assert process.poll() is None, (home / "log").read_text()[-2000:]
        return (
            subprocess.run([*inside(namespace), sys.executable, "-c", MAKE_BUCKET], capture_output=True).returncode == 0
        )

    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        (home / "log").open("wb") as log,
        subprocess.Popen(command, cwd=home, stdout=log, stderr=log) as process,
    ):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        S3FileSystem.clear_instance_cache()  # a client keeps the address of this process's last server
        try:
            eventually(bucket_is_made)
            yield process
        finally:
            for pid in (*descendants(process.pid), process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
