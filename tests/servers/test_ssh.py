import getpass
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import cli
from tests.support.processes import eventually, free_port, is_listening
from tests.support.spools import tree

SSHD = Path("/usr/sbin/sshd")


@pytest.fixture
def rsh(tmp_path):
    """An ssh command that reaches a server of this test's own."""
    if not SSHD.exists():
        pytest.skip("sshd is not installed; `make test-schedd` installs it")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    host_key, key, port = tmp_path / "host_key", tmp_path / "key", free_port()
    for path in (host_key, key):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {host_key.with_suffix('.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {host_key}\nAuthorizedKeysFile {key}.pub\nPidFile none\n"
        "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM yes\n"
    )
    with subprocess.Popen([SSHD, "-D", "-e", "-f", tmp_path / "sshd_config"]) as server:
        try:
            eventually(lambda: is_listening(port))
            known = f"UserKnownHostsFile={tmp_path / 'known'}"
            yield shlex.join(["ssh", "-F", "none", "-p", str(port), "-i", str(key), "-o", known, "-o", "BatchMode=yes"])
        finally:
            server.terminate()


def test_a_move_to_a_path_with_a_space_and_a_quote(rsh, busy, tmp_path):
    there = tmp_path / 'ap 2\'s "new" $(spool)'
    arguments = ["migrate", busy, f"{getpass.getuser()}@127.0.0.1:{there}", "--rsh", rsh, "--allow-missing-accounts"]
    assert cli.refusal(*arguments, "--remote-jobqueue", "not-installed")["code"] == "remote-jobqueue-missing"
    jobs = cli.ads(busy).keys()
    cli.run(*arguments, "--remote-jobqueue", cli.JOBQUEUE)
    assert (cli.ads(there).keys(), (busy / "job_queue.log").exists()) == (jobs, False)
    assert cli.ads(there)["15.0"]["Iwd"] == f"{there}/15/0/cluster15.proc0.subproc0"
    assert tree(there / "15") == tree(busy / "15")
