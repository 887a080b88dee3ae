"""The bundle installs where there is no network and no compiler."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.spools import ROOT, new_key

EXTRAS = "import psycopg, pyrage, s3fs"


@pytest.mark.skipif(os.geteuid() != 0 or sys.version_info[:2] > (3, 12), reason="needs root, and the bundle's Python")
def test_it_installs_and_works_in_an_empty_network_namespace(tmp_path):
    def offline(*command):
        options = {"env": {"PATH": str(programs), "JOBQUEUE_CONFIGS": ""}, "cwd": folder, "capture_output": True}
        return subprocess.run([shutil.which("unshare"), "--net", *command], text=True, **options)

    built = subprocess.run([ROOT / "tools/bundle/build", sys.executable, tmp_path], check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "--extract", "--file", built.stdout.strip(), "--directory", tmp_path], check=True)
    (folder,), programs, prefix = tmp_path.glob("jobqueue-*/"), tmp_path / "bin", tmp_path / "opt"
    programs.mkdir()
    (programs / "dirname").symlink_to(shutil.which("dirname"))
    assert "dnf install python3.12" in offline("./install", prefix).stderr
    (programs / "python3").symlink_to(os.path.realpath(sys.executable))
    for _ in ("install", "upgrade"):
        done = offline("./install", prefix)
        assert done.returncode == 0, done.stderr

    jobqueue, spool, key = prefix / "bin/jobqueue", "sample_spools/busy-25/spool", new_key(tmp_path / "key")
    assert offline(prefix / "bin/python", "-c", EXTRAS).returncode == 0
    assert offline(jobqueue, "snapshot", spool, "copy.age", "--key-file", key).returncode == 0
    assert offline(jobqueue, "q", "copy.age", "--key-file", key, "5.0", "-af", "RequestMemory").stdout == "2048\n"
    assert offline(jobqueue, "report", spool, "report.html").returncode == 0
    assert {path.name for path in folder.glob("systemd/*")} == {
        path.name for path in ROOT.glob("docs/examples/*.service")
    }
