"""Each archive has a standby of rotated-25, and a spool that took in cluster 1 of busy-25. Never remake one."""

import io
import tarfile
from pathlib import Path

import pytest

from jobqueue.zstd import zstd
from tests.support import cli
from tests.support.cli import document, run


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("*/spools.tar.zst")), ids=lambda path: path.parent.name
)
def test_a_standby_and_a_merged_spool(stored, busy, tmp_path):
    with tarfile.open(fileobj=io.BytesIO(zstd.decompress(stored.read_bytes()))) as archive:
        archive.extractall(tmp_path, filter="data")
    assert document("status", tmp_path / "standby")["standby"]["position"] == {"generation": 5, "offset": 21317}
    flags = ("--assume-source-down", "--allow-unreachable")
    assert document("promote", tmp_path / "standby", *flags, code=None)["jobs"] == 10
    run("rm", tmp_path / "merged", "1")
    assert cli.refusal("merge", busy, tmp_path / "merged", "1", "2")["code"] == "already-merged"
